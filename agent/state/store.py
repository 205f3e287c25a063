"""The one place that holds the state. Threads get it, update it, and subscribe to its changes."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from agent.config.healing import Scope
from agent.config.schema import Config, Mode
from agent.runtime.clock import Clock
from agent.runtime.loop import Loop
from agent.state import scope, tracking, transitions
from agent.state.clock_steps import LEAST_STEP_SECONDS, after_clock_step
from agent.state.healing import Step
from agent.state.live import Live
from agent.state.model import Ending, State, with_live
from agent.state.news import ClockStepped, News, Signal


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a transition returns when it has more to say than the new state."""

    state: State
    news: Sequence[News] = ()
    # If this returns the node to service: why, and whether it passed validation.
    why: str = "the driver withdrew its request for a recovery"
    validated: bool = False
    # The fleet's budget lets soft evidence isolate the node.
    admitted: bool = False


@dataclass(frozen=True, slots=True)
class Change:
    before: State
    after: State
    news: Sequence[News]
    # The Node has to be written to show it.
    is_visible: bool
    at: float

    @property
    def isolates(self) -> bool:
        return self.after.isolation is not None and self.before.isolation is None


Transition = Callable[[State], State | Proposal]
Listener = Callable[[Change], object]


class StateStore:
    """Transitions and listeners run under its lock, so they do no I/O and do not call `update`."""

    def __init__(self, state: State, config: Config, clock: Clock) -> None:
        # Whoever reads the state takes the time from here, so that the two agree.
        self.clock = clock
        # That of the records. The daemon sets it to the API server's.
        self.cluster_time: Callable[[], float] = clock.now
        first_step = {Mode.HEAL: Step.NOTICE, Mode.ISOLATE: Step.WAITING}.get(config.mode)
        most_fenced = config.fence.max_gpus if config.fences else 0
        limits = scope.Limits(config.drain.scope is Scope.GPU, most_fenced)
        self._terms = transitions.Terms(config.drain.notice, first_step, first_step is None, limits)
        self._config = config
        self._booted_at = state.booted_at or clock.now() - clock.uptime()
        self._state = replace(state, live=Live(upset_at=clock.now()))
        self._lock = threading.Lock()
        self._first: Listener = lambda _: None
        self._listeners: list[Listener] = []
        self._undelivered: deque[Change] = deque()
        self._isolations_with_first = 0
        self._isolating_news: Sequence[News] = ()

    def get(self) -> State:
        return self._state

    def now(self) -> tracking.Now:
        return tracking.Now(self.clock.now(), self.cluster_time())

    def booted_at(self) -> float:
        """By the cluster's clock."""
        return self.cluster_time() - self.clock.uptime()

    def update(self, *steps: Transition) -> State:
        """Applies the transitions in order. Other threads see all of them or none."""
        with self._lock:
            state, changes = self._state, []
            for transition in (self._allow_for_clock_step, *steps):
                if (result := transition(state)) is not state:
                    change = self._settle(state, result)
                    changes.append(change)
                    state = change.after
                    if change.isolates:
                        self._isolating_news = change.news
            self._state = state
            self._undelivered += changes
            self._isolations_with_first += (isolates := any(c.isolates for c in changes))
        for change in changes:
            self._first(change)
        with self._lock:
            self._isolations_with_first -= isolates
            while self._undelivered and not self._isolations_with_first:
                change = self._undelivered.popleft()
                for listener in self._listeners:
                    listener(change)
        return state

    def take_isolating_news(self) -> Sequence[News]:
        """What led to the latest isolation, once. It is there before any listener has run."""
        with self._lock:
            news = self._isolating_news
            self._isolating_news = ()
        return news

    def subscribe(self, listener: Listener, first: bool = False) -> None:
        """The one `first` listener runs outside the lock, and may wait.

        The others hear of a new isolation, and of anything after it, only once that has returned.
        """
        if first:
            self._first = listener
        else:
            self._listeners.append(listener)

    def unsubscribe(self, listener: Listener) -> None:
        with self._lock:
            self._listeners.remove(listener)

    def _allow_for_clock_step(self, state: State) -> State | Proposal:
        now, before = self.clock.now(), self._booted_at
        self._booted_at = now - self.clock.uptime()
        step = self._booted_at - before
        if abs(step) <= LEAST_STEP_SECONDS:
            return state
        state = with_live(after_clock_step(state, step, now), upset_at=now)
        return Proposal(replace(state, booted_at=self._booted_at), [ClockStepped(step)])

    def _settle(self, before: State, result: State | Proposal) -> Change:
        proposal = result if isinstance(result, Proposal) else Proposal(result)
        terms = replace(self._terms, admitted=True) if proposal.admitted else self._terms
        is_clear = any(news is Signal.CLEARED for news in proposal.news)
        ending = Ending(self.clock.now(), proposal.why, proposal.validated, is_clear)
        state = transitions.settled(before, proposal.state, ending, terms)
        is_visible = state is not before and transitions.differs(before, state)
        if state.isolation and not before.isolation and before.live.shown_as_out:
            # It is out again before it was ever back.
            state = replace(
                state, incidents=tracking.with_late_return(before, self.now()).incidents
            )
        # The change that isolates is left out, so that the taint does not wait for the record.
        if (before.isolation or before.open_incident) and (
            is_visible or tracking.is_due(before, state)
        ):
            state = tracking.tracked(before, state, self.now(), self._config)
            is_visible |= (state.returned_at, state.tally) != (before.returned_at, before.tally)
        if is_visible and state.live.reconciled:
            state = replace(state, revision=state.revision + 1)
        return Change(before, state, proposal.news, is_visible, ending.at)


def wake_on(store: StateStore, loop: Loop, is_wanted: Callable[[Change], object]) -> None:
    def listen(change: Change) -> None:
        if is_wanted(change):
            loop.wake()

    store.subscribe(listen)


def hold_for_backlog(store: StateStore, loop: Loop, seconds: float) -> None:
    """The loop starts once the kernel log has been read to its end, or after `seconds`."""

    def listen(change: Change) -> None:
        if change.after.live.caught_up and not change.before.live.caught_up:
            loop.release()

    loop.hold(seconds)
    store.subscribe(listen)
    if store.get().live.caught_up:
        loop.release()


def wait_for_backlog(store: StateStore, seconds: float) -> bool:
    """Until the kernel log has been read to its end once."""
    caught_up = store.clock.event()

    def listen(change: Change) -> None:
        if change.after.live.caught_up:
            caught_up.set()

    store.subscribe(listen)
    try:
        return store.get().live.caught_up or caught_up.wait(seconds)
    finally:
        store.unsubscribe(listen)


def publish(store: StateStore, *news: News) -> None:
    store.update(lambda state: Proposal(state, news))


def set_live(store: StateStore, **parts: object) -> None:
    if any(getattr(store.get().live, name) != value for name, value in parts.items()):
        store.update(lambda state: with_live(state, **parts))
