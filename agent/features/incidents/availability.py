"""The GPU-hours that a fleet has owned, and the share of them that was not lost. Pure.

Nothing remembers a Node that has left with no incident. So only hours that were surely owned are
counted, and the true availability is never lower than the one given.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from agent.features.incidents.account import HOUR, Account, Charge, NodeNow
from agent.features.incidents.outages import Outage


@dataclass(frozen=True, slots=True)
class Availability:
    gpu_hours_owned: float
    share: float


class Ownership:
    def __init__(
        self, nodes: Mapping[str, NodeNow], outages: Sequence[Outage], kept_from: float
    ) -> None:
        """Records that ended before `kept_from` have been deleted, unless some are still there."""
        self._nodes = nodes
        self._counted_from = _counted_from(nodes, outages)
        self._unseen: defaultdict[str, list[Account]] = defaultdict(list)
        for outage in outages:
            if any(span.charge is Charge.UNSEEN for span in outage.account.spans):
                self._unseen[outage.node].append(outage.account)
        complete_from = min([kept_from, *(outage.ended for outage in outages if outage.ended)])
        # Before this, either the size of the fleet or its losses are not known.
        self.known_from = max(complete_from, min(self._counted_from.values(), default=math.inf))

    def availability(
        self, names: Collection[str], faults: Sequence[Outage], since: float, until: float
    ) -> Availability | None:
        """Of the Nodes with these names, and of any that are known only by the faults."""
        since, owned, lost = max(since, self.known_from), 0.0, 0.0
        for name in names:
            start = max(since, self._counted_from.get(name, math.inf))
            owned += self._nodes[name].gpus * max(0.0, until - start) / HOUR
            for account in self._unseen.get(name, ()):
                owned -= account.gpu_hours(Charge.UNSEEN, start, until)
        if owned <= 0:
            return None
        for fault in faults:
            lost += fault.account.gpu_hours(Charge.FAULT, since, until)
            # What was lost was owned, though its Node has gone.
            counted_from = self._counted_from.get(fault.node, math.inf)
            if fault.started < counted_from:
                owned += fault.account.gpu_hours(Charge.FAULT, since, min(until, counted_from))
        return Availability(round(owned, 3), round(max(0.0, 1 - lost / owned), 6))


def _counted_from(nodes: Mapping[str, NodeNow], outages: Sequence[Outage]) -> dict[str, float]:
    """By Node, the time from which it was there, and a fault of it would have been recorded."""
    # A trial or an imported history leaves no mark on the Nodes that stayed well.
    unmarked = [o.started for o in outages if o.was_observed or o.was_imported]
    unmarked_from = min(unmarked, default=math.inf)
    is_any_marked = any(node.marked_since < math.inf for node in nodes.values())
    found = {}
    for name, node in nodes.items():
        if node.gpus:
            is_left_out = is_any_marked and node.marked_since == math.inf
            watched_from = math.inf if is_left_out else min(node.marked_since, unmarked_from)
            found[name] = max(node.created, watched_from)
    for outage in outages:
        if outage.node in found:
            # An import can be older than the cluster. An agent's older record is of another Node.
            created = 0.0 if outage.was_imported else nodes[outage.node].created
            found[outage.node] = min(found[outage.node], max(created, outage.started))
    return found
