"""Every config key, with its default and its meaning. docs/configuration.md is made from this."""

import re
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, field_validator, model_validator

from agent.config.values import ConditionType, Duration, LabelKey, Regex, RuleName, Share, XidCode
from agent.policy.catalog import DEFAULT_WINDOW
from agent.policy.rules import Override, Policy
from agent.policy.terms import Repair, Tier
from detectors.finding import Kind


class Mode(StrEnum):
    OBSERVE = "observe"
    ISOLATE = "isolate"


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class CodeOverride(Section):
    tier: Tier = Field(description="`isolate`, `restart` or `ignore`.")
    repair: Repair | None = Field(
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
        if self.repair is Repair.NONE:
            raise ValueError("repair should be reset, reboot or manual")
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


# A key with no description is reserved: it is checked, and has no effect yet.


class Drain(Section):
    notice: Duration = Field(
        300.0, description="From isolation to the eviction time that pods are told."
    )
    annotate_pods: bool = Field(
        False,
        description="Also put that time in the pod annotation `gpuwarden/evict-at`. "
        "It needs the right to patch pods.",
    )
    evict: bool | None = None
    timeout: Duration | None = None


class Nvml(Section):
    enabled: bool | None = None
    interval: Duration | None = None
    timeout: Duration | None = None


class Dcgm(Section):
    address: str | None = None


class RepairSettings(Section):
    reboot_command: tuple[str, ...] | None = None
    max_attempts: NonNegativeInt | None = None


class Validation(Section):
    settle: Duration | None = None
    diag_level: int | None = Field(None, ge=1, le=4)


class Fleet(Section):
    namespace: str | None = None
    max_repairs: Share | None = None
    max_isolated: Share | None = None


class Config(Section):
    mode: Mode = Field(
        Mode.ISOLATE,
        description="`isolate` marks the Node and warns its pods. `observe` only logs and exports.",
    )
    node: Node = Node()
    kernel_log: KernelLog = KernelLog()
    xids: dict[XidCode, CodeOverride] = Field({}, description="Overrides by Xid code.")
    sxids: dict[NonNegativeInt, CodeOverride] = Field({}, description="Overrides by SXid code.")
    drain: Drain = Drain()
    log: Log = Log()
    nvml: Nvml = Nvml()
    dcgm: Dcgm = Dcgm()
    boot_grace: Duration | None = None
    repair: RepairSettings = RepairSettings()
    validation: Validation = Field(Validation(), alias="validate")
    fleet: Fleet = Fleet()

    @field_validator("mode", mode="before")
    @classmethod
    def _no_healing(cls, mode: object) -> object:
        if mode == "heal":
            raise ValueError("this version does not drain or repair; use isolate or observe")
        return mode

    def policy(self) -> Policy:
        tables: list[tuple[Kind, int | str | None, CodeOverride]] = [
            *((Kind.XID, code, entry) for code, entry in self.xids.items()),
            *((Kind.SXID, code, entry) for code, entry in self.sxids.items()),
            *((Kind.SITE_RULE, rule.reason, rule) for rule in self.kernel_log.rules),
        ]
        return Policy({(kind, key): entry.as_override() for kind, key, entry in tables})

    def site_patterns(self) -> dict[str, re.Pattern[str]]:
        return {rule.reason: rule.pattern for rule in self.kernel_log.rules}
