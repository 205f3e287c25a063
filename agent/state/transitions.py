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
        position = Position(boot_id, offset=state.position.offset, checksum=state.position.checksum)
        ledger, baseline = Ledger(state.ledger.faults), state.baseline.rebooted()
        state = replace(state, position=position, gpus={}, ledger=ledger, baseline=baseline)
    standing = faults.without(state.ledger.faults, lambda _, cause: policy.disowns(cause))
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
    baseline = state.baseline.with_line(finding)
    state = replace(state, ledger=ledger, gpus=gpus, position=sighting.position, baseline=baseline)
    return state, sighting, ruling


def read_up_to(state: State, position: Position, caught_up: bool) -> State:
    return replace(state, position=position, first_start=state.first_start and not caught_up)


def reconciled(state: State, steering: Steering) -> State:
    """Joins what was loaded and read so far with the Node's summary, on first seeing the Node."""
    summary = steering.summary
    if summary is None:
        unexplained = not state.met_node and steering.tainted and steering.maintenance is None
        return replace(state, met_node=True, unexplained=state.unexplained or unexplained)
    same_origin = summary.origin == state.origin
    if same_origin and summary.revision <= state.revision:
        return state

    def is_withdrawn(fault: Fault, cause: Cause) -> bool:
        withdrawal = state.ledger.withdrawals.get(fault.pci or "")
        is_advice = cause.key == faults.ADVICE_IN_LOG
        return bool(is_advice and withdrawal and not summary.position.covers(withdrawal))

    def is_known_to_summary(_: Fault, cause: Cause) -> bool:
        # If it still holds, the next poll brings it back.
        if cause.kind.is_polled:
            return True
        if cause.last_seen.boot_id == summary.position.boot_id:
            return summary.position.covers(cause.last_seen)
        # A file that fell behind still holds faults that an earlier boot has since cleared.
        return same_origin and cause.last_seen.boot_id != state.position.boot_id

    standing, history = faults.without(summary.ledger.faults, is_withdrawn), summary.ledger.history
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
    inherited = summary.baseline if same_boot else summary.baseline.rebooted()
    unread = state.position == Position(state.position.boot_id)
    ahead = unread or summary.position.covers(state.position)
    return replace(
        summary,
        position=summary.position if ahead else state.position,
        first_start=summary.first_start and state.first_start,
        ledger=replace(state.ledger, faults=standing, history=history if same_boot else ()),
        gpus={**(summary.gpus if same_boot else {}), **state.gpus},
        told=state.told,
        baseline=state.baseline if same_origin else inherited,
    )


def cleared(state: State, steering: Steering) -> State:
    """Forgets what the Node showed. What the operator cannot have seen stays."""
    if steering.summary:
        on_node = steering.summary.ledger.faults
    else:
        on_node = state.ledger.faults if steering.tainted else ()
    shown = {(fault.id, cause) for fault in on_node for cause in fault.causes}
    unseen = faults.without(state.ledger.faults, lambda fault, cause: (fault.id, cause) in shown)
    return replace(
        state, ledger=Ledger(unseen), unexplained=False, baseline=state.baseline.unlearnt()
    )


def forgotten(state: State) -> State:
    """`clear` in mode observe, where the Node shows no fault."""
    return replace(state, ledger=Ledger(), unexplained=False, baseline=state.baseline.unlearnt())


def settled(state: State, now: float, notice: float, why: str) -> State:
    """Ends every transition: starts or ends the isolation."""
    if state.reason is Reason.HEALTHY:
        return replace(state, isolation=None, ending=Ending(now, why)) if state.isolation else state
    if state.isolation:
        return state
    return replace(state, isolation=Isolation(now, now + notice), ending=None)


def differs(one: State, other: State) -> bool:
    """Whether in anything that is worth a write to the Node."""
    return _published(one) != _published(other)


def _published(state: State) -> object:
    def essence(found: faults.Faults) -> object:
        return [(fault.pci, fault.since, fault.uuid, fault.causes) for fault in found]

    return (
        essence(state.ledger.faults),
        essence(state.ledger.history),
        (state.origin, state.met_node, state.position.boot_id, state.first_start, state.marks),
        (state.maintenance, state.unexplained, state.isolation, state.ending),
    )
