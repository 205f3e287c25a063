"""The GPU-hours that a fleet has owned, and the share of them that was not lost. Pure.

Nothing remembers a Node that has left with no incident. So only hours that were surely owned are
counted. Of the time that somebody saw, the true availability is never lower than the one given.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from agent.config.incidents import Incidents
from agent.features.incidents.account import HOUR, Account, Charge, NodeNow
from agent.features.incidents.outages import Outage

# From when to when.
_Stretch = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Availability:
    gpu_hours_owned: float
    share: float


def kept_from(keep: float, outages: Iterable[Outage], now: float) -> float:
    """Records that ended before this may have been deleted. A `keep` of 0 is for ever."""
    # It may have been raised only lately, so beyond the default it takes a record to show that.
    oldest = min([now - Incidents().keep, *(outage.started for outage in outages)])
    return max(oldest, now - keep) if keep else oldest


class Ownership:
    def __init__(
        self, nodes: Mapping[str, NodeNow], outages: Sequence[Outage], kept_from: float
    ) -> None:
        self._nodes = nodes
        self._counted = _counted(nodes, outages)
        self._unseen: defaultdict[str, list[Account]] = defaultdict(list)
        for outage in outages:
            if any(span.charge is Charge.UNSEEN for span in outage.account.spans):
                self._unseen[outage.node].append(outage.account)
        starts = (start for stretches in self._counted.values() for start, _ in stretches)
        # Before this, either the size of the fleet or its losses are not known.
        self.known_from = max(kept_from, min(starts, default=math.inf))

    def availability(
        self, names: Collection[str], faults: Sequence[Outage], since: float, until: float
    ) -> Availability | None:
        """Of the Nodes with these names, and of any that are known only by the faults."""
        since, owned, lost = max(since, self.known_from), 0.0, 0.0
        for name in names:
            for start, end in self._within(name, since, until):
                owned += self._nodes[name].gpus * (end - start) / HOUR
                for account in self._unseen.get(name, ()):
                    owned -= account.gpu_hours(Charge.UNSEEN, start, end)
        if owned <= 0:
            return None
        for fault in faults:
            hours = fault.account.gpu_hours(Charge.FAULT, since, until)
            lost += hours
            # What was lost was owned, even where its Node has gone.
            owned += hours
            for start, end in self._within(fault.node, since, until):
                owned -= fault.account.gpu_hours(Charge.FAULT, start, end)
        return Availability(round(owned, 3), round(max(0.0, 1 - lost / owned), 6))

    def _within(self, node: str, since: float, until: float) -> list[_Stretch]:
        cut = [(max(start, since), min(end, until)) for start, end in self._counted.get(node, ())]
        return [(start, end) for start, end in cut if start < end]


def _counted(nodes: Mapping[str, NodeNow], outages: Sequence[Outage]) -> dict[str, list[_Stretch]]:
    """By Node, the times in which it was there, and a fault of it would have been recorded."""
    import_ends = max((o.account.until for o in outages if o.was_imported), default=0.0)
    found = {name: list(node.watched) for name, node in nodes.items() if node.gpus}
    for outage in outages:
        # An import can be older than the cluster.
        if outage.was_imported and outage.node in found:
            found[outage.node].append((outage.started, import_ends))
    return {name: _merged(stretches) for name, stretches in found.items()}


def _merged(stretches: Iterable[_Stretch]) -> list[_Stretch]:
    merged: list[_Stretch] = []
    for start, end in sorted(stretches):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged
