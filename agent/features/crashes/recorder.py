"""Tells a crash from a reboot, records it, and adds what the check after it has found."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from agent.config.schema import Config
from agent.features.crashes.cause import failure_of
from agent.features.crashes.last_boot import read_last_boot
from agent.features.crashes.pod_memory import PodMemory
from agent.healing.ports import Examiner
from agent.runtime.loop import UNTIL_WOKEN
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import tracking
from agent.state.crashes import Crash, with_crash
from agent.state.incident import IncidentOutcome, UncleanBoot
from agent.state.model import State
from agent.state.store import StateStore

log = logging.getLogger(__name__)

# From a boot until the kubelet runs pods again. An agent that starts later was away itself.
_LONGEST_START_SECONDS = 600.0
# The cluster's times are in whole seconds.
_CLOCK_SECONDS = 2.0


class CrashRecorder:
    def __init__(
        self, store: StateStore, config: Config, examiner: Examiner, pods: PodMemory
    ) -> None:
        self._store = store
        self._config = config
        self._examiner = examiner
        self._pods = pods
        self._crash: Crash | None = None
        # The host's own records show that it did not shut down.
        self._is_proven = False
        self._back_at_uptime = min(store.clock.uptime(), _LONGEST_START_SECONDS)

    def examine(
        self, unclean: UncleanBoot, host_root: Path, save_log: Callable[[str, str, str], str] | None
    ) -> None:
        """At the start, while the state still has the cards of that boot. It needs no cluster."""
        boot = read_last_boot(host_root, unclean.boot_id, unclean.alive_at)
        if boot.was_shut_down:
            self._store.update(lambda state: replace(state, unclean_boot=None))
            return
        state, last_seen = self._store.get(), unclean.alive_at
        if last_seen < boot.last_entry_at < self._store.cluster_time():
            last_seen = boot.last_entry_at
        failure = failure_of(
            boot.last_words, rfc3339(last_seen), self._config.policy(), state.cards
        )
        name, folder = tracking.record_name(state.node, unclean.alive_at), ""
        if save_log and boot.log:
            folder = save_log(name, "last-boot-kernel.log", boot.as_dmesg())
        self._crash = Crash(name, failure, unclean.pods, folder)
        self._is_proven = boot.was_shut_down is False

    def reconcile(self) -> float:
        if crash := self._crash:
            if self._is_proven or not self._agent_died_first(from_rfc3339(crash.failure.at)):
                self._record(crash)
            else:
                log.warning(
                    "The agent was not running when the last boot ended, and the host kept no "
                    "record of how it did. It is not counted as a crash."
                )
                self._store.update(lambda state: replace(state, unclean_boot=None))
            self._crash = None
        state = self._store.get()
        if state.crash and state.checked_boot == state.position.boot_id:
            self._store.update(self._with_check_noted)
        return UNTIL_WOKEN

    def _agent_died_first(self, alive_at: float) -> bool:
        """A container that dies with its machine is found to have ended only in the next boot."""
        now = self._store.now()
        booted_at = now.in_cluster - self._store.clock.uptime()
        exits = map(now.of, self._pods.agent_exits())
        return any(alive_at - _CLOCK_SECONDS <= at < booted_at - _CLOCK_SECONDS for at in exits)

    def _record(self, crash: Crash) -> None:
        failure = crash.failure
        pods = self._pods.pods_at(from_rfc3339(failure.at), crash.pods)
        log.warning(
            "The last boot ended at about %s with no clean stop. %s.", failure.at, failure.text
        )
        now = self._store.now()
        back_at = now.in_cluster - self._store.clock.uptime() + self._back_at_uptime
        whole = replace(crash, pods=tuple(pods), back_at=back_at)
        self._store.update(lambda state: with_crash(state, whole, now, self._config))

    def _with_check_noted(self, state: State) -> State:
        for record in state.incidents[-1:]:
            if record.spec.outcome == IncidentOutcome.RESTARTED and not record.spec.validation:
                verdict = self._examiner.last_verdict
                nvml = "NVML read clean" if self._config.nvml.enabled else "NVML is off"
                parts = filter(None, (nvml, verdict.text if verdict else "", "no CUDA test ran"))
                spec = replace(record.spec, validation=f"after the boot, {'; '.join(parts)}"[:1024])
                return tracking.with_record(state, replace(record, spec=spec))
        return state
