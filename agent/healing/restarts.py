"""Evicts a pod that lives on after an error which has ruined its work, so that it is made anew."""

import logging
import math
import time

from agent.cluster import pods
from agent.cluster.api import Api, Json
from agent.cluster.blame import name_of
from agent.cluster.budget import Budget
from agent.cluster.events import EventSender
from agent.cluster.eviction import Evictor
from agent.cluster.marks import PAUSE
from agent.cluster.node_watch import NodeCopy
from agent.config.schema import Config, Mode
from agent.pacing import Allowance
from agent.state.announcements import Announcement
from agent.times import from_rfc3339
from agent.warden import Warden
from detectors.finding import Kind, Sighting

log = logging.getLogger(__name__)

RATE_WINDOW = 600.0
# By then the pod has shown that it can go on, or its budget that it will not let go.
_GIVE_UP_SECONDS = 1800.0


class Restarts:
    def __init__(
        self,
        api: Api,
        copy: NodeCopy,
        warden: Warden,
        config: Config,
        evictor: Evictor,
        budget: Budget,
    ) -> None:
        self._api, self._copy, self._warden = api, copy, warden
        self._evictor, self._budget = evictor, budget
        self._settings = settings = config.restart
        self._is_on = config.mode is Mode.HEAL and config.drain.evict
        self._allowance = Allowance(settings.max_evictions, RATE_WINDOW / settings.max_evictions)
        # By the pod's uid. Another thread adds to it.
        self._hit: dict[str, Sighting] = {}

    def note(self, pod: Json, sighting: Sighting) -> None:
        finding = sighting.finding
        if self._is_on and finding.kind is Kind.XID and finding.code in self._settings.evict_xids:
            self._hit.setdefault(pod["metadata"]["uid"], sighting)
            self._warden.healing_due.set()

    def tick(self) -> float:
        """Returns how many intervals may pass before the next."""
        now, node = time.time(), self._copy.node
        due = {uid: s for uid, s in dict(self._hit).items() if now - s.at >= self._settings.delay}
        if due and node:
            listed = pods.pods_on(self._api, self._warden.state.node, fresh=True)
            by_uid = {pod["metadata"]["uid"]: pod for pod in listed}
            for uid, sighting in due.items():
                pod = by_uid.get(uid)
                is_stale = now - sighting.at > self._settings.delay + _GIVE_UP_SECONDS
                is_wanted = pod and not is_stale and lives_on(pod, sighting.at)
                if not (pod and is_wanted) or self._evicted(node, pod, sighting):
                    del self._hit[uid]
        return 1 if self._hit else math.inf

    def _evicted(self, node: Json, pod: Json, sighting: Sighting) -> bool:
        now = time.monotonic()
        # On an isolated node it has been promised a later time.
        if self._warden.state.isolation or self._allowance.delay(now):
            return False
        is_paused = PAUSE in node["metadata"].get("annotations", {}) or self._budget.is_paused()
        if is_paused or self._evictor.asks_to_wait(pod) or self._evictor.evict(pod, "restart"):
            return False
        self._allowance.take(now)
        finding = sighting.finding
        message = (
            f"Evicted, since it was still running after Xid {finding.code} on GPU {finding.pci}."
        )
        log.warning("Pod %s: %s", name_of(pod), message, extra={"fields": {"POD": name_of(pod)}})
        news = Announcement("restart", "GPUWorkloadEvicted", message, time.time())
        EventSender(self._api, self._warden.state.node).send("Pod", pod, news)
        return True


def lives_on(pod: Json, hit_at: float) -> bool:
    """Whether it is running as it was when it was hit, and a controller would replace it."""
    status = pod["status"]
    if not (pods.would_be_evicted(pod) and pods.has_controller(pod)):
        return False

    def has_ended_since(container: Json) -> bool:
        states = (container.get(which, {}) for which in ("state", "lastState"))
        ends = (state.get("terminated", {}).get("finishedAt") for state in states)
        return any(end and from_rfc3339(end) >= math.floor(hit_at) for end in ends)

    has_restarted = any(map(has_ended_since, status.get("containerStatuses", ())))
    return status.get("phase") == "Running" and not has_restarted
