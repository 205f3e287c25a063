"""The periods of an incident: how many GPUs were out, and when. Pure.

Their times all have one spelling, so they compare as text.
"""

from dataclasses import replace
from itertools import combinations

from agent.runtime.times import from_rfc3339, rfc3339
from agent.state.incident import MAX_PERIODS, Incident, Period
from agent.state.model import State

Periods = tuple[Period, ...]


def present_period(state: State, spec: Incident, now: str) -> Period:
    if not (state.spares_other_gpus and state.healing):
        return Period(now, None, spec.node_gpus, maintenance=spec.maintenance)
    faulty, held = set(state.healing.suspects), state.live.held_gpus
    count, node = len(faulty), state.live.node
    # The taint stays until the fence is known to hold.
    is_tainted = state.is_isolated or bool(node and state.marks.key in node.taint_keys)
    # Under a taint, an idle GPU is as good as out.
    if is_tainted and held is not None and spec.node_gpus:
        count = max(count, spec.node_gpus - len(held - faulty))
    elif is_tainted and spec.periods and spec.periods[-1].gpus_only:
        count = max(count, spec.periods[-1].gpus_out or 0)
    return Period(now, None, count, gpus_only=True)


def continued(periods: Periods, present: Period) -> Periods:
    """Ends the open period if the present one differs from it."""
    if periods and not (last := periods[-1]).ended:
        if _are_alike(last, present):
            return periods
        # The node's GPUs have only now been counted.
        if _are_alike(replace(last, gpus_out=present.gpus_out), present) and not last.gpus_only:
            return (*periods[:-1], replace(last, gpus_out=present.gpus_out))
    # The server's clock is known only to the second.
    now = max([present.started, *(period.ended or period.started for period in periods[-1:])])
    return joined(until(periods, now), (replace(present, started=now),))


def until(periods: Periods, end: str) -> Periods:
    earlier = (period for period in periods if period.started < end)
    return tuple(replace(period, ended=min(period.ended or end, end)) for period in earlier)


def since(periods: Periods, start: str) -> Periods:
    later = (period for period in periods if not period.ended or period.ended > start)
    return tuple(replace(period, started=max(period.started, start)) for period in later)


def overlaid(periods: Periods, closed: Period) -> Periods:
    assert closed.ended
    return joined(until(periods, closed.started), (closed,), since(periods, closed.ended))


def joined(*parts: Periods) -> Periods:
    result: list[Period] = []
    for period in (period for part in parts for period in part):
        if result and result[-1].ended == period.started and _are_alike(result[-1], period):
            result[-1] = replace(result[-1], ended=period.ended)
        else:
            result.append(period)
    # A fault that flaps for hours must not make the record grow without end.
    while len(result) > MAX_PERIODS:
        result = [*_with_two_merged(result[:-1]), result[-1]]
    return tuple(result)


def _with_two_merged(closed: list[Period]) -> list[Period]:
    """Moves one up to the nearest like one before it, so that the GPU-hours stay the same."""
    times = [(from_rfc3339(p.started), from_rfc3339(p.ended or p.started)) for p in closed]
    kinds = [replace(period, started="", ended=None) for period in closed]

    def cost(pair: tuple[int, int]) -> tuple[bool, float]:
        first, second = pair
        return kinds[first] != kinds[second], times[second][1] - times[first][1]

    kept, moved = min(combinations(range(len(closed)), 2), key=cost)
    length = times[moved][1] - times[moved][0]
    result = [*closed[:kept], replace(closed[kept], ended=rfc3339(times[kept][1] + length))]
    for between in range(kept + 1, moved):
        start, end = (rfc3339(time + length) for time in times[between])
        result.append(replace(closed[between], started=start, ended=end))
    return result + closed[moved + 1 :]


def mean_gpus_out(periods: Periods) -> int | None:
    """Over those that have ended. None if they have no length or no count."""
    seconds = gpu_seconds = 0.0
    for period in periods:
        if period.ended and period.gpus_out is not None:
            length = from_rfc3339(period.ended) - from_rfc3339(period.started)
            seconds += length
            gpu_seconds += length * period.gpus_out
    return round(gpu_seconds / seconds) if seconds else None


def _are_alike(one: Period, other: Period) -> bool:
    return replace(one, started=other.started, ended=other.ended) == other
