"""The polled checks: what each one's failure deserves, and what ends it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from agent.policy import catalog
from agent.policy.terms import Reason, Repair, Ruling, Tier
from detectors.bmc import checks as bmc
from detectors.bmc.checks import BmcCase
from detectors.finding import Finding, Kind
from detectors.network import checks as network
from detectors.network.checks import PortsCase
from detectors.nvml import checks as nvml
from detectors.nvml.checks import GpuCase, NodeCase
from detectors.nvml.reading import DRAIN_P2P
from detectors.sweep import CheckResult

RECOVERY_CHECK = "recovery_action"
HUNG_CHECK = "driver_hung"
# These compare the node with `expect`, which may be wrong, so they call for no repair. If a part
# that the node once had is lost, another check fails too, and that one has a repair.
EXPECT_CHECKS = "expected_gpus", "expected_nvlinks", "expected_pcie_width", "expected_ports"
# The cause is as often in the cable or the switch, and the node's jobs may not need the port.
DEAD_PORT_CHECK = "used_port_down"
# So that a fault which comes and goes does not take the taint with it.
_FEWEST_GOOD_POLLS = 3

Case = TypeVar("Case")


@dataclass(frozen=True, slots=True)
class Check:
    tier: Tier
    repair: Repair
    # The debounce: how many polls in a row it must fail.
    polls: int
    fails_when: str
    clears_when: str = ""
    limit: float | None = None
    # Passing proves something only while the GPU is busy.
    needs_load: bool = False
    # The driver's own word, not a threshold or a timeout.
    hard: bool = False
    # None for the config's own.
    boot_grace: float | None = None

    @property
    def good_polls(self) -> int:
        return max(self.polls, _FEWEST_GOOD_POLLS)


# By name, each check's test and settings. The name is a config key and is in saved state.
Table = Mapping[str, tuple[Callable[[Case, float], CheckResult], Check]]

_ISOLATE, _REPORT = Tier.ISOLATE, Tier.IGNORE
_NONE, _RESET, _REBOOT, _MANUAL = Repair.NONE, Repair.RESET, Repair.REBOOT, Repair.MANUAL
_ANSWERS, _REPLACED, _UNDER_LOAD = "It answers", "The card is replaced", "It passes while busy"

# fmt: off
GPU_CHECKS: Table[GpuCase] = {
    "gpu_lost": (nvml.gpu_lost, Check(
        _ISOLATE, _REBOOT, 2, "NVML reports the GPU lost, or without power or interrupts", _ANSWERS,
        hard=True)),
    "gpu_missing": (nvml.gpu_missing, Check(
        _ISOLATE, _REBOOT, 3, "It is in the inventory or on the PCI bus, but NVML does not list it",
        _ANSWERS, hard=True)),
    "gpu_unresponsive": (nvml.gpu_unresponsive, Check(
        _ISOLATE, _REBOOT, 3, "A GPU that used to answer returns only an unknown error", _ANSWERS)),
    "gpu_unreadable": (nvml.gpu_unreadable, Check(
        _REPORT, _RESET, 6, "The driver gives an error for a value that another check needs, such "
        "as its memory errors or link states", "It gives them all")),
    "recovery_action": (nvml.recovery_action, Check(
        _ISOLATE, _RESET, 1, "The driver asks for a recovery action, as in Xid 154. Action 3 "
        "counts only after two idle polls, and 5 never", "It asks for none", hard=True)),
    "recovery_action_pending": (nvml.recovery_action_pending, Check(
        _REPORT, _RESET, 1, "The driver asks for recovery 3 or 5", "It no longer does")),
    "uncorrectable_ecc": (nvml.uncorrectable_ecc, Check(
        _ISOLATE, _RESET, 2, "It has volatile uncorrectable errors that no Xid 94 accounts for",
        "A reset zeroes the count", hard=True)),
    "correctable_ecc": (nvml.correctable_ecc, Check(
        _ISOLATE, _RESET, 3, "Corrected errors a minute exceed the limit", _UNDER_LOAD,
        limit=6000, needs_load=True)),
    "sram_threshold": (nvml.sram_threshold, Check(
        _ISOLATE, _MANUAL, 1, "The driver flags its SRAM error threshold", _REPLACED, hard=True)),
    "unrepairable_memory": (nvml.unrepairable_memory, Check(
        _ISOLATE, _MANUAL, 1, "The driver flags its memory as unrepairable", _REPLACED, hard=True)),
    "repair_pending": (nvml.repair_pending, Check(
        _REPORT, _RESET, 1, "A spare memory channel or TPC waits for a reset",
        "A reset applies it")),
    "row_remap_pending": (nvml.row_remap_pending, Check(
        _REPORT, _RESET, 1, "A remap waits for a reset; new work is safe", "A reset applies it")),
    "row_remap_failed": (nvml.row_remap_failed, Check(
        _ISOLATE, _MANUAL, 1, "A remap has failed", _REPLACED, hard=True)),
    "page_retirement_pending": (nvml.page_retirement_pending, Check(
        _REPORT, _RESET, 1, "A page retirement waits for a reset", "A reset applies it")),
    "retired_pages": (nvml.retired_pages, Check(
        _ISOLATE, _MANUAL, 1, "Retired pages exceed the limit", _REPLACED, limit=62)),
    "inforom": (nvml.inforom, Check(
        _REPORT, _MANUAL, 2, "NVML calls its InfoROM corrupt", "It no longer does")),
    "nvlink_down": (nvml.nvlink_down, Check(
        _ISOLATE, _RESET, 6, "A link that has been seen up is down", "All such links are up")),
    "nvlink_never_up": (nvml.nvlink_never_up, Check(
        _REPORT, _MANUAL, 6, "On an HGX board, a link has never been up", "It is up, or "
        "`clear` or `expect.nvlinks` accepts it")),
    "expected_nvlinks": (nvml.expected_nvlinks, Check(
        _ISOLATE, _NONE, 6, "Fewer of its links are up than `expect.nvlinks`", "Enough are up")),
    "nvlink_errors": (nvml.nvlink_errors, Check(
        _ISOLATE, _RESET, 3, "CRC, replay and symbol errors a minute exceed the limit", _UNDER_LOAD,
        limit=6000, needs_load=True)),
    "nvlink_recoveries": (nvml.nvlink_recoveries, Check(
        _ISOLATE, _RESET, 3, "Link recoveries a minute exceed the limit", _UNDER_LOAD,
        limit=0, needs_load=True)),
    "nvlink_flapping": (nvml.nvlink_flapping, Check(
        _REPORT, _RESET, 1, "Its links have recovered in more polls of the last hour than the "
        "limit", "Fewer, for an hour", limit=2)),
    "peer_access": (nvml.peer_access, Check(
        _REPORT, _REBOOT, 12, "Its NVLinks are up, but reach no other GPU", "They reach one")),
    "pcie_width": (nvml.pcie_width, Check(
        _ISOLATE, _REBOOT, 3, "Under load, its PCIe link has fewer lanes than it once had",
        "The link has its full width again")),
    "expected_pcie_width": (nvml.expected_pcie_width, Check(
        _ISOLATE, _NONE, 3, "Its link has never been as wide as `expect.pcie_width`",
        "It is as wide")),
    "pcie_width_below_twins": (nvml.pcie_width_below_twins, Check(
        _REPORT, _MANUAL, 3, "Its link has never been as wide as that of another card of its model",
        "It is as wide, or `clear` accepts it")),
    "pcie_replays": (nvml.pcie_replays, Check(
        _ISOLATE, _REBOOT, 6, "Replays a minute exceed the limit. With a limit of 0, that of "
        "`pcie_replays_elevated` applies", _UNDER_LOAD, limit=6000, needs_load=True)),
    "pcie_replays_elevated": (nvml.pcie_replays_elevated, Check(
        _REPORT, _REBOOT, 6, "Replays a minute exceed what PCIe allows at the link's speed, 31 for "
        "Gen5 x16", _UNDER_LOAD, needs_load=True)),
    "temperature": (nvml.temperature, Check(
        _ISOLATE, _MANUAL, 6, "It is hotter than the limit in °C or, with a limit of 0, has "
        "reached its slowdown temperature", _UNDER_LOAD, limit=0, needs_load=True)),
    "thermal_throttling": (nvml.thermal_throttling, Check(
        _REPORT, _MANUAL, 6, "The driver lowers its clocks for heat", _UNDER_LOAD,
        needs_load=True)),
    "hardware_slowdown": (nvml.hardware_slowdown, Check(
        _ISOLATE, _MANUAL, 6, "The hardware cuts its clocks, for heat or a power brake",
        _UNDER_LOAD, needs_load=True)),
    "slow_clock": (nvml.slow_clock, Check(
        _REPORT, _MANUAL, 30, "While busy, its clock is below the limit times that of its pod's "
        "other busy GPUs", _UNDER_LOAD, limit=0.75, needs_load=True)),
}

NODE_CHECKS: Table[NodeCase] = {
    "driver_hung": (nvml.driver_hung_for, Check(
        _ISOLATE, _REBOOT, 3, "A driver that has answered in this boot crashes the probe, or hangs "
        "for `limit` seconds. Beside a hard fault, any hang counts. One that has not answered "
        "must hold a killed probe for that long", _ANSWERS, limit=1200)),
    "fabric": (nvml.fabric, Check(
        _ISOLATE, _REBOOT, 12, "A GPU's fabric registration is stuck or has failed, its routes "
        "are unhealthy, or the fabric finds too few of its NVLinks",
        "All are registered, with healthy routes")),
    "fabric_degraded": (nvml.fabric_degraded, Check(
        _REPORT, _REBOOT, 6, "The fabric is limited or wrongly configured, or a GPU is "
        "unregistered in a way that can be normal", "None of this holds")),
    "expected_gpus": (nvml.expected_gpus, Check(
        _ISOLATE, _NONE, 3, "The node has fewer GPUs than `expect.gpus`", "It has enough")),
    "board_incomplete": (nvml.board_incomplete, Check(
        _REPORT, _MANUAL, 3, "An HGX board shows 3, 5, 6 or 7 GPUs, and an NVSwitch or their "
        "links show that it is the whole board",
        "It shows all, or `clear` or `expect.gpus` accepts it")),
    "gpus_not_allocatable": (nvml.gpus_not_allocatable, Check(
        _REPORT, _REBOOT, 12, "The Node offers fewer `nvidia.com/gpu` than it has",
        "It offers all")),
}

PORT_CHECKS: Table[PortsCase] = {
    "port_down": (network.port_down, Check(
        _REPORT, _MANUAL, 3, "A port that has been active is down or gone", "All are active")),
    "used_port_down": (network.used_port_down, Check(
        _ISOLATE, _NONE, 13, "A port that has carried RDMA traffic is down or gone, and nobody has "
        "switched it off", "All such ports are active")),
    "port_unreadable": (network.port_unreadable, Check(
        _REPORT, _REBOOT, 6, "An active port's adapter no longer gives its counters",
        "It gives them after a restart of the link or the agent")),
    "gid_lost": (network.gid_lost, Check(
        _REPORT, _MANUAL, 6, "An active RoCE port no longer has a GID for an IP address of the "
        "host's", "It has one again")),
    "adapter_pcie_width": (network.adapter_pcie_width, Check(
        _REPORT, _MANUAL, 3, "An adapter's PCIe link has fewer lanes than it once had, or than "
        "three or more like adapters all have", "It has as many")),
    "port_below_twins": (network.port_below_twins, Check(
        _REPORT, _MANUAL, 3, "A port has never reached the rate, times the limit, that three or "
        "more like ports all have", "It is as fast", limit=1)),
    "port_flapping": (network.port_flapping, Check(
        _REPORT, _MANUAL, 1, "A port's drops in ten minutes exceed the limit", "Fewer drops",
        limit=2)),
    "port_errors": (network.port_errors, Check(
        _REPORT, _MANUAL, 1, "A port's errors in the last six polls exceed the limit",
        "Fewer errors", limit=100)),
    "port_slower": (network.port_slower, Check(
        _REPORT, _MANUAL, 3, "A port is slower than it has been", "All are back at full speed")),
    "expected_ports": (network.expected_ports, Check(
        _ISOLATE, _NONE, 6, "Fewer than `expect.ports` are active at `expect.port_gbps`",
        "Enough are")),
}

BMC_TABLE: Table[BmcCase] = {
    "fan": (bmc.fan, Check(
        _REPORT, _MANUAL, 2, "A fan is critically slow, has failed or has gone, or the fans have "
        "lost their redundancy", "None of this holds")),
    "power_supply": (bmc.power_supply, Check(
        _REPORT, _MANUAL, 2, "A supply has failed, has lost its input or has gone, or the supplies "
        "have lost their redundancy", "None of this holds")),
    "bmc_event": (bmc.bmc_event, Check(
        _REPORT, _MANUAL, 1, "The event log has a new failure of a processor, memory, bus, drive, "
        "cable, slot or battery", "The log withdraws it, or a day has passed")),
}
# fmt: on

NVML_CHECKS = {name: check for name, (_, check) in (*GPU_CHECKS.items(), *NODE_CHECKS.items())}
NETWORK_CHECKS = {name: check for name, (_, check) in PORT_CHECKS.items()}
BMC_CHECKS = {name: check for name, (_, check) in BMC_TABLE.items()}
UNLISTED_DCGM_CODE = Check(_REPORT, _RESET, 3, "an incident that is not listed")


@cache
def dcgm_checks() -> dict[int, Check]:
    """By error code. DCGM reports on the last minute, so the longer debounces outlast a minute.

    Three codes that DCGM calls serious are only recorded:

    - 3: its limit follows the link's present speed, so it is 3 replays a minute on an idle x16
      card. Before DCGM 3.3.8 it was 8, which healthy H100s exceeded (NVIDIA/DCGM#184).
    - 8: it is meant for pages retired in the last week. But the watch keeps only ten minutes of
      readings, so pages that were retired years ago count too.
    - 127: this is recovery action 3, a fault only on an idle GPU, and only NVML tells that.
    """
    return {
        int(row["code"]): Check(
            Tier(row["tier"]), Repair(row["repair"]), int(row["polls"]), row["meaning"]
        )
        for row in catalog.rows("dcgm.csv")
    }


def ruling_on(finding: Finding, check: Check) -> Ruling:
    reason = Reason.GPU_CARD_BROKEN if finding.pci or finding.uuid else Reason.NODE_BROKEN
    if finding.kind is Kind.DCGM:
        listed = finding.code in dcgm_checks()
        # Only DCGM's own words say which switch.
        meaning = check.fails_when if listed and finding.pci else finding.text
        return Ruling(f"DCGM error {finding.code}", meaning, check.tier, check.repair, reason)
    name = f"{'Plugin' if finding.kind is Kind.PLUGIN else 'Failed check'} {finding.rule}"
    if not finding.recovery_action:
        return Ruling(name, finding.text, check.tier, check.repair, reason)
    repair, meaning, reason = catalog.recovery(finding.recovery_action)
    if check.repair is not NVML_CHECKS[RECOVERY_CHECK].repair:
        repair = check.repair
    if finding.rule == RECOVERY_CHECK and finding.recovery_action == DRAIN_P2P:
        meaning += ", though the GPU is idle"
    return Ruling(name, meaning, check.tier, repair, reason)
