"""Every config key, with its default and its meaning. docs/configuration.md is made from this."""

import re
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from typing import Self

from pydantic import Field, NonNegativeInt, ValidationInfo, field_validator, model_validator

from agent.config.checks import (
    BUILT_IN,
    CheckName,
    CheckOverride,
    PluginSettings,
    refuse_what_needs_a_gpu,
)
from agent.config.healing import Drain, Fleet, RepairSettings, Restart, Validation
from agent.config.section import Section
from agent.config.values import (
    AbsolutePath,
    ConditionType,
    DcgmAddress,
    Duration,
    Interval,
    LabelKey,
    LocalRepair,
    Regex,
    RuleName,
    XidCode,
)
from agent.policy.catalog import DEFAULT_WINDOW
from agent.policy.checks import (
    GPU_CHECKS,
    NETWORK_CHECKS,
    NVML_CHECKS,
    UNLISTED_DCGM_CODE,
    Check,
    dcgm_checks,
)
from agent.policy.rules import Override, Policy
from agent.policy.terms import Tier
from detectors.finding import Kind


class Mode(StrEnum):
    OBSERVE = "observe"
    ISOLATE = "isolate"
    HEAL = "heal"


class CodeOverride(Section):
    tier: Tier = Field(description="`isolate`, `restart` or `ignore`.")
    repair: LocalRepair | None = Field(
        None, description="`reset`, `reboot` or `manual`, in place of the default repair."
    )
    count: int = Field(
        1,
        ge=1,
        le=1000,
        description="The tier applies from this many lines on one device within the window. "
        "Until then the default tier applies if it is milder, else `ignore`.",
    )
    window: Duration = Field(DEFAULT_WINDOW, gt=0, description="The window for `count`.")
    distinct_processes: bool = Field(False, description="Count different pids instead of lines.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.count > 1 and self.tier is Tier.IGNORE:
            raise ValueError("a count raises the tier, so it needs tier restart or isolate")
        return self

    def as_override(self) -> Override:
        return Override(self.tier, self.repair, self.count, self.window, self.distinct_processes)


class SiteRule(CodeOverride):
    pattern: Regex = Field(
        description="A Python regular expression, matched at the start of the kernel's message. "
        "A group named `pci` blames that GPU; without one the node is blamed."
    )
    reason: RuleName = Field(description="Names the rule in conditions, Events and metrics.")


class Node(Section):
    anomaly_key: LabelKey = Field(
        "alibabacloud.com/node-anomaly", description="The key of the label and the taint."
    )
    npd_condition: ConditionType = Field(
        "GPUProblem",
        description="The type of the node-problem-detector style condition; `false` for none.",
    )


class KernelLog(Section):
    kernel_only: bool = Field(
        False, description="Skip lines that root wrote to /dev/kmsg, as a drill does."
    )
    rules: tuple[SiteRule, ...] = Field((), description="Site rules; the first that matches wins.")

    @field_validator("rules")
    @classmethod
    def _reasons_differ(cls, rules: tuple[SiteRule, ...]) -> tuple[SiteRule, ...]:
        if len({rule.reason for rule in rules}) < len(rules):
            raise ValueError("two rules have the same reason; rename one, or join the patterns")
        return rules


class Log(Section):
    journal: bool = Field(True, description="Also log to the host's journal, where there is one.")


class Nvml(Section):
    enabled: bool = Field(True, description="Poll the GPUs through NVML.")
    interval: Interval = Field(10.0, description="From one poll to the next.")
    timeout: Interval = Field(30.0, description="A poll that takes longer is missed.")
    record_only: bool = Field(
        False, description="Make `ignore` the default tier of every NVML check."
    )
    driver_root: AbsolutePath | None = Field(
        None, description="The driver's folder on the host, if it is none of the usual ones."
    )


class Dcgm(Section):
    address: DcgmAddress = Field(
        None, description="`host:port` or socket path of this node's engine. Unset, DCGM is off."
    )
    interval: Interval = Field(10.0, description="From one health check to the next.")
    timeout: Interval = Field(30.0, description="An engine that takes longer is not there.")
    record_only: bool = Field(
        False, description="Make `ignore` the default tier of every DCGM code."
    )
    bindings: AbsolutePath | None = Field(
        None, description="The folder of `pydcgm.py`, if it is not where DCGM's packages put it."
    )
    codes: dict[NonNegativeInt, CheckOverride] = Field({}, description="Overrides by error code.")

    @field_validator("codes")
    @classmethod
    def _no_limits(cls, codes: dict[int, CheckOverride]) -> dict[int, CheckOverride]:
        if any(override.limit is not None for override in codes.values()):
            raise ValueError("a DCGM code has no limit, since the engine applies its own")
        return codes


class Network(Section):
    enabled: bool = Field(
        True, description="Watch the InfiniBand and RoCE ports, if there are any."
    )
    interval: Interval = Field(10.0, description="From one reading to the next.")
    timeout: Interval = Field(30.0, description="A reading that takes longer is blindness.")


class Kubelet(Section):
    socket: AbsolutePath = Field(
        "/var/lib/kubelet/pod-resources/kubelet.sock",
        description="The PodResources socket on the host, which tells which pod has which GPU.",
    )
    interval: Interval = Field(10.0, description="How often it is asked, besides after an error.")


class MetricsSettings(Section):
    dcgm_exporter: bool = Field(
        False, description="Also export the GPU metrics under dcgm-exporter's names and labels."
    )


class Config(Section):
    mode: Mode = Field(
        Mode.ISOLATE,
        description="`observe` only logs and exports. `isolate` marks the Node and warns its pods. "
        "`heal` also drains and repairs.",
    )
    node: Node = Node()
    kernel_log: KernelLog = KernelLog()
    xids: dict[XidCode, CodeOverride] = Field({}, description="Overrides by Xid code.")
    sxids: dict[NonNegativeInt, CodeOverride] = Field({}, description="Overrides by SXid code.")
    drain: Drain = Drain()
    restart: Restart = Restart()
    log: Log = Log()
    nvml: Nvml = Nvml()
    dcgm: Dcgm = Dcgm()
    network: Network = Network()
    checks: dict[CheckName, CheckOverride] = Field({}, description="Overrides by check name.")
    plugins: tuple[PluginSettings, ...] = Field((), description="The site's own checks.")
    boot_grace: Duration = Field(
        300.0, description="No polled check fails this soon after a boot or the driver's return."
    )
    kubelet: Kubelet = Kubelet()
    metrics: MetricsSettings = MetricsSettings()
    repair: RepairSettings = RepairSettings()
    validation: Validation = Field(Validation(), alias="validate")
    fleet: Fleet = Field(Fleet(), validate_default=True)

    @field_validator("validation")
    @classmethod
    def _can_check_at_boot(cls, validation: Validation, given: ValidationInfo) -> Validation:
        node, dcgm = given.data.get("node", Node()), given.data.get("dcgm", Dcgm())
        if validation.on_boot and not dcgm.address:
            raise ValueError("on_boot runs dcgmi diag, so it needs dcgm.address")
        if validation.startup_taint == node.anomaly_key:
            raise ValueError("startup_taint needs a key of its own, not node.anomaly_key")
        return validation

    @field_validator("fleet")
    @classmethod
    def _slot_outlasts_a_repair(cls, fleet: Fleet, given: ValidationInfo) -> Fleet:
        """The slot is not renewed while a reset runs."""
        if fleet.lease <= given.data.get("repair", RepairSettings()).timeout:
            raise ValueError("fleet.lease must be longer than repair.timeout")
        return fleet

    @field_validator("checks")
    @classmethod
    def _limits_exist(cls, checks: dict[str, CheckOverride]) -> dict[str, CheckOverride]:
        for name, override in checks.items():
            if override.limit is not None and BUILT_IN[name].limit is None:
                raise ValueError(f"{name} has no limit")
            if name not in (test.__name__ for test in GPU_CHECKS):
                refuse_what_needs_a_gpu(override.tier, override.repair)
        return checks

    @field_validator("plugins")
    @classmethod
    def _names_differ(cls, plugins: tuple[PluginSettings, ...]) -> tuple[PluginSettings, ...]:
        if len({plugin.name for plugin in plugins}) < len(plugins):
            raise ValueError("two plugins have the same name; rename one")
        return plugins

    def policy(self) -> Policy:
        tables: list[tuple[Kind, int | str | None, CodeOverride]] = [
            *((Kind.XID, code, entry) for code, entry in self.xids.items()),
            *((Kind.SXID, code, entry) for code, entry in self.sxids.items()),
            *((Kind.SITE_RULE, rule.reason, rule) for rule in self.kernel_log.rules),
        ]
        overrides = {(kind, key): entry.as_override() for kind, key, entry in tables}
        return Policy(overrides, dict(self._checks()), self.boot_grace)

    def _checks(self) -> Iterator[tuple[tuple[Kind, int | str | None], Check]]:
        def tuned(check: Check, override: CheckOverride | None, record_only: bool) -> Check:
            check = replace(check, tier=Tier.IGNORE) if record_only else check
            return override.applied_to(check) if override else check

        for name, check in NVML_CHECKS.items() if self.nvml.enabled else ():
            yield (Kind.NVML, name), tuned(check, self.checks.get(name), self.nvml.record_only)
        for name, check in NETWORK_CHECKS.items() if self.network.enabled else ():
            yield (Kind.NETWORK, name), tuned(check, self.checks.get(name), False)
        for plugin in self.plugins:
            yield (Kind.PLUGIN, plugin.name), plugin.as_check()
        if self.dcgm.address:
            yield (Kind.DCGM, None), UNLISTED_DCGM_CODE
            for code in dcgm_checks().keys() | self.dcgm.codes.keys():
                check, override = (
                    dcgm_checks().get(code, UNLISTED_DCGM_CODE),
                    self.dcgm.codes.get(code),
                )
                yield (Kind.DCGM, code), tuned(check, override, self.dcgm.record_only)

    def site_patterns(self) -> dict[str, re.Pattern[str]]:
        return {rule.reason: rule.pattern for rule in self.kernel_log.rules}
