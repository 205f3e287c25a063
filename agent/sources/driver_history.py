"""What the polls so far say of the driver: has it just come up, and how long has it stalled."""

from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path

from agent.sources.probes import Attempt
from detectors.nvml.inventory import Inventory
from detectors.pci import BusGpu


class _Stage(Enum):
    AWAY = auto()
    # It answers, and lists none of the GPUs that are there.
    EMPTY = auto()
    UP = auto()


def is_stall(attempt: Attempt, known: Inventory) -> bool:
    """A driver that has never answered may only start too slowly, as without persistence mode."""
    return attempt.stuck or (attempt.missed and attempt.driver == known.driver)


class DriverHistory:
    """Not saved: two stalls with the agent down in between must not pass for one."""

    def __init__(self, host_root: Path) -> None:
        self._module = host_root / "sys/module/nvidia"
        self._stage = _Stage.UP
        self._stalled_since: float | None = None
        self.module_load = 0
        # The last poll found it a stage further, or found another driver. The boot grace restarts.
        self.is_back = False
        self.stalled_for = 0.0

    def take(
        self,
        attempt: Attempt,
        bus: Mapping[str, BusGpu] | None,
        known: Inventory,
        asked_at: float,
        now: float,
    ) -> None:
        if not is_stall(attempt, known):
            self._stalled_since = None
        elif self._stalled_since is None:
            self._stalled_since = asked_at
        self.stalled_for = 0.0 if self._stalled_since is None else now - self._stalled_since
        self.is_back = False
        if attempt.reading:
            has_cards = bus is None or not all(card.is_lent for card in bus.values())
            stage = _Stage.EMPTY if has_cards and not attempt.reading.gpus else _Stage.UP
            self.module_load = self._read_module_load()
            is_reloaded = known.module_load not in (0, self.module_load)
            is_replaced = known.driver not in ("", attempt.driver)
            self.is_back = stage is not self._stage or is_reloaded or is_replaced
            self._stage = stage
        elif attempt.driver_absent or not known.driver:
            self._stage = _Stage.AWAY

    def pause(self) -> None:
        self._stage = _Stage.AWAY
        self._stalled_since = None

    def _read_module_load(self) -> int:
        """sysfs gives the module's folder a new inode at each load, even one between two polls."""
        try:
            return self._module.stat().st_ino
        except OSError:
            return 0
