"""Keeps the pods that have GPUs in the state file. By the time a node is back, they may be gone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.kube.api.client import Api
from agent.kube.api.errors import Forbidden
from agent.kube.workloads import pods
from agent.kube.workloads.blame import ran_at
from agent.kube.workloads.ownership import workload_name
from agent.kube.workloads.pod_view import PodView
from agent.runtime.loop import UNTIL_WOKEN
from agent.runtime.times import from_rfc3339
from agent.state.incident import MAX_PODS, IncidentPod
from agent.state.store import StateStore
from detectors.owners.registry import Owners

# containerd's reason for the end of a container that it did not see end.
_FOUND_GONE = "Unknown"


class PodMemory:
    def __init__(self, api: Api, store: StateStore, config: Config, owners: Owners) -> None:
        self._api = api
        self._store = store
        self._owners = owners
        self._may_list = config.publishes or config.mode is not Mode.OBSERVE

    def reconcile(self) -> float:
        """It asks the API server only for a pod that is new."""
        known = {str(pod): pod for pod in self._store.get().gpu_pods}
        present = sorted(self._owners.present_pods())[:MAX_PODS]
        if self._owners.problem or set(present) == known.keys():
            return UNTIL_WOKEN
        if set(present) - known.keys():
            known |= {pod.full_name: _as_recorded(pod) for pod in self.listed()}
        found = []
        for name in present:
            namespace, _, pod = name.partition("/")
            found.append(replace(known.get(name, IncidentPod(namespace, pod)), uses_gpu=True))
        self._store.update(lambda state: replace(state, gpu_pods=tuple(found)))
        return UNTIL_WOKEN

    def listed(self) -> list[PodView]:
        with suppress(Forbidden):
            return pods.pods_on(self._api, self._store.get().node) if self._may_list else []
        return []


def pods_at(
    moment: float, listed: list[PodView], remembered: tuple[IncidentPod, ...]
) -> tuple[IncidentPod, ...]:
    """Those with GPUs first."""
    found = {str(pod): pod for pod in remembered}
    for pod in listed:
        if ran_at(pod, moment) and (pod.is_workload or pod.asks_for_a_gpu):
            found.setdefault(pod.full_name, _as_recorded(pod))
    return tuple(sorted(found.values(), key=lambda pod: (not pod.uses_gpu, str(pod))))


def agent_exits(listed: list[PodView]) -> list[float]:
    """When the container runtime last saw this agent's container end, by the node's clock."""
    return [from_rfc3339(at) for at, reason in _agent_ends(listed) if at and reason != _FOUND_GONE]


def was_agent_found_gone(listed: list[PodView]) -> bool:
    """It ended while the runtime was not running, be that after a crash or by someone's wish."""
    return any(reason == _FOUND_GONE for _, reason in _agent_ends(listed))


def _agent_ends(listed: list[PodView]) -> Iterator[tuple[str | None, str]]:
    for pod in listed:
        if pods.release_of(pod) == pods.own_release():
            for container in pod.containers:
                yield container.finished, container.reason
                yield container.last_finished, container.last_reason


def _as_recorded(pod: PodView) -> IncidentPod:
    owner = workload_name(pod.owner) if pod.owner else ""
    created = pod.created if pod.asks_for_a_gpu else ""
    return IncidentPod(pod.namespace, pod.name, owner, uses_gpu=pod.asks_for_a_gpu, created=created)
