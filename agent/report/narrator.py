"""Puts findings and changes of state into the log, at a rate that no flood can raise."""

import logging
import time

from agent.config.schema import Mode
from agent.pacing import Allowance
from agent.policy.debounce import Judgement
from agent.policy.faults import USERSPACE_NOTE, Fault, device_name
from agent.policy.terms import Ruling, Tier
from agent.report.metrics import Metrics
from agent.sight import View, Vision, title
from agent.state import announcements
from agent.state.model import State
from detectors.finding import Finding, Kind
from detectors.kernel.live import Source

log = logging.getLogger(__name__)

_LEVELS = {Tier.IGNORE: logging.INFO, Tier.RESTART: logging.WARNING, Tier.ISOLATE: logging.ERROR}
# One fault prints a line for each channel or SM; the first says as much as all of them.
_REPEAT_SECONDS = 10.0
_MAX_REMEMBERED = 512


def describe_finding(finding: Finding, ruling: Ruling) -> str:
    text = f"{device_name(finding.kind, finding.pci, finding.uuid)}: {ruling.title}"
    if finding.pid is not None:
        text += f", pid {finding.pid}" + (f" ({finding.process})" if finding.process else "")
    if finding.from_userspace:
        text += USERSPACE_NOTE
    return text


class Narrator:
    def __init__(self, node: str, mode: Mode, metrics: Metrics) -> None:
        self._node = node
        self._prefix = "Observing only, the Node is unchanged: " if mode is Mode.OBSERVE else ""
        self._dropped = metrics.dropped.labels("log")
        self._logged_at: dict[tuple[object, ...], float] = {}
        # Separate, so that a flood of application errors cannot hide a fatal one.
        self._allowances = {tier: Allowance(burst=200, interval=1.0) for tier in Tier}
        self._changes = Allowance(burst=200, interval=1.0)
        self._views = Allowance(burst=50, interval=_REPEAT_SECONDS)
        self._losses = Allowance(burst=1, interval=_REPEAT_SECONDS)

    def finding(self, finding: Finding, ruling: Ruling) -> None:
        now = time.monotonic()
        key = finding.pci, finding.pid, ruling.name, ruling.meaning, ruling.tier
        repeat = now - self._logged_at.get(key, float("-inf")) < _REPEAT_SECONDS
        if repeat or not self._allowances[ruling.tier].take(now):
            self._dropped.inc()
            return
        if len(self._logged_at) >= _MAX_REMEMBERED:
            self._logged_at.clear()
        self._logged_at[key] = now
        self._log(
            max(_LEVELS[ruling.tier], logging.WARNING if finding.kind.is_polled else 0),
            f"{describe_finding(finding, ruling)}. Tier: {ruling.tier}.",
            **_device_fields(finding.kind, finding.code, finding.pci, finding.uuid),
            TIER=ruling.tier,
            **_polled_fields(finding) if finding.kind.is_polled else _log_fields(finding),
        )

    def change(self, before: State, after: State) -> None:
        known = {announcement.key for announcement in announcements.for_node(before)}
        for news in announcements.for_node(after):
            if news.key in known:
                continue
            if not self._changes.take(time.monotonic()):
                self._dropped.inc()
                continue
            self._log(
                logging.WARNING if news.warning else logging.INFO,
                f"{self._prefix}{news.reason}: {news.message}",
                REASON=news.reason,
                **(_fault_fields(news.fault) if news.fault else {}),
            )

    def source(self, source: Source) -> None:
        if source.name is None:
            self._log(logging.ERROR, f"Blind to GPU faults, retrying. {source.problem}")
        elif source.problem:
            self._log(logging.WARNING, f"Reading the journal instead. {source.problem}")
        else:
            self._log(logging.INFO, "Watching the kernel log.")

    def judgement(self, judgement: Judgement) -> None:
        lines = [
            f"{device_name(f.kind, f.pci, f.uuid)}: {f.rule or f.code} fails ({f.text}), "
            "which does not count until the boot grace is over."
            for f in judgement.spared
        ] + [
            f"{device_name(kind, pci, None)}: {kind} check {check} passes again."
            for kind, check, pci in judgement.recovered
        ]
        for line in lines:
            if self._changes.take(time.monotonic()):
                self._log(logging.INFO, line)

    def view(self, source: str, view: View) -> None:
        if view.vision in (Vision.STARTING, Vision.OFF) or not self._views.take(time.monotonic()):
            return
        if view.vision is Vision.BLIND:
            self._log(logging.ERROR, f"{title(source)} is blind, retrying: {view.problem}")
        else:
            self._log(logging.INFO, f"{title(source)}: {view.problem or 'watching.'}")

    def clock_stepped(self, seconds: float) -> None:
        if self._views.take(time.monotonic()):
            self._log(logging.WARNING, f"The clock was stepped by {seconds:+.0f} s.")

    def lost(self, records: int) -> None:
        if self._losses.take(time.monotonic()):
            message = f"The kernel overwrote {records} records before they were read."
            self._log(logging.WARNING, f"{message} A larger log_buf_len makes that rarer.")

    def _log(self, level: int, message: str, **fields: object) -> None:
        log.log(level, "%s", message, extra={"fields": {"NODE": self._node, **fields}})


def _device_fields(
    kind: Kind, code: int | None, pci: str | None, uuid: str | None
) -> dict[str, object]:
    return {
        "KIND": kind,
        {Kind.SXID: "SXID", Kind.DCGM: "DCGM_CODE"}.get(kind, "XID"): code,
        "PCI": pci,
        "GPU_UUID": uuid,
    }


def _log_fields(finding: Finding) -> dict[str, object]:
    return {
        "SITE_RULE": finding.rule,
        "GPU_PID": finding.pid,
        "GPU_PROCESS": finding.process,
        "KERNEL_MESSAGE": finding.text,
    }


def _polled_fields(finding: Finding) -> dict[str, object]:
    return {"CHECK": finding.rule, "CHECK_MESSAGE": finding.text}


def _fault_fields(fault: Fault) -> dict[str, object]:
    fields = _device_fields(fault.cause.kind, fault.cause.code, fault.pci, fault.uuid)
    return {**fields, "REPAIR": fault.repair}
