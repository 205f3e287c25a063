"""The report's figures in words, for the terminal and the page alike. Pure."""

from collections.abc import Sequence
from functools import cache

from agent.features.incidents.account import HOUR
from agent.features.incidents.outages import NODE_DOWN
from agent.features.incidents.report_figures import UNKNOWN, Figures, FleetReport, Trial
from agent.policy import catalog
from agent.policy.checks import NETWORK_CHECKS, NVML_CHECKS, dcgm_checks
from agent.runtime.times import rfc3339
from agent.state.crashes import CRASH_MEANINGS

_MOST_NAMED = 5
_COLUMNS = "Incidents", "GPU-hours", "Between failures", "To repair", "Healed"


@cache
def _meanings() -> dict[str, str]:
    rulings = [row.ruling for row in catalog.xids().values()]
    rulings += [row.ruling for row in catalog.messages().values()]
    rulings += [catalog.sxid_ruling(code, printed_fatal=True) for code in catalog.sxids()]
    meanings = {ruling.name: ruling.meaning for ruling in rulings} | CRASH_MEANINGS
    for name, check in (NVML_CHECKS | NETWORK_CHECKS).items():
        meanings[f"Failed check {name}"] = check.fails_when.partition(". ")[0].replace("`", "")
    for code, check in dcgm_checks().items():
        meanings[f"DCGM error {code}"] = check.fails_when
    return meanings | {NODE_DOWN: "its kubelet has stopped answering"}


def meaning_of(cause: str) -> str | None:
    return _meanings().get(cause)


def in_words(cause: str) -> str:
    return f"{cause} ({meaning})" if (meaning := meaning_of(cause)) else cause


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more


def span(hours: float | None) -> str:
    if hours is None:
        return "-"
    if hours < 1:
        return f"{hours * HOUR:.0f} s" if hours < 2 / 60 else f"{hours * 60:.0f} min"
    return f"{hours:.1f} h" if hours < 48 else f"{hours / 24:.1f} days"


def amount(gpu_hours: float) -> str:
    return (
        f"{gpu_hours:,.0f}" if gpu_hours >= 10 else f"{gpu_hours:.2g}" if gpu_hours >= 0.01 else "0"
    )


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def availability(share: float | None) -> str:
    """Rounded down, so that a loss never reads as 100%."""
    return "-" if share is None else f"{int(share * 10_000 + 1e-6) / 100:.2f}%"


def headlines(report: FleetReport) -> list[tuple[str, str, str]]:
    """Each has a title, a figure and a remark."""
    total, before = report.total, report.before
    nodes, is_known = len(report.rankings["node"]), total.healed_share is not None
    lost_before = f"; {amount(before.gpu_hours_lost)} in the period before" if before else ""
    return [
        ("Availability", availability(total.availability), _about_owned(report)),
        ("GPU-hours lost", amount(total.gpu_hours_lost), f"to faults{lost_before}"),
        ("Incidents", f"{total.incidents:,}", f"on {_nodes(nodes)}; {total.open:,} open"),
        ("Time between failures", span(total.hours_between_failures), "mean, in the whole fleet"),
        (
            "Time to repair",
            span(total.median_hours_to_repair),
            f"median; mean {span(total.mean_hours_to_repair)}",
        ),
        (
            "Healed with no person",
            percent(total.healed_share),
            "of those that ended" if is_known else "no outcome is recorded",
        ),
        ("Maintenance", amount(report.maintenance.gpu_hours), "GPU-hours, counted apart"),
        (
            "Degraded",
            amount(report.degraded.gpu_hours),
            f"GPU-hours in service on {_nodes(report.degraded.nodes)}, counted apart",
        ),
    ]


def _about_owned(report: FleetReport) -> str:
    if not (owned := report.total.gpu_hours_owned):
        return "no Node with GPUs is known to have been watched"
    remark = f"at least, of {amount(owned)} GPU-hours known to be owned"
    if report.owned_from > report.window.since:
        remark += f" since {rfc3339(report.owned_from)}"
    if report.gpu_hours_unseen >= 0.01:
        remark += f", without {amount(report.gpu_hours_unseen)} that nobody saw"
    if report.before and report.before.availability is not None:
        remark += f"; {availability(report.before.availability)} in the period before"
    return remark


def _nodes(count: int) -> str:
    return f"{count:,} {'node' if count == 1 else 'nodes'}"


def table_of(report: FleetReport, kind: str, most: int) -> tuple[list[str], list[list[str]]]:
    """The header and the first rows. There are none if the table would say nothing."""
    ranking = report.rankings[kind]
    shown = [] if ranking.keys() == {UNKNOWN} and kind != "label" else list(ranking.items())[:most]
    header = [report.label if kind == "label" else kind.title(), *_COLUMNS]
    rows = [[name, *_cells(figures)] for name, figures in shown]
    if any(figures.availability is not None for _, figures in shown):
        header.append("Available")
        for row, (_, figures) in zip(rows, shown, strict=True):
            row.append(availability(figures.availability))
    if kind == "cause" and any(meaning_of(name) for name, _ in shown):
        header.append("Meaning")
        for row in rows:
            row.append(meaning_of(row[0]) or "")
    return header, rows


def _cells(figures: Figures) -> list[str]:
    return [
        f"{figures.incidents:,}",
        amount(figures.gpu_hours_lost),
        span(figures.hours_between_failures),
        span(figures.median_hours_to_repair),
        percent(figures.healed_share),
    ]


def caveats(report: FleetReport) -> list[str]:
    notes = [suspect.describe() for suspect in report.suspected_workloads]
    within = *report.faults, *report.maintenances
    if down := [outage.node for outage in within if not outage.name]:
        notes.append(
            f"Down now, by their Nodes: {some(down)}. A crash is recorded on their return."
        )
    if report.trial:
        notes.append(_about_trial(report.trial))
    if report.gpu_hours_unseen >= 0.01:
        notes.append(
            f"Left out, since nobody saw them: up to {amount(report.gpu_hours_unseen)} GPU-hours. "
            "That is when a Node was gone or unwatched while its incident had no end, or it "
            "restarted with nothing to show why."
        )
    if unsized := sum(outage.gpus_out is None for outage in within):
        notes.append(f"Records with no gpusOut, which add no GPU-hours: {unsized}.")
    is_cut = report.total.gpu_hours_owned and report.owned_from > report.window.since
    if is_cut and any(outage.started < report.owned_from for outage in report.faults):
        notes.append(
            f"The availability leaves out the time before {rfc3339(report.owned_from)}, and "
            "the faults in it. Nothing shows how many GPUs were owned and watched then."
        )
    return notes


def _about_trial(trial: Trial) -> str:
    actions = "; ".join(f"{action} ({count})" for action, count in trial.would_have.items())
    pods = f" ({some(trial.pods_to_evict)})" if trial.pods_to_evict else ""
    return (
        f"Incidents seen in mode observe: {trial.incidents}. Those nodes went on taking pods, and "
        f"their hours are the time that they ran with a fault. What mode heal would do: {actions}. "
        f"The most nodes that would have been out at once: {trial.most_nodes_out}. "
        f"Pods that it would have evicted: {len(trial.pods_to_evict)}{pods}."
    )
