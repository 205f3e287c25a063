"""Runs a site's own check. As for node-problem-detector, exit 0 is well and 1 is a problem."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from detectors.sweep import PASS
from detectors.text import printable

MAX_OUTPUT = 64 * 1024
_LONGEST_MESSAGE = 200
# How soon an exit is noticed while something that the plugin started keeps its output open.
_EXIT_POLL_SECONDS = 0.05
_KILL_SECONDS = 1.0


class NoVerdictError(Exception):
    """The plugin said neither well nor unwell."""


class Plugin:
    def __init__(self, command: Sequence[str], timeout: float, variables: Mapping[str, str]):
        self._command = command
        self._timeout = timeout
        self._variables = variables
        self._child: subprocess.Popen[bytes] | None = None

    def run(self) -> str:
        """What is wrong, or PASS."""
        if self._child and self._child.poll() is None:
            raise NoVerdictError("its last run is stuck and cannot be killed")
        try:
            child = self._child = subprocess.Popen(
                self._command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **self._variables},
                start_new_session=True,
            )
        except OSError as error:
            raise NoVerdictError(f"cannot run {self._command[0]}: {error.strerror}") from None
        try:
            output = self._output(child)
        finally:
            self.kill()
            with suppress(subprocess.TimeoutExpired):
                child.wait(_KILL_SECONDS)
            for pipe in filter(None, (child.stdout, child.stderr)):
                pipe.close()
        message = printable(" ".join(output.decode(errors="replace").split()), _LONGEST_MESSAGE)
        if child.returncode == 0:
            return PASS
        if child.returncode == 1:
            return message or "it exited with status 1"
        code = child.returncode
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        raise NoVerdictError(f"it {ending}" + (f": {message}" if message else ""))

    def kill(self) -> None:
        """Ends a run, and whatever it has started."""
        # Once the child has been waited for, its number may be another's.
        if (child := self._child) and child.returncode is None:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)

    def _output(self, child: subprocess.Popen[bytes]) -> bytes:
        """Waits for the exit, and returns stdout or else stderr."""
        deadline = time.monotonic() + self._timeout
        outputs = {pipe.fileno(): b"" for pipe in (child.stdout, child.stderr) if pipe}
        with selectors.DefaultSelector() as selector:
            for descriptor in outputs:
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                exited = os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
                for key, _ in selector.select(0 if exited else _EXIT_POLL_SECONDS):
                    outputs[key.fd] += (part := os.read(key.fd, MAX_OUTPUT))
                    if not part:
                        selector.unregister(key.fd)
                if sum(map(len, outputs.values())) > MAX_OUTPUT:
                    raise NoVerdictError(f"it printed more than {MAX_OUTPUT // 1024} KiB")
                if exited:
                    return next((text for text in outputs.values() if text.strip()), b"")
                if time.monotonic() > deadline:
                    raise NoVerdictError(f"it did not finish within {self._timeout:g} s")
