"""The report as one row for each incident."""

import csv
import re
import sys

from agent.features.incidents.account import Charge
from agent.features.incidents.outages import Outage
from agent.features.incidents.report_figures import FleetReport, Window
from agent.runtime.times import rfc3339
from detectors.text import printable

# A spreadsheet runs a cell that starts so. In much of Europe, it starts a cell at each semicolon.
_FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-=+@])')
_LONGEST_CELL = 32000
_HEADER = (
    "name",
    "node",
    "cause",
    "started",
    "ended",
    "gpus_out",
    "gpu_hours",
    "maintenance",
    "mode",
    "outcome",
    "repairs",
    "cards",
    "workloads",
    "pods",
    "suspected_workload",
    "other_causes",
    "maintenance_reasons",
    "driver",
    "model",
    "label",
    "would_evict",
    "gpu_hours_unseen",
)


def write_csv(report: FleetReport) -> None:
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_HEADER)
    outages = *report.faults, *report.maintenances, *report.restarts
    for outage in sorted(outages, key=lambda each: each.started):
        row = _row(outage, report.window)
        writer.writerow([_as_cell(cell) if isinstance(cell, str) else cell for cell in row])


def _row(outage: Outage, window: Window) -> tuple[object, ...]:
    charge = Charge.MAINTENANCE if outage.maintenance else Charge.FAULT
    return (
        outage.name,
        outage.node,
        outage.cause,
        rfc3339(outage.started),
        rfc3339(outage.ended) if outage.ended else "",
        outage.gpus_out,
        round(window.gpu_hours([outage.account], charge), 3),
        str(outage.maintenance).lower(),
        outage.mode,
        outage.outcome,
        outage.repairs,
        " ".join(serial or uuid for serial, uuid in outage.cards),
        " ".join(outage.workloads),
        outage.pods,
        outage.suspected_workload,
        ", ".join(outage.causes[1:]),
        outage.reasons,
        outage.driver,
        outage.model,
        outage.label,
        " ".join(outage.pods_to_evict),
        round(window.gpu_hours([outage.account], Charge.UNSEEN), 3),
    )


def _as_cell(text: str) -> str:
    return _FORMULA_START.sub(r"\1'", printable(text, _LONGEST_CELL))
