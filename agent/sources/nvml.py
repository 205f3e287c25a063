"""The NVML source: its probe, the PCI bus, and the checks on both."""

from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from agent.config.expect import Expect
from agent.config.sources import Nvml
from agent.judging.findings import Judge
from agent.monitoring.telemetry import Snapshot, Telemetry
from agent.policy.checks import NODE_CHECKS
from agent.policy.faults import ADVICE_IN_LOG
from agent.policy.gpu_checking import check_gpu
from agent.runtime.sight import View, Vision
from agent.sources.driver_history import DriverHistory, is_stall
from agent.sources.pollers import Inputs
from agent.sources.probes import Attempt, NvmlProbe
from agent.state.incident import CardIdentity
from agent.state.model import State
from agent.state.polls import Examined, standing_subjects
from detectors.finding import Kind
from detectors.host import is_bare_metal
from detectors.nvml.checks import GpuCase, NodeCase
from detectors.nvml.inventory import Circumstances, Inventory, KnownGpu, learned, roll_call
from detectors.nvml.reading import AMBIGUOUS, LOST, Error, Gpu, Reading
from detectors.nvml.recoveries import RecoveryLog
from detectors.nvml.wiring import unwired_links
from detectors.owners.devices import Card
from detectors.owners.registry import Holder, Owners
from detectors.pci import Bus, BusGpu
from detectors.sweep import Sweep

_OnBus = Mapping[str, BusGpu] | None
_UNKNOWN_GPU = KnownGpu()
_BY_INVENTORY = ("uncorrectable_ecc", "nvlink_down")
_STEADY_POLLS = 30
# What a check will speak of. Any other error leaves the agent blind to that GPU.
_TELLING_ERRORS = {None, *LOST, Error.NOT_FOUND, Error.RESET_REQUIRED}


class _SteadyLimit:
    """The GPUs' lowest power limit. It goes on the Node, and some sites change it every minute."""

    def __init__(self) -> None:
        self.watts: int | None = None
        self._lately: deque[int] = deque(maxlen=_STEADY_POLLS)

    def take(self, gpus: list[Gpu]) -> None:
        if limits := [gpu.limit_milliwatts // 1000 for gpu in gpus if gpu.limit_milliwatts]:
            self._lately.append(min(limits))
            if len(set(self._lately)) == 1:
                self.watts = min(limits)


class NvmlSource:
    name = "nvml"

    def __init__(
        self,
        settings: Nvml,
        host_root: Path,
        probe: NvmlProbe,
        judge: Judge,
        telemetry: Telemetry,
        expect: Expect,
    ) -> None:
        self._clock = judge.store.clock
        self._expected_of = cache(expect.of)
        self.interval = settings.interval
        self._bus = Bus(host_root)
        self._is_bare_metal = is_bare_metal(host_root)
        self._probe = probe
        self._judge = judge
        self._telemetry = telemetry
        self._driver = DriverHistory(host_root)
        self._before: Mapping[str | None, Gpu] = {}
        self._before_at = 0.0
        self._recoveries = RecoveryLog()
        self._power_limit = _SteadyLimit()
        name_cards(telemetry.owners, judge.store.get().baseline.inventory, [])

    def poll(self, regular: bool) -> View:
        asked_at, was_faulty = self._clock.monotonic(), bool(self._judge.store.get().untreated)
        attempt, now = self._probe.ask(), self._clock.monotonic()
        seconds = now - self._before_at if regular else 0.0
        bus = self._bus.gpus(attempt.reading.excluded if attempt.reading else ())
        self._driver.take(attempt, bus, self._judge.store.get().baseline.inventory, asked_at, now)
        gpus = attempt.reading.gpus if attempt.reading else []
        if regular:
            self._recoveries.take(gpus, now)
            self._power_limit.take(gpus)
        self._judge.take_poll(self.name, partial(self._examine, attempt, bus, seconds), regular)
        if regular:
            self._before = {gpu.pci: gpu for gpu in gpus}
            self._before_at = now
        inventory = self._judge.store.get().baseline.inventory
        name_cards(self._telemetry.owners, inventory, gpus)
        self._telemetry.owners.remember_processes(pid for gpu in gpus for pid in gpu.pids)
        self._telemetry.take_nvml(attempt.reading, now)
        problem = attempt.problem or _unreadable(inventory, attempt.reading, bus)
        self._keep_as_evidence(attempt.reading, problem, was_faulty, asked_at)
        if attempt.missed and not attempt.crashed:
            problem = f"{problem} A workload that pins much host memory can cause this."
        if problem:
            return View(Vision.BLIND, problem, is_stall(attempt, inventory))
        return View(Vision.WATCHING)

    def release(self) -> None:
        self._probe.stop()
        self._driver.pause()
        self._before = {}
        self._telemetry.take_nvml(None, self._clock.monotonic())

    def _keep_as_evidence(
        self, reading: Reading | None, problem: str | None, was_faulty: bool, asked_at: float
    ) -> None:
        state = self._judge.store.get()
        problem = problem or state.live.last_polls.get(self.name)
        # A clean reading that was under way when a fault came may be from before it or after.
        if problem or was_faulty or not state.untreated:
            self._telemetry.keep(
                Snapshot(reading, problem, self._clock.now(), asked_at), bool(problem or was_faulty)
            )

    def _examine(self, attempt: Attempt, bus: _OnBus, seconds: float, state: State) -> Examined:
        reading, known = attempt.reading, state.baseline.inventory
        given = Circumstances(
            state.live.log_is_whole,
            suspects={fault.pci for fault in state.ledger.history},
            at_fault={pci for _, check, pci in standing_subjects(state) if check in _BY_INVENTORY},
            regular=seconds > 0,
            is_out=state.isolation is not None,
        )
        inventory = learned(known, reading, bus, given)
        gpus = roll_call(inventory, reading, bus)
        sweep = Sweep()
        all_answered = all(gpu.answered for gpu in gpus)
        lent = [pci for pci, card in (bus or {}).items() if card.is_lent]
        has_peers = all_answered and not lent
        advised = {f.pci for f in state.ledger.faults for c in f.causes if c.key == ADVICE_IN_LOG}
        expected = self._expected_of(next((g.model for g in gpus if g.model), state.gpu_model))
        beside_mig = any(gpu.mig for gpu in gpus)
        pods = _pods_of_busy(gpus, self._telemetry.owners)
        for gpu in gpus:
            pod = pods.get(gpu.pci)
            before = self._before.get(gpu.pci)
            before = before if before and before.uuid == gpu.uuid else None
            card = inventory.gpus.get(gpu.pci or "", _UNKNOWN_GPU)
            case = GpuCase(
                gpu,
                card,
                before,
                seconds,
                has_all_peers=has_peers,
                partitioned=attempt.partitioned,
                has_logged_advice=gpu.pci in advised,
                expected=expected,
                beside_mig=beside_mig,
                recoveries=self._recoveries.of(gpu, self._clock.monotonic()),
                of_same_pod=tuple(
                    g for g in gpus if pod and g is not gpu and pods.get(g.pci) == pod
                ),
                unwired_links=unwired_links(gpu, gpus) if gpu.links_down else 0,
            )
            check_gpu(sweep, self._judge.policy, case)
        if reading and all_answered:
            sweep.passing[Kind.NVML, "gpu_lost", None] = True
        elif attempt.lost:
            why = f"NVML does not start, because of a GPU: {attempt.lost}"
            sweep.note(Kind.NVML, "gpu_lost", why)
        for pci in lent:
            sweep.passing[Kind.NVML, "gpu_missing", pci] = True
        is_accepted = all(card.is_accepted for card in inventory.gpus.values() if card.uuid)
        whole = self._node_case(attempt, gpus if reading else None, state)
        whole = replace(whole, expected=expected, lent=len(lent), needs_whole_board=not is_accepted)
        for name, result in self._judge.policy.run(Kind.NVML, NODE_CHECKS, whole):
            sweep.note(Kind.NVML, name, result)
        if reading:
            load = self._driver.module_load
            inventory = replace(inventory, driver=attempt.driver, module_load=load)
        return Examined(
            sweep,
            replace(state.baseline, inventory=inventory),
            uuids={gpu.pci: gpu.uuid for gpu in gpus if gpu.pci and gpu.uuid},
            absentee=next((gpu.pci or "" for gpu in gpus if not gpu.answered), None),
            driver_is_back=self._driver.is_back,
            cards={gpu.pci: _identity(gpu) for gpu in gpus if gpu.pci and gpu.answered},
            driver_version=reading.driver_version if reading else "",
            power_limit_watts=self._power_limit.watts,
        )

    def _node_case(self, attempt: Attempt, gpus: list[Gpu] | None, state: State) -> NodeCase:
        known = state.baseline.inventory
        is_starting = attempt.driver != known.driver
        has_hard_fault = any(cause.hard for fault in state.ledger.faults for cause in fault.causes)
        return NodeCase(
            gpus,
            (attempt.problem or "").rstrip(".") if is_stall(attempt, known) else None,
            *_offered(state),
            may_pass=is_starting or not (attempt.crashed or has_hard_fault),
            partitioned=attempt.partitioned,
            stalled_for=self._driver.stalled_for,
            is_bare_metal=self._is_bare_metal,
            has_nvswitch=self._bus.has_nvswitch,
        )


def build(settings: Nvml, given: Inputs) -> NvmlSource:
    probe = NvmlProbe(settings, given.host_root, given.state_dir / "nvml.lock")
    return NvmlSource(settings, given.host_root, probe, given.judge, given.telemetry, given.expect)


def _pods_of_busy(gpus: list[Gpu], owners: Owners) -> dict[str | None, Holder]:
    """By PCI address. A GPU that several pods share is left out."""
    pods: dict[str | None, Holder] = {}
    for gpu in gpus:
        holders = owners.holders(gpu.pci) if gpu.pci and gpu.utilization else None
        if holders and len(holders) == 1 and holders[0].certain:
            pods[gpu.pci] = holders[0]
    return pods


def _offered(state: State) -> tuple[int, int]:
    """How many GPUs the device plugin has, and how many it calls healthy. Zeros if unknown."""
    node = state.live.node
    if node is None or node.gpus_allocatable is None:
        return 0, 0
    return node.gpus_offered, node.gpus_allocatable


def _identity(gpu: Gpu) -> CardIdentity:
    names = gpu.pci, gpu.uuid, gpu.serial, gpu.model or None
    return CardIdentity(*names, gpu.board_part, gpu.vbios, gpu.module_id)


def _unreadable(known: Inventory, reading: Reading | None, bus: _OnBus) -> str | None:
    for gpu in roll_call(known, reading, bus):
        answered_before = known.gpus.get(gpu.pci or "", _UNKNOWN_GPU).uuid
        if not (gpu.error in _TELLING_ERRORS or (gpu.error in AMBIGUOUS and answered_before)):
            where = gpu.pci or gpu.index
            return f"GPU {where} gives NVML error {gpu.error}. Try nvidia-smi on the host."
    return None


def name_cards(owners: Owners, inventory: Inventory, gpus: list[Gpu]) -> None:
    """A lost GPU tells none of its names, and that is when they are needed."""
    cards = {
        pci: owners.read_cards.get(pci) or Card(known.uuid, known.minor)
        for pci, known in inventory.gpus.items()
        if known.uuid
    }
    for gpu in gpus:
        if gpu.pci and gpu.answered:
            cards[gpu.pci] = Card(gpu.uuid, gpu.minor, gpu.index, gpu.model, gpu.mig_instances)
    owners.read_cards = cards
