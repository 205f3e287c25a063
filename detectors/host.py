"""The machine's identity, clock and files, read under the host root."""

import io
import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

BOOT_ID = "proc/sys/kernel/random/boot_id"
# Columns of /proc/net/dev.
_BYTES_RECEIVED, _BYTES_SENT = 0, 8


def boot_id(host_root: Path) -> str:
    return (host_root / BOOT_ID).read_text(errors="replace").strip()


def uptime(host_root: Path) -> float:
    try:
        return float((host_root / "proc/uptime").read_text().split()[0])
    except (OSError, ValueError, IndexError):
        return time.monotonic()


def uptime_clock(host_root: Path) -> Callable[[], float]:
    offset = uptime(host_root) - time.monotonic()
    return lambda: time.monotonic() + offset


def is_bare_metal(host_root: Path) -> bool:
    """False where it cannot be told, as on Arm, whose processors have no flag for a hypervisor."""
    # A guest that is given GPUs may have had that flag hidden.
    if attribute(host_root / "sys/class/dmi/id/sys_vendor") == "QEMU":
        return False
    with suppress(OSError), (host_root / "proc/cpuinfo").open(errors="replace") as lines:
        for line in lines:
            if line.startswith("flags"):
                return "hypervisor" not in line
    return False


def attribute(path: Path | str) -> str:
    """A one-line file of sysfs or procfs. Empty if it cannot be read, as when its device goes."""
    try:
        # Polls read many, and a buffered text file costs several times as much.
        with io.FileIO(path) as file:
            return file.readall().decode(errors="replace").strip()
    except OSError:
        return ""


def open_files(process: Path) -> list[str]:
    """What the descriptors of a process, given by its folder in procfs, lead to."""
    paths = []
    with suppress(OSError), os.scandir(process / "fd") as descriptors:
        for descriptor in descriptors:
            with suppress(OSError):
                paths.append(os.readlink(descriptor))  # noqa: PTH115
    return paths


def bytes_moved(host_root: Path, pid: int) -> int:
    """What a process has read and written so far. 0 if it has gone."""
    counts = re.findall(r"^[rw]char: (\d+)", attribute(host_root / f"proc/{pid}/io"), re.MULTILINE)
    return sum(map(int, counts))


def bytes_over_network(host_root: Path, pid: int) -> int:
    """What the interfaces of a process's pod have carried so far, which `bytes_moved` can miss.

    0 if it has gone, or is on the host's network, whose traffic may be anyone's.
    """
    with suppress(OSError):
        if (host_root / f"proc/{pid}/ns/net").samefile(host_root / "proc/1/ns/net"):
            return 0
    total = 0
    for line in attribute(host_root / f"proc/{pid}/net/dev").splitlines():
        name, _, counters = line.rpartition(":")
        if name and name.strip() != "lo":
            columns = counters.split()
            total += int(columns[_BYTES_RECEIVED]) + int(columns[_BYTES_SENT])
    return total
