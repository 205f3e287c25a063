"""Keeps track of who holds each GPU, and looks up who was hit while the process still lives."""

import logging
import threading
from dataclasses import replace
from functools import partial

from agent.config.schema import Config
from agent.judging.findings import Judge
from agent.monitoring.metrics import Metrics
from agent.policy.terms import Ruling, Tier
from agent.runtime.loop import Loop
from agent.state.news import Found, Signal
from agent.state.store import Change, publish, set_live
from detectors.finding import Sighting
from detectors.owners.devices import Card
from detectors.owners.registry import Owners, trusted_pid

log = logging.getLogger(__name__)

# In a flood, lines are folded while this rests.
_REST_SECONDS = 0.01
# The pid on an older line may be another process's by now.
_OLDEST_PID_SECONDS = 60.0
_MAX_WAITING = 1024
# How long a restart of the kubelet may take, in multiples of repair.interval.
KUBELET_PATIENCE = 12


class Hits:
    """Findings of tier restart, waiting for their owner to be looked up."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[object, tuple[Sighting, Ruling]] = {}

    def add(self, sighting: Sighting, ruling: Ruling) -> bool:
        """False if there was no room."""
        finding = sighting.finding
        key = finding.pci, finding.gpu_instance, finding.pid, ruling.name
        with self._lock:
            if earlier := self._waiting.get(key):
                sighting = replace(sighting, lines=sighting.lines + earlier[0].lines)
            elif len(self._waiting) >= _MAX_WAITING:
                return False
            self._waiting[key] = sighting, ruling
        return True

    def take(self) -> list[tuple[Sighting, Ruling]]:
        with self._lock:
            taken = self._waiting
            self._waiting = {}
        return list(taken.values())


class OwnerFinder:
    def __init__(self, owners: Owners, config: Config, judge: Judge, metrics: Metrics) -> None:
        self._clock = judge.store.clock
        self._owners = owners
        self._interval = config.kubelet.interval
        self._may_spare_gpus = config.may_spare_gpus
        self._judge = judge
        self._metrics = metrics
        self._hits = Hits()
        self._due_at = 0.0
        self._problem: str | None = None
        self._pods: set[str] | None = None
        self.loop = Loop("owner finder", self.reconcile, self._clock, rest=_REST_SECONDS)
        judge.store.subscribe(self._on_change)
        owners.on_devices_named = partial(publish, judge.store, Signal.DEVICES_NAMED)

    def _on_change(self, change: Change) -> None:
        for news in change.news:
            if isinstance(news, Found) and news.needs_event and news.ruling.tier is Tier.RESTART:
                if self._hits.add(news.sighting, news.ruling):
                    self.loop.wake()
                else:
                    self._metrics.dropped.labels("event").inc()

    def reconcile(self) -> float:
        owners, taken = self._owners, self._hits.take()
        pids = [
            trusted_pid(sighting.finding) if sighting.age < _OLDEST_PID_SECONDS else None
            for sighting, _ in taken
        ]
        owners.remember_processes(filter(None, pids))
        is_due = self._clock.monotonic() >= self._due_at
        if is_due or not all(pid and owners.knows(pid) for pid in pids):
            self._refresh()
        for (sighting, ruling), pid in zip(taken, pids, strict=True):
            self._judge.notify(sighting, ruling, owners.lead(pid, sighting))
        return self._due_at - self._clock.monotonic()

    def _refresh(self) -> None:
        owners = self._owners
        owners.logged_cards = {pci: Card(u) for pci, u in self._judge.store.get().gpus.items()}
        owners.refresh()
        if not owners.problem:
            self._tell_of_holders()
        self._due_at = self._clock.monotonic() + self._interval
        self._metrics.show_source("kubelet", owners.problem is None)
        if owners.problem and not self._problem:
            log.warning("Which pod holds which GPU is unknown. %s", owners.problem)
        elif self._problem and not owners.problem:
            log.info("The kubelet tells which pod holds which GPU.")
        self._problem = owners.problem

    def _tell_of_holders(self) -> None:
        owners, store = self._owners, self._judge.store
        if self._may_spare_gpus and owners.cards:
            set_live(store, held_gpus=frozenset(filter(owners.holders, owners.cards)))
        if (pods := owners.present_pods()) != self._pods:
            self._pods = pods
            publish(store, Signal.HOLDERS_CHANGED)
