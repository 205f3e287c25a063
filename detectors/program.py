"""Runs another program with a deadline and a limit on its output, and leaves nothing behind."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from detectors.text import printable

_LONGEST_MESSAGE = 200
# How soon an exit is noticed while something that the program started keeps its output open.
_EXIT_POLL_SECONDS = 0.05
_KILL_SECONDS = 1.0


class ProgramError(Exception):
    """It did not run to its end, or did not end well."""

    def __init__(self, what: str, output: str = "") -> None:
        super().__init__(f"{what}: {output}" if output else what)
        self.what = what


class TimeIsUp(ProgramError):
    pass


@dataclass(frozen=True, slots=True)
class Done:
    status: int
    stdout: str
    stderr: str

    @property
    def message(self) -> str:
        return printable(" ".join(self.stdout.split() or self.stderr.split()), _LONGEST_MESSAGE)

    def check(self) -> Self:
        if not (code := self.status):
            return self
        ending = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        raise ProgramError(f"it {ending}", self.message)


class Program:
    """One run at a time, even if the last is stuck in the driver and cannot be killed."""

    def __init__(self, stop_seconds: float = 0.0) -> None:
        """A run that is cut short gets that long between SIGTERM and SIGKILL."""
        self._stop_seconds = stop_seconds
        self._child: subprocess.Popen[bytes] | None = None
        self._is_cancelled = False

    def run(
        self,
        command: Sequence[str],
        timeout: float,
        variables: Mapping[str, str],
        max_output: int = 64 * 1024,
    ) -> Done:
        if self._is_cancelled:
            raise ProgramError("it was cancelled")
        if self._child and self._child.poll() is None:
            raise ProgramError("its last run is stuck and cannot be killed")
        try:
            child = self._child = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**os.environ, **variables},
                start_new_session=True,
            )
        except OSError as error:
            raise ProgramError(f"cannot run {command[0]}: {error.strerror}") from None
        try:
            # A cancel during the start found no child to signal.
            if self._is_cancelled:
                self.cancel()
            stdout, stderr = self._output(child, timeout, max_output)
        finally:
            self._end(child)
        return Done(child.returncode, stdout, stderr)

    def cancel(self) -> None:
        """From any thread. It ends the present run, and refuses later ones."""
        self._is_cancelled = True
        self._signal(signal.SIGTERM if self._stop_seconds else signal.SIGKILL)

    def _signal(self, number: int) -> None:
        # Once the child has been waited for, its number may be another's.
        if (child := self._child) and child.returncode is None:
            with suppress(OSError):
                os.killpg(child.pid, number)

    def _end(self, child: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + self._stop_seconds
        if not self._is_cancelled:
            self._signal(signal.SIGTERM)
        while time.monotonic() < deadline and not _has_exited(child):
            time.sleep(_EXIT_POLL_SECONDS)
        self._signal(signal.SIGKILL)
        with suppress(subprocess.TimeoutExpired):
            child.wait(_KILL_SECONDS)
        for pipe in filter(None, (child.stdout, child.stderr)):
            pipe.close()

    def _output(self, child: subprocess.Popen[bytes], timeout: float, most: int) -> list[str]:
        deadline = time.monotonic() + timeout
        outputs = {pipe.fileno(): b"" for pipe in (child.stdout, child.stderr) if pipe}
        with selectors.DefaultSelector() as selector:
            for descriptor in outputs:
                selector.register(descriptor, selectors.EVENT_READ)
            while True:
                exited = _has_exited(child)
                for key, _ in selector.select(0 if exited else _EXIT_POLL_SECONDS):
                    outputs[key.fd] += (part := os.read(key.fd, 1 << 20))
                    if not part:
                        selector.unregister(key.fd)
                if sum(map(len, outputs.values())) > most:
                    raise ProgramError(f"it printed more than {most // 1024} KiB")
                if exited:
                    return [text.decode(errors="replace") for text in outputs.values()]
                if self._is_cancelled:
                    raise ProgramError("it was cancelled")
                if time.monotonic() > deadline:
                    raise TimeIsUp(f"it did not finish within {timeout:g} s")


def _has_exited(child: subprocess.Popen[bytes]) -> bool:
    """Without waiting for it, so that its process group can still be signalled."""
    return os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
