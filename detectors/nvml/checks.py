"""The NVML checks. Each is a pure function from a reading to what is wrong."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from detectors.expectation import NOTHING, Expectation
from detectors.nvml import clocks, reading, wiring
from detectors.nvml.fabric import failure, is_rerouted, is_settled, shortcoming
from detectors.nvml.inventory import KnownGpu
from detectors.nvml.reading import AMBIGUOUS, DRAIN_P2P, LOST, SELF_CLEARING, Error, Gpu, Topic
from detectors.nvml.recoveries import Recoveries
from detectors.sweep import PASS, CheckResult

# Percent utilisation. A GPU that is merely being monitored shows 0 to 2.
_BUSY = 20
_GIGATRANSFERS = {1: 2.5, 2: 5, 3: 8, 4: 16, 5: 32, 6: 64}
# Replays a minute for each lane and GT/s, at the bit error rate that PCIe allows. As in DCGM.
_REPLAYS_ALLOWED = 0.06
# Real GPUs slow down at 82 C or more. A lower threshold comes from an unreliable margin.
_LOWEST_SLOWDOWN = 75
_ANY_SLOWDOWN = 0x8
_SLOWDOWN_CAUSES = {reading.HARDWARE_THERMAL: "heat", 0x80: "a power brake"}
_IF_MEANT = "If that is meant, run gpuwarden clear or set expect"
_Counter = Callable[[Gpu], int | None]


@dataclass(frozen=True, slots=True)
class GpuCase:
    gpu: Gpu
    known: KnownGpu
    # The last regular poll's reading of it, and the seconds since.
    before: Gpu | None
    seconds: float
    # No GPU has gone, or been lent to a virtual machine.
    has_all_peers: bool
    # Fabric Manager connects it only while a partition with it is active.
    partitioned: bool = False
    # An Xid 154 stands against it.
    has_logged_advice: bool = False
    expected: Expectation = NOTHING
    # Some GPU of the node is under MIG, which takes its peers' links to it down.
    beside_mig: bool = False
    recoveries: Recoveries = field(default_factory=Recoveries)
    # The other GPUs of the pod that has this one to itself.
    of_same_pod: tuple[Gpu, ...] = ()
    # One bit for each link that is down, though its board should have wired it.
    unwired_links: int = 0

    @property
    def is_busy(self) -> bool:
        # Under MIG there is no utilisation.
        utilization = self.gpu.utilization
        return bool(self.gpu.pids) if utilization is None else utilization >= _BUSY

    def per_minute(self, counter: _Counter) -> float | None:
        now, then = counter(self.gpu), counter(self.before) if self.before else None
        # A counter that fell has wrapped or been reset.
        if now is None or then is None or now < then or self.seconds <= 0:
            return None
        return (now - then) * 60 / self.seconds


@dataclass(frozen=True, slots=True)
class NodeCase:
    # None if NVML gave no reading.
    gpus: list[Gpu] | None
    # How the poll was missed, unless the driver may only be slow to start.
    missed: str | None = None
    # The Node's `nvidia.com/gpu`.
    capacity: int = 0
    allocatable: int = 0
    # A stall may be a workload's doing, or that of a driver which is still starting.
    may_pass: bool = False
    partitioned: bool = False
    stalled_for: float = 0.0
    expected: Expectation = NOTHING
    # GPUs on the bus that NVML is not meant to see.
    lent: int = 0
    # Not for a paste, which may show only some GPUs, or for a node that an operator has accepted.
    needs_whole_board: bool = False
    is_bare_metal: bool = False
    has_nvswitch: bool = False


def _if(wrong: int | None, text: str) -> CheckResult:
    return None if wrong is None else text if wrong else PASS


def _unless_answered(gpu: Gpu, text: str | None) -> CheckResult:
    return PASS if gpu.answered else text


def _rate_over(limit: float, rate: float | None, what: str) -> CheckResult:
    return None if rate is None else _if(rate > limit, f"{rate:.0f} {what} a minute")


def gpu_lost(case: GpuCase, _: float) -> CheckResult:
    return _unless_answered(case.gpu, LOST.get(case.gpu.error))


def gpu_missing(case: GpuCase, _: float) -> CheckResult:
    text = "it has disappeared" if case.known.uuid else "it is on the bus, but not in the driver"
    return _unless_answered(case.gpu, text if case.gpu.error == Error.NOT_FOUND else None)


def gpu_unresponsive(case: GpuCase, _: float) -> CheckResult:
    persists = case.gpu.error in AMBIGUOUS and case.known.uuid
    text = f"the driver lists it, but gives NVML error {case.gpu.error} for it"
    return _unless_answered(case.gpu, text if persists else None)


def gpu_unreadable(case: GpuCase, _: float) -> CheckResult:
    if not case.gpu.answered:
        return None
    topics = ", ".join(case.gpu.unread)
    return f"the driver gives an error for its {topics}" if topics else PASS


def asked_recovery(gpu: Gpu) -> int | None:
    refuses_calls = gpu.reset_required or gpu.error == Error.RESET_REQUIRED
    is_outranked = refuses_calls and gpu.recovery_action in (None, 0, *SELF_CLEARING)
    return 1 if is_outranked else gpu.recovery_action


def recovery_action(case: GpuCase, _: float) -> CheckResult:
    action = asked_recovery(case.gpu)
    if action == DRAIN_P2P and not _p2p_drain_is_stuck(case):
        return None
    if action == reading.RECOVER_IMEX:
        # The driver asks for this only when it asks for nothing else.
        return None if case.has_logged_advice else PASS
    return _if(action, f"the driver asks for recovery {action}")


def recovery_action_pending(case: GpuCase, _: float) -> CheckResult:
    if (action := asked_recovery(case.gpu)) is None:
        return None
    return _if(action in SELF_CLEARING, f"the driver asks for recovery {action}")


def _p2p_drain_is_stuck(case: GpuCase) -> bool:
    """The driver looks each second whether the last peer mapping has gone, and then clears it."""

    def stands_idle(gpu: Gpu | None) -> bool:
        if not gpu or gpu.recovery_action != DRAIN_P2P:
            return False
        # A process that only waits still has its mappings.
        return gpu.pids_known and not gpu.pids and (gpu.utilization or 0) < _BUSY

    return case.seconds > 0 and stands_idle(case.before) and stands_idle(case.gpu)


def uncorrectable_ecc(case: GpuCase, _: float) -> CheckResult:
    if (count := case.gpu.uncorrected) is None:
        return None
    text = f"uncorrectable memory errors since its last reset: {count}"
    return _if(count > case.known.excused, text)


def correctable_ecc(case: GpuCase, limit: float) -> CheckResult:
    return _rate_over(limit, case.per_minute(lambda gpu: gpu.corrected), "corrected memory errors")


def sram_threshold(case: GpuCase, _: float) -> CheckResult:
    text = "uncorrectable SRAM errors have passed the threshold for replacing the card"
    return _if(case.gpu.sram_threshold_exceeded, text)


def unrepairable_memory(case: GpuCase, _: float) -> CheckResult:
    return _if(case.gpu.unrepairable_memory, "the driver says that its memory cannot be repaired")


def repair_pending(case: GpuCase, _: float) -> CheckResult:
    if case.gpu.channel_repair_pending:
        return "a bad memory channel will be replaced at the next reset"
    text = "a bad cluster of cores (TPC) will be replaced at the next reset"
    return _if(case.gpu.tpc_repair_pending, text)


def row_remap_pending(case: GpuCase, _: float) -> CheckResult:
    return _if(case.gpu.remap_pending, "a bad memory row will be replaced at the next reset")


def row_remap_failed(case: GpuCase, _: float) -> CheckResult:
    return _if(case.gpu.remap_failed, "a bad memory row could not be replaced")


def page_retirement_pending(case: GpuCase, _: float) -> CheckResult:
    return _if(case.gpu.retirement_pending, "a bad memory page will be retired at the next reset")


def retired_pages(case: GpuCase, limit: float) -> CheckResult:
    single, double = case.gpu.retired_single_bit, case.gpu.retired_double_bit
    if single is None or double is None:
        return None
    return _if(single + double > limit, f"{single + double} memory pages are retired")


def inforom(case: GpuCase, _: float) -> CheckResult:
    if case.gpu.inforom_corrupt or case.gpu.error == Error.CORRUPTED_INFOROM:
        return "its InfoROM is corrupt"
    return _unless_answered(case.gpu, None)


def nvlink_down(case: GpuCase, _: float) -> CheckResult:
    gpu, expected = case.gpu, case.known.links
    # The links to a GPU that has gone are down through no fault of this one.
    if gpu.mig or not case.has_all_peers:
        return None
    if down := expected & gpu.links_down:
        if _may_have_links_down(case):
            return None
        return f"NVLink {_numbers(down)} went down"
    return PASS if expected & gpu.links_up == expected else None


def nvlink_never_up(case: GpuCase, _: float) -> CheckResult:
    down = case.unwired_links & ~case.known.links
    if not down or case.beside_mig or case.expected.nvlinks or case.known.is_accepted:
        return PASS
    if not case.has_all_peers or _may_have_links_down(case):
        return None
    return f"NVLink {_numbers(down)} of its board has never been up. {_IF_MEANT}"


def _numbers(links: int) -> str:
    return ", ".join(str(link) for link in range(links.bit_length()) if links >> link & 1)


def expected_nvlinks(case: GpuCase, _: float) -> CheckResult:
    if (found := case.gpu.links_up.bit_count()) >= case.expected.nvlinks:
        return PASS
    if case.beside_mig or not case.has_all_peers or _may_have_links_down(case):
        return None
    if Topic.LINK_STATES in case.gpu.unread and not case.gpu.links_down:
        return None
    return f"expected {case.expected.nvlinks} NVLinks up, and found {found}"


def _may_have_links_down(case: GpuCase) -> bool:
    return case.partitioned or case.gpu.may_have_just_started or is_rerouted(case.gpu)


def nvlink_errors(case: GpuCase, limit: float) -> CheckResult:
    return _link_rate_over(limit, case, lambda gpu: gpu.link_errors, "NVLink errors")


def nvlink_recoveries(case: GpuCase, limit: float) -> CheckResult:
    return _link_rate_over(limit, case, lambda gpu: gpu.link_recoveries, "NVLink recoveries")


def nvlink_flapping(case: GpuCase, limit: float) -> CheckResult:
    if (count := case.recoveries.count) > limit:
        return f"its NVLinks have had to recover {count} times within an hour"
    return PASS if case.recoveries.is_complete else None


def peer_access(case: GpuCase, _: float) -> CheckResult:
    if case.gpu.has_nvlink_peer:
        return PASS
    if case.gpu.has_nvlink_peer is None or case.beside_mig or not case.has_all_peers:
        return None
    is_joining = case.gpu.fabric and not is_settled(case.gpu, case.partitioned)
    if is_joining or _may_have_links_down(case):
        return None
    return "its NVLinks are up, but it has peer access to no other GPU over them"


def _link_rate_over(limit: float, case: GpuCase, counter: _Counter, what: str) -> CheckResult:
    # The counters are sums over the links that are up.
    same_links = case.before and case.before.links_up == case.gpu.links_up
    return _rate_over(limit, case.per_minute(counter), what) if same_links else None


def pcie_width(case: GpuCase, _: float) -> CheckResult:
    return _narrower_than(case.known.own_width, case, "as it has been")


def pcie_width_below_twins(case: GpuCase, _: float) -> CheckResult:
    if case.known.own_width >= case.known.widest or case.known.is_accepted:
        return PASS
    width, widest = case.gpu.pcie_width, min(case.known.widest, case.gpu.pcie_max_width or 0)
    if width and width < widest and not case.is_busy and wiring.keeps_its_lanes(case.gpu):
        return f"its PCIe link is x{width}, not x{widest} like another card of its model"
    return _narrower_than(widest, case, "like another card of its model")


def expected_pcie_width(case: GpuCase, _: float) -> CheckResult:
    # An idle link may narrow. Once a card has shown its width, `pcie_width` watches it under load.
    if (widest := case.known.own_width) >= case.expected.pcie_width:
        return PASS
    text = f"expected a PCIe link of x{case.expected.pcie_width}, and found x{widest}"
    return text if widest else None


def _narrower_than(seen: int, case: GpuCase, where_seen: str) -> CheckResult:
    width, most = case.gpu.pcie_width, case.gpu.pcie_max_width
    if not width or not most:
        return None
    # NVML's maximum need not allow for the slot, so the width must have been seen too.
    expected = min(most, seen)
    if width >= expected:
        return PASS
    text = f"its PCIe link is x{width} under load, not x{expected} {where_seen}"
    return text if case.is_busy else None


def pcie_replays(case: GpuCase, limit: float) -> CheckResult:
    speed = _GIGATRANSFERS.get(case.gpu.pcie_max_generation or 0, max(_GIGATRANSFERS.values()))
    limit = limit or math.ceil((case.gpu.pcie_max_width or 16) * speed * _REPLAYS_ALLOWED)
    return _rate_over(limit, case.per_minute(lambda gpu: gpu.pcie_replays), "PCIe replays")


def pcie_replays_elevated(case: GpuCase, _: float) -> CheckResult:
    return pcie_replays(case, 0)


def temperature(case: GpuCase, limit: float) -> CheckResult:
    degrees, slowdown = case.gpu.temperature, case.gpu.slowdown_temperature
    if degrees is None or not (limit or slowdown):
        return None
    too_hot = degrees > limit if limit else degrees >= (slowdown or 0)
    if too_hot and not limit and (slowdown or 0) < _LOWEST_SLOWDOWN:
        return None
    return _if(too_hot, f"it is at {degrees} C, and its limit is {limit or slowdown:g} C")


def thermal_throttling(case: GpuCase, _: float) -> CheckResult:
    if (events := case.gpu.clock_events) is None:
        return None
    return _if(events & reading.SOFTWARE_THERMAL, "the driver keeps lowering its clocks to cool it")


def hardware_slowdown(case: GpuCase, _: float) -> CheckResult:
    if (events := case.gpu.clock_events) is None:
        return None
    cause = next((text for bit, text in _SLOWDOWN_CAUSES.items() if events & bit), None)
    if not cause and events & _ANY_SLOWDOWN:
        # This bit alone also shows during a change of clocks, as when a poll wakes an idle GPU.
        if not case.is_busy:
            return None
        cause = "heat or power"
    return f"the hardware has cut its clocks because of {cause}" if cause else PASS


def slow_clock(case: GpuCase, limit: float) -> CheckResult:
    return clocks.slow_clock(case.gpu, case.of_same_pod, limit)


def driver_hung(case: NodeCase, _: float) -> CheckResult:
    if not case.missed:
        return None if case.gpus is None else PASS
    return None if case.may_pass else f"the driver has stopped answering: {case.missed}"


def driver_hung_for(case: NodeCase, limit: float) -> CheckResult:
    # Every NVML call waits while a process pins host memory: 12 minutes for 700 GB.
    is_excused = case.may_pass and case.stalled_for < limit
    return driver_hung(replace(case, may_pass=is_excused), limit)


def fabric(case: NodeCase, _: float) -> CheckResult:
    result = _of_fabric(case, failure)
    gpus = [gpu for gpu in case.gpus or () if not gpu.mig]
    if result == PASS and not all(is_settled(gpu, case.partitioned) for gpu in gpus):
        return None
    return result


def fabric_degraded(case: NodeCase, _: float) -> CheckResult:
    return _of_fabric(case, shortcoming)


def _of_fabric(case: NodeCase, trouble: Callable[[Gpu, bool], str | None]) -> CheckResult:
    gpus = [gpu for gpu in case.gpus or () if not gpu.mig]
    found = {gpu.pci: text for gpu in gpus if (text := trouble(gpu, case.partitioned))}
    if found:
        first, text = next(iter(found.items()))
        others = f" and {len(found) - 1} more" if len(found) > 1 else ""
        which = f", for GPU {first}{others}" if first else ""
        return f"NVLink fabric{which}: {text}"
    return PASS if gpus and all(gpu.fabric for gpu in gpus) else None


def expected_gpus(case: NodeCase, _: float) -> CheckResult:
    if case.gpus is None:
        return None
    # One that is known and does not answer has a fault of its own.
    found = len(case.gpus) + case.lent
    return _if(found < case.expected.gpus, f"expected {case.expected.gpus} GPUs, and found {found}")


def board_incomplete(case: NodeCase, _: float) -> CheckResult:
    if not (case.gpus and all(gpu.answered for gpu in case.gpus)):
        return None
    if not case.needs_whole_board or case.expected.gpus or case.lent:
        return PASS
    if not wiring.lacks_part_of_a_board(case.gpus, case.is_bare_metal, case.has_nvswitch):
        return PASS
    found = sum(bool(wiring.wired_links(gpu)) for gpu in case.gpus)
    return f"it has {found} GPUs of a model whose boards have 4 or 8. {_IF_MEANT}"


def gpus_not_allocatable(case: NodeCase, _: float) -> CheckResult:
    # With no capacity, the GPUs are offered under other names, or through DRA.
    if case.gpus is None or not case.capacity:
        return None
    expected = max(case.capacity, sum(gpu.answered and not gpu.mig for gpu in case.gpus))
    text = f"the device plugin offers {case.allocatable} of {expected} GPUs; restart it to recount"
    return _if(case.allocatable < expected, text)
