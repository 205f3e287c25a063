"""Keeps the record of the present incident in step with the state. Pure."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime

from agent.config.schema import Config, Mode
from agent.policy import faults
from agent.policy.terms import NEXT_STEP, Repair
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import failures, past, periods
from agent.state.acceptance import marks_of
from agent.state.healing import REPAIRS, RUNGS, Step
from agent.state.incident import (
    MAX_REASONS,
    MAX_REPAIRS,
    MAX_TESTS,
    Incident,
    IncidentOutcome,
    IncidentRecord,
    Period,
    RepairAttempt,
)
from agent.state.model import State
from detectors.finding import Kind
from detectors.text import printable

MAINTENANCE, UNKNOWN_CAUSE = "Maintenance", "Unknown"
# A fault that flaps is one incident.
_REOPEN_SECONDS = 300.0
# Records wait here while the cluster cannot be written. Past this, the oldest is dropped.
_MAX_RECORDS = 50
# All but the newest of them keep only their first pods, which are those that used GPUs.
_WHOLE_RECORDS, _PODS_OF_OLDER = 5, 8
_LONGEST_TEXT = 1024
# Two readings of the server's clock may differ by this much.
_SAME_TIME_SECONDS = 10.0
# A taint that is lifted as soon as this is not worth another write of the record.
_PROMPT_SECONDS = 3.0


@dataclass(frozen=True, slots=True)
class Now:
    """The state's times are by the node's clock, which may be stepped. A record's are not."""

    on_node: float
    in_cluster: float

    def of(self, node_time: float) -> float:
        """In the cluster, the time of something that has happened."""
        return min(node_time + round(self.in_cluster - self.on_node), self.in_cluster)


def is_due(before: State, state: State) -> bool:
    """Whether a change that the Node does not show may still concern the record."""
    old, new = before.live, state.live
    has_news = state.cards is not before.cards or new.node is not old.node
    has_news |= new.held_gpus != old.held_gpus
    return has_news or not (state.open_incident and old.reconciled)


def tracked(before: State, state: State, now: Now, config: Config) -> State:
    # Until then the isolation may yet be replaced by the one in the Node's summary.
    if not state.live.reconciled:
        return _with_draft(state, now, config)
    state = _without_draft(state, now, config)
    if state.isolation:
        state = _with_repairs(before, _brought_up_to_date(state, now, config), now)
        return _with_periods(before, state, now)
    if before.isolation and before.live.reconciled:
        last = _with_periods(before, _brought_up_to_date(before, now, config), now)
        state = replace(state, incidents=last.incidents)
    return with_incident_closed(state, now)


def with_incident_closed(state: State, now: Now) -> State:
    return _closed(state, record, now) if (record := state.open_incident) else state


def with_late_return(state: State, now: Now) -> State:
    """The Node has kept its last incident's taint until now, as when the API server was down."""
    if state.isolation or state.unclean_boot or not (state.incidents and state.live.node):
        return state
    record, time = state.incidents[-1], rfc3339(now.in_cluster)
    spec = record.spec
    if not (spec.ended and spec.periods) or spec.outcome == IncidentOutcome.RESTARTED:
        return state
    if now.in_cluster - from_rfc3339(spec.ended) <= _PROMPT_SECONDS:
        return state
    late = replace(spec.periods[-1], started=spec.ended, ended=time)
    spec = replace(spec, ended=time, periods=periods.joined(spec.periods, (late,)))
    return with_record(state, replace(record, spec=spec))


def may_reopen(last: Incident, now: float) -> bool:
    """`now` is the cluster's time."""
    just_ended = last.ended and abs(now - from_rfc3339(last.ended)) < _REOPEN_SECONDS
    was_not_repaired = last.outcome in (IncidentOutcome.WITHDRAWN, IncidentOutcome.UNKNOWN)
    return bool(just_ended and was_not_repaired and not last.maintenance)


def are_alike(mode: str, other: str) -> bool:
    """What a trial saw did not keep the node out of service, so it is not joined with what did."""
    return (mode == Mode.OBSERVE) == (other == Mode.OBSERVE)


def with_record(state: State, record: IncidentRecord) -> State:
    """Replaces the record of that name. If its spec differs, it has to be published again."""

    def updated(old: IncidentRecord) -> IncidentRecord:
        return record if record.spec == old.spec else replace(record, published=False)

    records = tuple(updated(old) if old.name == record.name else old for old in state.incidents)
    return state if records == state.incidents else replace(state, incidents=records)


def with_closed_record(state: State, record: IncidentRecord, config: Config) -> State:
    """Adds one of something that happened while no agent ran. An open record stays the last."""
    present = state.incidents[-1:] if state.open_incident else ()
    waiting = [old for old in _waiting(state, config) if old not in present]
    return replace(state, incidents=(*waiting, record, *present)[-_MAX_RECORDS:])


def record_name(node: str, since: float) -> str:
    stamp = datetime.fromtimestamp(since, UTC).strftime("%Y%m%d-%H%M%S-%f")[:-3]
    return f"{node[:230].rstrip('.-')}-{stamp}"


def with_node_described(spec: Incident, state: State) -> Incident:
    # Without NVML, the Node's capacity has to do. MIG and time-slicing inflate that.
    offered = state.live.node.gpus_offered if state.live.node else 0
    count = len(state.baseline.inventory.gpus) or spec.node_gpus or offered
    return replace(
        spec,
        driver=spec.driver or state.driver_version,
        model=spec.model or state.gpu_model,
        machine=spec.machine or marks_of(state.cards.values()),
        node_gpus=max(spec.node_gpus or 0, count) or None,
    )


def _with_draft(state: State, now: Now, config: Config) -> State:
    record = state.open_incident
    if not state.isolation or (record and not record.is_draft):
        return state
    if not record:
        draft = replace(_new_record(state, now, config), is_draft=True)
        state = replace(state, incidents=(*state.incidents, draft))
    return _brought_up_to_date(state, now, config)


def _without_draft(state: State, now: Now, config: Config) -> State:
    """The real record takes over its evidence, and its faults if it is of the same isolation."""
    if not ((draft := state.open_incident) and draft.is_draft):
        return state
    state = replace(state, incidents=state.incidents[:-1])
    if not state.isolation:
        return state
    state = _opened(state, now, config)
    record = state.incidents[-1]
    spec = replace(record.spec, evidence=record.spec.evidence or draft.spec.evidence)
    if record.name == draft.name:
        # The draft's times were by the node's clock.
        late = from_rfc3339(spec.started) - from_rfc3339(draft.spec.started)
        moved = [replace(f, at=rfc3339(from_rfc3339(f.at) + late)) for f in draft.spec.failures]
        spec = replace(draft.spec, started=spec.started, failures=tuple(moved))
    return with_record(state, replace(record, spec=spec, captures=draft.captures))


def _brought_up_to_date(state: State, now: Now, config: Config) -> State:
    if not state.open_incident:
        state = _opened(state, now, config)
    record, healing = state.incidents[-1], state.healing
    spec, has_failed = record.spec, bool(healing and healing.step is Step.FAILED)
    # A fault that is found in maintenance counts only if it keeps the node out afterwards.
    if spec.maintenance and state.maintenance is None and (state.untreated or has_failed):
        spec = replace(spec, maintenance=False, cause=UNKNOWN_CAUSE)
    if state.faults:
        record = _with_faults(replace(record, spec=spec), state, now, config)
        spec = record.spec
    reasons = dict.fromkeys(filter(None, (*spec.maintenance_reasons, state.maintenance)))
    spec = replace(
        with_node_described(spec, state),
        maintenance_reasons=tuple(reasons)[:MAX_REASONS],
        failed_tests=_failed_tests(spec, state),
        outcome=str(IncidentOutcome.FAILED) if has_failed else "",
    )
    needed_a_person = record.needed_a_person or has_failed or state.maintenance is not None
    return with_record(state, replace(record, spec=spec, needed_a_person=needed_a_person))


def _with_repairs(before: State, state: State, now: Now) -> State:
    old, new, record = before.healing, state.healing, state.incidents[-1]
    if not new:
        return state
    listed = record.spec.repairs
    if old and old.step in REPAIRS and new.attempts == old.attempts - 1:
        listed = listed[:-1]  # It was called off.
    elif new.attempts and new.rung and state.attempts:
        attempt = RepairAttempt(str(new.rung), rfc3339(now.of(state.attempts[-1])))
        is_new = bool(old and new.attempts > old.attempts and before.live.reconciled)
        # The summary can know of one that the file does not.
        is_missing = len(listed) < new.attempts and not is_listed(attempt, listed)
        if is_new or is_missing:
            listed = (*listed, attempt)[-MAX_REPAIRS:]
    return with_record(state, replace(record, spec=replace(record.spec, repairs=listed)))


def is_listed(attempt: RepairAttempt, listed: tuple[RepairAttempt, ...]) -> bool:
    at = from_rfc3339(attempt.at)
    alike = (other for other in listed if other.action == attempt.action)
    return any(abs(from_rfc3339(other.at) - at) <= _SAME_TIME_SECONDS for other in alike)


def _with_periods(before: State, state: State, now: Now) -> State:
    """A period lasts only while there is a Node, since only that shows the GPUs to be out."""
    record, node, time = state.incidents[-1], state.live.node, rfc3339(now.in_cluster)
    spec, listed = record.spec, record.spec.periods
    if not node:
        listed = periods.until(listed, time) if before.live.node else listed
        # A record with no period would count from its start.
        listed = listed or (Period(spec.started, spec.started, spec.node_gpus),)
        return with_record(state, replace(record, spec=replace(spec, periods=listed)))
    present = periods.present_period(state, spec, max(time, node.created))
    # The first count may have been made before the kubelet had said which GPUs have pods.
    is_guess = len(listed) == 1 and listed[0].gpus_only and before.live.held_gpus is None
    if all(period.started == period.ended == spec.started for period in listed):
        listed = (replace(present, started=max(spec.started, node.created)),)
    elif is_guess and present.gpus_only and not record.published:
        listed = (replace(listed[0], gpus_out=present.gpus_out),)
    last_seen = before.live.node.created if before.live.node else rfc3339(state.alive_at)
    if not listed[-1].ended and max(listed[-1].started, last_seen) < node.created:
        # The Node was made again, and this run did not see the old one go.
        listed = periods.until(listed, node.created if before.live.node else last_seen)
    spec = replace(
        spec,
        periods=periods.continued(listed, present),
        gpus_out=present.gpus_out,
        # By the Node's label, since the state calls for a fence before it knows that one will hold.
        fenced=spec.fenced or node.shows_fence,
    )
    return with_record(state, replace(record, spec=spec))


def _failed_tests(spec: Incident, state: State) -> tuple[str, ...]:
    said = list(spec.failed_tests)
    for fault in state.faults:
        for cause in fault.causes:
            if cause.kind is Kind.DIAGNOSTIC:
                said.append(printable(cause.meaning, _LONGEST_TEXT))
    return tuple(dict.fromkeys(said))[:MAX_TESTS]


def _opened(state: State, now: Now, config: Config) -> State:
    record, last = _new_record(state, now, config), state.incidents[-1] if state.incidents else None
    started = record.spec.started
    if last and last.spec.ended and _is_flapping(last.spec, state, from_rfc3339(started), config):
        listed = last.spec.periods
        if last.spec.outcome == IncidentOutcome.WITHDRAWN:
            in_service = Period(last.spec.ended, max(started, last.spec.ended), gpus_out=0)
            listed = periods.joined(listed, (in_service,))
        state = replace(state, returned_at=state.returned_at and last.returned_before)
        spec = replace(last.spec, ended=None, periods=listed)
        return with_record(state, replace(last, spec=spec))
    return replace(state, incidents=(*_waiting(state, config), record)[-_MAX_RECORDS:])


def _new_record(state: State, now: Now, config: Config) -> IncidentRecord:
    assert state.isolation
    since = state.isolation.since
    has_fault_first = state.unexplained or any(fault.since <= since for fault in state.faults)
    is_planned = state.maintenance is not None and not has_fault_first
    cause = MAINTENANCE if is_planned else UNKNOWN_CAUSE
    started = rfc3339(now.of(since + state.isolation.stepped))
    spec = Incident(state.node, cause, started, maintenance=is_planned, mode=config.mode.value)
    # The name derives from the Node's summary, so an agent that has lost its file finds it again.
    return IncidentRecord(record_name(state.node, since), spec, returned_before=state.returned_at)


def _waiting(state: State, config: Config) -> list[IncidentRecord]:
    waiting = [old for old in state.incidents if config.publishes and not old.published]
    for index, old in enumerate(waiting[:-_WHOLE_RECORDS]):
        waiting[index] = replace(old, spec=replace(old.spec, pods=old.spec.pods[:_PODS_OF_OLDER]))
    return waiting


def _is_flapping(last: Incident, state: State, since: float, config: Config) -> bool:
    # After a lost state and a reboot, only a poll finds the fault again, under another name.
    was_forgotten = last.outcome == IncidentOutcome.UNKNOWN and bool(state.faults)
    is_same_fault = was_forgotten or last.cause in _cause_names(state)
    return is_same_fault and may_reopen(last, since) and are_alike(last.mode, config.mode)


def _cause_names(state: State) -> set[str]:
    return {cause.name for fault in state.faults for cause in fault.causes}


def _began_amid_cascade(spec: Incident, state: State) -> bool:
    """On an empty node, the first repair can start before the last line has been printed."""
    if not (len(spec.repairs) == 1 and state.healing and state.healing.step in REPAIRS):
        return False
    delay = from_rfc3339(spec.repairs[0].at) - from_rfc3339(spec.started)
    return delay <= faults.CASCADE_SECONDS


def _with_faults(record: IncidentRecord, state: State, now: Now, config: Config) -> IncidentRecord:
    spec, leading = record.spec, faults.leading(state.faults)
    is_too_early_to_cure = not spec.repairs or _began_amid_cascade(spec, state)
    is_untouched = is_too_early_to_cure and state.untreated == state.faults
    # The root cause may come a moment after its effects. A relapse does not rename the incident.
    may_rename = spec.cause == UNKNOWN_CAUSE or (is_untouched and spec.cause in _cause_names(state))
    if may_rename and not spec.maintenance:
        needed = past.first_repair(state, config)
        would_have = _what_heal_would_do(state, needed) if config.mode is Mode.OBSERVE else ""
        spec = replace(
            spec, cause=leading.cause.name, repair_needed=needed.value, would_have=would_have
        )

    def time_of(since: float) -> str:
        return max(spec.started, rfc3339(now.of(since)))

    return failures.with_failures(replace(record, spec=spec), state, is_untouched, time_of)


def _what_heal_would_do(state: State, needed: Repair) -> str:
    if faults.only_fall_short(state.faults):
        return "wait for the port" if faults.has_dead_port(state.faults) else "wait for a person"
    return NEXT_STEP[needed] if needed in RUNGS else "drain the node and wait for a person"


def _closed(state: State, record: IncidentRecord, now: Now) -> State:
    spec, ending = record.spec, state.ending
    ended_at = min(ending.at, now.on_node) if ending else now.on_node
    ended = max(spec.started, rfc3339(now.of(ended_at)))
    listed = periods.until(spec.periods, ended)
    mean = periods.mean_gpus_out(listed)
    spec = replace(spec, ended=ended, outcome=_outcome(state, record).value, periods=listed)
    spec = replace(spec, gpus_out=spec.gpus_out if mean is None else max(1, mean))
    if ending and ending.validated:
        spec = failures.with_passes_noted(spec, state)
        spec = replace(spec, validation=printable(ending.why, _LONGEST_TEXT))
    state = with_record(state, replace(record, spec=spec))
    if spec.outcome == IncidentOutcome.REPLACED:
        return replace(state, returned_at=0.0, past_faults=(), tally=None)
    if not spec.blames_hardware:
        return state
    state = replace(state, returned_at=ended_at)
    return past.with_past_faults(state, [past.past_fault(record.name, spec)], now.in_cluster)


def _outcome(state: State, record: IncidentRecord) -> IncidentOutcome:
    if record.spec.maintenance:
        return IncidentOutcome.FINISHED
    if not (ending := state.ending):
        return IncidentOutcome.UNKNOWN
    if ending.replaced:
        return IncidentOutcome.REPLACED
    if ending.cleared:
        return IncidentOutcome.CLEARED
    if record.needed_a_person:
        return IncidentOutcome.REPAIRED
    if ending.validated:
        return IncidentOutcome.HEALED if record.spec.repairs else IncidentOutcome.REPAIRED
    return IncidentOutcome.WITHDRAWN
