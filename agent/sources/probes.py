"""One question to NVML or to DCGM, with whatever goes wrong put into words."""

from dataclasses import dataclass
from pathlib import Path

from agent.config.sources import Dcgm, Nvml
from detectors.dcgm.reading import DcgmHealth
from detectors.nvml.driver import DriverFinder
from detectors.nvml.fabric import uses_partitions
from detectors.nvml.reading import LOST, NO_DRIVER, Error, Reading
from detectors.probe.parent import CrashError, MissedPollError, Probe, ProbeError, StuckError


@dataclass(frozen=True, slots=True)
class Attempt:
    """How asking the driver went."""

    reading: Reading | None = None
    driver: str = ""
    problem: str | None = None
    missed: bool = False
    driver_absent: bool = False
    lost: str | None = None
    crashed: bool = False
    stuck: bool = False
    # Fabric Manager connects a GPU only while a partition with it is active.
    partitioned: bool = False


class NvmlProbe:
    def __init__(self, settings: Nvml, host_root: Path, lock_file: Path) -> None:
        self._timeout = settings.timeout
        self._finder = DriverFinder(host_root, settings.driver_root)
        self._probe = Probe("detectors.nvml.reader", lock_file)
        self.stop = self._probe.stop

    def ask(self) -> Attempt:
        if not (library := self._finder.find()):
            self._probe.stop()
            problem = (
                f"No driver in the host's {', '.join(self._finder.roots)}. "
                "Install one, or name its folder in nvml.driver_root."
            )
            return Attempt(problem=problem, driver_absent=True)
        driver = library.fingerprint
        try:
            reading = self._probe.ask((str(library.path), driver), self._timeout)
        except ProbeError as error:
            missed, crashed = isinstance(error, MissedPollError), isinstance(error, CrashError)
            stuck = isinstance(error, StuckError)
            return Attempt(None, driver, f"{error}.", missed, crashed=crashed, stuck=stuck)
        assert isinstance(reading, Reading)
        if reading.holds_device or reading.error == Error.VERSION_MISMATCH:
            self._probe.stop()
        if {gpu.error for gpu in reading.gpus} == {Error.TIMEOUT}:
            return Attempt(None, driver, "the calls to every GPU time out.", missed=True)
        if reading.error is None:
            return Attempt(reading, driver, partitioned=uses_partitions(library.root))
        problem = f"{library.path} does not start: {reading.problem.rstrip('.')}."
        lost = LOST.get(reading.error)
        return Attempt(None, driver, problem, driver_absent=reading.error in NO_DRIVER, lost=lost)


class DcgmProbe:
    """Not NVML's process: an engine that hangs must not be taken for a driver that does."""

    def __init__(self, settings: Dcgm, host_root: Path, lock_file: Path) -> None:
        self._timeout = settings.timeout
        self._arguments = settings.address or "", str(host_root), settings.bindings or ""
        self._probe = Probe("detectors.dcgm.reader", lock_file)
        self.stop = self._probe.stop

    def ask(self, own_uuids: set[str | None]) -> DcgmHealth:
        try:
            health = self._probe.ask(self._arguments, self._timeout)
        except ProbeError as error:
            return DcgmHealth(problem=str(error))
        assert isinstance(health, DcgmHealth)
        # Like machines have like addresses, so only the UUIDs tell.
        if any(own_uuids) and health.gpus and own_uuids.isdisjoint(health.gpus.values()):
            why = "none of its GPUs is one that NVML lists here"
            return DcgmHealth(problem=f"{self._arguments[0]} is another node's engine: {why}")
        return health
