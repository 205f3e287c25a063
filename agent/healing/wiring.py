"""Puts the healer together from its real parts."""

from collections.abc import Callable
from pathlib import Path

from agent.cluster.api import Api
from agent.cluster.node_watch import NodeCopy
from agent.cluster.pod_notices import PodNotices
from agent.cluster.trouble import Trouble
from agent.config.schema import Config
from agent.healing.boot_check import BootCheck
from agent.healing.healer import Healer
from agent.healing.loop import keep_healing
from agent.healing.restarts import Restarts
from agent.healing.surroundings import Surroundings
from agent.polling.sources import Sources
from agent.repair.examiner import Diagnostics
from agent.repair.machine import HostMachine
from agent.report.telemetry import Telemetry
from agent.warden import Warden
from detectors.plugin import plugin_variables


class HealingTask:
    def __init__(
        self,
        config: Config,
        host_root: Path,
        api: Api,
        copy: NodeCopy,
        warden: Warden,
        sources: Sources,
        telemetry: Telemetry,
        notices: PodNotices,
        save: Callable[[], None],
    ) -> None:
        def has_startup_taint() -> bool:
            taints = (copy.node or {}).get("spec", {}).get("taints", ())
            return any(taint["key"] == config.validation.startup_taint for taint in taints)

        machine = HostMachine(config, host_root, telemetry.owners, sources.paused_for_reset)
        cluster = Surroundings(api, copy, warden, config, notices, save, machine.obstacle_to_reset)
        variables = plugin_variables(host_root, warden.state.node)
        self.examiner = Diagnostics(config, host_root, telemetry, variables, warden.healing_due.set)
        self.restarts = Restarts(api, copy, warden, config, cluster.evictor, cluster.budget)
        self.boot_check = BootCheck(warden, config, self.examiner, has_startup_taint)
        self._healer = Healer(warden, config, cluster, machine, self.examiner)
        self._warden, self._interval = warden, config.repair.interval
        self._trouble = Trouble("heal the node", api.host, longest_delay=15.0)

    def run(self) -> None:
        ticks = self._healer.tick, self.boot_check.tick, self.restarts.tick
        keep_healing(self._warden, ticks, self._interval, self._trouble)
