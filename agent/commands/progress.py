"""Shows on stderr how far a long read has got."""

import io
import os
import stat
import sys
import time

from detectors.text import printable

_MEGABYTE = 1e6
# Anything smaller is over before a progress line could be read.
_QUIET_BYTES = 32 * _MEGABYTE
_REDRAW_SECONDS = 0.2
# Into a pipe or a CI log, where every update is a line of its own.
_LINE_SECONDS = 5.0


class ProgressReader(io.RawIOBase):
    def __init__(self, file: io.FileIO, name: str) -> None:
        self._file = file
        self._name = printable(name, 50)
        status = os.fstat(file.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        self._done = 0
        self._terminal = sys.stderr.isatty()
        self._started = time.monotonic()
        self._shown_at: float | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._file.readinto(buffer) or 0
        self._done += count
        now = time.monotonic()
        if self._shown_at is None:
            # A small compressed file can take long too.
            due = self._done > _QUIET_BYTES or (now - self._started > 2 and self._size > 0)
        else:
            due = now - self._shown_at > (_REDRAW_SECONDS if self._terminal else _LINE_SECONDS)
        if due:
            self._shown_at = now
            share = f" ({min(self._done / self._size, 1):.0%})" if self._size else ""
            text = f"Reading {self._name}: {self._done / _MEGABYTE:,.0f} MB{share}"
            sys.stderr.write(f"\r{text}\x1b[K" if self._terminal else f"{text}\n")
            sys.stderr.flush()
        return count

    def close(self) -> None:
        if self._shown_at is not None and self._terminal and not self.closed:
            sys.stderr.write("\r\x1b[K")
            sys.stderr.flush()
        super().close()
