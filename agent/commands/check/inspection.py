"""Runs the agent's own sources and judge for as long as one verdict takes."""

import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent.config.schema import Config, Mode
from agent.healing.observing import ObservedRecovery
from agent.healing.results import with_results
from agent.judging.findings import Judge
from agent.judging.orders import resumed
from agent.machine.examiner import Diagnostics
from agent.monitoring.metrics import Metrics
from agent.monitoring.telemetry import Telemetry
from agent.policy.debounce import Doubt
from agent.policy.terms import Tier
from agent.runtime.clock import Clock
from agent.runtime.sight import Vision, source_of, title
from agent.sources.kernel_log import follow_kernel_log, read_boot_id
from agent.sources.poller import Poller
from agent.sources.pollers import Sources
from agent.state.clock_steps import with_boot_time
from agent.state.model import State
from agent.state.polls import standing_subjects
from agent.state.store import StateStore, set_live, wait_for_backlog
from detectors.finding import Kind
from detectors.host import uptime_clock
from detectors.kernel.drill import Drill
from detectors.kernel.live import LogSource
from detectors.network.inventory import KnownPort, dead_after_use
from detectors.network.sysfs import PortReader
from detectors.nvml.wiring import missing_links
from detectors.owners.registry import Owners
from detectors.plugin import plugin_variables
from detectors.verdict import Verdict

# Slurm kills a health check after 60 s.
_SECONDS_IN_ALL = 45.0
_SECONDS_FOR_THE_LOG = 10.0
# A threshold must be exceeded for this long to count, unless the agent's own polls take less.
_SECONDS_TO_CONFIRM = 30.0
_SECONDS_BETWEEN_POLLS = 0.5
_SECONDS_UNTIL_PROGRESS = 3.0
# Enough for the longest debounce of a check that can fail with no pod on the machine.
_MOST_POLLS = 16
# Their checks of a rate need two readings.
_READ_TWICE = Kind.NVML, Kind.NETWORK


class Inspection:
    def __init__(
        self,
        config: Config,
        host_root: Path,
        kmsg: Path,
        scratch: Path,
        state: State,
        progress: Callable[[str], None],
    ) -> None:
        """`state` is what an earlier run has left, or a new one."""
        # Nothing is marked or healed, and a repair has only these polls to prove itself.
        validation = config.validation.model_copy(update={"settle": 0.0})
        config = config.model_copy(update={"mode": Mode.OBSERVE, "validation": validation})
        self._config = config
        self._host_root = host_root
        self._kmsg = kmsg
        self._progress = progress
        self._has_no_past = state.first_start and not state.baseline.is_learnt
        self._clock = clock = Clock(uptime_clock(host_root))
        boot_id = read_boot_id(host_root)
        self.store = StateStore(with_boot_time(state, boot_id, clock), config, clock)
        self.store.update(lambda saved: resumed(saved, boot_id, config))
        self.telemetry = Telemetry(Owners(host_root, config.kubelet.socket), clock)
        self._judge = Judge(self.store, config)
        metrics = Metrics(config.mode)
        self._sources = Sources(config, host_root, scratch, self._judge, metrics, self.telemetry)
        self._ports_read: set[str] = set()
        self._under_load = threading.Event()
        self._failures: list[Exception] = []

    def look(self) -> None:
        """Each source has a thread, so that one which hangs is only left unread."""
        deadline = self._clock.monotonic() + _SECONDS_IN_ALL
        threading.Thread(target=self._read_kernel_log, daemon=True).start()
        wait_for_backlog(self.store, _SECONDS_FOR_THE_LOG)
        finished = {name: threading.Event() for name in self._sources.pollers}
        for name, done in finished.items():
            threading.Thread(target=self._watch, args=(name, done), daemon=True).start()
        for name, done in finished.items():
            if not done.wait(min(_SECONDS_UNTIL_PROGRESS, deadline - self._clock.monotonic())):
                self._progress(self._what_takes_time(name))
                done.wait(deadline - self._clock.monotonic())
        if self._failures:
            raise self._failures[0]
        if not self.store.get().live.caught_up:
            self._judge.take(LogSource(None, "It could not be read to its end in time."))
        ObservedRecovery(self.store, self._config).reconcile()

    def test_under_load(self) -> Verdict:
        """The sources go on polling meanwhile, since some checks fail only on a busy GPU."""
        state = self.store.get()
        variables = plugin_variables(self._host_root, state.node)
        tests = Diagnostics(self._config, self._host_root, self.telemetry, variables, lambda: None)
        set_live(self.store, is_testing_idle=True)
        self._under_load.set()
        verdict = tests.run_now(state, self._progress)
        self.store.update(lambda tested: with_results(tested, verdict, self._clock.now()))
        return verdict

    def doubts(self) -> list[Doubt]:
        return self._judge.doubts()

    def has_lasted(self) -> bool:
        """Whether the agent, whose polls take longer than one run, would have isolated by now."""
        state = self.store.get()
        for fault in state.faults:
            for cause in fault.causes:
                subject = cause.subject(fault.pci)
                if cause.hard or not subject:
                    return True
                interval = self._sources.pollers[source_of(cause.kind, cause.rule)].interval
                debounce = (self._judge.policy.check(subject).polls - 1) * interval
                seen_for = self._clock.now() - fault.since + _SECONDS_TO_CONFIRM
                if subject in state.live.failing and seen_for >= debounce:
                    return True
        return False

    def stop(self) -> None:
        self._sources.stop()

    def _read_kernel_log(self) -> None:
        start = self.store.get().position
        for update in follow_kernel_log(self._kmsg, self._host_root, self._config, start):
            if not isinstance(update, Drill):
                self._judge.take(update)

    def _watch(self, name: str, done: threading.Event) -> None:
        poller = self._sources.pollers[name]
        try:
            self._poll_until_sure(name, poller)
        except Exception as error:
            self._failures.append(error)
        done.set()
        # A probe's process ends with the thread that started it.
        self._under_load.wait()
        poller.loop.run()

    def _poll_until_sure(self, name: str, poller: Poller) -> None:
        for count in range(1, _MOST_POLLS + 1):
            poller.poll_now()
            view = self.store.get().live.views[name]
            vision = view.vision
            # A blind source can still tell something, as when a lost GPU keeps NVML from starting.
            is_mute = vision is Vision.BLIND and (view.is_stalled or not self._doubts_of(name))
            if is_mute or vision is Vision.OFF:
                return
            if self._has_no_past and name == Kind.NETWORK:
                self._learn_dead_ports()
            if self._has_no_past and name == Kind.NVML:
                self.store.update(self._with_missing_links)
            open_doubts = [doubt for doubt in self._doubts_of(name) if not doubt.is_spared]
            needs_more = vision is Vision.STARTING or (count == 1 and name in _READ_TWICE)
            if not (needs_more or open_doubts or self._may_be_cured(name)):
                return
            self._clock.sleep(_pause(open_doubts, poller.interval))

    def _learn_dead_ports(self) -> None:
        """No earlier poll has seen them active, so only their counters tell that they were."""
        # The reader leaves out the counters of a port that is down, unless it is known.
        listed = dict.fromkeys(self.telemetry.ports.keys() - self._ports_read, KnownPort())
        if not listed:
            return
        self._ports_read |= listed.keys()
        ports = PortReader(self._host_root).read(listed)

        def with_them(state: State) -> State:
            known = {**dead_after_use(ports), **state.baseline.known_ports}
            return replace(state, baseline=replace(state.baseline, known_ports=known))

        self.store.update(with_them)

    def _with_missing_links(self, state: State) -> State:
        """No earlier poll has seen them up, so only the other GPUs tell that they should be."""
        gpus, inventory = self.telemetry.gpus(), state.baseline.inventory
        known = dict(inventory.gpus)
        for pci in gpus.keys() & known.keys():
            links = known[pci].links | missing_links(gpus[pci], gpus.values())
            known[pci] = replace(known[pci], links=links)
        baseline = replace(state.baseline, inventory=replace(inventory, gpus=known))
        return replace(state, baseline=baseline)

    def _doubts_of(self, source: str) -> list[Doubt]:
        doubts = self.doubts()
        return [d for d in doubts if source_of(d.finding.kind, d.finding.rule) == source]

    def _may_be_cured(self, source: str) -> bool:
        """What an earlier run has found ends only after several good polls."""
        state = self.store.get()
        subjects = standing_subjects(state)
        subjects |= {entry.subject for entry in state.degraded if entry.kind.is_polled}
        quiet = subjects - state.live.failing
        return any(source_of(kind, check) == source for kind, check, _ in quiet)

    def _what_takes_time(self, source: str) -> str:
        if doubts := self._doubts_of(source):
            return f"{title(source)}: {doubts[0].finding.text}. Watching whether that lasts."
        return f"Waiting for {title(source)}."


def _pause(doubts: list[Doubt], interval: float) -> float:
    seconds = _SECONDS_BETWEEN_POLLS
    for doubt in doubts:
        if doubt.check.tier is Tier.ISOLATE and not doubt.check.hard:
            seconds = max(seconds, _SECONDS_TO_CONFIRM / doubt.check.polls)
    return min(seconds, interval)
