"""A node that is degraded stays in service, so that is no incident. It has one record for all such
times, whose own times and cause are those of the last.

In mode observe the Node shows nothing, so there the record also says when the agent is blind.
"""

from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.policy.fitness import Fitness, NodeVerdict
from agent.runtime.sight import Vision
from agent.runtime.times import rfc3339
from agent.state import periods, tracking
from agent.state.fitness import flaws_of, verdict_on_return
from agent.state.incident import Incident, Period
from agent.state.model import State
from detectors.text import printable

DEGRADED, BLIND = "Degraded", "Blind"


def observation_name(node: str) -> str:
    return f"{node[:230].rstrip('.-')}-observed"


def verdict_in(spec: Incident) -> NodeVerdict:
    fitness = Fitness.DEGRADED if spec.cause == DEGRADED else Fitness.UNKNOWN
    return NodeVerdict(fitness, " ".join(spec.faults))


def observed(last: Incident | None, state: State, now: float, config: Config) -> Incident | None:
    """What the node's record should say now. None if it needs none."""
    visions = {view.vision for view in state.live.views.values()}
    if Vision.STARTING in visions and Vision.BLIND not in visions:
        return last
    verdict, time = _verdict(state, config), rfc3339(now)
    cause = {Fitness.DEGRADED: DEGRADED, Fitness.UNKNOWN: BLIND}.get(verdict.fitness)
    if last and not last.ended:
        # Nobody saw the time between its last heartbeat and a Node that was made after that.
        is_new_node = bool(state.live.node and "" < last.last_seen < state.live.node.created)
        if last.cause == cause and last.mode == config.mode and not is_new_node:
            return replace(last, faults=(printable(verdict.why, 1024),))
        ended = max(last.started, last.last_seen if is_new_node else time)
        last = replace(last, ended=ended, periods=periods.until(last.periods, ended), last_seen="")
    if not cause:
        return last
    oldest = rfc3339(now - config.incidents.keep) if config.incidents.keep else ""
    listed = periods.since(last.periods, oldest) if last else ()
    if cause == DEGRADED:
        listed = periods.joined(listed, (Period(time, gpus_out=0),))
    spec = Incident(state.node, cause, time, gpus_out=0, mode=config.mode.value, periods=listed)
    spec = replace(spec, faults=(printable(verdict.why, 1024),))
    return tracking.with_node_described(spec, state)


def _verdict(state: State, config: Config) -> NodeVerdict:
    if config.mode is Mode.OBSERVE:
        return verdict_on_return(state)
    flaws = None if state.has_left_service else flaws_of(state)
    return NodeVerdict(Fitness.DEGRADED, flaws) if flaws else NodeVerdict(Fitness.OK)
