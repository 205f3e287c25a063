"""`gpuwarden report`: what the fleet's incidents have cost, and where they keep happening."""

import gc
import sys
import time
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import click

from agent.config.schema import Config
from agent.config.values import parse_duration
from agent.console import flags, remote
from agent.console.terminal import Tone, paragraph, say, show_json, table
from agent.features.incidents.fleet_history import show_offenders
from agent.features.incidents.report_books import BookReader
from agent.features.incidents.report_csv import write_csv
from agent.features.incidents.report_figures import Books, FleetReport, Window, report_on
from agent.features.incidents.report_page import page_of
from agent.features.incidents.report_words import caveats, headlines, meaning_of, table_of
from agent.kube.api.client import Json
from agent.runtime.errors import UserError
from agent.runtime.times import rfc3339
from detectors.text import printable

_ROWS_SHOWN = 10
_USUAL_SECONDS = 30 * 86400.0


@dataclass(frozen=True)
class Options(remote.ClusterOptions):
    since: str | None
    until: str | None
    selector: str
    by_label: str
    json: bool
    csv: bool
    html: Path | None


@flags.command(
    Options,
    epilog="It reads the GPUIncidents and the Nodes. Maintenance is counted apart from faults."
    "\n\nExample: gpuwarden report --since 2026-01-01 --until 2026-02-01 -l pool=a --by-label rack",
)
@click.option(
    "--since",
    metavar="WHEN",
    help="how long ago, or a date, such as 7d or 2026-01-31 (default: 30d before --until)",
)
@click.option("--until", metavar="WHEN", help="the same; a date means its start (default: now)")
@flags.selector("only the nodes with these labels")
@click.option(
    "--by-label", default="", metavar="KEY", help="add a table by this label of the Nodes"
)
@click.option("--json", is_flag=True, help="print the figures as JSON")
@click.option("--csv", is_flag=True, help="print one row for each incident")
@click.option("--html", type=Path, metavar="FILE", help="write a self-contained page")
@flags.namespace()
@flags.kubeconfig
@flags.context
def main(options: Options, config: Config) -> int:
    """Say what the fleet's incidents have cost: by node, card, cause and workload."""
    if sum([options.json, options.csv, bool(options.html)]) > 1:
        raise UserError("Give only one of --json, --csv and --html.")
    gc.disable()  # Records hold no cycles, and looking for some takes seconds.
    now = time.time()
    window = _window(options, now)
    api, namespace = remote.connect(options), remote.fleet_namespace(options, config)
    reader = BookReader(api, namespace, config, options.selector, options.by_label)
    books = reader.read(window, now)
    report = report_on(books, window)
    notes = caveats(report) + reader.notes
    if not (report.faults or report.maintenances):
        notes.insert(0, _why_empty(books, window, namespace, options.selector))
    if options.json:
        show_json(_as_json(report, notes))
    elif options.csv:
        write_csv(report)
    elif options.html:
        page = page_of(report, notes)
        try:
            options.html.write_text(page, encoding="utf-8")
        except OSError as error:
            raise UserError(f"Cannot write {options.html}: {error.strerror}.") from None
        say(f"Wrote {options.html}. Incidents: {report.total.incidents:,}.")
    else:
        _show(report, notes)
    if options.csv or options.html:
        for note in notes:
            print(f"gpuwarden: {printable(note, 2000)}", file=sys.stderr)
    return 0


def _window(options: Options, now: float) -> Window:
    until = now if options.until is None else min(now, _moment("--until", options.until, now))
    since = until - _USUAL_SECONDS
    if options.since is not None:
        since = _moment("--since", options.since, now)
    if until <= 0:
        raise UserError(f"Bad value '{options.until}' for --until. It must lie after 1970.")
    if since >= until:
        where = "in the past" if until == now else "before --until"
        raise UserError(f"Bad value '{options.since}' for --since. It must lie {where}.")
    return Window(max(since, 0.0), until)


def _moment(flag: str, text: str, now: float) -> float:
    try:
        return now - parse_duration(text.strip())
    except ValueError:
        try:
            moment = datetime.fromisoformat(text)
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            cure = "Write a duration such as 30d or 12h, or a date such as 2026-01-31"
            raise UserError(f"Bad value '{text}' for {flag}. {cure}.") from None


def _why_empty(books: Books, window: Window, namespace: str, selector: str) -> str:
    if books.outages:
        period = f"from {rfc3339(window.since)} to {rfc3339(window.until)}"
        return f"No incidents {period}. To see older ones, give a longer --since."
    if selector:
        return f"No incidents are recorded for {selector}, which finds {len(books.nodes):,} Nodes."
    return (
        f"No incidents are recorded in the namespace {namespace}. If the agents run in another, "
        "give -n. In mode observe they record only with incidents.publish."
    )


def _as_json(report: FleetReport, notes: list[str]) -> Json:
    rankings = {
        f"{kind}s": [{kind: name, **asdict(figures)} for name, figures in ranking.items()]
        for kind, ranking in report.rankings.items()
    }
    serials = {serial for outage in report.faults for serial, _ in outage.cards}
    for row in rankings["cards"]:
        has_serial = (name := row["card"]) in serials or name in report.card_uuids
        row["serial"] = name if has_serial else None
        row["uuid"] = report.card_uuids.get(name) if has_serial else name
    for row in rankings["causes"]:
        row["meaning"] = meaning_of(row["cause"])
    owned_since = max(report.window.since, report.owned_from)
    return {
        "since": rfc3339(report.window.since),
        "until": rfc3339(report.window.until),
        **asdict(report.total),
        "owned_since": rfc3339(owned_since) if report.total.gpu_hours_owned else None,
        "gpu_hours_unseen": report.gpu_hours_unseen,
        "period_before": report.before and asdict(report.before),
        "maintenance": asdict(report.maintenance),
        "degraded": asdict(report.degraded),
        "trial": report.trial and asdict(report.trial),
        **rankings,
        "repeat_offenders": list(map(asdict, report.offenders)),
        "suspected_workloads": list(map(asdict, report.suspected_workloads)),
        "notes": notes,
    }


def _show(report: FleetReport, notes: list[str]) -> None:
    has_figures = bool(report.faults or report.maintenances or report.degraded.nodes)
    if has_figures:
        since, until = rfc3339(report.window.since), rfc3339(report.window.until)
        say((f"GPU incidents from {since} to {until}", Tone.BOLD))
        for title, figure, remark in headlines(report):
            paragraph(f"{figure} ({remark})", title, 24)
    for kind, ranking in report.rankings.items():
        header, rows = table_of(report, kind, _ROWS_SHOWN)
        if rows:
            say()
            table([title.upper() for title in header], rows)
        if len(ranking) > _ROWS_SHOWN:
            say(f"And {len(ranking) - _ROWS_SHOWN:,} more, which --json lists.")
    if report.offenders:
        say()
        show_offenders(report.offenders)
    for note in notes:
        if has_figures:
            say()
        paragraph(note, indent=0)
