"""The agent's side of a probe: one child at a time, and no wait without a deadline."""

import fcntl
import os
import pickle
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from detectors.probe.protocol import LENGTH_BYTES, Failure

# SIGKILL is not among them: that is the kernel out of memory, or a person.
_CRASHES = (signal.SIGSEGV, signal.SIGBUS, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
_EXIT_SECONDS = 1.0
_STUCK = "an earlier probe is stuck in the driver and cannot be killed"


class ProbeError(Exception):
    """The probe gave no reading."""


class MissedPollError(ProbeError):
    """It hung or crashed, which is the library's doing."""


class CrashError(MissedPollError):
    """Unlike a hang, no workload explains it."""


class StuckError(MissedPollError):
    """The last one is still inside a call. A driver that is only slow lets it go."""


class Probe:
    """Belongs to one thread, and its child ends with that thread."""

    def __init__(self, module: str, lock_file: Path) -> None:
        self._module = module
        self._lock_file = lock_file
        self._arguments: tuple[str, ...] = ()
        self._child: subprocess.Popen[bytes] | None = None
        self._link: socket.socket | None = None

    def ask(self, arguments: tuple[str, ...], timeout: float) -> object:
        """Other arguments than last time get a new child: a process cannot swap its library."""
        if arguments != self._arguments or (self._child and self._child.poll() is not None):
            self.stop()
        link = self._link or self._start(arguments)
        deadline = time.monotonic() + timeout
        try:
            link.sendall(b"?")
            length = int.from_bytes(_receive(link, LENGTH_BYTES, deadline))
            answer = pickle.loads(_receive(link, length, deadline))
        except TimeoutError:
            self.stop()
            raise MissedPollError(f"no answer within {timeout:g} s") from None
        except (OSError, EOFError):
            raise self._death() from None
        if isinstance(answer, Failure):
            raise ProbeError(f"the probe failed with {answer.message}")
        return answer

    def stop(self) -> None:
        if self._link and self._child:
            self._link.close()
            self._link = None
            self._child.kill()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(_EXIT_SECONDS)

    def _death(self) -> ProbeError:
        self.stop()
        code = self._child.returncode if self._child else None
        if code and -code in _CRASHES:
            return CrashError(f"the library crashed with {signal.Signals(-code).name}")
        return ProbeError(f"the probe ended with status {code}")

    def _start(self, arguments: tuple[str, ...]) -> socket.socket:
        if self._child and self._child.poll() is None:
            raise StuckError(_STUCK)
        try:
            with _sole_claim(self._lock_file) as claim:
                ours, theirs = socket.socketpair()
                own = self._module, str(os.getpid()), str(theirs.fileno())
                with theirs:
                    self._child = subprocess.Popen(
                        [sys.executable, "-Pm", *own, *arguments],
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                        pass_fds=(theirs.fileno(), *claim),
                        start_new_session=True,
                    )
        except OSError as error:
            raise ProbeError(f"cannot start the probe: {error.strerror}") from None
        self._arguments = arguments
        self._link = ours
        return ours


@contextmanager
def _sole_claim(lock_file: Path) -> Iterator[tuple[int, ...]]:
    """A lock for the child to inherit, so that a restarted agent too finds it stuck."""
    try:
        lock = os.open(lock_file, os.O_RDONLY | os.O_CREAT, 0o600)
    except OSError:
        yield ()  # A failing disk must not blind the agent.
        return
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StuckError(_STUCK) from None
        yield (lock,)
    finally:
        os.close(lock)


def _receive(link: socket.socket, length: int, deadline: float) -> bytes:
    data = b""
    while len(data) < length:
        link.settimeout(max(deadline - time.monotonic(), 0.001))
        if not (part := link.recv(length - len(data))):
            raise EOFError
        data += part
    return data
