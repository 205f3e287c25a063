"""Tells a crash from a reboot, records it, and adds what the check after it has found."""

import logging
from dataclasses import replace

from agent.features.crashes.cause import failure_of
from agent.features.crashes.file_system import was_recovered
from agent.features.crashes.last_boot import read_last_boot
from agent.features.crashes.pod_memory import PodMemory, agent_exits, pods_at, was_agent_found_gone
from agent.features.parts import Parts
from agent.kube.workloads.pod_view import PodView
from agent.runtime.loop import UNTIL_WOKEN
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import tracking
from agent.state.crashes import Crash, with_crash, with_unexplained_boot
from agent.state.incident import IncidentOutcome, UncleanBoot
from agent.state.model import State

log = logging.getLogger(__name__)

# From a boot until the kubelet runs pods again. An agent that starts later was away itself.
_LONGEST_START_SECONDS = 600.0
# The cluster's times are in whole seconds.
_CLOCK_SECONDS = 2.0


class CrashRecorder:
    def __init__(self, parts: Parts, pods: PodMemory) -> None:
        self._store = store = parts.store
        self._config = parts.config
        self._examiner = parts.healer.examiner
        self._options = parts.options
        self._save_log = parts.save_log
        self._pods = pods
        self._crash: Crash | None = None
        self._back_at_uptime = min(store.clock.uptime(), _LONGEST_START_SECONDS)

    def examine(self) -> None:
        """At the start, while the state still has the cards of that boot. It needs no cluster."""
        if not (unclean := self._store.get().unclean_boot):
            return
        boot = read_last_boot(self._options.host_root, unclean.boot_id, unclean.alive_at)
        if boot.was_shut_down:
            self._store.update(lambda state: replace(state, unclean_boot=None))
            return
        state, last_seen = self._store.get(), unclean.alive_at
        # A copy of the dump has the time of this boot.
        has_panic_time = 0 < boot.panic_at < self._store.booted_at()
        if has_panic_time:
            last_seen = max(last_seen, boot.panic_at)
        if last_seen < boot.last_entry_at < self._store.cluster_time():
            last_seen = boot.last_entry_at
        failure = failure_of(
            boot.last_words, rfc3339(last_seen), self._config.policy(), state.cards
        )
        name, folder = tracking.record_name(state.node, unclean.alive_at), ""
        if self._save_log and boot.log:
            folder = self._save_log(name, "last-boot-kernel.log", boot.as_dmesg())
        # A host that has lost the state file may have the wtmp of its image.
        has_only_wtmp = not (boot.log or boot.last_entry_at)
        self._crash = Crash(
            name,
            failure,
            unclean.pods,
            folder,
            is_proven=boot.was_shut_down is False and not (has_only_wtmp and unclean.is_from_node),
            is_dated=has_panic_time or bool(boot.last_entry_at),
        )

    def reconcile(self) -> float:
        # With no state file, the last boot is known only once the Node has been read.
        if not self._crash:
            self.examine()
        if self._crash and (unclean := self._store.get().unclean_boot):
            self._record(self._crash, unclean)
            self._crash = None
        state = self._store.get()
        if state.crash and state.checked_boot == state.position.boot_id:
            self._store.update(self._with_check_noted)
        return UNTIL_WOKEN

    def _record(self, crash: Crash, unclean: UncleanBoot) -> None:
        listed, now, failure = self._pods.listed(), self._store.now(), crash.failure
        whole = replace(
            crash,
            pods=pods_at(from_rfc3339(failure.at), listed, crash.pods),
            back_at=self._store.booted_at() + self._back_at_uptime,
        )
        ran_to_the_end = not (unclean.is_from_node or self._agent_died_first(unclean, listed))
        if not (ran_to_the_end or crash.is_dated):
            whole = replace(whole, stopped_by=self._store.booted_at())
        if crash.is_proven or (ran_to_the_end and not self._may_be_meant(unclean, listed)):
            log.warning(
                "The last boot ended at about %s with no clean stop. %s.", failure.at, failure.text
            )
            self._store.update(lambda state: with_crash(state, whole, now, self._config))
        else:
            log.warning("Nothing shows how the last boot ended, so it is not counted as a crash.")
            self._store.update(lambda state: with_unexplained_boot(state, whole, self._config))

    def _may_be_meant(self, unclean: UncleanBoot, listed: list[PodView]) -> bool:
        """To kill the agent unseen and then reboot leaves the traces of a crash, but for one."""
        if unclean.was_cordoned:
            return True
        options = self._options
        recovered = was_recovered(options.state_dir, options.host_root, options.kmsg)
        return was_agent_found_gone(listed) if recovered is None else not recovered

    def _agent_died_first(self, unclean: UncleanBoot, listed: list[PodView]) -> bool:
        """A container that dies with its machine is found to have ended only in the next boot."""
        since, until = unclean.alive_at - _CLOCK_SECONDS, self._store.booted_at() - _CLOCK_SECONDS
        return any(since <= self._store.now().of(at) < until for at in agent_exits(listed))

    def _with_check_noted(self, state: State) -> State:
        for record in state.incidents[-1:]:
            if record.spec.outcome == IncidentOutcome.RESTARTED and not record.spec.validation:
                verdict = self._examiner.last_verdict
                nvml = "NVML read clean" if self._config.nvml.enabled else "NVML is off"
                parts = filter(None, (nvml, verdict.text if verdict else "", "no CUDA test ran"))
                spec = replace(record.spec, validation=f"after the boot, {'; '.join(parts)}"[:1024])
                return tracking.with_record(state, replace(record, spec=spec))
        return state
