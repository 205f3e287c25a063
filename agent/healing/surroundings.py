"""The cluster as the healer needs it."""

import time
from collections.abc import Callable
from contextlib import suppress

from agent.cluster import clients, marks, pods
from agent.cluster.api import Api, ApiError, Json
from agent.cluster.blame import name_of
from agent.cluster.budget import Budget
from agent.cluster.eviction import Evictor
from agent.cluster.node_watch import NodeCopy
from agent.cluster.pod_notices import PodNotices
from agent.cluster.trouble import explain
from agent.config.schema import Config
from agent.healing.facts import ClusterFacts, Pod
from agent.polling.holds import hold_reason
from agent.state.model import State
from agent.times import from_rfc3339
from agent.warden import Warden
from detectors.text import printable

_KURED = "weave.works/kured-reboot-in-progress"
# kured sets that before it has its lock, and may be waiting for our own alert to end. Once it
# does go ahead, it cordons.
_KURED_SECONDS = 900.0
_RECORD_SECONDS = 5.0
_LONGEST_CLIENT_EXIT = 300.0


class Surroundings:
    def __init__(
        self,
        api: Api,
        copy: NodeCopy,
        warden: Warden,
        config: Config,
        notices: PodNotices,
        save: Callable[[], None],
        obstacle_to_reset: Callable[[], str | None],
    ) -> None:
        self._api, self._copy, self._warden, self._config = api, copy, warden, config
        self._notices = notices
        self._save = save
        self._obstacle_to_reset = obstacle_to_reset
        self._name, self._key = warden.state.node, config.node.anomaly_key
        has_history = bool(warden.state.healing or warden.state.ending)
        self.budget = Budget(api, self._name, config, may_hold_slot=has_history)
        self.evictor = Evictor(api, config.repair.interval, warden.metrics.healing)
        self._listed: dict[str, Json] = {}
        self._refusals: dict[str, str | None] = {}
        self._slot_problem = ""

    def facts(self, state: State, fresh: bool) -> ClusterFacts:
        try:
            return self._facts(state, fresh)
        except ApiError as error:
            why = explain(error, "read the pods or the fleet's budget", self._api.host)
            return ClusterFacts(unreadable=f"Nothing disruptive starts. {why}")

    def _facts(self, state: State, fresh: bool) -> ClusterFacts:
        listed = pods.pods_on(self._api, self._name, fresh)
        self._listed = {
            pod["metadata"]["uid"]: pod for pod in listed if self._must_leave(state, pod)
        }
        self._refusals = {uid: why for uid, why in self._refusals.items() if uid in self._listed}
        holding = self._notices.holding(state)
        facts = tuple(
            Pod(
                uid,
                name := name_of(pod),
                holding.may_hold_faulty_gpu(name),
                holding.is_doomed(name),
                self.evictor.asks_to_wait(pod),
                from_rfc3339(at) if (at := pod["metadata"].get("deletionTimestamp")) else None,
                self._refusals.get(uid),
            )
            for uid, pod in self._listed.items()
        )
        is_paused, has_slot = self.budget.is_paused(), self.budget.renew_slot(now=fresh)
        if fresh or (node := self._copy.node) is None:
            self._copy.offer(
                node := self._api.call("get_node", "GET", f"/api/v1/nodes/{self._name}")
            )
        steering = marks.steering_of(node, self._key)
        return ClusterFacts(
            facts,
            hold=_hold(node, is_paused, self._config.fleet.namespace),
            has_slot=has_slot,
            slot_problem=self._slot_problem,
            tainted=steering.tainted,
            revision=steering.revision_in_force,
            obstacle_to_reset=self._obstacle_to_reset() or clients.intolerant(listed, self._key),
        )

    def _must_leave(self, state: State, pod: Json) -> bool:
        """One that keeps coming back and has no GPU is as good as a DaemonSet's."""
        stays = self._comes_back(state, pod) and not pods.asks_for_a_gpu(pod)
        return pods.is_workload(pod) and not stays

    def _comes_back(self, state: State, pod: Json) -> bool:
        return bool(state.isolation and pods.comes_back(pod, self._key, state.isolation.evict_at))

    def record(self) -> None:
        self._save()

        def is_shown(node: Json) -> bool:
            shown = marks.steering_of(node, self._key).revision_in_force
            return shown == self._warden.state.revision

        self._copy.wait_for(is_shown, _RECORD_SECONDS)

    def evict(self, state: State, pod: Pod, force: bool) -> None:
        listed = self._listed[pod.uid]
        if self._comes_back(state, listed) and not force:
            self._refusals[pod.uid] = "it tolerates the taint, so it would come back"
            return
        try:
            # Also for one that came after the others were told, or whose Event is on its way.
            self._notices.tell(self._api, state, listed)
        except ApiError as error:
            if error.status == 0:
                raise
            self._refusals[pod.uid] = printable(f"it cannot be told: {error}", 200)
            return
        self._refusals[pod.uid] = self.evictor.evict(listed, "force" if force else "drain")

    def take_slot(self) -> bool:
        try:
            self._slot_problem = self.budget.take_slot() or ""
        except ApiError as error:
            self._slot_problem = explain(error, "take a slot", self._api.host)
        return not self._slot_problem

    def keep_slot(self) -> None:
        # The budget never blocks a return.
        with suppress(ApiError):
            self.budget.renew_slot()

    def release_slot(self) -> None:
        self.budget.release_slot()

    def admit(self, isolate: Callable[[], None]) -> bool | None:
        def isolate_and_show() -> None:
            isolate()
            self._copy.wait_for(lambda node: marks.is_tainted(node, self._key), _RECORD_SECONDS)

        return self.budget.admit(isolate_and_show)

    def pause_clients(self) -> str | None:
        deadline = time.monotonic() + min(_LONGEST_CLIENT_EXIT, self._config.repair.timeout / 3)
        while running := clients.among(pods.pods_on(self._api, self._name, fresh=True)):
            if problem := clients.intolerant(running, self._key):
                return problem.rstrip(".")
            if time.monotonic() > deadline:
                return f"the pod {name_of(running[0])} did not stop"
            if node := self._copy.node:
                self._copy.offer(clients.pause(self._api, node, running))
            time.sleep(min(1.0, self._config.repair.interval))
        return None

    def resume_clients(self) -> None:
        if node := self._copy.node:
            self._copy.offer(clients.resume(self._api, node))


def _hold(node: Json, fleet_is_paused: bool, namespace: str) -> str | None:
    metadata = node["metadata"]
    annotations = metadata.get("annotations", {})
    labels = {k: v for k, v in metadata.get("labels", {}).items() if v != clients.PAUSED}
    if marks.PAUSE in annotations:
        return f"Paused by the annotation {marks.PAUSE} on the Node."
    if fleet_is_paused:
        return f"Paused by the annotation {marks.PAUSE} on the namespace {namespace}."
    if _KURED in annotations and (
        node["spec"].get("unschedulable") or _is_recent(annotations[_KURED])
    ):
        return "Held while kured is rebooting the node."
    return f"Held while {reason}." if (reason := hold_reason(labels)) else None


def _is_recent(moment: str) -> bool:
    try:
        return time.time() - from_rfc3339(moment) < _KURED_SECONDS
    except (ValueError, OverflowError):
        return True
