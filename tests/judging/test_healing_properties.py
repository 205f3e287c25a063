"""The real warden and healer, in a simulated world where anything may happen in any order."""

import logging
from contextlib import nullcontext, suppress

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from agent.cluster.api import ApiError
from agent.config.schema import Config
from agent.healing.facts import ClusterFacts, Pod
from agent.healing.healer import Healer
from agent.report.metrics import Metrics
from agent.sight import View, Vision
from agent.state import codec
from agent.state.polls import Examined
from agent.state.transitions import Steering
from agent.warden import Warden
from detectors.finding import Finding, Kind, Position, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.live import Source
from detectors.kernel.messages import MessageParser
from detectors.sweep import Sweep
from detectors.verdict import Outcome, Verdict
from tests.testbed.driver import GPU, OTHER_GPU, advice, xid

CAP = 2
UUIDS = {GPU: "GPU-a", OTHER_GPU: "GPU-b"}
LINES = [xid(48), xid(48, OTHER_GPU), xid(79), xid(54), advice(1), advice(5), advice(0), xid(94)]


class Killed(BaseException):
    pass


class World:
    """The cluster, the machine and the diagnostics. It checks each act as it is made."""

    def __init__(self, config):
        self.config = Config.model_validate(config)
        self.now, self.boots, self.sequence = 1e9, 0, 0
        self.file = self.summary = None
        self.pods, self.evicted = {"job": True, "other": False}, set()
        self.api_is_up = self.slot_is_free = self.reset_works = self.pods_leave = True
        self.paused = self.has_slot = self.clients_paused = self.reboot_asked = False
        self.maintenance, self.is_hot = None, False
        self.outcome, self.persistence_off = Outcome.PASS, set()
        self.calls_until_kill = None
        # The test's own account, since the last clear.
        self.attempts, self.owes_validation, self.has_passed = set(), False, False
        self.start()

    def start(self):
        self.calls_until_kill, self.examined = None, None
        saved, boot_id = self.file and codec.decode(self.file), f"boot-{self.boots}"
        clock = lambda: self.now  # noqa: E731
        self.warden = Warden("gpu", boot_id, saved, self.config, Metrics("heal"), clock, clock)
        self.healer = Healer(self.warden, self.config, self, self, Examiner(self), clock)
        self.warden.take(Source("kmsg"))
        self.warden.take(Progress(self.warden.state.position, True, 0, 0, 0))
        self.warden.sees("nvml", View(Vision.WATCHING))
        self.sync()

    def boot(self):
        self.boots += 1
        self.reboot_asked, self.persistence_off = False, set()
        self.pods = {name: holds for name, holds in self.pods.items() if name not in self.evicted}
        self.start()

    def log(self, line):
        self.sequence += 1
        position = Position(f"boot-{self.boots}", self.sequence, self.sequence)
        self.warden.take(Sighting(MessageParser({}).parse(line), self.now, self.now, 0, position))
        self.has_passed &= not self.warden.state.untreated

    def sync(self, clear=False, repaired=False):
        """What the saver and the Node writer do."""
        if self.api_is_up:
            shown = self.summary and codec.decode(self.summary)
            tainted = bool(shown and shown.isolation)
            state = self.warden.steer(Steering(self.maintenance, clear, tainted, shown, repaired))
            self.summary = codec.encode_summary(state)
        self.file = codec.encode(self.warden.state)

    def step(self, seconds):
        self.now += seconds
        sweep, subject = Sweep(), (Kind.NVML, "temperature", GPU)
        if self.is_hot:
            sweep.fail(Finding(Kind.NVML, "hot", rule="temperature", pci=GPU, uuid=UUIDS[GPU]))
        sweep.passing[subject] = True
        self.warden.take_poll("nvml", lambda s: Examined(sweep, s.baseline, UUIDS), True)
        if self.pods_leave:
            self.pods = {
                name: holds for name, holds in self.pods.items() if name not in self.evicted
            }
        try:
            with suppress(ApiError):
                if self.warden.reconciled:
                    self.healer.tick()
        except Killed:
            self.start()
        self.sync()

    def _call(self, api=False):
        if self.calls_until_kill is not None:
            self.calls_until_kill -= 1
            if self.calls_until_kill < 0:
                raise Killed
        if api and not self.api_is_up:
            raise ApiError(0, "down")

    def _assert_may_repair(self, must_be_gone):
        shown = codec.decode(self.summary)
        assert not must_be_gone
        assert (self.config.mode, self.paused, self.maintenance) == ("heal", False, None)
        assert self.has_slot
        assert self.warden.state.untreated
        # Saved first.
        assert shown.isolation
        assert shown.attempts == self.warden.state.attempts != ()
        self.attempts.add(shown.attempts[-1])
        assert (
            sum(shown.attempts[-1] - at < self.config.repair.window for at in self.attempts) <= CAP
        )
        self.owes_validation, self.has_passed = True, False

    def facts(self, state, fresh):
        self._call()
        if not self.api_is_up:
            return ClusterFacts(unreadable="down")
        shown = codec.decode(self.summary)
        on_first_only = all(fault.pci == GPU for fault in state.faults)
        pods = tuple(
            Pod(
                name,
                name,
                holds or not on_first_only,
                due_gone_at=1e12 if name in self.evicted else None,
            )
            for name, holds in self.pods.items()
        )
        hold = "paused" if self.paused else None
        return ClusterFacts(
            pods, None, hold, self.has_slot, "", bool(shown.isolation), shown.revision
        )

    def record(self):
        self._call()
        self.sync()
        self._call()

    def evict(self, state, pod, force):
        self._call(api=True)
        assert (self.config.mode, self.paused, self.has_slot) == ("heal", False, True)
        assert self.now >= state.isolation.evict_at
        self.evicted.add(pod.name)

    def take_slot(self):
        self._call(api=True)
        self.has_slot = self.slot_is_free
        return self.has_slot

    def keep_slot(self):
        self._call()

    def release_slot(self):
        self._call(api=True)
        self.has_slot = False

    def admit(self, isolate):
        self._call(api=True)
        isolate()
        return True

    def pause_clients(self):
        self._call(api=True)
        self.clients_paused = True

    def resume_clients(self):
        self._call(api=self.clients_paused)
        self.clients_paused = False

    def probes_paused(self):
        return nullcontext()

    def persistent(self, uuids):
        return [uuid for uuid in uuids if uuid not in self.persistence_off]

    def set_persistence(self, uuid, on):
        self._call()
        self.persistence_off.discard(uuid) if on else self.persistence_off.add(uuid)
        self._call()

    def reset(self, uuids):
        self._call()
        may_stay = self.config.drain.scope == "gpu" and uuids == [UUIDS[GPU]]
        self._assert_may_repair(
            [name for name, holds in self.pods.items() if holds or not may_stay]
        )
        self._call()
        return None if self.reset_works else "busy"

    def reboot(self):
        self._call()
        self._assert_may_repair(self.pods)
        self.reboot_asked = True

    def start_examination(self, key):
        self.examined = key, Verdict(self.outcome, "text", (GPU,))
        self.has_passed = self.outcome is Outcome.PASS

    def verdict(self, key):
        return self.examined[1] if self.examined and self.examined[0] == key else None

    def cancel(self):
        self.examined = None


class Examiner:
    def __init__(self, world):
        self.verdict, self.cancel = world.verdict, world.cancel
        self.start = lambda key, *_, **__: world.start_examination(key)


class Healing(RuleBasedStateMachine):
    @initialize(
        mode=st.sampled_from(["heal", "heal", "isolate"]), scope=st.sampled_from(["node", "gpu"])
    )
    def configure(self, mode, scope):
        logging.disable()
        self.world = World(
            {
                "mode": mode,
                "drain": {"scope": scope},
                "repair": {"max_attempts": CAP, "window": "365d"},
                "validate": {"checks": [{"name": "site", "command": ["true"]}]},
                "checks": {"temperature": {"polls": 1}},
            }
        )

    @rule(line=st.sampled_from(LINES), ticks=st.integers(0, 12))
    def fault(self, line, ticks):
        self.world.log(line)
        self.world.sync()
        self.time_passes(130, ticks)

    @rule(seconds=st.sampled_from([1, 130, 130, 4000]), ticks=st.integers(1, 8))
    def time_passes(self, seconds, ticks):
        for _ in range(ticks):
            self.world.step(seconds)
            self.returns_only_validated()

    @rule(calls=st.integers(0, 30))
    def kill_soon(self, calls):
        self.world.calls_until_kill = calls

    @rule(loses_file=st.booleans(), reboots=st.booleans())
    def restart(self, loses_file, reboots):
        world = self.world
        if loses_file and world.api_is_up:
            world.sync()
            world.file = None
        world.boot() if reboots else world.start()

    @rule(
        what=st.sampled_from(
            ["api_is_up", "slot_is_free", "reset_works", "pods_leave", "paused", "is_hot"]
        )
    )
    def flip(self, what):
        setattr(self.world, what, not getattr(self.world, what))
        self.world.sync()

    @rule(outcome=st.sampled_from(Outcome))
    def diagnostics_change(self, outcome):
        self.world.outcome = outcome

    @rule(holds=st.booleans())
    def pod_arrives(self, holds):
        self.world.sequence += 1
        self.world.pods[f"pod-{self.world.sequence}"] = holds

    @rule(word=st.sampled_from(["clear", "repaired", "maintenance"]))
    def operator(self, word):
        world = self.world
        if not world.api_is_up:
            return
        if word == "maintenance":
            world.maintenance = None if world.maintenance else "cables"
        elif word == "clear":
            world.attempts, world.owes_validation = set(), False
        world.sync(word == "clear", word == "repaired")

    @invariant()
    def returns_only_validated(self):
        world = self.world
        state = world.warden.state
        if any(
            cause.hard and not cause.is_advice for fault in state.faults for cause in fault.causes
        ):
            world.owes_validation = True
        if not state.isolation:
            assert world.has_passed or not world.owes_validation
            world.owes_validation = world.has_passed = False

    def teardown(self):
        """Every state has a way out: with all well and an operator's word, the node returns."""
        try:
            if world := getattr(self, "world", None):
                self.recover(world)
        finally:
            logging.disable(logging.NOTSET)

    def recover(self, world):
        world.api_is_up = world.slot_is_free = world.reset_works = world.pods_leave = True
        world.paused = world.is_hot = False
        world.maintenance, world.calls_until_kill, world.outcome = None, None, Outcome.PASS
        for _ in range(60):
            self.time_passes(130, 1)
            healing = world.warden.state.healing
            if world.reboot_asked:
                world.boot()
            elif healing and healing.step in ("failed", "waiting"):
                world.sync(repaired=True)
        assert not world.warden.state.isolation
        assert (world.has_slot, world.clients_paused, world.persistence_off) == (
            False,
            False,
            set(),
        )


TestHealing = Healing.TestCase
TestHealing.settings = settings(max_examples=300, stateful_step_count=30)
