"""This boot's kernel messages, as the host's journal kept them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class JournalUnavailable(Exception):
    pass


class Entry(NamedTuple):
    microseconds: int
    message: str
    from_userspace: bool


class KernelJournal:
    """Reads on from just after the kernel timestamp `after`. Close it: it maps the files.

    It calls the reader's underscore methods, which fetch one field where `get_next` converts all.
    """

    def __init__(self, host_root: Path, boot_id: str, after: int | None) -> None:
        try:
            from systemd import journal
        except ImportError:
            raise JournalUnavailable("systemd-python is not installed") from None
        try:
            self._reader = journal.Reader(flags=journal.OS_ROOT, path=str(host_root.resolve()))
            # The kernel transport is the only one that a workload cannot write to.
            self._reader.add_match(_TRANSPORT="kernel", _BOOT_ID=boot_id.replace("-", ""))
            self._seek(after)
        except (OSError, ValueError) as error:
            raise JournalUnavailable(f"the journal cannot be opened: {error}") from None

    def entries(self) -> Iterator[Entry]:
        """Those written so far."""
        try:
            while self._reader._next():
                message = self._field("MESSAGE")
                from_userspace = self._field("SYSLOG_FACILITY") not in ("", "0")
                # journald takes the first word of a line from user space for the program's name.
                if from_userspace and (name := self._field("SYSLOG_IDENTIFIER")):
                    message = message if name == "kernel" else f"{name}: {message}"
                yield Entry(self._timestamp(), message, from_userspace)
        except OSError as error:
            raise JournalUnavailable(f"the journal cannot be read: {error}") from None

    def wait(self, seconds: float) -> None:
        try:
            self._reader.wait(seconds)
        except OSError as error:
            raise JournalUnavailable(f"the journal cannot be followed: {error}") from None

    def close(self) -> None:
        self._reader.close()

    def _seek(self, after: int | None) -> None:
        self._reader.seek_tail()
        if not self._reader._previous():
            self.close()
            raise JournalUnavailable("the journal holds no kernel message of this boot")
        # The journal seeks by its own clock, which drifts from the kernel's, so walk back instead.
        while after is not None:
            if self._timestamp() <= after:
                return
            if not self._reader._previous():
                break
        self._reader.seek_head()

    def _timestamp(self) -> int:
        stamp = self._field("_SOURCE_MONOTONIC_TIMESTAMP")
        return int(stamp if stamp.isdecimal() else self._reader._get_monotonic()[0])

    def _field(self, name: str) -> str:
        try:
            return str(self._reader._get(name).decode(errors="replace"))
        except KeyError:
            return ""
