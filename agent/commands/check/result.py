"""What `check` has found, from the agent's /status or the like of it. Pure."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from agent.policy.debounce import Doubt
from agent.policy.faults import device_name
from agent.policy.fitness import Fitness, NodeVerdict, Signs, judge
from agent.policy.terms import Tier
from agent.runtime.sight import KERNEL_LOG, Vision, source_of
from detectors.finding import Kind
from detectors.verdict import Outcome, Verdict

Status = Mapping[str, Any]
_LOAD = "load"


class Grade(StrEnum):
    OK = "ok"
    DEGRADED = "degraded"
    FAULT = "fault"
    UNKNOWN = "unknown"
    # It is not configured, or the machine has nothing for it to watch.
    SKIPPED = "skipped"


@dataclass(frozen=True, slots=True)
class Row:
    source: str
    result: Grade
    message: str


@dataclass(frozen=True, slots=True)
class Result:
    verdict: NodeVerdict
    advice: str | None
    rows: list[Row]
    status: Status
    from_agent: bool
    # It is out only for thresholds and plugins, which may be wrong about a whole fleet.
    is_soft: bool = False
    # What it is out for has lasted as long as the agent would wait.
    has_lasted: bool = True


def result_of(
    status: Status, from_agent: bool, doubts: Sequence[Doubt] = (), test: Verdict | None = None
) -> Result:
    # The agent's state has no word for these two.
    extra = [_doubt_row(doubt) for doubt in doubts]
    if test:
        extra += _test_rows(test)
    rows = _with_findings(status, [*_finding_rows(status), *extra])
    fitness, why = Fitness(status["verdict"]), status["verdict_reason"]

    def sign(of_fitness: Fitness, grade: Grade) -> str | None:
        if fitness is of_fitness:
            return str(status["facts"] if status["isolated"] else why)
        return next((row.message for row in extra if row.result is grade), None)

    signs = Signs(
        taken_out=sign(Fitness.OUT, Grade.FAULT),
        not_accepted=None,
        silent=None,
        blind=sign(Fitness.UNKNOWN, Grade.UNKNOWN),
        withheld=None,
        flawed=sign(Fitness.DEGRADED, Grade.DEGRADED),
    )
    verdict = judge(signs)
    return Result(
        verdict, status["advice"] or _ADVICE.get(verdict.fitness), rows, status, from_agent
    )


_ADVICE = {
    Fitness.UNKNOWN: "mend what is unknown above, and check again",
    Fitness.DEGRADED: "it can serve, so plan the repair for a quiet time",
}


def _with_findings(status: Status, findings: list[Row]) -> list[Row]:
    """A source that has found something has a row for each finding, in place of its `ok`."""
    rows = []
    looked_at = _source_rows(status)
    for row in looked_at:
        found = [finding for finding in findings if finding.source == row.source]
        has_trouble = any(finding.result is not Grade.OK for finding in found)
        if row.result is not Grade.OK or not has_trouble:
            rows.append(row)
        rows += found
    sources = {row.source for row in looked_at}
    return rows + [finding for finding in findings if finding.source not in sources]


def _source_rows(status: Status) -> list[Row]:
    rows = [_log_row(status["kernel_log"])]
    for source, view in status["sources"].items():
        if source == "kubelet":  # It tells whose pod has a GPU, and nothing of the machine.
            continue
        if view["state"] == Vision.WATCHING:
            rows.append(Row(source, Grade.OK, _what_was_read(source, status)))
        elif view["state"] == Vision.OFF:
            rows.append(Row(source, Grade.SKIPPED, view["problem"]))
        else:
            rows.append(Row(source, Grade.UNKNOWN, view["problem"] or "It has not answered."))
    return rows


def _log_row(log: Status) -> Row:
    if not log["source"]:
        return Row(KERNEL_LOG, Grade.UNKNOWN, log["problem"] or "It has not answered.")
    where = "the journal" if log["source"] == "journal" else log["path"]
    return Row(KERNEL_LOG, Grade.OK, f"Read from {where}.")


def _what_was_read(source: str, status: Status) -> str:
    if source == Kind.NVML:
        models = Counter(gpu["model"] or "GPU" for gpu in status["gpus"] if gpu["answers"])
        found = ", ".join(f"{count} x {model}" for model, count in models.items()) or "No GPU"
        return f"{found}.{_about_narrow(status['gpus'])}"
    if source == Kind.NETWORK:
        active = sum(port["active"] for port in status["ports"])
        return f"{active} of {len(status['ports'])} ports are active."
    if source == Kind.BMC:
        return f"Fans and power supplies.{_about_unseen(status['unseen_fans'])}"
    return "Its health watches." if source == Kind.DCGM else "It has passed."


def _about_narrow(gpus: Sequence[Status]) -> str:
    narrow = [
        f"{gpu['pci']} (x{gpu['pcie_width']} of x{gpu['pcie_max_width']})"
        for gpu in gpus
        if gpu["pcie_width"] and gpu["pcie_width"] < (gpu["pcie_max_width"] or 0)
    ]
    if not narrow:
        return ""
    return f" Narrow PCIe links, as in a narrow slot or on some idle cards: {', '.join(narrow)}."


def _about_unseen(fans: Sequence[str]) -> str:
    if not fans:
        return ""
    return f" These do not turn, and may be empty headers or dead fans: {', '.join(fans)}."


def _finding_rows(status: Status) -> list[Row]:
    def row(fault: Status, grade: Grade, remark: str = "") -> Row:
        kind = Kind(fault["kind"])
        source = _LOAD if kind is Kind.DIAGNOSTIC else source_of(kind, fault["rule"])
        return Row(source, grade, f"{fault['message']}.{remark}")

    rows = [row(fault, Grade.FAULT) for fault in status["faults"]]
    rows += [row(fault, Grade.DEGRADED) for fault in status["withheld"]]
    rows += [Row(e["source"], Grade.DEGRADED, e["message"]) for e in status["degraded_by"]]
    remark = " It is over an hour old, and no poll has confirmed it."
    return rows + [row(fault, Grade.OK, remark) for fault in status["history"]]


def _doubt_row(doubt: Doubt) -> Row:
    finding = doubt.finding
    source = source_of(finding.kind, finding.rule)
    why = "It has yet to last long enough to count."
    if doubt.is_spared:
        why = "That can be normal so soon after a boot or a load of the driver."
    grade = Grade.UNKNOWN if doubt.check.tier is Tier.ISOLATE else Grade.DEGRADED
    device = device_name(finding.kind, finding.pci, None)
    return Row(source, grade, f"{device}: {finding.text.rstrip('.')}. {why}")


def _test_rows(test: Verdict) -> list[Row]:
    def row(grade: Grade, text: str) -> Row:
        return Row(_LOAD, grade, f"{text[:1].upper()}{text[1:].rstrip('.')}.")

    if test.outcome is not Outcome.PASS:
        return [row(Grade.FAULT if test.outcome is Outcome.FAIL else Grade.UNKNOWN, test.text)]
    parts = [part for part in (test.cuda, test.loopback) if part]
    # With `validate.cuda: record`, a failure only degrades.
    weak = [part for part in parts if part.outcome in (Outcome.DEGRADED, Outcome.FAIL)]
    if weak:
        return [row(Grade.DEGRADED, part.text) for part in weak]
    if not test.text:
        return [row(Grade.UNKNOWN, "the config leaves no test to run")]
    has_run = test.cuda is None or test.cuda.outcome is Outcome.PASS
    return [row(Grade.OK if has_run else Grade.UNKNOWN, test.text)]
