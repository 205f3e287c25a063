"""The Node conditions that a state calls for, and the patch that corrects them."""

from collections.abc import Mapping
from dataclasses import dataclass

from agent.cluster.api import Json
from agent.cluster.marks import MAINTENANCE, REPAIRED
from agent.policy import faults
from agent.policy.terms import NEXT_STEP
from agent.sight import View, Vision, blindness, title
from agent.state.healing import Step
from agent.state.model import State
from agent.times import from_rfc3339, rfc3339
from detectors.finding import Kind
from detectors.text import printable

HEARTBEAT_SECONDS = 300.0
_HEALING = "FaultHealing"
_BLIND = "GPUMonitorBlind"
_NOT_THE_DRIVERS = (Kind.SITE_RULE, Kind.NETWORK, Kind.PLUGIN)
_LONGEST_MESSAGE = 1024


@dataclass(frozen=True, slots=True)
class Condition:
    type: str
    active: bool
    reason: str
    message: str

    def as_json(self) -> Json:
        message = printable(self.message, _LONGEST_MESSAGE)
        fields = {"status": str(self.active), "reason": self.reason, "message": message}
        return {"type": self.type, **fields}


def wanted_conditions(state: State, views: Mapping[str, View]) -> list[Condition]:
    wanted = [
        Condition("NodeAnomaly", state.isolation is not None, state.reason, state.describe()),
        _healing(state),
    ]
    if problems := blindness(views):
        wanted.append(Condition(_BLIND, True, "SourceUnavailable", problems))
    # Until each source has tried, what the Node says stands: a restart is no recovery.
    elif all(view.vision is not Vision.STARTING for view in views.values()):
        wanted.append(Condition(_BLIND, False, "SourcesHealthy", _sources_in_use(views)))
    if name := state.marks.condition:
        of_driver = faults.without(state.faults, lambda _, c: c.kind in _NOT_THE_DRIVERS)
        wanted.append(
            Condition(name, True, "FatalXidError", faults.describe(of_driver))
            if of_driver
            else Condition(name, False, "GPUHealthy", "The driver has reported no fatal error.")
        )
    return wanted


def _sources_in_use(views: Mapping[str, View]) -> str:
    watching = (name for name, view in views.items() if view.vision is Vision.WATCHING)
    held = {view.problem: None for view in views.values() if view.vision is Vision.HELD}
    return " ".join([f"Watching: {', '.join(map(title, watching))}.", *filter(None, held)])


def _healing(state: State) -> Condition:
    healing, ending = state.healing, state.ending
    if not healing:
        message = f"Ended: {ending.why}." if ending else "There is nothing to heal."
        return Condition(
            _HEALING, False, "Success" if ending and ending.validated else "Finished", message
        )
    if healing.step is Step.FAILED:
        then = "" if healing.resumes else f" Then annotate the Node {REPAIRED}."
        return Condition(_HEALING, False, "Failed", healing.progress + then)
    if healing.step is not Step.WAITING:
        return Condition(
            _HEALING, True, "InProgress", f"{healing.step.title()}. {healing.progress}"
        )
    if standing := state.untreated:
        step = f"{NEXT_STEP[faults.strongest_repair(standing)]}. Then annotate the Node {REPAIRED}"
    elif state.maintenance is None:
        step = f"check the node. Then annotate the Node {REPAIRED}"
    else:
        step = f"remove the annotation {MAINTENANCE}"
    return Condition(_HEALING, True, "InProgress", f"Isolated. Waiting for an operator to {step}.")


def conditions_patch(node: Json, wanted: list[Condition], now: float) -> list[Json]:
    """Entries for a strategic patch, which merges by type and so leaves others' conditions."""
    present = _present(node)
    changed = {c.type for c in wanted if not c.as_json().items() <= present.get(c.type, {}).items()}
    if not changed and seconds_to_heartbeat(node, now) > 0:
        return []
    entries = []
    for condition in wanted:
        entry, old = condition.as_json(), present.get(condition.type, {})
        # FaultHealing's times say when progress last changed, so it has no heartbeat.
        if condition.type == _HEALING and condition.type not in changed:
            continue
        steady = condition.type != _HEALING and old.get("status") == entry["status"]
        since = (steady and old.get("lastTransitionTime")) or rfc3339(now)
        entries.append({**entry, "lastHeartbeatTime": rfc3339(now), "lastTransitionTime": since})
    return entries


def removal_patch(node: Json, condition_type: str) -> list[Json]:
    return (
        [{"type": condition_type, "$patch": "delete"}] if condition_type in _present(node) else []
    )


def seconds_to_heartbeat(node: Json, now: float) -> float:
    """Read off the Node, so that a restart neither skips a heartbeat nor adds one."""
    last = _present(node).get("NodeAnomaly", {}).get("lastHeartbeatTime")
    age = now - from_rfc3339(last) if last else HEARTBEAT_SECONDS
    # A heartbeat from the future means that the clock was stepped back.
    return HEARTBEAT_SECONDS - age if age > -HEARTBEAT_SECONDS else 0.0


def _present(node: Json) -> dict[str, Json]:
    return {entry["type"]: entry for entry in node.get("status", {}).get("conditions") or ()}
