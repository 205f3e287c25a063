"""The machine's identity and clock, read under the host root."""

import time
from pathlib import Path

BOOT_ID = "proc/sys/kernel/random/boot_id"


def boot_id(host_root: Path) -> str:
    return (host_root / BOOT_ID).read_text(errors="replace").strip()


def uptime(host_root: Path) -> float:
    try:
        return float((host_root / "proc/uptime").read_text().split()[0])
    except (OSError, ValueError, IndexError):
        return time.monotonic()
