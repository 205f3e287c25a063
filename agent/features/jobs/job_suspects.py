"""From what is known of a job to the nodes to look at. Pure. The fields are keys of the JSON."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from agent.features.jobs import stall_marks
from agent.features.jobs.job_facts import FAULT_NOTICES, NOT_READY, JobFacts, JobNode
from agent.features.jobs.job_pods import ended_after, is_own_error, placed
from agent.features.jobs.pod_conditions import FAILURE, NODE_HEALTHY, STALLED, STOPPED, SUSPECTED
from agent.features.jobs.pod_health import HealthReason
from agent.features.jobs.stall_marks import StallFacts
from agent.kube.workloads.blame import ran_at
from agent.kube.workloads.pod_view import PodView
from agent.runtime.times import from_rfc3339

# From the death of a rank to the first poll that finds the others spinning.
_DYING_SECONDS = 60.0


class Sign(IntEnum):
    """From the weakest to the strongest."""

    PROBATION = 1
    DEGRADED = 2
    NODE_FAULT = 3
    DOES_NOT_SPIN = 4
    STANDS_STILL = 5
    NAMED_BY_NCCL = 6
    GPU_FAILURE = 7


@dataclass(frozen=True, slots=True)
class Suspect:
    node: str
    # The strongest sign, and all of them in words, the strongest first.
    sign: str
    evidence: list[str]


Clue = tuple[str, Sign, str]


def suspects_of(facts: JobFacts) -> list[Suspect]:
    """The likeliest first. Probation only adds to other signs: most such nodes are well."""
    by_node: dict[str, dict[str, Sign]] = defaultdict(dict)
    clues = [*_of_failures(facts), *_of_nodes(facts), *_of_pods(facts), *_of_events(facts)]
    # A rank that has crashed by its own error is what the others wait for, and its node is well.
    if not any(map(is_own_error, facts.events)):
        clues += _of_stalls(facts)
        # What only slows a node does not hang a job.
        if not stalled_pods(facts):
            clues += _of_slowness(facts)
    for node, sign, text in clues:
        by_node[node][text] = sign
    ranked = []
    for node, found in by_node.items():
        signs = sorted(set(found.values()), reverse=True)
        if signs[0] is not Sign.PROBATION:
            evidence = sorted(found, key=lambda text: -found[text])
            ranked.append(
                ([-sign for sign in signs] + [0], Suspect(node, signs[0].name.lower(), evidence))
            )
    return [suspect for _, suspect in sorted(ranked, key=lambda each: (each[0], each[1].node))]


def suspicion_of(facts: JobFacts) -> str | None:
    """What the agents have said, if they suspect the job itself."""
    shown = (pod.condition(FAILURE) for pod in facts.pods)
    said = [condition.message for condition in shown if condition.reason == SUSPECTED]
    said += [event["message"] for event in facts.events if event.get("reason") == SUSPECTED]
    named = (spec for spec, hit in facts.incidents.values() if spec.suspect == hit[0].workload)
    said += [f"{spec.cause} has followed its pods from node to node." for spec in named]
    return next(iter(said), None)


def stalled_pods(facts: JobFacts) -> list[PodView]:
    """Those that spin now, or did until they ended."""

    def has_stalled(pod: PodView) -> bool:
        shown, has_failed = pod.condition(STALLED), pod.phase == "Failed"
        return shown.status == "True" or (shown.reason == STOPPED and has_failed)

    return list(filter(has_stalled, facts.pods))


def unplaced_ranks(facts: JobFacts) -> list[str]:
    """Those that NCCL names at no pod's address, as on a second network."""
    named = _named_ranks(stalled_pods(facts))
    known = {address for pod in facts.pods for address in pod.addresses}
    return [f"{text}, at {host}" for host, text in named.items() if host not in known]


def writing_pods(facts: JobFacts) -> list[PodView]:
    return [pod for pod in facts.pods if stall_marks.writing_until(pod) > facts.now]


def _stall_of(pod: PodView) -> StallFacts:
    """An agent of the last release left only the condition."""
    began = pod.condition(STALLED).last_transition or pod.created
    return stall_marks.facts_of(pod) or StallFacts(from_rfc3339(began))


def _named_ranks(stalled: list[PodView]) -> dict[str, str]:
    """By address, what NCCL says of the rank there."""
    return {rank.host: rank.describe() for pod in stalled for rank in _stall_of(pod).stragglers}


def _of_failures(facts: JobFacts) -> Iterator[Clue]:
    told = set()
    for pod in facts.pods:
        shown = pod.condition(FAILURE)
        if shown.status == "True":
            told.add(pod.node_name)
            yield pod.node_name, Sign.GPU_FAILURE, f"The pod {pod.name}: {shown.message}"
    for name, (spec, hit) in facts.incidents.items():
        holder = next((pod for pod in hit if pod.held_faulty_gpu), None)
        # A pod that served on beside the faulty GPU was not hurt.
        is_spared = not holder and spec.spared_other_gpus
        if spec.is_fault and not is_spared:
            if holder:
                told.add(spec.node)
            role = (
                f"The pod {holder.name} held the faulty GPU."
                if holder
                else "The job was on the node."
            )
            text = f"Incident {name}: {spec.cause} at {spec.started}. {role}"
            yield spec.node, Sign.GPU_FAILURE if holder else Sign.NODE_FAULT, text
    for event in facts.events:
        if event["reason"] == FAILURE and (node := event["source"].get("host", "")) not in told:
            yield node, Sign.GPU_FAILURE, event.get("message", "")


def _of_stalls(facts: JobFacts) -> Iterator[Clue]:
    """Those that spin are the victims. The suspect is whatever they are waiting for."""
    if not (stalled := stalled_pods(facts)) or writing_pods(facts):
        return
    named = _named_ranks(stalled)
    for pod in stalled:
        if gpus := ", ".join(_stall_of(pod).standing):
            text = f"GPU {gpus} of the pod {pod.name} stood still while others spun."
            yield pod.node_name, Sign.STANDS_STILL, text
    began = min(_stall_of(pod).since for pod in stalled)
    peers = [pod for pod in facts.pods if _could_have_spun(pod, began)]
    spun = {pod.uid for pod in stalled}
    others = [pod for pod in peers if pod.uid not in spun]
    if len(others) <= len(stalled):
        for pod in others:
            text = f"The pod {pod.name} did not spin, while {len(stalled)} others did."
            yield pod.node_name, Sign.DOES_NOT_SPIN, text
    for pod in placed(facts.pods):
        for address in named.keys() & set(pod.addresses):
            text = f"NCCL says that {named[address]}, in the pod {pod.name}."
            yield pod.node_name, Sign.NAMED_BY_NCCL, text


def _could_have_spun(pod: PodView, at: float) -> bool:
    has_gpus = bool(pod.node_name) and pod.asks_for_a_gpu
    # A rank that has just died is what the others would be waiting for.
    was_there = ran_at(pod, at) or ran_at(pod, at - _DYING_SECONDS)
    return has_gpus and stall_marks.is_watched(pod) and was_there and pod.phase != "Succeeded"


def _of_nodes(facts: JobFacts) -> Iterator[Clue]:
    for pod in placed(facts.pods):
        if node := (facts.nodes or {}).get(pod.node_name):
            yield from ((node.report.node, sign, text) for sign, text in _of_node(node, pod))


def _of_node(node: JobNode, pod: PodView) -> Iterator[tuple[Sign, str]]:
    report = node.report
    if report.probation:
        yield Sign.PROBATION, "The node is on probation, after a recent fault."
    # What has gone wrong since the pod ended did not hurt it.
    if pod.has_ended and not (report.since and ended_after(pod, from_rfc3339(report.since))):
        return
    if node.signs.taken_out and report.reason in FAULT_NOTICES and not report.fenced:
        yield Sign.NODE_FAULT, f"The node is isolated. {report.facts or ''}"
    if node.signs.withheld:
        yield Sign.NODE_FAULT, f"The node has a fault. {node.signs.withheld}"
    if not report.ready:
        yield Sign.NODE_FAULT, "The Node is not Ready."


def _of_pods(facts: JobFacts) -> Iterator[Clue]:
    """What a pod shows of its node. It needs no right to the Nodes, and outlasts the trouble."""
    for pod in placed(facts.pods):
        node, reason = pod.node_name, pod.condition(NODE_HEALTHY).reason
        if reason == HealthReason.NODE_FAULT:
            yield node, Sign.NODE_FAULT, _as_told(pod, "had a fault")
        elif reason == HealthReason.CHECK_FAILING:
            yield node, Sign.DEGRADED, _as_told(pod, "was degraded")
        if _is_cut_off(pod):
            yield node, Sign.NODE_FAULT, "The Node is not Ready."


def _of_slowness(facts: JobFacts) -> Iterator[Clue]:
    for pod in placed(facts.pods):
        if pod.condition(NODE_HEALTHY).reason == HealthReason.SLOWED:
            yield pod.node_name, Sign.DEGRADED, _as_told(pod, "was slower")


def _as_told(pod: PodView, what: str) -> str:
    shown = pod.condition(NODE_HEALTHY)
    return f"From {shown.last_transition} the node {what}. {shown.message}"


def _is_cut_off(pod: PodView) -> bool:
    """Only Kubernetes' node controller calls a pod unready whose containers are all ready."""
    if pod.has_ended or pod.has_readiness_gates:
        return False
    statuses = [pod.condition(name).status for name in ("ContainersReady", "Ready")]
    return statuses == ["True", "False"]


def _of_events(facts: JobFacts) -> Iterator[Clue]:
    present = {pod.uid: pod for pod in placed(facts.pods)}
    for event in facts.events:
        subject = event["involvedObject"]
        pod = present.get(subject.get("uid"))
        if event["reason"] in FAULT_NOTICES and not pod:
            text = f"The node had a fault while the deleted pod {subject['name']} was on it."
            yield event["source"].get("host", ""), Sign.NODE_FAULT, text
        if event["reason"] == NOT_READY and pod and not _has_recovered(pod):
            text = f"The Node stopped being Ready while the pod {pod.name} ran."
            yield pod.node_name, Sign.NODE_FAULT, text


def _has_recovered(pod: PodView) -> bool:
    """A pod that is ready again, or has succeeded, has outlived a kubelet's short silence."""
    if pod.has_ended:
        return pod.phase == "Succeeded"
    return pod.condition("Ready").status == "True"
