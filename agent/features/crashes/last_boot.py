"""What an earlier boot has left behind: in the host's journal, in wtmp and in pstore.

The journal knows of an orderly shutdown. Where it does not outlast a boot, as on Red Hat's systems,
wtmp usually does. The journal seldom gets a panic, which pstore keeps if the machine has a place
for it.
"""

import os
import re
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from detectors.text import printable

# systemd moves the records from the first folder to the second.
_PSTORE_FOLDERS = "sys/fs/pstore", "var/lib/systemd/pstore"
_PSTORE_LINE = re.compile(r"^(?:<\d+>)?\[ *(\d+\.\d+)\](?:\[ *[TC]\d+\])? (.*)$", re.MULTILINE)
# From a record's id to its time, before which only x86 has no padding.
_TO_WTMP_TIME = 300 if os.uname().machine == "x86_64" else 304
_WTMP_MARK = re.compile(rb"~~[\0 ]{2}(reboot|shutdown)\0")
_WTMP_TAIL_BYTES = 1 << 20
_MOST_LINES = 500
# What came longer than this before the end is unlikely to have caused it.
_LAST_WORDS_SECONDS = 120.0
# A soft reboot goes through a shutdown too, and keeps the boot id.
_LONGEST_SHUTDOWN_SECONDS = 1800.0
# systemd's ids for "System is powering down" and "Journal stopped".
_SHUTDOWN_ID, _JOURNAL_STOPPED_ID = (
    "98268866d1d54a499c4e98921d93bc40",
    "d93fb3c9c24d451a97cea615ce59c00b",
)
# A workload cannot forge the fields that begin with an underscore.
_SIGNS_OF_SHUTDOWN = (
    {"_PID": "1", "UNIT": "shutdown.target"},
    {"_UID": "0", "MESSAGE_ID": _SHUTDOWN_ID},
)


@dataclass(frozen=True, slots=True)
class LastBoot:
    # The end of the kernel log: the seconds since boot of each message, and its text.
    log: list[tuple[float, str]] = field(default_factory=list)
    # The uptime at which it ended, and the Unix times of the journal's last entry and of the panic.
    uptime: float = 0.0
    last_entry_at: float = 0.0
    panic_at: float = 0.0
    # None if nothing on the host tells.
    was_shut_down: bool | None = None

    @property
    def last_words(self) -> list[str]:
        return [text for at, text in self.log if self.uptime - at <= _LAST_WORDS_SECONDS]

    def as_dmesg(self) -> str:
        return "".join(f"[{at:12.6f}] {text}\n" for at, text in self.log)


def read_last_boot(host_root: Path, boot_id: str, alive_at: float) -> LastBoot:
    """`alive_at` is a time at which it still ran. pstore does not say whose its records are."""
    journal = _from_journal(host_root, boot_id)
    panic, panic_at = _from_pstore(host_root, alive_at)
    if panic:
        earlier = [line for line in journal.log if line[0] < panic[0][0]]
        log = (earlier + panic)[-_MOST_LINES:]
        was_shut_down = bool(journal.was_shut_down)
        return LastBoot(log, log[-1][0], journal.last_entry_at, panic_at, was_shut_down)
    if journal.was_shut_down is None:
        return replace(journal, was_shut_down=_shutdown_in_wtmp(host_root, alive_at))
    return journal


def _shutdown_in_wtmp(host_root: Path, alive_at: float) -> bool | None:
    """Whether a shutdown came next, and not a boot. None if the host keeps no such records."""
    try:
        with (host_root / "var/log/wtmp").open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _WTMP_TAIL_BYTES))
            records = file.read()
    except OSError:
        return None
    outlasts_a_boot = False
    for mark in _WTMP_MARK.finditer(records):
        place = mark.start() + _TO_WTMP_TIME
        is_shutdown = mark[1] == b"shutdown"
        if int.from_bytes(records[place : place + 4], "little") >= int(alive_at):
            return is_shutdown if is_shutdown or outlasts_a_boot else None
        # If the mark before is a shutdown, that is from the making of the host's image.
        outlasts_a_boot = not is_shutdown
    return None


def _from_pstore(host_root: Path, since: float) -> tuple[list[tuple[float, str]], float]:
    """A dump comes in parts, the last lines first, and may be there twice. Also gives its time."""
    lines: dict[tuple[float, str], None] = {}
    times = []
    for folder in _PSTORE_FOLDERS:
        with suppress(OSError):
            for path in (host_root / folder).rglob("dmesg*"):
                if path.is_file() and (saved_at := path.stat().st_mtime) >= since - 5:
                    times.append(saved_at)
                    found = _PSTORE_LINE.findall(path.read_text(errors="replace"))
                    lines |= dict.fromkeys((float(at), printable(text, 1024)) for at, text in found)
    return sorted(lines, key=lambda line: line[0]), min(times, default=0.0)


def _from_journal(host_root: Path, boot_id: str) -> LastBoot:
    """Empty where the journal does not outlast a boot."""
    with suppress(ImportError, OSError, ValueError):
        from systemd import journal  # Only after a crash.

        with closing(
            journal.Reader(flags=journal.OS_ROOT, path=str(host_root.resolve()))
        ) as reader:
            return _read(reader, boot_id.replace("-", ""))
    return LastBoot()


def _read(reader: Any, boot_id: str) -> LastBoot:
    def last(count: int, **fields: str) -> list[dict[str, Any]]:
        reader.flush_matches()
        reader.add_match(_BOOT_ID=boot_id, **fields)
        reader.seek_tail()
        found: list[dict[str, Any]] = []
        while len(found) < count and (entry := reader.get_previous()):
            found.append(entry)
        return found[::-1]

    if not (ends := last(1)):
        return LastBoot()
    end = ends[0]
    signs = [entry for sign in _SIGNS_OF_SHUTDOWN for entry in last(1, **sign)]
    signs += [e for e in last(1, _UID="0", MESSAGE_ID=_JOURNAL_STOPPED_ID) if e == end]
    was_shut_down = any(_uptime(end) - _uptime(e) < _LONGEST_SHUTDOWN_SECONDS for e in signs)
    kernel = last(_MOST_LINES, _TRANSPORT="kernel")
    log = [(_uptime(entry), _message(entry)) for entry in kernel]
    last_entry_at = end["__REALTIME_TIMESTAMP"].timestamp()
    return LastBoot(log, _uptime(end), last_entry_at, was_shut_down=was_shut_down)


def _uptime(entry: dict[str, Any]) -> float:
    return float(entry["__MONOTONIC_TIMESTAMP"][0].total_seconds())


def _message(entry: dict[str, Any]) -> str:
    return printable(str(entry.get("MESSAGE", "")), 1024)
