"""What the incidents add to `fleet` and `status`: a node's past, and what a trial has seen."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial

from agent.config.schema import Mode
from agent.console import remote
from agent.console.node_report import NodeReport, ServiceState
from agent.console.terminal import Tone, age, paragraph, say
from agent.features.command_parts import FleetHistory, NodeHistory
from agent.features.incidents import labels
from agent.features.incidents.observations import verdict_in
from agent.features.incidents.offenders import Offender, offenders_among, ranked, suspects_among
from agent.features.incidents.outages import (
    Outage,
    incidents_in,
    incidents_of_node,
    of_present_machines,
    outage_of,
    with_suspects_named,
)
from agent.features.incidents.records import IncidentApi, as_json, readable
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError
from agent.kube.api.labels import NODE_LABEL, node_label
from agent.policy import probation
from agent.policy.fitness import Fitness
from agent.runtime.times import rfc3339
from agent.state.incident import Incident, Tally

# What the Node shows of an agent that does not write to it.
_UNMARKED = (ServiceState.UNWATCHED, ServiceState.SILENT)
_SHOWN_PODS = 8
_SHOWN_OFFENDERS = 10
# With more records than this, `fleet` goes by what each agent has counted on its Node.
_MOST_RECORDS = 500


def fleet_history(
    api: Api, namespace: str, reports: list[NodeReport], tallies: Mapping[str, Tally]
) -> FleetHistory:
    now = time.time()
    every, is_whole = _read_outages(api, namespace, now)
    by_node = defaultdict(list)
    for outage in every:
        by_node[outage.node].append(outage)
    observed: dict[str, bool] = {}
    if any(report.state in _UNMARKED for report in reports):
        observed = remote.observed_nodes(api)
    reports = [_with_history(r, by_node.get(r.node, []), observed) for r in reports]
    if any(observed.values()):
        observations = _observations(api, namespace)
        reports = [_with_observation(report, observations.get(report.node)) for report in reports]
    suspects = suspects_among(o for o in every if not o.ended or now - o.started < probation.DAY)
    if is_whole:
        listed = {report.node for report in reports}
        offenders = [each for each in offenders_among(every, now) if each.node in listed]
    else:
        tallies = {node: _with_open(each, by_node.get(node, [])) for node, each in tallies.items()}
        counts = {node: tally.incidents for node, tally in tallies.items()}
        reports = [replace(report, recent_incidents=counts.get(report.node)) for report in reports]
        offenders = ranked(_offenders_by(tallies))
    keys = {
        "suspected_workloads": list(map(asdict, suspects)),
        "repeat_offenders": list(map(asdict, offenders)),
    }
    remarks = [suspect.describe() for suspect in suspects]
    return FleetHistory(reports, keys, partial(show_offenders, offenders), remarks)


def _with_open(tally: Tally, outages: list[Outage]) -> Tally:
    for outage in outages:
        if outage.blames_hardware and not outage.ended:
            names = {serial or uuid for serial, uuid in outage.cards}
            cards = {name: count + (name in names) for name, count in tally.cards.items()}
            tally = Tally(tally.incidents + 1, outage.cause, cards)
    return tally


def _offenders_by(tallies: Mapping[str, Tally]) -> Iterator[Offender]:
    for node, tally in tallies.items():
        others = tally.incidents
        for card, count in tally.cards.items():
            if count >= probation.REPEATS:
                others -= count
                yield Offender("card", card, count, node, tally.last_cause)
        if others >= probation.REPEATS:
            yield Offender("node", node, others, node, tally.last_cause)


def show_offenders(offenders: list[Offender]) -> None:
    if not offenders:
        return
    say(("Consider replacing these, which had 3 or more incidents in 30 days:", Tone.DOUBTFUL))
    for offender in offenders[:_SHOWN_OFFENDERS]:
        last = f"the last was {offender.cause}"
        if offender.kind == "card":
            last += f" on {offender.node}"
        paragraph(f"{offender.kind} {offender.name}: {offender.incidents} incidents; {last}.")
    if len(offenders) > _SHOWN_OFFENDERS:
        paragraph(f"And {len(offenders) - _SHOWN_OFFENDERS:,} more, which --json lists.")


def node_history(api: Api, namespace: str, report: NodeReport) -> NodeHistory:
    try:
        incidents = incidents_of_node(api, namespace, report.node)
    except ApiError:
        incidents = []
    observed: dict[str, bool] = {}
    if report.state in _UNMARKED:
        observed = remote.observed_nodes(api, fieldSelector=f"spec.nodeName={report.node}")
    outages = [outage_of(name, spec, None, time.time()) for name, spec in incidents]
    report = _with_history(report, outages, observed)
    if any(observed.values()):
        observations = _observations(api, namespace, report.node)
        report = _with_observation(report, observations.get(report.node))
    keys = {"incidents": [{"name": name, **as_json(spec)} for name, spec in incidents]}
    facts = _incident_facts(*incidents[-1]) if incidents else []
    return NodeHistory(report, keys, facts)


def _incident_facts(name: str, spec: Incident) -> list[tuple[str, str]]:
    ending = f"ended {age(spec.ended)} ago, {spec.outcome}" if spec.ended else "open"
    facts = [("Incident", f"{name}: {spec.cause}, {ending}.")]
    for card in spec.gpus:
        if card.serial:
            facts.append(("Card", f"{card.pci}, serial number {card.serial}"))
    facts += [("Why", reason) for reason in spec.maintenance_reasons if spec.ended]
    if workload := spec.suspect:
        facts.append(("Suspect", f"{workload} seems to carry this fault from node to node."))
    for pod in spec.pods[:_SHOWN_PODS]:
        text = str(pod)
        if pod.owner:
            text += f" ({pod.owner})"
        if pod.held_faulty_gpu:
            text += " held the faulty GPU"
        facts.append(("Pod", text))
    if len(spec.pods) > _SHOWN_PODS:
        facts.append(("Pod", f"And {len(spec.pods) - _SHOWN_PODS} more, which --json lists."))
    return facts


def _read_outages(api: Api, namespace: str, now: float) -> tuple[list[Outage], bool]:
    """Returns all of them and True, or only those that matter now and False."""
    records = IncidentApi(api, namespace)
    try:
        found, is_whole = records.first(_MOST_RECORDS)
        if not is_whole:
            yesterday = labels.hour(now - probation.DAY) - 1
            found = records.few(f"{labels.OPEN}=true,!{labels.OBSERVATION}")
            found += records.few(
                f"{labels.OPEN}!=true,{labels.SUSPECTED},{labels.HOUR}>{yesterday}"
            )
    except ApiError:
        return [], False  # Without the CRD or the right, the Nodes alone still tell most.
    outages = [outage_of(name, spec, None, now) for name, spec in incidents_in(found)]
    return with_suspects_named(outages), is_whole


def _observations(api: Api, namespace: str, node: str | None = None) -> dict[str, Incident]:
    """What the agents in mode observe now find wrong with nodes that may stay in service."""
    selector = f"{labels.OBSERVATION},{labels.OPEN}!=false"
    if node:
        selector += f",{NODE_LABEL}={node_label(node)}"
    try:
        found = readable(IncidentApi(api, namespace).few(selector))
        return {spec.node: spec for _, spec in found if spec.mode == Mode.OBSERVE}
    except ApiError:
        return {}


def _with_observation(report: NodeReport, seen: Incident | None) -> NodeReport:
    if report.state is not ServiceState.OBSERVING or not seen or seen.ended:
        return report
    verdict = verdict_in(seen)
    why = verdict.why
    report = replace(report, since=seen.started, verdict=verdict.fitness, verdict_reason=why)
    if verdict.fitness is Fitness.DEGRADED:
        return replace(report, state=ServiceState.DEGRADED, degraded=why)
    return replace(report, state=ServiceState.BLIND, blind=why)


def _with_history(
    report: NodeReport, outages: list[Outage], observed: Mapping[str, bool]
) -> NodeReport:
    faults = [outage for outage in outages if outage.is_fault]
    recent = probation.recent_count(
        (o.started for o in of_present_machines(faults) if o.blames_hardware), time.time()
    )
    report = replace(report, recent_incidents=recent)
    if report.state not in _UNMARKED:
        return report
    if report.node in observed:
        report = replace(report, mode=Mode.OBSERVE)
    if not (seen := next((o for o in faults if o.was_observed and not o.ended), None)):
        if not observed.get(report.node):
            return report
        # Whatever the Node shows was written in an earlier mode.
        report = replace(report, heartbeat=None, since=None, degraded=None, blind=None)
        why = "Its agent is in mode observe. It has recorded nothing wrong, and sends no heartbeat."
        return replace(report, state=ServiceState.OBSERVING, verdict_reason=why)
    return replace(
        report,
        state=ServiceState.WOULD_ISOLATE,
        mode=Mode.OBSERVE,
        verdict=Fitness.OUT,
        verdict_reason=f"{seen.cause}. Any other mode would isolate it.",
        heartbeat=None,
        reason=seen.cause,
        since=rfc3339(seen.started),
        message=f"{seen.cause}. Its agent is in mode observe, so the node is still taking pods.",
        waiting_for=f"Mode heal would {seen.would_have or 'isolate the node'}. "
        f"Pods that it would evict: {len(seen.pods_to_evict)}.",
    )
