"""What `diag` and `check --load` share: when they may load the GPUs, and how they stop."""

import atexit
import os
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent.commands.node import readings
from agent.runtime.errors import UserError
from agent.state.healing import VALIDATION
from detectors.text import printable


def refuse_to_disturb(status: Mapping[str, Any] | None, is_long: bool, force: bool) -> None:
    """`status` is that of the agent, if one runs here."""
    if not status:
        return
    if why := readings.why_to_keep_off(status):
        raise UserError(f"{why} Try again afterwards.")
    is_validating = status["healing"] and status["healing"]["step"] in VALIDATION
    if is_validating or status.get("testing") or (status.get("burn_in") and not status["healing"]):
        raise UserError("The agent is validating the node itself. See 'gpuwarden status'.")
    is_out = status["isolated"] and status["mode"] != "observe"
    if is_long and not (is_out or force):
        raise UserError(
            "The node is in service, so a pod could start on a GPU under test. First run "
            f"'gpuwarden maintenance {status['node']}', or give --force."
        )


def stop_with_the_terminal() -> None:
    """A test would otherwise go on in its own process, or in DCGM's engine."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, _interrupt)


def _interrupt(*_: object) -> None:
    atexit.register(_stop_children)
    raise KeyboardInterrupt


def _stop_children() -> None:
    """A program that was just being started when the signal came is known only to the kernel."""
    for listing in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            for pid in listing.read_text().split():
                os.kill(int(pid), signal.SIGTERM)


def tell(progress: str) -> None:
    print(printable(progress, 300), file=sys.stderr, flush=True)
