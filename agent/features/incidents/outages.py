"""The fleet's incidents, as the commands read them."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from sys import intern

from agent.config.schema import Config, Mode
from agent.features.incidents.account import Account, NodeNow, Nodes, account_of
from agent.features.incidents.nodes import read_nodes
from agent.features.incidents.records import IncidentApi, is_observation, readable
from agent.kube.api.client import Api, Json
from agent.kube.api.errors import Forbidden, NotFound
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import periods
from agent.state.incident import Incident, IncidentOutcome

NODE_DOWN = "Node down"


@dataclass(frozen=True, slots=True)
class Outage:
    """An incident, cut down to what is reported: a fleet may have tens of thousands."""

    name: str
    node: str
    # The first is the one that took the node out.
    causes: tuple[str, ...]
    started: float
    ended: float | None
    account: Account
    gpus_out: int | None
    maintenance: bool
    is_fault: bool
    reasons: str
    mode: str
    outcome: str
    would_have: str
    repairs: str
    driver: str
    model: str
    machine: tuple[int, ...]
    # The serial number and the UUID of each faulty card. Either may be empty.
    cards: tuple[tuple[str, str], ...]
    workloads: tuple[str, ...]
    pods: str
    pods_to_evict: tuple[str, ...]
    # The workload that seems to have brought the fault, and its earlier incidents.
    suspected_workload: str
    earlier_incidents: tuple[str, ...]
    # The workloads that could have brought it.
    possible_culprits: tuple[str, ...]
    # The value of the node's label that the report groups by.
    label: str = ""

    @property
    def cause(self) -> str:
        return self.causes[0]

    @property
    def blames_hardware(self) -> bool:
        return self.is_fault and not self.suspected_workload

    @property
    def was_observed(self) -> bool:
        return self.mode == Mode.OBSERVE

    @property
    def was_imported(self) -> bool:
        return bool(self.name) and not self.mode


def outage_of(name: str, spec: Incident, nodes: Nodes, now: float) -> Outage:
    cards = ((card.serial or "", card.uuid or "") for card in spec.gpus)
    node = nodes.get(spec.node) if nodes else None
    models = spec.model, *(card.model for card in spec.gpus), node.model if node else ""
    return Outage(
        name=name,
        node=intern(spec.node),
        causes=tuple(map(intern, spec.causes)),
        started=from_rfc3339(spec.started),
        ended=from_rfc3339(spec.ended) if spec.ended else None,
        account=account_of(spec, nodes, now),
        gpus_out=spec.gpus_out,
        maintenance=spec.maintenance,
        is_fault=spec.is_fault,
        reasons="; ".join(spec.maintenance_reasons),
        mode=intern(spec.mode),
        outcome=intern(spec.outcome),
        would_have=intern(spec.would_have),
        repairs=intern(" ".join(repair.action for repair in spec.repairs)),
        driver=intern(spec.driver),
        model=intern(next(filter(None, models), "")),
        machine=spec.machine,
        cards=tuple(card for card in cards if any(card)),
        workloads=tuple(map(intern, spec.workloads())),
        pods=" ".join(map(str, spec.pods)),
        pods_to_evict=tuple(str(pod) for pod in spec.pods if pod.would_evict),
        suspected_workload=spec.suspect,
        earlier_incidents=spec.earlier_incidents,
        possible_culprits=tuple({intern(pod.workload) for pod in spec.possible_culprits()}),
    )


def of_dead_nodes(
    nodes: Mapping[str, NodeNow], outages: Sequence[Outage], now: float
) -> Iterator[Outage]:
    """No agent can record these until the node is back, so they are read from the Nodes."""
    recorded = {outage.node for outage in outages if outage.account.is_open}
    for name, node in nodes.items():
        if node.down_since and name not in recorded:
            spec = Incident(name, NODE_DOWN, rfc3339(node.down_since), gpus_out=node.gpus or None)
            spec = replace(spec, maintenance=node.is_cordoned, driver=node.driver)
            yield outage_of("", spec, nodes, now)


def with_suspects_named(outages: list[Outage]) -> list[Outage]:
    """The first two nodes learn of the suspect a minute later, or never if their agent is down."""
    blamed = {name: o.suspected_workload for o in outages for name in o.earlier_incidents}
    return [
        replace(o, suspected_workload=blamed[o.name])
        if blamed.get(o.name) in o.possible_culprits
        else o
        for o in outages
    ]


def of_present_machines(outages: Sequence[Outage]) -> list[Outage]:
    """Without those of a machine whose name another has since taken."""
    in_order = sorted(outages, key=lambda outage: outage.started)
    born = {o.node: o.started for o in in_order if o.outcome == IncidentOutcome.REPLACED}
    latest = {o.node: set(o.machine) for o in in_order if o.machine}
    return [
        o
        for o in outages
        if o.started > born.get(o.node, 0.0)
        and not (o.machine and latest[o.node].isdisjoint(o.machine))
    ]


def incidents_in(records: Iterable[Json]) -> Iterator[tuple[str, Incident]]:
    for record, spec in readable(records):
        if not is_observation(record):
            yield record["metadata"]["name"], spec


def read_incidents(api: Api, namespace: str) -> Iterator[tuple[str, Incident]]:
    return incidents_in(IncidentApi(api, namespace).every())


def incidents_of_node(api: Api, namespace: str, node: str) -> list[tuple[str, Incident]]:
    """The oldest first."""
    found = incidents_in(IncidentApi(api, namespace).of_node(node))
    own = [(name, spec) for name, spec in found if spec.node == node]
    return sorted(own, key=lambda each: (from_rfc3339(each[1].started), each[0]))


def end_open_incidents(
    api: Api, namespace: str, still_out: Collection[str], dry_run: bool
) -> list[str]:
    """No agent is left to end them."""
    records = IncidentApi(api, namespace)
    try:
        found = [each for each in incidents_in(records.every(cached=False)) if not each[1].ended]
    except (Forbidden, NotFound):
        return []
    # One with no mode was imported, and is the site's to end.
    over = {name: spec for name, spec in found if spec.mode and spec.node not in still_out}
    if over and not dry_run:
        # The Nodes were out until their marks were removed, a moment ago.
        nodes = {name: replace(n, is_out=True) for name, n in read_nodes(api, Config()).items()}
        for name, spec in over.items():
            records.write(name, _ended(spec, nodes), exists=True, more={})
    return list(over)


def _ended(spec: Incident, nodes: Nodes) -> Incident:
    seen = max(account_of(spec, nodes, time.time()).until, from_rfc3339(spec.started))
    spec = replace(spec, ended=rfc3339(seen), periods=periods.until(spec.periods, rfc3339(seen)))
    return replace(spec, outcome=IncidentOutcome.UNKNOWN.value, last_seen="")
