"""A scan's result, for a person or as JSON."""

import json
from typing import TextIO

from agent.commands.scan_tally import Row, Tally
from agent.policy import faults
from agent.policy.terms import NEXT_STEP, Repair, Ruling, Tier
from agent.report.status import fault_json
from detectors.finding import Kind
from detectors.kernel.saved import Counts, Located
from detectors.text import printable

_SHOWN_PROCESSES = 3


class JsonReport:
    """Writes each event as it is found, so that their number costs no memory."""

    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._any_event = False

    def event(self, located: Located, ruling: Ruling, file: str | None) -> None:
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
        }
        opening = ",\n  " if self._any_event else '{"events": [\n  '
        self._out.write(opening + json.dumps(event))
        self._any_event = True

    def finish(self, tally: Tally, counts: Counts) -> None:
        standing = tally.ledger.faults
        rest = {
            "faults": [fault_json(fault) for fault in standing],
            "unjudged_lines": counts.quoted,
            "errors": tally.errors,
            "verdict": {
                "tier": tally.tier or "none",
                "reason": faults.leading(standing).cause.reason if standing else None,
                "repair": faults.strongest_repair(standing) if standing else None,
            },
        }
        self._out.write("\n ]" if self._any_event else '{"events": []')
        self._out.writelines(f',\n "{key}": {json.dumps(value)}' for key, value in rest.items())
        self._out.write("}\n")


def plain_report(tally: Tally, counts: Counts) -> str:
    """The verdict comes first: node-problem-detector keeps only the start of a plugin's output."""
    devices: dict[str | None, list[Row]] = {fault.pci: [] for fault in tally.ledger.faults}
    for (pci, name, meaning, tier), row in tally.rows.items():
        # The register dump that ends a fatal SXid is no second, harmless error.
        is_detail = row.first.sighting.finding.kind is Kind.SXID and tier is Tier.IGNORE
        if is_detail and (pci, name, meaning, Tier.ISOLATE) in tally.rows:
            continue
        devices.setdefault(pci, []).append(row)
    several_files = len({row.file for row in tally.rows.values()}) > 1
    tables = [_device_table(rows, several_files) for rows in devices.values() if rows]
    parts = _verdict(tally, counts), *tables, _advice(tally, counts)
    return "\n\n".join(part for part in parts if part)


def _verdict(tally: Tally, counts: Counts) -> str:
    if standing := tally.ledger.faults:
        first = faults.leading(standing)
        device = faults.device_name(first.cause.kind, first.pci, None)
        others = f" Other devices with a fault: {len(standing) - 1}." if standing[1:] else ""
        return f"ISOLATE: {device}: {first.headline}.{others}"
    if tally.errors:
        return "INCOMPLETE: nothing that isolates in what could be read."
    if tally.tier is Tier.RESTART:
        return "RESTART: a workload hit a GPU error. The node can stay in service."
    if tally.tier is Tier.IGNORE:
        return "IGNORE: the driver logged errors, but none that stands needs action."
    return f"CLEAN: no GPU errors in {counts.lines:,} line{'s' * (counts.lines != 1)}."


def _device_table(rows: list[Row], several_files: bool) -> str:
    findings = [row.first.sighting.finding for row in rows]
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
    widths = [max(len(cells[column]) for cells in table) for column in range(5)]
    lines = ("  " + "  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    return "\n".join((faults.device_name(findings[0].kind, findings[0].pci, uuid), *lines))


def _advice(tally: Tally, counts: Counts) -> str:
    notes = []
    if standing := tally.ledger.faults:
        repair = faults.strongest_repair(standing)
        notes.append(f"What to do: {NEXT_STEP[repair]}.")
        if repair is Repair.RESET:
            targets = [fault.uuid or f"{fault.pci}.0" for fault in standing if fault.pci]
            notes += [f"  nvidia-smi --gpu-reset -i {','.join(targets)}"] if targets else []
        if counts.boots > tally.boots_before_last_fault:
            notes.append("The log shows a boot after the last fault, which may have cured it.")
    elif tally.tier is Tier.RESTART:
        notes.append(
            "What to do: restart the workload. If it recurs on other GPUs, suspect its code."
        )
    if any(row.first.sighting.finding.kind is Kind.INIT_FAILED for row in tally.rows.values()):
        notes.append("A GPU that the driver could not start is unusable: check nvidia-smi.")
    if tally.unlisted:
        notes.append(f"Lines not listed above: {tally.unlisted:,}. Use --json for all of them.")
    if counts.quoted:
        notes.append(
            f"Lines not judged, as their GPU error is cut short or inside other text: "
            f"{counts.quoted:,}. The first is line {counts.first_quoted_line}."
        )
    return "\n".join(notes)


def _when(located: Located) -> str | None:
    if located.date or located.uptime is None:
        return located.date
    return f"{located.uptime:.3f} s after boot"
