"""The one place where findings enter the state, from the kernel log and from polls alike."""

import math
from collections.abc import Callable
from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.policy import degradation
from agent.policy.checks import RECOVERY_CHECK
from agent.policy.debounce import Doubt, Streaks
from agent.policy.ledger import UNKNOWN_AGE, is_history
from agent.policy.terms import Ruling, Tier
from agent.runtime.sight import KERNEL_LOG, View, Vision
from agent.state import polls, replacement, transitions
from agent.state.healing import Step
from agent.state.model import State, with_live
from agent.state.news import Found, News, Traced
from agent.state.store import Proposal, StateStore
from agent.state.waiting_order import LogClock
from detectors.finding import Kind, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.live import LogSource, Update
from detectors.owners.registry import Lead


class Judge:
    def __init__(self, store: StateStore, config: Config) -> None:
        self._clock = store.clock
        self.store = store
        self.policy = config.policy()
        self._config = config
        self._streaks = Streaks(self.policy)
        self._debounce_restarts = 0
        # By source, that count when its poll began.
        self._restarts_before_poll: dict[str, int] = {}

    def take(self, update: Update) -> None:
        """Whatever the kernel log reader yields, except a drill."""
        read_at = self._clock.monotonic()
        match update:
            case Sighting():
                self.store.update(lambda state: self._with_sighting(state, update, read_at))
            case Progress():
                self.store.update(lambda state: _with_progress(self._aged(state), update))
            case LogSource() if update != self.store.get().live.log_source:
                self.store.update(lambda state: self._with_log_source(state, update))

    def begin_poll(self, source: str) -> None:
        self._restarts_before_poll[source] = self.store.get().live.debounce_restarts

    def take_poll(
        self, source: str, examine: Callable[[State], polls.Examined], regular: bool
    ) -> None:
        """The checks run outside the store's lock, which a taint may need at any moment.

        Only if what they were given has changed meanwhile do they run again, under it.
        """
        seen = self.store.get()
        examined = examine(seen)

        def as_new_machine(state: State) -> State:
            if not replacement.is_new_machine(
                state, [c.uuid or "" for c in examined.cards.values()]
            ):
                return state
            return replacement.as_new_machine(state, self.store.now())

        def with_poll(state: State) -> State | Proposal:
            restarts = state.live.debounce_restarts
            # What was read before an operator's `clear` may be what she has just mended.
            if self._restarts_before_poll.pop(source, restarts) != restarts:
                return state
            current = examined if polls.grounds(state) == polls.grounds(seen) else examine(state)
            return self._with_poll(state, source, current, regular)

        self.store.update(as_new_machine, with_poll)

    def doubts(self) -> list[Doubt]:
        return self._streaks.doubts()

    def sees(self, source: str, view: View) -> None:
        if self.store.get().live.views.get(source) != view:
            self.store.update(lambda state: self._with_view(state, source, view))

    def notify(self, sighting: Sighting, ruling: Ruling, lead: Lead | None = None) -> None:
        """For a finding that needs an Event, once the pod that it hit has been looked up."""

        def traced(state: State) -> Proposal:
            state = transitions.with_pod_hit(state, self._config, lead or Lead(), sighting)
            return Proposal(state, [Traced(sighting, ruling, lead)])

        self.store.update(traced)

    def _with_sighting(self, state: State, sighting: Sighting, read_at: float) -> Proposal:
        if self._is_amid_reset(state, sighting):
            sighting = replace(sighting, finding=replace(sighting.finding, amid_reload=True))
        state, sighting, ruling = transitions.saw(state, self.policy, sighting)
        if not state.live.caught_up:
            state = transitions.with_backlog_covered(state)
        elif ruling.tier is Tier.ISOLATE and (stamp := sighting.position.microseconds):
            state = replace(state, log_clock=LogClock(stamp / 1e6, self._clock.uptime()))
        if ruling.degrades:
            state = replace(
                state, degraded=degradation.with_logged(state.degraded, sighting, ruling)
            )
        if sighting.finding.recovery_action:
            self._streaks.doubt((Kind.NVML, RECOVERY_CHECK, sighting.finding.pci))
        if sighting.finding.kind is Kind.INIT_FAILED:
            state = with_live(state, upset_at=self._clock.now())
        return Proposal(state, [self._found(state, sighting, ruling, read_at)])

    def _is_amid_reset(self, state: State, sighting: Sighting) -> bool:
        """Ours, or work on the driver by NVIDIA's components. The polls judge what it leaves."""
        is_ours = state.healing and state.healing.step in (Step.RESET, Step.DRIVER)
        is_held = any(view.vision is Vision.HELD for view in state.live.views.values())
        is_training = sighting.finding.rule == "nvlink_discovery"
        in_grace = sighting.clock - state.baseline.driver_since < self.policy.boot_grace
        return bool(is_ours or is_held or (is_training and in_grace))

    def _with_poll(
        self, state: State, source: str, examined: polls.Examined, regular: bool
    ) -> Proposal:
        uptime, now = self._clock.uptime(), self._clock.now()
        if self._debounce_restarts != state.live.debounce_restarts:
            self._streaks.forget()
            self._debounce_restarts = state.live.debounce_restarts
        age = UNKNOWN_AGE if state.baseline.dcgm_xids is None else 0.0
        state = polls.learnt(self._aged(state), examined, uptime)
        standing, settled_for = polls.standing_subjects(state), uptime - state.baseline.driver_since
        # The node has read clean just before, so what fails now fails because of the load.
        settled_for = math.inf if state.is_testing else settled_for
        degraded = {entry.subject for entry in state.degraded}
        judgement = self._streaks.judge(examined.sweep, standing, settled_for, regular, degraded)
        state = polls.judged(state, self.policy, judgement, uptime, now)
        live = state.live.with_poll(source, polls.uncleanness(examined, self.policy, state), now)
        state = replace(state, live=replace(live, failing=frozenset(self._streaks.failing())))
        fresh = [(Sighting(f, uptime, now), self.policy.rule(f)) for f in judgement.fresh]
        news: list[News] = [*(self._found(state, *entry) for entry in fresh), judgement]
        for finding in examined.unlogged_xids:
            sighting = Sighting(finding, uptime, now, age, state.position)
            proposal = self._with_sighting(state, sighting, self._clock.monotonic())
            state, news = proposal.state, [*news, *proposal.news]
        return Proposal(state, news, "the checks that had failed now pass")

    def _aged(self, state: State) -> State:
        degraded = degradation.unexpired(state.degraded, self._clock.uptime())
        return state if degraded == state.degraded else replace(state, degraded=degraded)

    def _found(
        self, state: State, sighting: Sighting, ruling: Ruling, read_at: float | None = None
    ) -> Found:
        pci = sighting.finding.pci
        is_covered = ruling.tier is Tier.ISOLATE or is_history(sighting, state.first_start)
        is_covered |= any(pci and fault.pci == pci for fault in state.ledger.faults)
        needs_event = self._config.mode is not Mode.OBSERVE and not is_covered
        return Found(sighting, ruling, needs_event, read_at)

    def _with_log_source(self, state: State, source: LogSource) -> State:
        view = View(Vision.WATCHING) if source.name else View(Vision.BLIND, source.problem)
        if state.live.views[KERNEL_LOG] != view:
            state = self._with_view(state, KERNEL_LOG, view)
        caught_up = state.live.caught_up or source.name is None
        return with_live(state, log_source=source, caught_up=caught_up)

    def _with_view(self, state: State, source: str, view: View) -> State:
        upset_at = self._clock.now() if source in (KERNEL_LOG, Kind.NVML) else state.live.upset_at
        return with_live(state, views={**state.live.views, source: view}, upset_at=upset_at)


def _with_progress(state: State, progress: Progress) -> Proposal:
    live = state.live
    caught_up = live.caught_up or progress.caught_up
    is_whole = progress.whole and progress.caught_up and not live.was_cleared
    if (caught_up, is_whole) != (live.caught_up, live.log_is_whole):
        state = with_live(state, caught_up=caught_up, log_is_whole=is_whole)
    state = transitions.read_up_to(state, progress.position, progress.caught_up)
    return Proposal(state, [progress])
