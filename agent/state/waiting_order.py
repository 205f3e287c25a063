"""What a `clear` or `repaired` that has waited for the agent covers of the log's backlog. Pure."""

import math
from dataclasses import dataclass
from datetime import datetime

from agent.policy.faults import Cause, Fault, Faults
from agent.policy.ledger import ADVICE_SECONDS

# A clock that is this close to the API server's is taken to be right.
_CLOCK_SECONDS = 5.0
# NTP steers the uptime by at most this share, and does not steer the kernel log's clock.
_MOST_DRIFT = 0.0005


@dataclass(frozen=True, slots=True)
class LogClock:
    """A moment by both clocks, which drift apart. Until a fault is read as it comes, the boot."""

    in_log: float = 0.0
    uptime: float = 0.0

    def surely_reached_by(self, uptime: float) -> float:
        since = uptime - self.uptime
        return self.in_log + since - abs(since) * _MOST_DRIFT - _CLOCK_SECONDS


@dataclass(frozen=True, slots=True)
class WaitingOrder:
    is_clear: bool
    # The faults that the operator saw.
    shown: Faults
    boot_id: str
    # By the kernel log's clock.
    given_at: float

    def covers(self, fault: Fault, cause: Cause) -> bool:
        """Whether its last line only tells more of a fault that the operator has dealt with."""
        shown = next((old for old in self.shown if old.pci == fault.pci), None)
        if not shown or (printed_at := self._printed_at(cause)) is None:
            return False
        is_other_card = shown.uuid and fault.uuid and shown.uuid != fault.uuid
        # After a reboot, the same error shows that the reboot has not helped.
        known = [old for old in shown.causes if old.last_seen.boot_id == self.boot_id]
        if is_other_card or not known or cause.repair.rank > shown.repair.rank:
            return False
        if not cause.is_advice:
            return printed_at <= self.given_at and any(old.key == cause.key for old in known)
        # Advice that still holds comes back with the next polls.
        times = [self._printed_at(old) for old in known if not old.is_advice]
        follows = any(at is not None and printed_at <= at + ADVICE_SECONDS for at in times)
        return follows or printed_at <= self.given_at

    def _printed_at(self, cause: Cause) -> float | None:
        line = cause.last_seen
        is_stamped = cause.is_logged and line.boot_id == self.boot_id and not line.plain_until
        return line.microseconds / 1e6 if is_stamped and line.microseconds else None


def time_given(value: str, now: float) -> float:
    """The commands write the cluster's time as the order's value. Any other value tells nothing."""
    try:
        given = datetime.strptime(value, "%Y-%m-%dT%H:%M:%S.%f%z").timestamp()
    except ValueError:
        return -math.inf
    return given if given <= now else -math.inf
