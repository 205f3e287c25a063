"""The sources and their probes, with no daemon around them."""

from agent.config.load import load_config
from agent.kube.events.notices import Notices
from agent.kube.node.view import view_of
from agent.monitoring.telemetry import Telemetry
from agent.runtime.clock import Clock
from agent.sources.pollers import Sources
from agent.state import codec
from agent.state.store import Proposal, set_live
from agent.state.transitions import Steering
from detectors.finding import Position, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.messages import MessageParser
from detectors.owners.registry import Owners
from tests.testbed.core import Core
from tests.testbed.machine import UPTIME


class SkippingClock(Clock):
    skipped = 0.0

    def monotonic(self):
        return super().monotonic() + self.skipped


class Bench:
    """The agent's real sources and probes, polled one step at a time, with no cluster."""

    def __init__(self, machine):
        self.machine = machine
        self.uptime = UPTIME
        self.clock = SkippingClock(lambda: self.uptime)
        self.core = None
        # In place of the state that the last start left.
        self.saved = None
        self._sources = {}

    def start(self, config="", environ=None, backlog=(), age=0, whole_log=True):
        """With the state that the last start left."""
        self.stop()
        folder, root = self.machine.directory, self.machine.root
        (folder / "config").write_text(config)
        settings = load_config(folder / "config", environ or {})
        saved = self.saved or (self.core and self.state)
        self.saved = None
        loaded = saved and codec.decode(codec.encode(saved))
        self.core = core = Core(self.machine.boot_id, loaded, settings, self.clock)
        self.notices = Notices()
        core.store.subscribe(self.notices.take)
        core.orders.take(Steering(None, False, False, None))
        self.log(*backlog, age=age)
        core.judge.take(Progress(core.state.position, True, 0, 0, 0, whole_log))
        self.telemetry = Telemetry(Owners(root, settings.kubelet.socket), self.clock)
        sources = Sources(settings, root, folder, core.judge, core.metrics, self.telemetry)
        self._sources = {name: poller._source for name, poller in sources.pollers.items()}
        return self

    def stop(self):
        for source in self._sources.values():
            source.release()

    def reboot(self, uptime=UPTIME, **options):
        self.machine.boot()
        self.uptime = uptime
        return self.start(**options)

    def log(self, *lines, age=0):
        for line in lines:
            position = Position(self.machine.boot_id, 1, 1)
            self.core.judge.take(
                Sighting(MessageParser({}).parse(line), self.uptime, 1, age, position)
            )

    def poll(self, times=1, regular=True):
        for _ in range(times):
            self.views = {name: source.poll(regular) for name, source in self._sources.items()}
            self.core.store.update(lambda state: Proposal(state, admitted=True))
        return self

    def polls_until(self, isolated, most=20):
        return next((n for n in range(1, most + 1) if self.poll().isolated == isolated), None)

    def polls_until_cured(self, most=20):
        return next((n for n in range(1, most + 1) if not self.poll().faults), None)

    def polls_raise_nothing(self, times):
        return all(self.poll().failing == set() == set(self.blind) for _ in range(times))

    def offer(self, gpus, allocatable):
        """As the device plugin would."""
        counts = {"capacity": gpus, "allocatable": allocatable}
        status = {part: {"nvidia.com/gpu": str(count)} for part, count in counts.items()}
        set_live(self.core.store, node=view_of({"metadata": {}, "spec": {}, "status": status}))
        return self

    def clear(self):
        self.core.orders.take(Steering(None, True, True, self.state))

    @property
    def state(self):
        return self.core.state

    @property
    def isolated(self):
        return self.state.isolation is not None

    @property
    def faults(self):
        """The names or codes of the causes, by device."""
        return {f.pci: [cause.key[1] for cause in f.causes] for f in self.state.ledger.faults}

    @property
    def failing(self):
        return {(check, pci) for _, check, pci in self.state.live.failing}

    @property
    def blind(self):
        return {name: view.problem for name, view in self.views.items() if view.vision == "blind"}
