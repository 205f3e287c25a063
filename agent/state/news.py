"""What subscribers are told beside a new state, because the state does not keep it."""

from dataclasses import dataclass
from enum import Enum, auto

from agent.policy.debounce import Judgement
from agent.policy.terms import Ruling
from detectors.finding import Sighting
from detectors.kernel.cursor import Progress
from detectors.owners.registry import Lead
from detectors.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Found:
    """A line of the kernel log, or a check that has just failed past its debounce."""

    sighting: Sighting
    ruling: Ruling
    # It belongs to no fault, so only an Event of its own would show it in the cluster.
    needs_event: bool
    # On the monotonic clock. None for a check.
    read_at: float | None = None


@dataclass(frozen=True, slots=True)
class Traced:
    """A finding that needs an Event, now that the pod it hit has been looked up."""

    sighting: Sighting
    ruling: Ruling
    lead: Lead | None


@dataclass(frozen=True, slots=True)
class NodeWritten:
    """The Node writer has made the Node match the state, or has failed to."""

    is_synced: bool


@dataclass(frozen=True, slots=True)
class Tainted:
    seconds_after_line: float | None


@dataclass(frozen=True, slots=True)
class ClockStepped:
    seconds: float


@dataclass(frozen=True, slots=True)
class Diagnosed:
    verdict: Verdict


class Signal(Enum):
    NODE_CHANGED = auto()
    CLEARED = auto()
    DIAGNOSTICS_ENDED = auto()
    EVIDENCE_SAVED = auto()
    # A DeviceTaintRule or a ResourceSlice of this node has changed.
    FENCE_CHANGED = auto()
    # The kubelet lists other pods as holding GPUs.
    HOLDERS_CHANGED = auto()
    # It has become known which GPU each DRA device is, and so which pod holds it.
    DEVICES_NAMED = auto()


News = (
    Found
    | Traced
    | NodeWritten
    | Tainted
    | ClockStepped
    | Diagnosed
    | Signal
    | Judgement
    | Progress
)
