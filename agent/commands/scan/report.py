"""Prints the result of a scan, as text or as JSON."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from textwrap import indent
from typing import TextIO

from tabulate import tabulate

from agent.commands.scan.gaps import UNNAMED, Gaps
from agent.commands.scan.tally import HostResult, Row, Tally
from agent.policy import faults
from agent.policy.catalog import About, subject_of_message
from agent.policy.rules import Policy
from agent.policy.terms import NEXT_STEP, Repair, Ruling, Tier
from detectors.finding import Kind
from detectors.saved.kernel_log import Counts, Located
from detectors.saved.reader import FileSummary
from detectors.text import printable

_SHOWN_PROCESSES = 3
_SHOWN_HOSTS = 5
_SHOWN_FILES = 20
_INCOMPLETE = "INCOMPLETE: not all of the log could be judged. The rest has no error that isolates."
_REMAP_FAILED = Kind.XID, 64
_AFTER_FAILED_REMAP = (
    "After Xid 64, look at nvidia-smi -q. If it says 'Remapping Failure Occurred: Yes', no reset "
    "helps: replace the card or, in a cloud, the instance."
)
_UNLESS_IN_CONTAINER = (
    "If nvidia-smi got no device handle under docker run, try it on the host first. That can "
    "happen with a healthy GPU."
)
_NOTHING_RECOGNISED = (
    "UNRECOGNISED: this says nothing about any GPU. scan reads kernel logs, nvidia-smi, "
    "dcgmi diag, Fabric Manager's log and bug reports."
)


class JsonReport:
    """Writes each event as it is found, so that a log with many needs no more memory."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._any_event = False

    def event(
        self, located: Located, ruling: Ruling, file: str | None, host: str | None = None
    ) -> None:
        finding = located.sighting.finding
        event = {
            "kind": finding.kind,
            "code": finding.code,
            "pci": finding.pci,
            "pid": finding.pid,
            "process": finding.process,
            "tier": ruling.tier,
            "meaning": ruling.meaning,
            "rule": finding.rule,
            "uuid": finding.uuid,
            "gpu_instance": finding.gpu_instance,
            "compute_instance": finding.compute_instance,
            "recovery_code": finding.recovery_action,
            "caused_by": finding.caused_by,
            "count": located.sighting.lines,
            "time": _when(located),
            "file": file,
            "line": located.line,
            "host": host,
            "device": finding.device,
        }
        opening = ",\n  " if self._any_event else '{"events": [\n  '
        self._out.write(opening + json.dumps(event))
        self._any_event = True

    def finish(
        self, results: Sequence[HostResult], files: Sequence[FileSummary], gaps: Gaps
    ) -> None:
        from agent.monitoring.status import fault_json  # Only here, as it is slow to import.

        hosts = [
            {
                "host": result.name,
                "verdict": _verdict_json(result.tally),
                "faults": [fault_json(fault) for fault in result.tally.ledger.faults],
            }
            for result in results
        ]
        rest = {
            "faults": [
                fault_json(fault) | {"host": result.name}
                for result in results
                for fault in result.tally.ledger.faults
            ],
            "unjudged_lines": sum(result.counts.quoted for result in results),
            "unjudged_files": gaps.files,
            "unjudged_hosts": gaps.hosts,
            "errors": gaps.errors,
            "verdict": hosts[0]["verdict"] if hosts else _verdict_json(Tally(Policy())),
            "hosts": hosts,
            "files": [
                {"file": f.name, "lines": f.lines, "recognised": list(f.recognised)} for f in files
            ],
        }
        self._out.write("\n ]" if self._any_event else '{"events": []')
        self._out.writelines(f',\n "{key}": {json.dumps(value)}' for key, value in rest.items())
        self._out.write("}\n")


def _verdict_json(tally: Tally) -> dict[str, object]:
    open_faults = tally.ledger.faults
    return {
        "tier": tally.tier or "none",
        "reason": faults.leading(open_faults).cause.reason if open_faults else None,
        "repair": faults.strongest_repair(open_faults) if open_faults else None,
    }


def hosts_report(
    results: Sequence[HostResult],
    files: Sequence[FileSummary],
    gaps: Gaps,
) -> str:
    """The verdict comes first: node-problem-detector keeps only the start of a plugin's output."""
    known = [file for file in files if file.recognised]
    if not known:
        notes = [_advice(result.tally, result.counts) for result in results]
        headline = _INCOMPLETE if gaps.errors else _NOTHING_RECOGNISED + _unjudged(gaps.hosts)
        return "\n\n".join(filter(None, [headline, *notes, _files_read(files)]))
    lines = sum(file.lines for file in known)
    if len(results) == 1:
        tally, counts = results[0].tally, replace(results[0].counts, lines=lines)
        parts = [_verdict(tally, counts, gaps), _details(tally, counts)]
    else:
        parts = [
            _of_all_hosts(results, gaps),
            _host_table(results, gaps),
            *map(_of_one_host, results),
        ]
        if any(result.tally.tier and not result.name for result in results):
            parts[0] += " Errors that name no host may be from any host below, even a CLEAN one."
    if unknown := sum(file.has_content and not file.recognised for file in files):
        parts[0] += f" Files that were not recognised, and so not judged: {unknown}."
    failed = [
        r.name or UNNAMED for r in results if r.tally.has_smi_failed and not r.tally.ledger.faults
    ]
    if failed:
        where = f" on {_some(failed)}" if len(results) > 1 else ""
        parts[0] += f" But nvidia-smi failed{where}, so the GPUs may be well or broken."
    parts[0] += _unjudged([host for host in gaps.hosts if host not in failed])
    return "\n\n".join(filter(None, [*parts, _files_read(files)]))


def _unjudged(hosts: Sequence[str]) -> str:
    return f" Hosts that did not answer or were not recognised: {_some(hosts)}." if hosts else ""


def _of_all_hosts(results: Sequence[HostResult], gaps: Gaps) -> str:
    tier = results[0].tally.tier
    if gaps and tier is not Tier.ISOLATE:
        return _INCOMPLETE
    if tier is None:
        return f"CLEAN: no GPU errors on {len(results):,} hosts."
    worst = [result.name or UNNAMED for result in results if result.tally.tier is tier]
    return f"{tier.upper()}: {_some(worst)} ({len(worst):,} of {len(results):,} hosts)."


def _some(hosts: Sequence[str]) -> str:
    more = " and others" if len(hosts) > _SHOWN_HOSTS else ""
    return ", ".join(hosts[:_SHOWN_HOSTS]) + more


def _host_table(results: Sequence[HostResult], gaps: Gaps) -> str:
    table = [("HOST", "VERDICT", "WHY")]
    unjudged = dict.fromkeys(gaps.hosts, "")
    for result in results:
        host, tally = result.name or UNNAMED, result.tally
        names = dict.fromkeys(
            r.ruling.name for r in tally.rows.values() if r.ruling.tier is tally.tier
        )
        why = (
            _fault_summary(tally) if tally.ledger.faults else ", ".join(list(names)[:_SHOWN_HOSTS])
        )
        if host in unjudged and tally.tier in (None, Tier.IGNORE):
            unjudged[host] = why
        else:
            unjudged.pop(host, None)
            table.append((host, (tally.tier or "clean").upper(), why))
    table += [(host, "UNKNOWN", why) for host, why in unjudged.items()]
    return _aligned(table)


def _of_one_host(result: HostResult) -> str:
    details = _details(result.tally, result.counts)
    return f"{result.name or UNNAMED}:\n{indent(details, '  ')}" if details else ""


def _files_read(files: Sequence[FileSummary]) -> str:
    by_content: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        name = "standard input" if file.name == "-" else printable(file.name)
        by_content[", ".join(file.recognised) or "nothing recognised"].append(name)
    lines = []
    for content, names in by_content.items():
        lines += [f"Read {name}: {content}." for name in names[:_SHOWN_FILES]]
        if more := len(names[_SHOWN_FILES:]):
            lines.append(f"Read {more:,} more files like that. --json lists them.")
    return "\n".join(lines)


def _aligned(table: Sequence[Sequence[str]]) -> str:
    return tabulate(table, tablefmt="plain", disable_numparse=True)


def _details(tally: Tally, counts: Counts) -> str:
    devices: dict[str | None, list[Row]] = {fault.pci: [] for fault in tally.ledger.faults}
    for (pci, name, meaning, tier), row in tally.rows.items():
        # A fatal SXid ends with a register dump. Do not list that as a second, harmless error.
        is_detail = row.first.sighting.finding.kind is Kind.SXID and tier is Tier.IGNORE
        if is_detail and (pci, name, meaning, Tier.ISOLATE) in tally.rows:
            continue
        devices.setdefault(pci or _tied_gpu(tally, row), []).append(row)
    several_files = len({row.file for row in tally.rows.values()}) > 1
    tables = [_device_table(rows, several_files) for rows in devices.values() if rows]
    parts = *tables, _advice(tally, counts)
    return "\n\n".join(part for part in parts if part)


def _tied_gpu(tally: Tally, row: Row) -> str | None:
    finding = row.first.sighting.finding
    causes = ((fault.pci, cause) for fault in tally.ledger.faults for cause in fault.causes)
    return next(
        (pci for pci, c in causes if c.about and c.key == (finding.kind, finding.rule)), None
    )


def _verdict(tally: Tally, counts: Counts, gaps: Gaps) -> str:
    if tally.ledger.faults:
        return f"ISOLATE: {_fault_summary(tally)}"
    if gaps:
        return _INCOMPLETE
    if tally.tier is Tier.RESTART:
        return "RESTART: a workload hit an error. The node can stay in service."
    if tally.tier is Tier.IGNORE:
        return "IGNORE: there are errors, but none of them takes the node out of service."
    noun = "line" if counts.lines == 1 else "lines"
    return f"CLEAN: no GPU errors in {counts.lines:,} {noun}."


def _fault_summary(tally: Tally) -> str:
    first, others = faults.leading(tally.ledger.faults), len(tally.ledger.faults) - 1
    uuid = None if first.pci else first.uuid
    device = faults.device_name(first.cause.kind, first.pci, uuid, first.cause.rule)
    summary = f"{device}: {first.headline}."
    if others:
        summary += f" Other devices with a fault: {others}."
    return summary


def _device_table(rows: list[Row], several_files: bool) -> str:
    findings = sorted((row.first.sighting.finding for row in rows), key=lambda f: not f.pci)
    uuid = next((finding.uuid for finding in findings if finding.uuid), None)
    table = [("WHAT", "TIER", "LINES", "FIRST SEEN", "MEANING")]
    for row in rows:
        place = f"{printable(row.file or '')}:" if several_files else "line "
        seen = [_when(row.first), f"{place}{row.first.line}" if row.first.line else None]
        named = ", ".join(row.processes[:_SHOWN_PROCESSES])
        more = " and others" if len(row.processes) > _SHOWN_PROCESSES else ""
        meaning = row.ruling.meaning + (f"; names {named}{more}" if named else "")
        when = ", ".join(part for part in seen if part)
        table.append((row.ruling.name, row.ruling.tier, f"{row.count:,}", when, meaning))
    device = faults.device_name(findings[0].kind, findings[0].pci, uuid, findings[0].rule)
    return f"{device}\n{indent(_aligned(table), '  ')}"


def _advice(tally: Tally, counts: Counts) -> str:
    notes, findings = [], [row.first.sighting.finding for row in tally.rows.values()]
    open_faults = tally.ledger.faults
    if {cause.rule for fault in open_faults for cause in fault.causes} == {"gpu_unresponsive"}:
        notes.append(_UNLESS_IN_CONTAINER)
    if open_faults:
        repair = faults.strongest_repair(open_faults)
        notes.append(f"What to do: {NEXT_STEP[repair]}.")
        if repair is Repair.RESET:
            targets = [fault.uuid or f"{fault.pci}.0" for fault in open_faults if fault.pci]
            notes += [f"  nvidia-smi --gpu-reset -i {','.join(targets)}"] if targets else []
        if tally.has_booted_since(counts.boots):
            notes.append("The log shows a boot after the last fault, which may have cured it.")
    elif any(subject_of_message(f.kind, f.rule) is About.JOB for f in findings):
        notes += [
            "What to do: restart the job, and scan the kernel logs of the nodes that it ran on."
        ]
    elif tally.tier is Tier.RESTART:
        notes += ["What to do: restart the workload. If it recurs on other GPUs, suspect its code."]
    if any((finding.kind, finding.code) == _REMAP_FAILED for finding in findings):
        notes.append(_AFTER_FAILED_REMAP)
    could_not_start = (f.kind is Kind.INIT_FAILED or f.rule == "firmware_missing" for f in findings)
    if not open_faults and any(could_not_start):
        notes.append("A GPU that the driver could not start is unusable: check nvidia-smi.")
    if tally.unlisted:
        notes.append(f"Lines not listed above: {tally.unlisted:,}. Use --json for all of them.")
    if counts.quoted:
        notes.append(
            f"Lines skipped because their GPU error is cut short or quoted in other text: "
            f"{counts.quoted:,}. The first is line {counts.first_quoted_line}."
        )
    return "\n".join(notes)


def _when(located: Located) -> str | None:
    if located.date or located.uptime is None:
        return located.date
    return f"{located.uptime:.3f} s after boot"
