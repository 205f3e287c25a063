"""What a boot that ended with no clean stop does to the state. Pure."""

from dataclasses import dataclass, replace

from agent.config.schema import Config
from agent.runtime.times import rfc3339
from agent.state import failures, past, periods, tracking
from agent.state.incident import (
    MAX_PODS,
    UNEXPLAINED_BOOT,
    Failure,
    Incident,
    IncidentOutcome,
    IncidentPod,
    IncidentRecord,
    Period,
    UncleanBoot,
)
from agent.state.model import Note, State
from agent.state.tracking import Now

CRASHED, PANIC, LOCKUP = "Node crashed", "Kernel panic", "CPU lockup"
CRASH_MEANINGS = {
    CRASHED: "it booted with no clean stop, and its log gives no cause",
    PANIC: "the kernel stopped the machine",
    LOCKUP: "a processor was stuck in the kernel just before the machine stopped",
}


@dataclass(frozen=True, slots=True)
class Crash:
    name: str
    # Its time is when the node was last seen.
    failure: Failure
    pods: tuple[IncidentPod, ...]
    evidence: str
    # The host's own records show that it did not shut down.
    is_proven: bool
    # And they show when it stopped.
    is_dated: bool
    # By the cluster's clock.
    back_at: float = 0.0
    # Where the machine may have run on for long after it was last seen: when it surely had stopped.
    stopped_by: float = 0.0

    @property
    def down_from(self) -> str:
        return max(self.failure.at, rfc3339(self.stopped_by))


def with_last_run(state: State, boot_id: str) -> State:
    """For a state that was just loaded."""
    if state.position.boot_id == boot_id:
        return state
    if state.alive_at and not (state.stopped or _was_boot_meant(state) or state.unclean_boot):
        unclean = UncleanBoot(
            state.position.boot_id,
            state.alive_at,
            state.gpu_pods,
            was_out=state.has_left_service,
            was_cordoned=state.cordoned,
        )
        state = replace(state, unclean_boot=unclean)
    return replace(state, gpu_pods=(), crash=None)


def with_last_run_on_node(
    state: State, summary: State, heartbeat: float, booted_at: float
) -> State:
    """Where the state file has not outlasted a boot, only the Node tells of the one before."""
    has_booted = summary.position.boot_id != state.position.boot_id and heartbeat < booted_at
    if not has_booted or _was_boot_meant(summary):
        return state
    unclean = UncleanBoot(
        summary.position.boot_id, heartbeat, was_out=summary.has_left_service, is_from_node=True
    )
    return replace(state, unclean_boot=unclean)


def _was_boot_meant(last: State) -> bool:
    """The agent's own reboot may be forced, as may one in maintenance or in a handoff."""
    is_restarting = bool(last.healing and last.healing.is_restarting)
    is_handed_off = bool(last.isolation and last.isolation.handed_off)
    return last.maintenance is not None or is_restarting or is_handed_off


def with_unexplained_boot(state: State, crash: Crash, config: Config) -> State:
    """Its hours are on record as unseen. Nothing is charged, and no probation starts."""
    unclean, state = state.unclean_boot, replace(state, unclean_boot=None)
    if unclean and unclean.was_out:
        return state
    spec, present = _record_of(state, crash, UNEXPLAINED_BOOT, config), state.open_incident
    if spec.gpus_out and present and present.spec.started <= spec.started:
        # The open incident has the hours of the GPUs that were out already.
        spec = replace(spec, gpus_out=max(0, spec.gpus_out - (present.spec.gpus_out or 0)))
    spec = replace(spec, periods=(Period(spec.started, spec.started, spec.gpus_out),))
    return tracking.with_closed_record(state, IncidentRecord(crash.name, spec), config)


def with_crash(state: State, crash: Crash, now: Now, config: Config) -> State:
    was_out = bool(state.unclean_boot and state.unclean_boot.was_out)
    state, present, at = replace(state, unclean_boot=None), state.open_incident, crash.failure.at
    note = Note(now.on_node, f"The node stopped at about {at}. {crash.failure.text}.")
    # To power-cycle a node that is out is a repair.
    if was_out and (crash.failure.cause == CRASHED or not present):
        return state
    if present and present.spec.started <= at:
        return replace(_with_crash_added(state, present, crash), crash=note)
    spec = failures.summed_up(
        _record_of(state, crash, crash.failure.cause, config), [crash.failure]
    )
    down = Period(min(crash.down_from, spec.ended or at), spec.ended, spec.node_gpus)
    spec = replace(spec, periods=(down,))
    state = tracking.with_closed_record(state, IncidentRecord(crash.name, spec), config)
    state = replace(state, crash=note, returned_at=now.on_node)
    return past.with_past_faults(state, [past.past_fault(crash.name, spec)], now.in_cluster)


def _record_of(state: State, crash: Crash, cause: str, config: Config) -> Incident:
    ended = max(crash.failure.at, rfc3339(crash.back_at))
    if (present := state.open_incident) and present.spec.started > crash.failure.at:
        ended = min(ended, present.spec.started)
    spec = Incident(state.node, cause, crash.failure.at, ended, mode=config.mode.value)
    # After a lost state file, no poll need have counted the GPUs yet.
    spec = replace(spec, node_gpus=state.makeup.gpus if state.makeup else None)
    spec = tracking.with_node_described(spec, state)
    return replace(
        spec,
        gpus_out=spec.node_gpus,
        pods=crash.pods[:MAX_PODS],
        outcome=IncidentOutcome.RESTARTED.value,
        evidence=crash.evidence,
    )


def _with_crash_added(state: State, record: IncidentRecord, crash: Crash) -> State:
    spec, at = record.spec, crash.down_from
    down = Period(at, max(at, rfc3339(crash.back_at)), spec.node_gpus)
    pods = {str(pod): pod for pod in (*crash.pods, *spec.pods)}
    in_order = sorted(pods.values(), key=lambda pod: not pod.held_faulty_gpu)
    spec = replace(
        failures.summed_up(spec, [*spec.failures, crash.failure]),
        periods=periods.overlaid(spec.periods, down),
        pods=tuple(in_order)[:MAX_PODS],
    )
    return tracking.with_record(state, replace(record, spec=spec))
