"""Time and peak memory of `gpuwarden scan` on logs of two sizes, beside `grep -c NVRM`."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

from tests.testbed import driver
from tests.testbed.node import GPUWARDEN

NOISE = (
    "Dec  2 10:43:35 gpu-a kernel: [240314.528856] cni0: port 7(veth3c1f) entered disabled state\n"
)
XID = f"Dec  2 10:43:36 gpu-a kernel: [240315.000001] {driver.xid(13, pid=4242)}\n"
MEGABYTE = (NOISE * (10**6 // len(NOISE)) + XID).encode()


def run(*command):
    began = time.perf_counter()
    # Into a pipe: GNU grep stops at the first match when it writes to /dev/null.
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command[0]} failed")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory(prefix="gpuwarden-bench-") as directory:
        log = Path(directory) / "kern.log"
        for megabytes in (100, 1000):
            with log.open("wb") as file:
                file.writelines(MEGABYTE for _ in range(megabytes))
                os.fsync(file.fileno())
            grep, _ = min(run("grep", "-c", "NVRM", log) for _ in range(3))
            seconds, peak = min(run(GPUWARDEN, "scan", log) for _ in range(3))
            print(
                f"scan {megabytes:>4} MB: {seconds:.2f} s, {peak:.0f} MiB peak; grep {grep:.2f} s"
            )


if __name__ == "__main__":
    main()
