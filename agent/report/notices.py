"""Findings that do not isolate, folded into one Event for each device and code."""

import threading
from dataclasses import dataclass, replace

from agent.policy.terms import Ruling, Tier
from agent.report.narrator import describe_finding
from detectors.finding import Sighting

_MAX_NOTICES = 128
# A repeat updates its Event after the first delay, and each later update waits twice as long.
_FIRST_UPDATE_SECONDS = 2.0
_SLOWEST_UPDATE_SECONDS = 600.0
# Events expire after an hour, so a notice this quiet starts afresh.
_FORGET_SECONDS = 3600.0


@dataclass(slots=True)
class Notice:
    key: tuple[str | None, str, Tier]
    first_at: float
    latest: Sighting
    ruling: Ruling
    count: int = 0
    sent_count: int = 0
    # On the monotonic clock.
    due_at: float = 0.0
    delay: float = _FIRST_UPDATE_SECONDS

    @property
    def message(self) -> str:
        restart = self.ruling.tier is Tier.RESTART
        advice = (
            "The workload that was hit may need a restart" if restart else "No action is needed"
        )
        return f"{describe_finding(self.latest.finding, self.ruling)}. {advice}."


class Notices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._notices: dict[tuple[str | None, str, Tier], Notice] = {}

    def add(self, sighting: Sighting, ruling: Ruling) -> bool | None:
        """True if the sender now has new work, None if there was no room."""
        key = sighting.finding.pci, ruling.name, ruling.tier
        with self._lock:
            notice = self._notices.get(key)
            if notice is None or sighting.at - notice.latest.at > _FORGET_SECONDS:
                if notice is None and not self._make_room():
                    return None
                notice = self._notices[key] = Notice(key, sighting.at, sighting, ruling)
            was_settled = notice.count == notice.sent_count
            notice.latest, notice.count = sighting, notice.count + sighting.lines
            return was_settled

    def next_unsent(self) -> Notice | None:
        """A copy of the one that is due first."""
        with self._lock:
            unsent = [n for n in self._notices.values() if n.count > n.sent_count]
            return replace(min(unsent, key=lambda notice: notice.due_at)) if unsent else None

    def sent(self, copy: Notice, now: float) -> None:
        with self._lock:
            if (notice := self._notices.get(copy.key)) and notice.first_at == copy.first_at:
                notice.sent_count, notice.due_at = copy.count, now + notice.delay
                notice.delay = min(notice.delay * 2, _SLOWEST_UPDATE_SECONDS)

    def _make_room(self) -> bool:
        if len(self._notices) < _MAX_NOTICES:
            return True
        settled = next((k for k, n in self._notices.items() if n.count == n.sent_count), None)
        return settled is not None and self._notices.pop(settled) is not None
