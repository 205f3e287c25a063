"""The config keys of single checks: overrides of the built-in ones, and plugins."""

import difflib
from dataclasses import replace
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from agent.config.section import Section
from agent.config.values import Command, Duration, Interval, LocalRepair, PluginName
from agent.policy.checks import NETWORK_CHECKS, NVML_CHECKS, Check
from agent.policy.terms import Repair, Tier

BUILT_IN = NVML_CHECKS | NETWORK_CHECKS


def _check_name(name: str) -> str:
    if name not in BUILT_IN:
        close = difflib.get_close_matches(name, BUILT_IN, n=1)
        raise ValueError(f"did you mean {close[0]}" if close else f"use {', '.join(BUILT_IN)}")
    return name


def refuse_what_needs_a_gpu(tier: Tier | None, repair: Repair | None) -> None:
    if tier is Tier.RESTART or repair is Repair.RESET:
        raise ValueError("a check of the whole node names no GPU, so it cannot restart or reset")


CheckName = Annotated[str, AfterValidator(_check_name)]


class CheckOverride(Section):
    tier: Tier | None = Field(
        None,
        description="`isolate`; `restart`, to warn the pod that holds the GPU; "
        "or `ignore`, to record it only.",
    )
    repair: LocalRepair | None = Field(None, description="`reset`, `reboot` or `manual`.")
    polls: int | None = Field(
        None, ge=1, le=1000, description="The debounce: how many polls in a row it must fail."
    )
    limit: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="For a check that has one."
    )
    boot_grace: Duration | None = Field(None, description="In place of the general `boot_grace`.")

    def applied_to(self, check: Check) -> Check:
        return replace(check, **self.model_dump(exclude_none=True))


class PluginSettings(Section):
    name: PluginName = Field(description="Names it in conditions, Events and metrics.")
    command: Command = Field(description="The program and its arguments, as a list. No shell.")
    tier: Tier = Field(Tier.IGNORE, description="`isolate`, or `ignore` to record it only.")
    repair: LocalRepair = Field(Repair.MANUAL, description="`reboot` or `manual`.")
    interval: Interval = Field(60.0, description="From one run to the next.")
    timeout: Interval = Field(30.0, description="Then it is killed, with all that it started.")
    polls: int = Field(2, ge=1, le=1000, description="How many runs in a row must fail.")
    boot_grace: Duration | None = Field(None, description="In place of the general `boot_grace`.")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        refuse_what_needs_a_gpu(self.tier, self.repair)
        return self

    def as_check(self) -> Check:
        return Check(self.tier, self.repair, self.polls, "it exits 1", boot_grace=self.boot_grace)
