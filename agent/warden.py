"""Holds the state, applies each transition to it, and wakes whoever must act on the result.

The threads share nothing else. The lock is never held across I/O.
"""

import secrets
import threading
import time
from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.policy.ledger import HISTORY_AGE
from agent.policy.terms import Ruling, Tier
from agent.report.metrics import Metrics
from agent.report.narrator import Narrator
from agent.report.notices import Notices
from agent.state import transitions
from agent.state.model import MarkNames, State
from agent.state.transitions import Steering
from detectors.finding import Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.live import Source, Update

_WITHDRAWN = "the driver withdrew its request for a recovery"
_DISOWNED = "the config no longer isolates for its fault"
_CLEARED = "an operator cleared its faults"
_MAINTAINED = "maintenance is over"


class Warden:
    def __init__(
        self, node: str, boot_id: str, saved: State | None, config: Config, metrics: Metrics
    ) -> None:
        self._config = config
        self._policy = config.policy()
        self._boot_id = boot_id
        self._metrics = metrics
        self._narrator = Narrator(node, config.mode, metrics)
        self._lock = threading.Lock()
        self._clear_was_set = True
        self.reconciled = False
        self.source: Source | None = None
        self.notices = Notices()
        # When the line was read that the taint is still owed for, on the monotonic clock.
        self.fault_read_at: float | None = None

        self.caught_up = threading.Event()
        self.node_due = threading.Event()
        self.events_due = threading.Event()
        self.save_due = threading.Event()

        self.state = saved or State(node, origin=secrets.token_hex(8))
        self._commit(self._started(self.state), _DISOWNED)
        metrics.show_state(self.state)

    @property
    def blindness(self) -> str | None:
        source = self.source
        return source.problem if source and source.name is None else None

    def take(self, update: Update) -> None:
        with self._lock:
            match update:
                case Sighting():
                    self._saw(update)
                case Progress():
                    self._progressed(update)
                case Source() if update != self.source:
                    self._source_changed(update)

    def steer(self, steering: Steering) -> State:
        """Applies what the Node says, and returns the state that it should now show."""
        with self._lock:
            if not self.reconciled:
                self._reconcile(steering)
            if steering.maintenance != self.state.maintenance:
                self._commit(replace(self.state, maintenance=steering.maintenance), _MAINTAINED)
            if steering.clear and self._config.mode is not Mode.OBSERVE:
                self._commit(transitions.cleared(self.state, steering), _CLEARED)
                self.save_due.set()
            elif steering.clear and not self._clear_was_set:
                # Mode observe cannot remove the annotation, so it acts when that appears.
                self._commit(transitions.forgotten(self.state), _CLEARED)
            self._clear_was_set = steering.clear
            return self.state

    def remember_told(self, keys: frozenset[str]) -> None:
        with self._lock:
            self.state = replace(self.state, told=keys)
        self.save_due.set()

    def _reconcile(self, steering: Steering) -> None:
        self._commit(self._started(transitions.reconciled(self.state, steering)), _DISOWNED)
        if not steering.summary or transitions.differs(self.state, steering.summary):
            self.state = replace(self.state, revision=self.state.revision + 1)
        self.reconciled = True

    def _started(self, state: State) -> State:
        marks = MarkNames(self._config.node.anomaly_key, self._config.node.npd_condition)
        return transitions.started(state, self._boot_id, self._policy, marks)

    def _saw(self, sighting: Sighting) -> None:
        read_at = time.monotonic()
        state, sighting, ruling = transitions.saw(self.state, self._policy, sighting)
        if state.ledger.faults and not self.state.isolation:
            self.fault_read_at = read_at
        self._metrics.count(sighting, ruling)
        self._narrator.finding(sighting.finding, ruling)
        self._commit(state, _WITHDRAWN)
        self._notice(sighting, ruling)
        if not self.save_due.is_set():
            self.save_due.set()

    def _notice(self, sighting: Sighting, ruling: Ruling) -> None:
        state, pci = self.state, sighting.finding.pci
        part_of_a_fault = pci and any(fault.pci == pci for fault in state.ledger.faults)
        is_history = state.first_start and sighting.age > HISTORY_AGE
        unwanted = self._config.mode is Mode.OBSERVE or ruling.tier is Tier.ISOLATE
        if part_of_a_fault or is_history or unwanted:
            return
        if new_work := self.notices.add(sighting, ruling):
            self.events_due.set()
        elif new_work is None:
            self._metrics.dropped.labels("event").inc()

    def _progressed(self, progress: Progress) -> None:
        self._metrics.count_progress(progress)
        if progress.lost:
            self._narrator.lost(progress.lost)
        state = transitions.read_up_to(self.state, progress.position, progress.caught_up)
        self._commit(state, _WITHDRAWN)
        if progress.caught_up and not self.caught_up.is_set():
            self.caught_up.set()

    def _source_changed(self, source: Source) -> None:
        self.source = source
        self._metrics.show_source(source.name, blind=source.name is None)
        self._narrator.source(source)
        if source.name is None:
            self.caught_up.set()
        self.node_due.set()

    def _commit(self, state: State, why_it_would_end: str) -> None:
        before = self.state
        state = transitions.settled(state, time.time(), self._config.drain.notice, why_it_would_end)
        if not transitions.differs(before, state):
            self.state = state
            return
        self.state = replace(state, revision=state.revision + 1) if self.reconciled else state
        if not state.isolation:
            self.fault_read_at = None
        self.node_due.set()
        self.save_due.set()
        self._metrics.show_state(state)
        self._narrator.change(before, state)
