"""The one place where a record becomes GPU-hours. Pure.

It charges only time that somebody saw: the agent, or the API server, while the Node was marked as
out or had stopped answering. The rest of an incident is kept apart, as unseen.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from agent.config.schema import Mode
from agent.features.incidents.records import HEARTBEAT_SECONDS, OBSERVATION_HEARTBEAT_SECONDS
from agent.runtime.times import from_rfc3339
from agent.state.incident import Incident, IncidentOutcome, Period

HOUR = 3600.0


class Charge(Enum):
    FAULT = auto()
    MAINTENANCE = auto()
    DEGRADED = auto()
    UNSEEN = auto()


@dataclass(frozen=True, slots=True)
class Span:
    start: float
    end: float
    gpus: int
    charge: Charge


@dataclass(frozen=True, slots=True)
class NodeNow:
    """What a Node shows at present."""

    created: float = 0.0
    gpus: int = 0
    is_out: bool = False
    # When its kubelet fell silent, and whether someone had cordoned it.
    down_since: float | None = None
    is_cordoned: bool = False
    model: str = ""
    driver: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    # From when to when an agent is known to have kept its records.
    watched: tuple[tuple[float, float], ...] = ()


# By name. None if the Nodes may not be read.
Nodes = Mapping[str, NodeNow] | None


@dataclass(frozen=True, slots=True)
class Account:
    spans: tuple[Span, ...]
    # When it ended, or was last seen to go on.
    until: float
    is_open: bool

    def gpu_hours(self, charge: Charge, since: float, until: float) -> float:
        seconds = 0.0
        for span in self.spans:
            if span.charge is charge:
                seconds += max(0.0, min(span.end, until) - max(span.start, since)) * span.gpus
        return seconds / HOUR


def account_of(spec: Incident, nodes: Nodes, now: float, is_observation: bool = False) -> Account:
    started = from_rfc3339(spec.started)
    is_open = not spec.ended and _goes_on(spec, nodes, now, is_observation)
    end = min(now, from_rfc3339(spec.ended)) if spec.ended else now
    # Version 0.1.0's `cleanup` ended such a record long after its machine had gone.
    was_tidied = spec.handed_off and spec.outcome == IncidentOutcome.UNKNOWN and not spec.periods
    seen = end if is_open or (spec.ended and not was_tidied) else min(end, _last_seen(spec))
    if is_observation:
        gpus = spec.node_gpus or 0
        times = (_times_of(period, seen) for period in spec.periods)
        return Account(tuple(Span(*each, gpus, Charge.DEGRADED) for each in times), seen, is_open)
    spans = list(_spans(spec, started, seen, end))
    node = nodes.get(spec.node) if nodes and is_open else None
    if node and node.down_since and spans and (last := spans[-1]).gpus < node.gpus:
        # The GPUs that served beside a fence have gone down with the node.
        down = min(max(node.down_since, last.start), last.end)
        if spec.periods and last.charge is Charge.FAULT:
            spans.append(Span(down, last.end, node.gpus - last.gpus, Charge.FAULT))
    return Account(tuple(spans), end if spec.ended else seen, is_open)


def _spans(spec: Incident, started: float, seen: float, end: float) -> Iterator[Span]:
    whole = Period(spec.started, None, spec.gpus_out, maintenance=spec.maintenance)
    covered, gpus = started, spec.gpus_out or 0
    for period in spec.periods or (whole,):
        start, stop = _times_of(period, seen)
        if start > covered:
            yield Span(covered, start, gpus, Charge.UNSEEN)
        gpus, start = period.gpus_out or 0, max(start, covered)
        if stop > start:
            yield Span(
                start, stop, gpus, Charge.MAINTENANCE if period.maintenance else Charge.FAULT
            )
        covered = max(start, stop)
    if end > covered:
        yield Span(covered, end, gpus, Charge.UNSEEN)


def _times_of(period: Period, seen: float) -> tuple[float, float]:
    end = min(from_rfc3339(period.ended), seen) if period.ended else seen
    return min(from_rfc3339(period.started), end), end


def _last_seen(spec: Incident) -> float:
    """A record of version 0.1.0 has no heartbeat, but it shows when its agent last acted."""
    times = [spec.started, spec.last_seen, spec.handed_off, *(each.at for each in spec.repairs)]
    return max(map(from_rfc3339, filter(None, times)))


def _goes_on(spec: Incident, nodes: Nodes, now: float, is_observation: bool) -> bool:
    """Whether anything shows that a record with no end still holds."""
    heartbeat = OBSERVATION_HEARTBEAT_SECONDS if is_observation else HEARTBEAT_SECONDS
    is_confirmed = bool(spec.last_seen) and now - from_rfc3339(spec.last_seen) <= 3 * heartbeat
    if nodes is None:
        return is_confirmed or not (spec.last_seen or spec.handed_off)
    if not (node := nodes.get(spec.node)):
        return False
    if (spec.last_seen or spec.handed_off) and node.created > _last_seen(spec) + 10:
        return False  # It is another Node of that name. The ten seconds are for the clocks.
    if is_observation:
        return is_confirmed
    # The Node shows nothing of an imported record, or of one in mode observe.
    has_no_sign = not spec.last_seen and spec.mode in ("", Mode.OBSERVE)
    return is_confirmed or has_no_sign or node.is_out or node.down_since is not None
