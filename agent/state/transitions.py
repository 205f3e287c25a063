"""How the state changes. Pure: the time and the Node's annotations are passed in."""

from dataclasses import dataclass, replace

from agent.policy import faults
from agent.policy.faults import MAX_FAULTS, Cause, Fault
from agent.policy.ledger import Ledger, record
from agent.policy.rules import Policy
from agent.policy.terms import Reason, Ruling
from agent.state.model import Ending, Isolation, MarkNames, State
from detectors.finding import Position, Sighting


@dataclass(frozen=True, slots=True)
class Steering:
    """What the Node object says to the agent."""

    maintenance: str | None
    clear: bool
    tainted: bool
    summary: State | None


def started(state: State, boot_id: str, policy: Policy, marks: MarkNames) -> State:
    """Carries a saved state into this boot and this config. A reboot alone clears no fault."""
    if state.position.boot_id != boot_id:
        # A followed file outlives the boot, so its offset does too.
        position = replace(state.position, boot_id=boot_id, sequence=None, microseconds=None)
        state = replace(state, position=position, gpus={}, ledger=Ledger(state.ledger.faults))
    standing = faults.without(state.ledger.faults, lambda _, cause: policy.disowns(*cause.key))
    return replace(state, ledger=replace(state.ledger, faults=standing), marks=marks)


def saw(state: State, policy: Policy, sighting: Sighting) -> tuple[State, Sighting, Ruling]:
    """Also returns the sighting, with its GPU's UUID if only an earlier run saw that."""
    finding, gpus = sighting.finding, state.gpus
    known = gpus.get(finding.pci or "")
    if known and not finding.uuid:
        sighting = replace(sighting, finding=replace(finding, uuid=known))
    elif finding.pci and finding.uuid and finding.uuid != known and len(gpus) < MAX_FAULTS:
        gpus = {**gpus, finding.pci: finding.uuid}
    ledger, ruling = record(state.ledger, policy, sighting, state.first_start)
    return replace(state, ledger=ledger, gpus=gpus, position=sighting.position), sighting, ruling


def read_up_to(state: State, position: Position, caught_up: bool) -> State:
    return replace(state, position=position, first_start=state.first_start and not caught_up)


def reconciled(state: State, steering: Steering, state_was_lost: bool) -> State:
    """Joins what was loaded and read so far with the Node's summary, on first seeing the Node."""
    summary = steering.summary
    if summary is None:
        unexplained = state_was_lost and steering.tainted and steering.maintenance is None
        return replace(state, unexplained=state.unexplained or unexplained)
    same_origin = summary.origin == state.origin
    if same_origin and summary.revision <= state.revision:
        return state

    def is_known_to_summary(_: Fault, cause: Cause) -> bool:
        if cause.last_seen.boot_id == summary.position.boot_id:
            return summary.position.covers(cause.last_seen)
        # A file that fell behind still holds faults that an earlier boot has since cleared.
        return same_origin and cause.last_seen.boot_id != state.position.boot_id

    standing, history = summary.ledger.faults, summary.ledger.history
    newer = state.ledger.faults
    if summary.first_start:
        history = history or state.ledger.history
    else:
        # It was no first start after all, so nothing read since the summary is mere history.
        newer += state.ledger.history
    for fault in faults.without(newer, is_known_to_summary):
        for cause in fault.causes:
            standing = faults.with_cause(standing, fault.pci, fault.uuid, cause, fault.since)
    same_boot = summary.position.boot_id == state.position.boot_id
    unread = state.position == Position(state.position.boot_id)
    ahead = unread or summary.position.covers(state.position)
    return replace(
        summary,
        revision=summary.revision + 1,
        position=summary.position if ahead else state.position,
        first_start=summary.first_start and state.first_start,
        ledger=replace(state.ledger, faults=standing, history=history if same_boot else ()),
        gpus={**(summary.gpus if same_boot else {}), **state.gpus},
        told=state.told,
    )


def cleared(state: State, steering: Steering) -> State:
    """Forgets the faults that the Node showed. One that the operator cannot have seen stays."""
    summary = steering.summary
    if summary is None:
        shown = {fault.id for fault in state.ledger.faults if steering.tainted}
    else:
        shown = {fault.id for fault in summary.ledger.faults}
    unseen = tuple(fault for fault in state.ledger.faults if fault.id not in shown)
    return replace(state, ledger=Ledger(unseen), unexplained=False)


def forgotten(state: State) -> State:
    """`clear` in mode observe, where the Node shows no fault."""
    return replace(state, ledger=Ledger(), unexplained=False)


def settled(before: State, after: State, now: float, notice: float, why: str) -> State:
    """Ends every transition: starts or ends the isolation, and counts a change worth publishing."""
    if after.reason is Reason.HEALTHY:
        if after.isolation:
            after = replace(after, isolation=None, ending=Ending(now, why))
    elif not after.isolation:
        after = replace(after, isolation=Isolation(now, now + notice), ending=None)
    if _published(after) != _published(before):
        after = replace(after, revision=after.revision + 1)
    return after


def _published(state: State) -> object:
    def essence(found: faults.Faults) -> object:
        return [(fault.id, fault.uuid, fault.causes) for fault in found]

    return (
        essence(state.ledger.faults),
        essence(state.ledger.history),
        (state.origin, state.position.boot_id, state.first_start, state.marks),
        (state.maintenance, state.unexplained, state.isolation, state.ending),
    )
