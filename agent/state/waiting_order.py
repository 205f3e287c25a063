"""What a `clear` or `repaired` that has waited for the agent covers of the log's backlog. Pure."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from agent.policy.faults import Cause, Fault, Faults
from agent.policy.ledger import ADVICE_SECONDS

# A clock that is this close to the API server's is taken to be right.
_CLOCK_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class WaitingOrder:
    is_clear: bool
    # The faults that the operator saw.
    shown: Faults
    boot_id: str
    # Seconds from this boot until the order was given. None if it does not say.
    given_at: float | None

    def covers(self, fault: Fault, cause: Cause) -> bool:
        """Whether its last line only tells more of a fault that the operator has dealt with."""
        printed_at = self._printed_at(cause)
        known = [old for shown in self.shown if shown.pci == fault.pci for old in shown.causes]
        if not known or printed_at is None:
            return False
        if self.given_at is not None:
            is_known = cause.is_advice or any(old.key == cause.key for old in known)
            return is_known and printed_at <= self.given_at
        # A repeat may be a relapse. Advice that still holds comes back with the next polls.
        times = [self._printed_at(old) for old in known if not old.is_advice]
        follows = any(at is not None and printed_at <= at + ADVICE_SECONDS for at in times)
        return cause.is_advice and follows

    def _printed_at(self, cause: Cause) -> float | None:
        line = cause.last_seen
        if not cause.is_logged or line.boot_id != self.boot_id or line.microseconds is None:
            return None
        return line.microseconds / 1e6


def time_given(value: str, booted_at: float) -> float | None:
    """The commands write the cluster's time as the order's value. A person may write anything."""
    with suppress(ValueError):
        given = datetime.fromisoformat(value)
        if given.tzinfo:
            return given.timestamp() - booted_at - _CLOCK_SECONDS
    return None
