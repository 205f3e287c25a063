"""The figures of `gpuwarden report`. Pure. The fields of the small classes are keys of its JSON."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median

from agent.features.incidents.account import HOUR, Account, Charge, NodeNow
from agent.features.incidents.availability import Availability, Ownership
from agent.features.incidents.offenders import (
    Offender,
    SuspectedWorkload,
    card_namer,
    grouped,
    offenders_among,
    suspects_among,
)
from agent.features.incidents.outages import Outage
from agent.state.incident import IncidentOutcome

UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Window:
    since: float
    until: float

    @property
    def hours(self) -> float:
        return (self.until - self.since) / HOUR

    @property
    def before(self) -> "Window":
        """The one of the same length."""
        return Window(2 * self.since - self.until, self.since)

    def holds(self, outage: Outage) -> bool:
        return outage.started <= self.until and outage.account.until >= self.since

    def gpu_hours(self, accounts: Iterable[Account], charge: Charge = Charge.FAULT) -> float:
        return sum(account.gpu_hours(charge, self.since, self.until) for account in accounts)


@dataclass(frozen=True, slots=True)
class Books:
    """All that the report is made from."""

    outages: Sequence[Outage]
    # By node, the times for which it was degraded.
    degraded: Mapping[str, Account] = field(default_factory=dict)
    nodes: Mapping[str, NodeNow] = field(default_factory=dict)
    # The label of the Nodes to group by.
    label: str = ""
    # Records that ended before this may have been deleted.
    kept_from: float = 0.0


@dataclass(frozen=True, slots=True)
class Figures:
    incidents: int
    open: int
    gpu_hours_lost: float
    # The time for which there are records, over the incidents that began in it.
    hours_between_failures: float | None
    # Of those that have ended, each in its whole length.
    mean_hours_to_repair: float | None
    median_hours_to_repair: float | None
    # Of those whose end an agent outside mode observe has recorded.
    healed_share: float | None
    # Both are lower bounds, and None where no Node is known.
    gpu_hours_owned: float | None
    availability: float | None


@dataclass(frozen=True, slots=True)
class Maintenance:
    incidents: int
    gpu_hours: float


@dataclass(frozen=True, slots=True)
class Degraded:
    nodes: int
    gpu_hours: float


@dataclass(frozen=True, slots=True)
class Trial:
    """What the agents in mode observe would have done."""

    incidents: int
    # How often each.
    would_have: dict[str, int]
    most_nodes_out: int
    pods_to_evict: list[str]


Ranking = dict[str, Figures]


@dataclass(frozen=True, slots=True)
class FleetReport:
    window: Window
    faults: Sequence[Outage]
    maintenances: Sequence[Outage]
    # Boots that nothing explains. Their hours are unseen.
    restarts: Sequence[Outage]
    total: Figures
    # Of the period before. None if neither the records nor the agents reach back into it.
    before: Figures | None
    maintenance: Maintenance
    degraded: Degraded
    gpu_hours_unseen: float
    trial: Trial | None
    # By node, card, cause, workload, driver, model and label. Each has the most incidents first.
    rankings: dict[str, Ranking]
    label: str
    offenders: list[Offender]
    card_uuids: dict[str, str]
    suspected_workloads: list[SuspectedWorkload]
    # From when the size of the fleet is known, and with it the availability.
    owned_from: float


def report_on(books: Books, window: Window) -> FleetReport:
    outages = books.outages
    within = sorted(filter(window.holds, outages), key=lambda outage: outage.started)
    faults = [outage for outage in within if outage.is_fault]
    maintenances = [outage for outage in within if outage.maintenance]
    first = min((outage.started for outage in outages), default=window.since)
    ownership, before = Ownership(books.nodes, outages, books.kept_from), window.before
    earlier = [outage for outage in outages if before.holds(outage) and outage.is_fault]
    planned = window.gpu_hours((outage.account for outage in within), Charge.MAINTENANCE)
    slowed = [window.gpu_hours([each], Charge.DEGRADED) for each in books.degraded.values()]
    available = ownership.availability(books.nodes, faults, window.since, window.until)
    available_before = ownership.availability(books.nodes, earlier, before.since, before.until)
    reaches_back = first < window.since or available_before is not None
    return FleetReport(
        window=window,
        faults=faults,
        maintenances=maintenances,
        restarts=[outage for outage in within if not (outage.is_fault or outage.maintenance)],
        total=_figures(faults, window, first, available),
        before=_figures(earlier, before, first, available_before) if reaches_back else None,
        maintenance=Maintenance(len(maintenances), round(planned, 3)),
        degraded=Degraded(sum(hours > 0 for hours in slowed), round(sum(slowed), 3)),
        gpu_hours_unseen=round(window.gpu_hours((o.account for o in outages), Charge.UNSEEN), 3),
        trial=_trial([outage for outage in faults if outage.was_observed], window),
        rankings=_rankings(books, faults, window, first, ownership),
        label=books.label,
        offenders=offenders_among(outages, window.until),
        card_uuids={serial: uuid for o in outages for serial, uuid in o.cards if serial and uuid},
        suspected_workloads=suspects_among(faults),
        owned_from=ownership.known_from,
    )


def _rankings(
    books: Books, faults: Sequence[Outage], window: Window, first: float, ownership: Ownership
) -> dict[str, Ranking]:
    cards_of = card_namer(books.outages)
    namers: dict[str, Callable[[Outage], Iterable[str]]] = {
        "node": lambda outage: [outage.node],
        "card": lambda outage: cards_of(outage) if outage.blames_hardware else (),
        "cause": lambda outage: outage.causes,
        "workload": lambda outage: outage.workloads,
        "driver": lambda outage: [outage.driver or UNKNOWN],
        "model": lambda outage: [outage.model or UNKNOWN],
        "label": lambda outage: [outage.label or UNKNOWN] if books.label else (),
    }
    members: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for name, node in books.nodes.items():
        members["node", name].append(name)
        members["model", node.model or UNKNOWN].append(name)
        members["label", node.labels.get(books.label) or UNKNOWN].append(name)
    rankings = {}
    for kind, names in namers.items():
        rows = []
        for name, own in grouped(faults, names).items():
            nodes = members.get((kind, name), ())
            available = ownership.availability(nodes, own, window.since, window.until)
            rows.append((name, _figures(own, window, first, available, shared=kind == "cause")))
        rows.sort(key=lambda row: (-row[1].incidents, -row[1].gpu_hours_lost, row[0]))
        rankings[kind] = dict(rows)
    return rankings


def _figures(
    outages: Sequence[Outage],
    window: Window,
    first: float,
    available: Availability | None,
    shared: bool = False,
) -> Figures:
    """With `shared`, an incident's causes share its hours, so that theirs add up to the total."""
    lost = 0.0
    for outage in outages:
        hours = outage.account.gpu_hours(Charge.FAULT, window.since, window.until)
        lost += hours / len(outage.causes) if shared else hours
    lengths = [(o.account.until - o.started) / HOUR for o in outages if o.ended]
    known = [
        o.outcome == IncidentOutcome.HEALED
        for o in outages
        if o.ended and o.outcome not in ("", IncidentOutcome.UNKNOWN) and not o.was_observed
    ]
    # Before the first record, the fleet may have failed with nobody to record it.
    recorded = Window(max(first, window.since), window.until)
    begun = sum(outage.started >= window.since for outage in outages)
    return Figures(
        incidents=len(outages),
        open=sum(outage.account.is_open for outage in outages),
        gpu_hours_lost=round(lost, 3),
        hours_between_failures=round(recorded.hours / begun, 4) if begun > 1 else None,
        mean_hours_to_repair=round(fmean(lengths), 4) if lengths else None,
        median_hours_to_repair=round(median(lengths), 4) if lengths else None,
        healed_share=round(fmean(known), 4) if known else None,
        gpu_hours_owned=available.gpu_hours_owned if available else None,
        availability=available.share if available else None,
    )


def _trial(observed: Sequence[Outage], window: Window) -> Trial | None:
    if not observed:
        return None
    changes = []
    for outage in observed:
        start = max(outage.started, window.since)
        # One that ends as another starts is not out at the same time, however short it was.
        changes += [(start, 1), (max(outage.account.until, start + 0.5), -1)]
    out = most = 0
    for _, change in sorted(changes):
        out += change
        most = max(most, out)
    actions = Counter(outage.would_have or "isolate the node" for outage in observed)
    pods = [pod for outage in observed for pod in outage.pods_to_evict]
    return Trial(len(observed), dict(actions), most, pods)
