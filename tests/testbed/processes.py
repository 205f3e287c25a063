"""Child processes that end with their parent, and waiting on a condition."""

import atexit
import os
import socket
import subprocess
import time
from contextlib import suppress
from functools import cache
from itertools import cycle
from pathlib import Path

AS_ROOT = ("unshare", *([] if os.geteuid() == 0 else ["--map-root-user"]))
# Put before a command, it lets that mount what no other process sees.
OWN_MOUNTS = (*AS_ROOT, "--mount")
# Below the kernel's own range, where any connection could take a port before its server starts.
_PORT_BLOCKS = range(12000, 32000, 1000)


def _bound(port):
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError:
        return None


@cache
def _own_ports():
    """Holding a block's first port keeps the other workers out of that block."""
    claim = next(filter(None, map(_bound, _PORT_BLOCKS)))
    atexit.register(claim.close)
    first = claim.getsockname()[1]
    return cycle(range(first + 1, first + _PORT_BLOCKS.step))


def free_port():
    with next(filter(None, map(_bound, _own_ports()))) as probe:
        return probe.getsockname()[1]


def is_running(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return bool(Path(f"/proc/{pid}/cmdline").read_bytes())
    return False


def wait_until(check, what="the condition", timeout=30.0):
    """Returns the first true value of `check`."""
    began = time.monotonic()
    while not (value := check()):
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"waited {timeout:g} s for {what() if callable(what) else what}")
        # Most checks ask a server, so a long wait asks less often.
        time.sleep(min(0.02 + waited / 50, 0.1))
    return value


class Process:
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("ab") as output:
            # In its own session, so that Ctrl-C reaches only the parent, which stops it in order.
            self._child = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                **options,
            )
        self.pid = self._child.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def exit_code(self):
        return self._child.poll()

    def wait_until(self, check, what, timeout=60.0):
        """Like `wait_until`, but a process that has died fails at once, with its output."""

        def checked():
            if self.exit_code is not None:
                raise RuntimeError(f"exit {self.exit_code} before {what}:\n{self.output[-3000:]}")
            return check()

        return wait_until(
            checked,
            lambda: f"{what() if callable(what) else what}:\n{self.output[-3000:]}",
            timeout,
        )

    def signal(self, number):
        self._child.send_signal(number)

    def terminate(self):
        self._child.terminate()
        return self._child.wait(30)

    def kill(self):
        self._child.kill()
        self._child.wait()
