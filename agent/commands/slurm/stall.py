"""Times a driver that hangs across runs, since no run is as long as the agent would wait."""

import time
from pathlib import Path

from agent.config.checks import CheckOverride
from agent.config.schema import Config
from agent.policy.checks import HUNG_CHECK
from agent.state.model import State
from detectors.finding import Kind

# Two stalls with a longer time between their runs may well be two workloads' doing.
_LONGEST_GAP_SECONDS = 660.0


class Stall:
    def __init__(self, folder: Path) -> None:
        """The files' times say when a run first found the driver stalled, and when one last did."""
        self._first = folder / "stalled-first"
        self._last = folder / "stalled-last"

    def judging_with(self, config: Config) -> Config:
        """Once it has lasted for the check's limit, one more missed poll is a fault."""
        check = config.policy().checks.get((Kind.NVML, HUNG_CHECK))
        seconds = self._seconds()
        if check is None or seconds is None or seconds < (check.limit or 0):
            return config
        own = config.checks.get(HUNG_CHECK, CheckOverride())
        at_once = own.model_copy(update={"limit": 0.0, "polls": 1})
        return config.model_copy(update={"checks": {**config.checks, HUNG_CHECK: at_once}})

    def note(self, state: State) -> None:
        view = state.live.views.get(Kind.NVML)
        if not (view and view.is_stalled):
            self._last.unlink(missing_ok=True)
            return
        if self._seconds() is None:
            self._first.touch()
        self._last.touch()

    def _seconds(self) -> float | None:
        """None unless the last run found it stalled, and that was lately."""
        try:
            first, last = self._first.stat().st_mtime, self._last.stat().st_mtime
        except FileNotFoundError:
            return None
        now = time.time()
        return now - first if abs(now - last) <= _LONGEST_GAP_SECONDS else None
