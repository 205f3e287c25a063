"""The config keys of healing."""

from enum import StrEnum

from pydantic import Field, NonNegativeInt

from agent.config.section import Section
from agent.config.values import (
    Command,
    Duration,
    Interval,
    LabelKey,
    Namespace,
    PluginName,
    Share,
    XidCode,
)

# Below it, two unrelated faults would look like a shared cause.
_FEWEST_ISOLATED = 3


class Scope(StrEnum):
    NODE = "node"
    GPU = "gpu"


class Drain(Section):
    notice: Duration = Field(
        300.0, description="From isolation to the eviction time that pods are told."
    )
    annotate_pods: bool = Field(
        False,
        description="Also put that time in the pod annotation `gpuwarden/evict-at`. "
        "It needs the right to patch pods.",
    )
    evict: bool = Field(
        True, description="With `false`, `heal` waits for others to empty the node."
    )
    timeout: Interval = Field(3600.0, description="A drain that takes longer fails.")
    force: bool = Field(
        False,
        description="Past that, delete the pods in spite of disruption budgets and requests to "
        "wait. It needs the right to delete pods.",
    )
    scope: Scope = Field(
        Scope.NODE, description="With `gpu`, a reset evicts only the pods that hold that GPU."
    )


class Restart(Section):
    evict_xids: tuple[XidCode, ...] = Field(
        (94,), description="In `heal`, a pod that runs on after one of these is evicted."
    )
    delay: Duration = Field(30.0, description="How long it has to end by itself.")
    max_evictions: int = Field(
        3, ge=1, le=1000, description="At once, and then in each ten minutes."
    )


class RepairSettings(Section):
    reboot_command: Command | None = Field(
        None, description="The program and its arguments. Unset, the host's systemd is asked."
    )
    max_attempts: NonNegativeInt = Field(3, description="Resets and reboots within the window.")
    window: Interval = Field(86400.0, description="How long an attempt counts against the node.")
    timeout: Interval = Field(900.0, description="For a reset to finish, or a reboot to begin.")
    interval: Interval = Field(5.0, description="How often a step that waits looks again.")


class SiteCheck(Section):
    name: PluginName = Field(description="Names it in conditions and Events.")
    command: Command = Field(description="The program and its arguments, as a list. No shell.")
    timeout: Interval = Field(600.0, description="Then it counts as one that could not run.")


class Validation(Section):
    driver_timeout: Interval = Field(3600.0, description="For the driver to answer after a repair.")
    settle: Duration = Field(120.0, description="How long the node must then read clean.")
    timeout: Interval = Field(1800.0, description="How much longer than that it may take.")
    diag_level: int = Field(3, ge=1, le=4, description="Of `dcgmi diag`, where DCGM is configured.")
    diag_timeout: Interval | None = Field(
        None, description="Unset, it is 5m, 20m, 1h or 3h, by the level."
    )
    checks: tuple[SiteCheck, ...] = Field((), description="The site's own, which run last.")
    on_boot: bool = Field(False, description="Run level 1 after every boot. It needs DCGM.")
    startup_taint: LabelKey | None = Field(
        None, description="The key of a taint that nodes register with, to lift once that passes."
    )


class Fleet(Section):
    namespace: Namespace = Field("gpuwarden", description="Where the Leases and the pause are.")
    selector: str = Field(
        "nvidia.com/gpu.present=true", description="The Nodes that a percentage is taken of."
    )
    max_repairs: Share = Field(
        "10%",
        description="Nodes under repair at once. Even 0 allows one; to allow none, pause.",
    )
    max_isolated: Share | None = Field(
        None,
        description="With this many nodes out, soft evidence only reports and repairs go one at a "
        "time. Unset, it is 25% and at least 3.",
    )
    lease: Interval = Field(
        3600.0,
        description="How long a slot outlasts its node. Keep it above `repair.timeout` "
        "and the time that a reboot takes.",
    )

    def repairs_allowed(self, size: int) -> int:
        return _nodes(self.max_repairs, size)

    def isolations_allowed(self, size: int) -> int:
        if self.max_isolated:
            return _nodes(self.max_isolated, size)
        return max(_FEWEST_ISOLATED, _nodes("25%", size))


def _nodes(share: str, size: int) -> int:
    return max(1, int(share[:-1]) * size // 100 if share.endswith("%") else int(share))
