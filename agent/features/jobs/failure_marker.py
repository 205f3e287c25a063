"""Sets GPUFailure on the pods that hardware has hit, before they die of it.

It has a thread and a connection of its own, so that no drain, Event or record holds it up.
"""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace

from agent.config.schema import Config
from agent.features.jobs.pod_conditions import FAILURE, SUSPECTED, PodConditions
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError
from agent.kube.api.trouble import Trouble
from agent.kube.node.conditions import Condition
from agent.kube.workloads import pods
from agent.kube.workloads.blame import blame, ran_at
from agent.kube.workloads.ownership import owners_from
from agent.kube.workloads.pod_view import PodView
from agent.policy import catalog, faults
from agent.policy.faults import Cause, Fault
from agent.policy.terms import Reason, Tier
from agent.runtime.loop import UNTIL_WOKEN, Loop, Wait
from agent.runtime.pacing import Allowance
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import suspicion
from agent.state.announcements import Announcement
from agent.state.baseline import CONTAINED_XID
from agent.state.model import State
from agent.state.news import Signal, Traced
from agent.state.store import Change, StateStore
from detectors.finding import Finding, Kind
from detectors.kernel.redaction import without_process_names
from detectors.owners.registry import Lead, Owners

# Beside those of tier restart, the Xids that a workload causes or leaves behind.
_WORKLOAD_XIDS = (43, 45)
_MOST_HITS = 64
_NOT_YOUR_CODE = "This was a hardware failure, and not a bug in your code."


@dataclass(frozen=True, slots=True)
class _Failure:
    at: float
    reason: str
    account: str


def _is_the_workloads(_: Fault, cause: Cause) -> bool:
    """A site may isolate for a workload's own error. That does not make it the hardware's."""
    if (
        not (cause.by_config and cause.kind is Kind.XID and cause.code)
        or cause.code == CONTAINED_XID
    ):
        return False
    return cause.code in _WORKLOAD_XIDS or catalog.xid_ruling(cause.code).tier is Tier.RESTART


def _is_contained_error(finding: Finding) -> bool:
    return (finding.kind, finding.code) == (Kind.XID, CONTAINED_XID)


def _grounds(state: State) -> object:
    found = [(fault.id, fault.cause.key) for fault in state.untreated]
    return found, state.live.reconciled, suspicion.suspected_pods(state)


class FailureMarker:
    def __init__(self, api: Api, store: StateStore, config: Config, owners: Owners) -> None:
        self._clock = store.clock
        self._api = api
        self._store = store
        self._owners = owners
        self._interval = config.repair.interval
        self._key = config.node.anomaly_key
        self._conditions = PodConditions(api, store.get().node, config)
        self._trouble = Trouble("mark the pods that hardware has hit", api, longest_delay=15.0)
        # Contained memory errors, which kill a process and do not isolate.
        self._hits: deque[Traced] = deque(maxlen=_MOST_HITS)
        # Those that a pass has yet to finish with.
        self._taken: deque[Traced] = deque(maxlen=_MOST_HITS)
        self._announced: deque[tuple[str, str, float]] = deque(maxlen=2 * _MOST_HITS)
        self._allowance = Allowance(burst=20, interval=5.0)
        self.loop = Loop("failure marker", self.reconcile, store.clock)
        store.subscribe(self._on_change)

    def reconcile(self) -> float | Wait:
        if delay := self._allowance.delay(self._clock.monotonic()):
            return Wait(delay, at_least=delay)
        try:
            delay = self._pass()
        except ApiError as error:
            delay = self._trouble.failed(error)
            return UNTIL_WOKEN if self._trouble.refused else delay
        self._trouble.over()
        return delay

    def _on_change(self, change: Change) -> None:
        for news in change.news:
            if (
                isinstance(news, Traced)
                and news.lead
                and _is_contained_error(news.sighting.finding)
            ):
                self._hits.append(news)
                self.loop.wake()
        before, after = change.before, change.after
        may_differ = change.is_visible or before.incidents is not after.incidents
        may_differ |= before.live.reconciled != after.live.reconciled
        if may_differ and after.faults and _grounds(before) != _grounds(after):
            self.loop.wake()
        if Signal.DEVICES_NAMED in change.news:
            self.loop.wake()

    def _pass(self) -> float:
        """Returns how soon to ask again, if the kubelet is restarting."""
        while self._hits:
            self._taken.append(self._hits.popleft())
        state, hits = self._store.get(), list(self._taken)
        found = faults.without(state.untreated, _is_the_workloads) if state.live.reconciled else ()
        if not (found or hits or suspicion.suspected_pods(state)):
            return UNTIL_WOKEN
        self._allowance.take(self._clock.monotonic())
        # The list takes longer with each pod of the node, and the GPU's own pod need not wait.
        self._mark(state, found, [], self._read_holders(state, found))
        listed = pods.pods_on(self._api, state.node)
        listed = [pod for pod in listed if pod.phase != "Succeeded"]
        # First by what the kubelet said last, since asking it again can take seconds.
        marked, delay = self._mark(state, found, hits, listed), UNTIL_WOKEN
        if any(fault.pci for fault in found):
            self._owners.refresh()
            delay = self._interval if self._owners.is_awaited else UNTIL_WOKEN
            marked |= self._mark(state, found, hits, listed)
        for pod in listed:
            if news := marked.get(pod.full_name):
                self._tell_owners(pod, news)
        self._taken.clear()
        return delay

    def _read_holders(self, state: State, found: faults.Faults) -> list[PodView]:
        """Only if one pod holds all the faulty GPUs, as is usual."""
        holders = set()
        for fault in found:
            if fault.pci:
                holders.update(self._owners.known_holders(fault.pci, fault.since))
        if len(holders) != 1:
            return []
        (holder,) = holders
        pod = pods.pod_named(self._api, state.node, holder.namespace, holder.pod)
        return [pod] if pod and pod.phase != "Succeeded" else []

    def _mark(
        self, state: State, found: faults.Faults, hits: list[Traced], listed: list[PodView]
    ) -> dict[str, Announcement]:
        """Returns what to tell the owner of each pod. It keeps `listed` up to date."""
        marked, suspected = {}, suspicion.suspected_pods(self._store.get())
        failures = dict(_contained(state, hits, listed))
        # The root cause comes last, so that its words are the ones that a pod gets.
        for fault in sorted(found, key=lambda fault: fault is faults.leading(found)):
            failures |= self._hit_by(state, fault, listed)
        for index, pod in enumerate(listed):
            name = pod.full_name
            if name in suspected and (record := self._store.get().open_incident):
                message = _as_suspicion(record.spec.cause, state.node)
                listed[index] = self._conditions.set(
                    pod, Condition(FAILURE, False, SUSPECTED, message)
                )
                at = from_rfc3339(record.spec.started)
                marked[name] = Announcement(f"suspected {at}", SUSPECTED, message, at)
            elif failure := failures.get(name):
                message = f"{without_process_names(failure.account)}. {_NOT_YOUR_CODE}"
                if not _has_heard(pod, failure):
                    listed[index] = self._conditions.set(
                        pod, Condition(FAILURE, True, failure.reason, message), failure.at
                    )
                told = f"The pod {pod.name}: {message}"
                marked[name] = Announcement(
                    f"failure {state.node} {failure.at}", FAILURE, told, failure.at
                )
        return marked

    def _hit_by(self, state: State, fault: Fault, listed: list[PodView]) -> dict[str, _Failure]:
        def holders(at: float) -> set[str]:
            if not fault.pci:
                return set()
            return {str(holder) for holder in self._owners.known_holders(fault.pci, at)}

        is_of_node = fault.cause.reason is Reason.NODE_BROKEN
        then, now = holders(fault.since), holders(self._clock.now())
        offered = state.live.node.gpus_offered if state.live.node else 0
        isolated_at = state.isolation.since if state.isolation else math.inf

        def is_hit(pod: PodView) -> bool:
            # Of a pod that has all the node's GPUs, the kubelet need not say so.
            has_all = offered > 0 and pod.gpus_asked_for == offered
            has_it = pod.asks_for_a_gpu if is_of_node else has_all
            if ran_at(pod, fault.since):
                return has_it or pod.full_name in then
            # Someone has put it there to look at the broken GPU.
            if pod.tolerates(self._key) and pod.created_at > isolated_at:
                return False
            # It came between the fault and the taint.
            return (has_it or pod.full_name in now) and pod.phase != "Failed"

        when = rfc3339(fault.since)
        if is_of_node:
            account = (
                f"The node {state.node} failed at {when}, with this pod on it: {fault.headline}"
            )
        else:
            account = _of_a_gpu(state, fault.pci, fault.since, fault.headline)
        failure = _Failure(fault.since, fault.cause.reason, account)
        return {pod.full_name: failure for pod in listed if is_hit(pod)}

    def _tell_owners(self, pod: PodView, news: Announcement) -> None:
        nearest = pod.owner
        if not nearest or nearest.kind == "Node":
            return
        if (told := (nearest.uid, news.reason, news.at)) not in self._announced:
            for owner in owners_from(self._api, pod.namespace, nearest):
                self._conditions.announce(replace(owner, namespace=pod.namespace), news)
            self._announced.append(told)


def _contained(
    state: State, hits: list[Traced], listed: list[PodView]
) -> Iterator[tuple[str, _Failure]]:
    for hit in hits:
        at, pci = hit.sighting.at, hit.sighting.finding.pci
        pod = blame(hit.lead or Lead(), listed, at).pod
        # Such errors can come by the thousand, and the pod needs to hear of only one.
        if pod and pod.condition(FAILURE).status != "True":
            account = _of_a_gpu(state, pci, at, hit.ruling.title)
            yield pod.full_name, _Failure(at, "GPUMemoryError", account)


def _of_a_gpu(state: State, pci: str | None, at: float, what: str) -> str:
    gpu = f"GPU {pci}" if pci else "A GPU"
    return f"{gpu} of the node {state.node} failed at {rfc3339(at)}, and this pod held it: {what}"


def _has_heard(pod: PodView, failure: _Failure) -> bool:
    """Of this failure or a later one. A cascade then costs one write."""
    shown = pod.condition(FAILURE)
    since = shown.last_transition if shown.status == "True" else None
    return bool(since and from_rfc3339(since) >= int(failure.at))


def _as_suspicion(cause: str, node: str) -> str:
    return (
        f"This workload's pods have met {cause} on three nodes within an hour, one after another, "
        f"and {node} is one of them. So the workload may be causing it. gpuwarden no longer evicts "
        "its pods here, or counts this as a hardware failure. Stop it, and look at what it runs."
    )
