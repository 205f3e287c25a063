"""Builds the pollers that the config calls for."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from agent.config.schema import Config
from agent.polling.dcgm import DcgmSource
from agent.polling.holds import hold_reason
from agent.polling.network import NetworkSource
from agent.polling.nvml import NvmlSource
from agent.polling.plugins import PluginSource
from agent.polling.poller import Poller, Source
from agent.report.metrics import Metrics
from agent.report.telemetry import Telemetry
from agent.sight import View, Vision
from agent.warden import Warden


class Sources:
    def __init__(
        self,
        config: Config,
        host_root: Path,
        state_dir: Path,
        warden: Warden,
        metrics: Metrics,
        telemetry: Telemetry,
        node: Callable[[], Mapping[str, Any] | None],
    ) -> None:
        self._node = node
        shared = host_root, state_dir, warden, telemetry
        of_gpus: list[Source] = []
        self._others: list[Source] = [PluginSource(p, host_root, warden) for p in config.plugins]
        if config.nvml.enabled:
            of_gpus.append(NvmlSource(config.nvml, *shared, self._offered))
        else:
            warden.lookout.sees(NvmlSource.name, View(Vision.OFF, "nvml.enabled is false."))
        if config.dcgm.address:
            of_gpus.append(DcgmSource(config.dcgm, *shared))
        else:
            why = "The health watches are not running: dcgm.address is not set."
            warden.lookout.sees(DcgmSource.name, View(Vision.OFF, why))
        if config.network.enabled:
            self._others.append(NetworkSource(config.network, host_root, warden))
        else:
            warden.lookout.sees(NetworkSource.name, View(Vision.OFF, "network.enabled is false."))
        self.pollers = {s.name: Poller(s, warden, metrics, self._hold) for s in of_gpus}
        self._of_gpus = list(self.pollers.values())
        self._is_resetting = False
        self.pollers |= {s.name: Poller(s, warden, metrics) for s in self._others}

    def stop(self) -> None:
        """The probes end with the agent by themselves. A plugin would not."""
        for source in self._others:
            source.release()

    @contextmanager
    def paused_for_reset(self) -> Iterator[None]:
        """Ending the probes is the one sure way to let go of the GPUs."""
        self._is_resetting = True
        try:
            for poller in self._of_gpus:
                poller.let_go()
            yield
        finally:
            self._is_resetting = False
            for poller in self._of_gpus:
                poller.wake()

    def _hold(self) -> str | None:
        if self._is_resetting:
            return "a GPU is being reset"
        return hold_reason((self._node() or {}).get("metadata", {}).get("labels") or {})

    def _offered(self) -> tuple[int, int]:
        status = (self._node() or {}).get("status", {})
        capacity, allocatable = (
            status.get(kind, {}).get("nvidia.com/gpu", "0") for kind in ("capacity", "allocatable")
        )
        is_plain = capacity.isdecimal() and allocatable.isdecimal()
        return (int(capacity), int(allocatable)) if is_plain else (0, 0)
