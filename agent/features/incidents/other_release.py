"""Finds out whether the agent of another release keeps this node's records."""

from agent.kube.api.client import Api, Json
from agent.kube.node import conditions, marks
from agent.kube.node.node_fitness import SILENT_SECONDS
from agent.kube.node.view import node_of
from agent.kube.workloads import pods
from agent.runtime.times import from_rfc3339
from agent.state.store import StateStore

# The chart sets it on an agent that writes no records.
_PUBLISHES = "gpuwarden/publishes"


class OtherRelease:
    """For an agent in mode observe, which gives way so that no fault has two records."""

    def __init__(self, api: Api, store: StateStore) -> None:
        self._api = api
        self._store = store
        self._writing_at_start = _writing_on(node_of(store.get()))

    def keeps_the_records(self) -> bool:
        heartbeat, _ = writing = _writing_on(node_of(self._store.get()))
        age = self._store.cluster_time() - from_rfc3339(heartbeat) if heartbeat else None
        is_marked = age is not None and age < SILENT_SECONDS
        # This agent writes nothing to the Node. What it found there may be from its own last mode.
        if is_marked and writing != self._writing_at_start:
            return True
        if not (own := pods.own_release()):
            return False
        # Of two that only observe, the first by name writes.
        return any(is_marked or other < own for other in self._releases_here() - {own})

    def _releases_here(self) -> set[tuple[str, str]]:
        here = f"spec.nodeName={self._store.get().node}"
        query = {"fieldSelector": here, "labelSelector": pods.AGENTS, "resourceVersion": "0"}
        releases = set()
        for pod in pods.list_pods(self._api, query):
            if not pod.has_ended and pod.annotations.get(_PUBLISHES) != "false":
                releases.add(pods.release_of(pod))
        return releases


def _writing_on(node: Json | None) -> tuple[str | None, int | None]:
    """The last heartbeat, and the revision of the summary."""
    if not node:
        return None, None
    anomaly, summary = conditions.by_type(node).get(conditions.ANOMALY, {}), marks.summary_of(node)
    return anomaly.get("lastHeartbeatTime"), summary.revision if summary else None
