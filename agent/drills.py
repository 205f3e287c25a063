"""A drill goes the way of an Xid, from the log to the taint, and never enters the state.

So nothing can be drained or repaired for it, and a restart ends it.
"""

import logging
import time
from dataclasses import dataclass

from agent.policy.terms import Ruling, Tier
from agent.state.announcements import Announcement
from agent.warden import Warden
from detectors.finding import Finding, Kind
from detectors.kernel.drill import Drill

log = logging.getLogger(__name__)

LONGEST_SECONDS = 300


@dataclass(frozen=True, slots=True)
class _Rehearsal:
    drill: Drill
    ruling: Ruling
    news: Announcement
    # On the monotonic clock, so that a stepped one cannot prolong it.
    ends_at: float


class Drills:
    def __init__(self, warden: Warden) -> None:
        self._warden = warden
        self._last: _Rehearsal | None = None

    def begin(self, drill: Drill) -> None:
        now, warden = time.time(), self._warden
        if not 0 < (seconds := drill.until - now) <= LONGEST_SECONDS:
            return
        ruling = warden.policy.rule(Finding(Kind.XID, code=drill.code))
        message = (
            f"This is a drill; no GPU has failed. It rehearses {ruling.title}, "
            f"whose tier is {ruling.tier}."
        )
        news = Announcement(f"drill {drill.until}", "GPUDrill", message, now)
        self._last = _Rehearsal(drill, ruling, news, time.monotonic() + seconds)
        warden.node_due.set()
        warden.events_due.set()
        warden.metrics.drilled_at.set(now)
        log.warning("%s", message, extra={"fields": {"REASON": news.reason}})

    def seconds_to_mark(self) -> float:
        """How much longer the Node is to carry a drill's label and taint."""
        last = self._last
        if not last or last.ruling.tier is not Tier.ISOLATE:
            return 0.0
        return max(0.0, last.ends_at - time.monotonic())

    def announcements(self) -> list[Announcement]:
        return [self._last.news] if self._last else []

    def as_json(self) -> dict[str, object] | None:
        if not (last := self._last):
            return None
        return {
            "code": last.drill.code,
            "until": last.drill.until,
            "tier": last.ruling.tier,
            "announced": last.news.key in self._warden.state.told,
        }
