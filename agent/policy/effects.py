"""What a check that fails without isolating the node can do to a job on it. Pure."""

from enum import Enum, auto

from agent.policy.degradation import Degradation
from detectors.finding import Kind


class Effect(Enum):
    NONE = auto()
    SLOWS = auto()
    # It can hang or kill a job.
    STOPS = auto()


_HARMLESS: dict[Kind, set[str | int]] = {
    Kind.NVML: {
        "row_remap_pending",
        "page_retirement_pending",
        "inforom",
        "board_incomplete",
        "gpus_not_allocatable",
    },
    # The GPUs' own checks tell whether they run hot or short of power.
    Kind.BMC: {"fan", "power_supply"},
    # The same in DCGM's codes, and those that healthy machines give (data/dcgm.csv).
    Kind.DCGM: {6, 8, 9, 11, 14, 71, 85, 122, 132},
}
_SLOWING: dict[Kind, set[str | int]] = {
    Kind.NVML: {
        "temperature",
        "thermal_throttling",
        "hardware_slowdown",
        "pcie_width",
        "expected_pcie_width",
        "pcie_width_below_twins",
        "pcie_replays",
        "pcie_replays_elevated",
        "fabric_degraded",
        "peer_access",
        "nvlink_never_up",
        "slow_clock",
    },
    Kind.DCGM: {3, 10},
    Kind.NETWORK: {"port_slower", "port_below_twins", "adapter_pcie_width"},
}
# These can stop a job, and until then they make it wait for a link.
_STUMBLING: dict[Kind, set[str | int]] = {
    Kind.NVML: {"nvlink_flapping", "nvlink_errors", "nvlink_recoveries", "nvlink_down"},
    Kind.NETWORK: {"port_flapping", "port_errors", "gid_lost", "used_port_down"},
}


def slows_jobs(entry: Degradation) -> bool:
    return effect_of(entry) is Effect.SLOWS or entry.check in _STUMBLING.get(entry.kind, ())


def effect_of(entry: Degradation) -> Effect:
    """A check that is not listed, such as a site's plugin, may mean anything."""
    if entry.check in _HARMLESS.get(entry.kind, ()):
        return Effect.NONE
    if entry.check in _SLOWING.get(entry.kind, ()):
        return Effect.SLOWS
    return Effect.STOPS
