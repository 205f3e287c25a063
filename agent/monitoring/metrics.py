"""The Prometheus metrics. A scrape only reads memory."""

from collections.abc import Collection, Mapping, Set
from functools import partial

import prometheus_client
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from agent.monitoring.healing_metrics import HealingMetrics, new_counter, new_gauge
from agent.policy.faults import Cause, Fault
from agent.policy.terms import Reason, Ruling
from agent.runtime.sight import KERNEL_LOG, View, Vision, blindness
from agent.runtime.version import VERSION
from agent.state.fitness import flaws_of
from agent.state.model import State
from agent.state.news import ClockStepped, Found, NodeWritten, Tainted
from agent.state.store import Change, StateStore
from detectors.finding import Kind, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.redaction import without_process_names
from detectors.sweep import Subject
from detectors.text import printable

# Sixteen GPUs with 32 different codes each. Past it, new series are counted under "other".
MAX_SERIES = 512
_LATENCY_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0, 300.0)
_SOURCES = ("kmsg", "journal")


def _xid_of(fault: Fault) -> Cause | None:
    """A poll may have opened the fault. The driver's advice names it only if nothing else does."""
    xids = (cause for cause in fault.causes if cause.kind in (Kind.XID, Kind.SXID))
    return min(xids, key=lambda cause: cause.is_advice, default=None)


class Metrics:
    def __init__(self, mode: str) -> None:
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self._series: dict[tuple[object, ...], Counter] = {}
        gauge, counter = partial(new_gauge, self.registry), partial(new_counter, self.registry)

        self._xids = counter("xid_errors", "Xid lines read.", "gpu", "code", "tier")
        self._sxids = counter("sxid_errors", "SXid lines read.", "switch", "code", "tier")
        self._others = counter(
            "kernel_findings",
            "Errors in the kernel log that have no Xid, by the name of the message or site rule.",
            "gpu",
            "name",
            "tier",
        )
        self._isolated = gauge(
            "node_isolated", "1 while the node is isolated, or in mode observe would be."
        )
        self._anomaly = gauge(
            "node_anomaly", "1 for the reason that the node is isolated for.", "reason"
        )
        self._maintenance = gauge(
            "node_maintenance", "1 while the node is in maintenance, with or without a fault."
        )
        self._cordoned = gauge("node_cordoned", "1 while the Node is cordoned, by anyone.")
        self._fenced = gauge("gpu_fenced", "1 for each GPU that is fenced.", "gpu")
        self._stalled = gauge(
            "pod_stalled", "1 for each pod whose GPUs spin without working.", "namespace", "pod"
        )
        self._degraded = gauge(
            "node_degraded", "1 while a check fails that does not isolate, or a failed test stands."
        )
        self._flaws = gauge(
            "degraded_info", "1 while the node is degraded, with the text for its alert.", "cause"
        )
        self._faults = gauge(
            "fault_open", "1 for each open fault.", "device", "kind", "code", "repair"
        )
        self._fault_xids = gauge(
            "fault_xid",
            "1 for the first fatal Xid or SXid of each open fault that has one.",
            "device",
            "kind",
            "code",
        )
        self.node_synced = gauge(
            "node_synced", "1 if the last attempt to bring the Node up to date succeeded."
        )
        self.isolation_latency = Histogram(
            "gpuwarden_isolation_latency_seconds",
            "From reading the line to the API server accepting the taint.",
            buckets=_LATENCY_BUCKETS,
            registry=self.registry,
        )
        self._source_up = gauge("source_up", "1 for each source that is being read.", "source")
        self._blind = gauge("monitor_blind", "1 while a source cannot be read.")
        self._failing = gauge(
            "check_failing",
            "1 for each check that has failed in enough polls in a row, whatever its tier.",
            "source",
            "check",
            "device",
        )
        self._polls = counter(
            "polls", "Polls: ok, or blind if the source could not be read.", "source", "result"
        )
        self._poll_seconds = gauge(
            "poll_duration_seconds", "How long the last poll took.", "source"
        )
        self._records = counter("kernel_records", "Kernel log records read.")
        self._lost = counter(
            "kernel_records_lost", "Records that the kernel overwrote before they were read."
        )
        self._recovered = counter(
            "kernel_records_recovered", "Overwritten records that were read from the journal."
        )
        self.healing = HealingMetrics(self.registry)
        self.drilled_at = gauge("drill_time_seconds", "When the last drill began, or 0.")
        self.api_requests = counter("api_requests", "Requests to the API server.", "operation")
        self.api_errors = counter(
            "api_errors", "Requests that failed; code 0 is no answer.", "operation", "code"
        )
        self.save_errors = counter("state_save_errors", "Failed writes of the state file.")
        self.dropped = counter(
            "reports_dropped", "Log entries and Events left out in a flood.", "channel"
        )
        info = gauge("build_info", "Always 1.", "version", "mode")
        info.labels(VERSION, mode).set(1)
        self._shown: dict[Gauge, Set[tuple[str, ...]]] = {}
        self.latest_xids: dict[str, int] = {}
        self.show_log_source(None)

    def follow(self, store: StateStore) -> None:
        self.healing.resume(store.get().totals)
        self.show_state(store.get())
        store.subscribe(self._on_change)

    def _on_change(self, change: Change) -> None:
        for news in change.news:
            match news:
                case Found() if not news.sighting.finding.kind.is_polled:
                    self.count(news.sighting, news.ruling)
                case Progress():
                    self.count_progress(news)
                case NodeWritten():
                    self.node_synced.set(news.is_synced)
                case Tainted() if news.seconds_after_line:
                    self.isolation_latency.observe(news.seconds_after_line)
        if change.before.degraded != change.after.degraded:
            self._show_flaws(change.after)
        if change.before.stalls != change.after.stalls:
            self._show_stalls(change.after)
        if change.is_visible:
            self.show_state(change.after)
        # A step of the clock moves the time at which healing's step began, and begins none.
        if change.is_visible and not any(isinstance(news, ClockStepped) for news in change.news):
            self.healing.count(change.before, change.after, change.at)
        if (live := change.after.live) is not change.before.live:
            self.show_log_source(live.log_source.name if live.log_source else None)
            self.show_views(live.views)
            self.show_failing(live.failing)
            self._cordoned.set(bool(live.node and live.node.is_cordoned))
            self.drilled_at.set(live.drill.began_at if live.drill else 0)
            self.healing.waiting_for_slot.set(live.waiting_for_slot)
            self.healing.boot_check_waiting.set(live.boot_check is not None)

    def count(self, sighting: Sighting, ruling: Ruling) -> None:
        finding = sighting.finding
        counter = {Kind.XID: self._xids, Kind.SXID: self._sxids}.get(finding.kind, self._others)
        what = str(finding.rule or finding.kind) if finding.code is None else str(finding.code)
        labels = (finding.pci or "", what, str(ruling.tier))
        if len(self._series) >= MAX_SERIES and (counter, labels) not in self._series:
            labels = ("other", "other", str(ruling.tier))
        if (series := self._series.get((counter, labels))) is None:
            series = self._series[counter, labels] = counter.labels(*labels)
        series.inc(sighting.lines)
        if finding.kind is Kind.XID and finding.pci and labels[0] == finding.pci:
            self.latest_xids[finding.pci] = finding.code or 0

    def count_poll(self, source: str, blind: bool, seconds: float) -> None:
        self._polls.labels(source, "blind" if blind else "ok").inc()
        self._poll_seconds.labels(source).set(seconds)

    def count_progress(self, progress: Progress) -> None:
        self._records.inc(progress.records)
        self._lost.inc(progress.lost)
        self._recovered.inc(progress.recovered)

    def show_log_source(self, name: str | None) -> None:
        for source in _SOURCES:
            self.show_source(source, source == name)

    def show_source(self, name: str, up: bool) -> None:
        self._source_up.labels(name).set(up)

    def show_views(self, views: Mapping[str, View]) -> None:
        self._blind.set(blindness(views) is not None)
        for name, view in views.items():
            if name != KERNEL_LOG and view.vision not in (Vision.OFF, Vision.STARTING):
                self.show_source(name, view.vision is Vision.WATCHING)

    def show_failing(self, subjects: Collection[Subject]) -> None:
        failing = {(kind, str(check), pci or "node") for kind, check, pci in subjects}
        self._show_only(self._failing, failing)

    def show_state(self, state: State) -> None:
        self.healing.show(state)
        self._isolated.set(state.is_isolated)
        self._show_flaws(state)
        self._maintenance.set(state.maintenance is not None)
        for reason in set(Reason) - {Reason.HEALTHY}:
            self._anomaly.labels(reason).set(reason is state.reason and not state.fenced_gpus)
        standing = {
            (f.pci or "node", f.cause.kind, str(f.cause.key[1] or ""), f.repair)
            for f in state.faults
        }
        self._show_only(self._faults, standing)
        xids = {(f.pci or "node", x.kind, str(x.code)) for f in state.faults if (x := _xid_of(f))}
        self._show_only(self._fault_xids, xids)
        self._show_only(self._fenced, {(pci,) for pci in state.fenced_gpus})
        self._show_stalls(state)

    def _show_flaws(self, state: State) -> None:
        flaws = flaws_of(state)
        self._degraded.set(bool(flaws))
        causes = {(printable(without_process_names(flaws), 300),)} if flaws else set()
        self._show_only(self._flaws, causes)

    def _show_stalls(self, state: State) -> None:
        self._show_only(self._stalled, {(stall.namespace, stall.pod) for stall in state.stalls})

    def _show_only(self, gauge: Gauge, series: Set[tuple[str, ...]]) -> None:
        for labels in series:
            gauge.labels(*labels).set(1)
        for labels in self._shown.get(gauge, set()) - series:
            gauge.remove(*labels)
        self._shown[gauge] = series
