"""The next step of healing, from the present state and facts alone. Pure."""

from agent.config.schema import Config, Mode
from agent.healing import ladder, validation
from agent.healing.facts import Facts, Plan, at_step, changed
from agent.state.healing import VALIDATION, Step
from agent.state.model import State
from agent.state.repairs import entered


def decide(state: State, facts: Facts, config: Config) -> Plan:
    healing = state.healing
    if healing is None or is_at_rest(state, config):
        return Plan(state)
    if healing.must_validate and not state.untreated and state.maintenance is None:
        return validation.plan(state, facts, config)
    heals = config.mode is Mode.HEAL
    if state.untreated and (healing.validation_due or healing.step in VALIDATION):
        fault = state.untreated[0]
        setback = f"Validation failed. {fault.device}: {fault.cause.title}."
        state = changed(state, validation_due=False, setback=setback)
        if not heals:
            return Plan(ladder.failed(state, facts.now, ""))
        state = entered(state, Step.QUEUED, facts.now, "Looking for another repair.")
    elif healing.step is Step.FAILED and not healing.resumes:
        state = entered(state, Step.WAITING, facts.now, "")
    if heals and (state.untreated or state.maintenance is not None):
        return ladder.plan(state, facts, config)
    is_failed = state.healing and state.healing.step is Step.FAILED
    return Plan(state if is_failed else at_step(state, Step.WAITING, facts.now, ""))


def is_at_rest(state: State, config: Config) -> bool:
    """Failed, until someone does something about it."""
    healing = state.healing
    if healing is None or healing.step is not Step.FAILED:
        return False
    has_new_work = state.maintenance is not None or (healing.inconclusive and state.untreated)
    wakes = config.mode is Mode.HEAL and has_new_work and not healing.offender
    return not (healing.validation_due or healing.resumes or wakes)


def needs_cluster_facts(state: State, config: Config) -> bool:
    has_work = state.healing and (state.untreated or state.maintenance is not None)
    return bool(config.mode is Mode.HEAL and has_work and not is_at_rest(state, config))
