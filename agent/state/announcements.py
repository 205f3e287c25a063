"""The Events that the present state calls for. Each has a key, so that it is sent only once."""

from dataclasses import dataclass

from agent.policy import faults
from agent.policy.terms import Reason
from agent.state.model import State
from agent.times import go_time, rfc3339


@dataclass(frozen=True, slots=True)
class Announcement:
    key: str
    reason: str
    message: str
    at: float
    warning: bool = True
    fault: faults.Fault | None = None


def for_node(state: State) -> list[Announcement]:
    due = [
        Announcement(f"fault {f.id}", f.cause.reason, faults.describe((f,)), f.since, fault=f)
        for f in state.ledger.faults
    ]
    due += [
        Announcement(f"history {f.id}", "GPUFaultHistory", _as_history(f), f.since, fault=f)
        for f in state.ledger.history
    ]
    if state.isolation and not state.ledger.faults:
        since = state.isolation.since
        due.append(Announcement(f"{state.reason} {since}", state.reason, state.describe(), since))
    if ending := state.ending:
        message = f"The node is back in service: {ending.why}."
        due.append(Announcement(f"end {ending.at}", Reason.HEALTHY, message, ending.at, False))
    return due


def for_pods(state: State) -> Announcement | None:
    if not (isolation := state.isolation):
        return None
    when = go_time(isolation.evict_at)
    message = f"The pod is proposed to be evicted at {when}, reason: {state.describe()}"
    key = f"pods {state.reason} {isolation.since}"
    return Announcement(key, state.reason, message, isolation.since)


def _as_history(fault: faults.Fault) -> str:
    return (
        f"{fault.describe()}, from {rfc3339(fault.since)} or before, when gpuwarden was not "
        "watching. "
        "It may have been repaired since, so it does not isolate the node."
    )
