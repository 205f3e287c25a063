"""How the state changes. Pure: the time and the Node's annotations are passed in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from agent.config.schema import Config
from agent.policy import degradation, faults
from agent.policy.faults import MAX_FAULTS, Cause, Fault
from agent.policy.ledger import Ledger, record
from agent.policy.rules import Policy, withdraws_advice
from agent.policy.terms import Reason, Ruling
from agent.state import repairs, scope
from agent.state.healing import Healing, RepairResult, Step
from agent.state.model import (
    Ending,
    Isolation,
    MarkNames,
    PendingEviction,
    State,
    with_local_parts,
    without_test_results,
)
from agent.state.waiting_order import LogClock
from detectors.finding import Kind, Position, Sighting
from detectors.owners.registry import Lead

_MOST_PENDING = 256


@dataclass(frozen=True, slots=True)
class Steering:
    """What the Node object says to the agent."""

    maintenance: str | None
    clear: bool
    tainted: bool
    summary: State | None
    repaired: bool = False
    # What is left of a summary that cannot be read.
    remnant: State | None = None
    proceed: bool = False
    pause: str | None = None
    uid: str = ""
    # The operators' annotations as written, also those that say "false", by their short names.
    values: Mapping[str, str] = field(default_factory=dict)
    # The maintenance is to end in a validation.
    validate: bool = False

    @property
    def shown(self) -> State | None:
        """The summary, unless the taint went out alone and left it behind."""
        is_outdated = self.summary and self.tainted and not self.summary.isolation
        return None if is_outdated else self.summary

    @property
    def keeps_pods_off(self) -> bool:
        """By the taint, or by a fence: the summary tells of one only once it is up."""
        return self.tainted or bool(self.summary and self.summary.fenced_gpus)

    def has_news_for(self, state: State) -> bool:
        """Whether an operator has said something that the state does not reflect."""
        return self.clear or self.repaired or self.proceed or self.maintenance != state.maintenance

    @property
    def revision_in_force(self) -> int | None:
        """That of the summary, unless an operator has said something since."""
        summary = self.summary
        return summary.revision if summary and not self.has_news_for(summary) else None


def mark_names(config: Config) -> MarkNames:
    node = config.node
    return MarkNames(node.anomaly_key, node.npd_condition, config.validation.startup_taint or "")


def started(state: State, boot_id: str, policy: Policy, marks: MarkNames) -> State:
    """Carries a saved state into this boot and this config. A reboot alone clears no fault."""
    if state.position.boot_id != boot_id:
        # A followed file outlives the boot, so its offset does too.
        position = Position(boot_id, offset=state.position.offset, checksum=state.position.checksum)
        ledger, baseline = Ledger(state.faults), state.baseline.rebooted()
        state = replace(state, position=position, gpus={}, ledger=ledger, baseline=baseline)
        state = replace(
            state, persistence_off=frozenset(), pending_evictions=(), log_clock=LogClock()
        )
        state = replace(state, degraded=degradation.unexpired(state.degraded, math.inf))
    standing = faults.without(state.ledger.faults, lambda _, cause: policy.disowns(cause))
    standing = tuple(_with_configured_repairs(fault, policy) for fault in standing)
    state = replace(state, ledger=replace(state.ledger, faults=standing), marks=marks)
    state = replace(state, degraded=degradation.still_checked(state.degraded, policy, ()))
    return repairs.rebooted(state)


def _with_configured_repairs(fault: Fault, policy: Policy) -> Fault:
    """A saved shortfall against `expect` must not keep a repair that the config no longer gives."""
    causes = []
    for cause in fault.causes:
        repair = policy.checks[cause.key].repair if cause.is_from_expect else cause.repair
        causes.append(replace(cause, repair=repair))
    return replace(fault, causes=tuple(causes))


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
    after = replace(state, ledger=ledger, gpus=gpus, position=sighting.position, baseline=baseline)
    if withdraws_advice(finding):
        after = repairs.with_resets_noticed(state, after)
    return after, sighting, ruling


def with_pod_hit(state: State, config: Config, lead: Lead, sighting: Sighting) -> State:
    """Notes a pod that must be evicted if it lives on, so that no restart can lose it."""
    finding, pending = sighting.finding, state.pending_evictions
    is_ruinous = finding.kind is Kind.XID and finding.code in config.restart.evict_xids
    is_new = (lead.pod_uid or lead.holders) and all(hit.lead != lead for hit in pending)
    if not (config.evicts and is_ruinous and is_new):
        return state
    hit = PendingEviction(lead, sighting.at, finding.code, finding.pci)
    return replace(state, pending_evictions=(*pending, hit)[-_MOST_PENDING:])


def read_up_to(state: State, position: Position, caught_up: bool) -> State:
    return replace(state, position=position, first_start=state.first_start and not caught_up)


def reconciled(state: State, steering: Steering) -> State:
    """Joins what was loaded and read so far with the Node's summary, on first seeing the Node."""
    # With no taint, whatever the remnant has read has been dealt with.
    summary = steering.summary or (None if steering.tainted else steering.remnant)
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
        if cause.kind.is_polled or cause.kind is Kind.DIAGNOSTIC:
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
        with_local_parts(summary, of=state),
        story=(),
        position=summary.position if ahead else state.position,
        first_start=summary.first_start and state.first_start,
        ledger=replace(state.ledger, faults=standing, history=history if same_boot else ()),
        gpus={**(summary.gpus if same_boot else {}), **state.gpus},
        persistence_off=summary.persistence_off if same_boot else frozenset(),
        baseline=state.baseline if same_origin else inherited,
    )


def _is_shown(
    state: State, steering: Steering, loaded: State | None
) -> Callable[[Fault, Cause], bool]:
    """An order covers what the Node showed, and not what the operator cannot have seen.

    `loaded` is given for an order that waited while the agent was down. A line that has been read
    since then may be newer than the order, even if it repeats a fault that the Node shows.
    """
    if steering.shown:
        on_node = steering.shown.ledger.faults
    else:
        on_node = state.ledger.faults if steering.tainted else ()
    shown = {(fault.id, cause) for fault in on_node for cause in fault.causes}
    if loaded:
        earlier = loaded.ledger.faults + (on_node if steering.shown else ())
        old = {(f.id, c.key, c.last_seen) for f in earlier for c in f.causes}
        present = ((f.id, c) for f in state.ledger.faults for c in f.causes)
        shown &= {(fault_id, c) for fault_id, c in present if (fault_id, c.key, c.last_seen) in old}
    return lambda fault, cause: cause.treated or (fault.id, cause) in shown


def cleared(state: State, steering: Steering, loaded: State | None = None) -> State:
    unseen = faults.without(state.ledger.faults, _is_shown(state, steering, loaded))
    return replace(forgotten(state), ledger=Ledger(unseen))


def forgotten(state: State) -> State:
    """By itself, `clear` in mode observe, where the Node shows no fault."""
    blank = replace(state, ledger=Ledger(), unexplained=False, healing=None, attempts=())
    if state.returned_at and not state.isolation:
        blank = replace(blank, returned_at=0.0)
    blank = replace(without_test_results(blank), degraded=(), known_cards=())
    return replace(blank, baseline=state.baseline.accepted())


def awaits_reboot(state: State) -> bool:
    """A reboot that has been asked for would hit the pods of a node that had returned meanwhile."""
    return bool(state.healing and state.healing.is_restarting and not state.healing.held)


def repaired(state: State, steering: Steering, loaded: State | None = None) -> State:
    return repairs.treated(state, _is_shown(state, steering, loaded), by_person=True)


def with_backlog_covered(state: State) -> State:
    """Applies an order that has waited to the lines that were printed while the agent was down."""
    order = state.live.waiting_order
    if not (order and any(order.covers(f, c) for f in state.ledger.faults for c in f.causes)):
        return state
    if not order.is_clear:
        return repairs.treated(state, order.covers, by_person=True)
    standing = faults.without(state.ledger.faults, order.covers)
    return replace(state, ledger=replace(state.ledger, faults=standing))


@dataclass(frozen=True, slots=True)
class Terms:
    """How an isolation begins."""

    notice: float
    # None where the agent only observes.
    first_step: Step | None
    # Soft evidence need not wait to be admitted.
    admitted: bool
    limits: scope.Limits = field(default_factory=scope.Limits)


def settled(before: State, state: State, ending: Ending, terms: Terms) -> State:
    """Ends every transition: starts or ends the isolation, and the healing with it."""
    now, state = ending.at, _with_repair_result(before, state, ending)
    if state.reason is Reason.HEALTHY and not (state.is_withheld and terms.admitted):
        if state.isolation:
            return replace(state, isolation=None, healing=None, ending=ending)
        is_cap_over = state.capped_at and not state.is_withheld
        return replace(state, capped_at=None) if is_cap_over else state
    if not state.isolation:
        isolation = Isolation(now, now + terms.notice)
        state = replace(state, isolation=isolation, ending=None, capped_at=None, story=())
    if not state.healing and terms.first_step:
        state = _with_healing_begun(state, terms.first_step, now)
    if before.isolation and before.keeps_its_pods and not state.keeps_its_pods:
        state = _with_notice_begun(state, now + terms.notice)
    noted = _with_faults_noted(before, state)
    has_new_gpu = bool(
        state.healing and noted.healing and state.healing.suspects != noted.healing.suspects
    )
    state = scope.scoped(noted, terms.limits, has_new_gpu, now + terms.notice)
    takes_more = noted.spares_other_gpus and (has_new_gpu or not state.spares_other_gpus)
    if takes_more and terms.first_step is Step.NOTICE:
        return scope.with_drain_reopened(state, now)
    return state


def _with_notice_begun(state: State, evict_at: float) -> State:
    """The pods had been told that they could stay."""
    assert state.isolation
    return replace(state, isolation=replace(state.isolation, evict_at=evict_at))


def _with_faults_noted(before: State, state: State) -> State:
    if not (healing := state.healing):
        return state
    if new := [f.pci for f in state.faults if f.pci and f.pci not in healing.suspects]:
        healing = replace(healing, suspects=(*healing.suspects, *new)[-MAX_FAULTS:])
    if before.faults and not state.faults:
        about = faults.leading(before.faults).describe()
        healing = replace(healing, reason=before.reason, about=about)
    return state if healing is state.healing else replace(state, healing=healing)


def _with_repair_result(before: State, state: State, ending: Ending) -> State:
    old, new = before.healing, state.healing
    if not (old and old.cause):
        return state
    # One that a maintenance interrupted has been counted, and a drain that timed out is no repair.
    is_counted = old.step is Step.FAILED or old.failure
    has_failed = new and new.step is Step.FAILED and not (is_counted or new.resumes)
    if has_failed or ending.validated:
        return replace(state, repair_result=RepairResult(old.cause, ending.validated, old.driver))
    return state


def _with_healing_begun(state: State, step: Step, now: float) -> State:
    state = replace(state, healing=Healing(Step.WAITING, now, state.position.boot_id))
    if step is Step.WAITING or state.unexplained:
        return state
    assert state.isolation
    return repairs.entered(state, step, now, repairs.notice_detail(state.isolation.evict_at))


def differs(one: State, other: State) -> bool:
    """Whether in anything that is worth a write to the Node."""
    # The isolation first, so that the write of a taint does not wait for the rest.
    return one.isolation != other.isolation or _published(one) != _published(other)


def _published(state: State) -> object:
    def essence(found: faults.Faults) -> object:
        return [(fault.pci, fault.since, fault.uuid, fault.causes) for fault in found]

    return (
        essence(state.ledger.faults),
        essence(state.ledger.history),
        (state.origin, state.met_node, state.position.boot_id, state.first_start, state.marks),
        (state.maintenance, state.unexplained, state.ending),
        (state.healing, state.attempts, state.persistence_off, state.checked_boot, state.capped_at),
        (state.returned_at, state.makeup, state.accepted, state.burn_in),
        (state.flaws, state.known_cards, state.tally, state.mode),
    )
