"""Findings of tier restart, waiting for their owner to be looked up."""

import threading
from dataclasses import replace

from agent.policy.terms import Ruling
from detectors.finding import Sighting

_MAX_WAITING = 1024


class Hits:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: dict[object, tuple[Sighting, Ruling]] = {}
        self.due = threading.Event()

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
        if not self.due.is_set():
            self.due.set()
        return True

    def take(self) -> list[tuple[Sighting, Ruling]]:
        self.due.clear()
        with self._lock:
            taken, self._waiting = self._waiting, {}
        return list(taken.values())
