"""The one place where the Node enters the state: its summary, and operators' orders, each once."""

from dataclasses import replace
from functools import partial

from agent.config.schema import Config, Mode
from agent.runtime.times import from_rfc3339
from agent.state import crashes, orders, repairs, tracking, transitions
from agent.state.clock_steps import on_clock_of
from agent.state.model import State, with_live
from agent.state.news import Signal
from agent.state.node_view import NodeView
from agent.state.store import Proposal, StateStore
from agent.state.transitions import Steering
from agent.state.waiting_order import WaitingOrder, time_given


def resumed(state: State, boot_id: str, config: Config) -> Proposal:
    """Carries a saved state into this boot and this config."""
    if state.healing and config.mode is not Mode.HEAL:
        # In the other modes nothing would notice that the breaker has been reset.
        state = replace(state, healing=replace(state.healing, breaker=None))
    state = replace(state, mode=config.mode.value)
    state = transitions.started(state, boot_id, config.policy(), transitions.mark_names(config))
    return Proposal(state, why="the config no longer isolates for its fault")


class OrderTaker:
    def __init__(self, store: StateStore, config: Config) -> None:
        """Make it before the kernel log is read, so that it knows which faults are older."""
        self._store = store
        self._config = config
        self._writes = config.mode is not Mode.OBSERVE
        self._loaded = store.get()

    def take(self, steering: Steering, node: NodeView | None = None) -> State:
        """An order is marked as taken and applied in one update, so no kill can split the two."""
        is_first_look = not self._store.get().live.reconciled
        joining = (self._joined, self._counting) if is_first_look else ()
        return self._store.update(
            *(partial(step, steering=steering) for step in (*joining, self._standing)),
            lambda state: self._with_return_noted(state, steering),
            lambda state: self._seen(state, steering, node, is_first_look),
            lambda state: self._obeyed(state, steering, self._loaded if is_first_look else None),
        )

    def _joined(self, state: State, steering: Steering) -> Proposal:
        if steering.summary:
            summary = on_clock_of(state, steering.summary, self._store.clock.now())
            steering = replace(steering, summary=summary)
        joined = transitions.reconciled(state, steering)
        return resumed(joined, state.position.boot_id, self._config)

    def _counting(self, state: State, steering: Steering) -> Proposal:
        """From here on, the store counts each change in the revision."""
        is_ahead = not steering.summary or transitions.differs(state, steering.summary)
        state = replace(state, revision=state.revision + is_ahead)
        return Proposal(with_live(state, reconciled=True))

    def _standing(self, state: State, steering: Steering) -> Proposal:
        state = orders.with_standing_orders(state, steering, restores=self._writes)
        return Proposal(state, [Signal.NODE_CHANGED], "maintenance is over")

    def _with_return_noted(self, state: State, steering: Steering) -> State:
        """A Node that was made anew has no summary, so it tells of no return."""
        summary = steering.summary if self._writes else None
        is_out = bool(summary and summary.isolation and steering.keeps_pods_off)
        if state.live.shown_as_out and summary and not is_out:
            state = tracking.with_late_return(state, self._store.now())
        return with_live(state, shown_as_out=is_out)

    def _seen(
        self, state: State, steering: Steering, node: NodeView | None, is_first_look: bool
    ) -> State:
        state = with_live(replace(state, cordoned=bool(node and node.is_cordoned)), node=node)
        had_no_file = is_first_look and not self._loaded.met_node
        # In mode observe, what the Node shows is another release's, or from an earlier mode.
        if had_no_file and self._writes and steering.summary and node and node.heartbeat:
            heartbeat, booted_at = from_rfc3339(node.heartbeat), self._store.booted_at()
            return crashes.with_last_run_on_node(state, steering.summary, heartbeat, booted_at)
        return state

    def _obeyed(self, state: State, steering: Steering, loaded: State | None) -> State | Proposal:
        state, fresh = orders.take(state, steering)
        if orders.PROCEED in fresh:
            state = orders.past_the_breakers(state, steering)
        if orders.CLEAR in fresh:
            return self._cleared(state, steering, loaded)
        if orders.REPAIRED in fresh and not transitions.awaits_reboot(state):
            state = self._repaired(state, steering, loaded)
            return self._with_backlog_covered(state, steering, loaded, orders.REPAIRED)
        return state

    def _cleared(self, state: State, steering: Steering, loaded: State | None) -> State | Proposal:
        if self._writes:
            state = transitions.cleared(state, steering, loaded)
        # Mode observe never removes the annotation. So one that is found at the start with no value
        # may be one that an earlier release has acted on.
        elif not loaded or steering.values.get(orders.CLEAR):
            state = transitions.forgotten(state)
        else:
            return state
        state = self._with_backlog_covered(state, steering, loaded, orders.CLEAR)
        restarts = state.live.debounce_restarts + 1
        state = with_live(state, debounce_restarts=restarts, failing=frozenset())
        state = with_live(state, was_cleared=True, log_is_whole=False)
        return Proposal(state, [Signal.CLEARED], "an operator cleared its faults")

    def _with_backlog_covered(
        self, state: State, steering: Steering, loaded: State | None, order: str
    ) -> State:
        if not loaded:
            return state
        shown = steering.shown if self._writes else loaded
        given = time_given(steering.values.get(order, ""), self._store.cluster_time())
        waiting = WaitingOrder(
            is_clear=order == orders.CLEAR,
            shown=shown.ledger.faults if shown else (),
            boot_id=state.position.boot_id,
            given_at=state.log_clock.surely_reached_by(given - self._store.booted_at()),
        )
        return transitions.with_backlog_covered(with_live(state, waiting_order=waiting))

    def _repaired(self, state: State, steering: Steering, loaded: State | None) -> State:
        if self._writes or state.healing:
            return transitions.repaired(state, steering, loaded)
        # In mode observe the Node shows no fault, so the order covers all that the agent knew of.
        known = {fault.id for fault in (loaded or state).faults}
        return repairs.treated(state, lambda fault, _: fault.id in known, by_person=True)
