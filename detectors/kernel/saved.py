"""Findings in a saved log, with where and when each was logged."""

import io
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from detectors.finding import Finding, Sighting
from detectors.kernel.dates import clock_time, unix_time
from detectors.kernel.decoding import UnreadableLog, looks_binary, text_blocks
from detectors.kernel.messages import MessageParser
from detectors.kernel.saved_line import entries
from detectors.kernel.searching import count_lines, find
from detectors.kernel.wrappers import Unwrapped
from detectors.text import printable

# Longer than a process's name, with which a segfault's message begins.
_BOOT = re.compile(r"Linux version \d+\.\d")
_MARKERS = (b"NVRM", b"Xid", b"Linux version ")
_LOOKS_LIKE_A_FAULT = re.compile(r"Xid \(|fallen off the bus")
# In the journal's export and pretty JSON, and in dmesg -J, each field has a line of its own.
_MESSAGE_FIELD = (b"MESSAGE=", b'"MESSAGE"', b'"msg"')
_ENTRY_END = re.compile(rb"\n\n|\n *\}|\n\w{3} \d{4}-")
_ENTRY_REACH = 1024


@dataclass(frozen=True, slots=True)
class Located:
    sighting: Sighting
    line: int | None = None
    # The time as the log prints it, and since boot.
    date: str | None = None
    uptime: float | None = None
    # How many times the log has shown the machine starting.
    boots: int = 0


@dataclass(slots=True)
class Counts:
    """What the logs held besides findings."""

    lines: int = 0
    boots: int = 0
    # Lines that hold a GPU error inside some other message.
    quoted: int = 0
    first_quoted_line: int | None = None


class SavedLogReader:
    """Reads one machine's logs, one after another."""

    def __init__(self, parser: MessageParser, kernel_only: bool) -> None:
        self._parser = parser
        self._kernel_only = kernel_only
        self._now = int(time.time())
        self._tail = b""
        self._clock = 0.0
        # Learnt from a line that has both, it puts dates and uptimes on one clock.
        self._booted_at = 0.0
        self.counts = Counts()

    def read(self, source: io.BufferedIOBase) -> Iterator[Located]:
        lines_before = self.counts.lines
        binary, found = None, False
        for block in text_blocks(source):
            if binary is None and block:
                binary = looks_binary(block)
            for line, fields in self._candidates(block):
                number = self.counts.lines - lines_before + 1
                for located in self._in_line(line, number, fields):
                    found = True
                    yield located
        if binary and not found:
            raise UnreadableLog(
                "it is not a text log. Give it the output of dmesg or journalctl -k"
            )

    def _candidates(self, block: bytes) -> Iterator[tuple[bytes, str]]:
        """The lines worth parsing, each with the other fields of its entry. It counts all."""
        if self._parser.reads_every_line:
            starts = [0, *(found.end() for found in re.finditer(b"\n", block))]
        else:
            starts = sorted({start for marker in _MARKERS for start in _lines_with(marker, block)})
        previous = 0
        for start in starts:
            self.counts.lines += count_lines(block[previous:start])
            previous = start
            end = block.find(b"\n", start)
            line = block[start:end] if end >= 0 else block[start:]
            is_field = line.lstrip().startswith(_MESSAGE_FIELD)
            yield line, self._fields_around(block, start, len(line)) if is_field else ""
        self.counts.lines += count_lines(block[previous:])
        self._tail = (self._tail + block[-_ENTRY_REACH:])[-_ENTRY_REACH:]

    def _fields_around(self, block: bytes, start: int, length: int) -> str:
        before = (self._tail + block[max(0, start - _ENTRY_REACH) : start])[-_ENTRY_REACH:]
        after = block[start + length : start + length + _ENTRY_REACH]
        # Pasted lines with no gaps between them are not one entry.
        own_after = _ENTRY_END.split(after)[0] if _ENTRY_END.search(after) else b""
        return (_ENTRY_END.split(before)[-1] + own_after).decode(errors="replace")

    def _in_line(self, line: bytes, number: int, fields: str) -> Iterator[Located]:
        for entry, believable, cut_off in entries(line.decode(errors="replace"), fields):
            if _BOOT.match(entry.message):
                self.counts.boots += 1
            if entry.from_userspace and self._kernel_only:
                continue
            if believable and (finding := self._parser.parse(entry.message, entry.from_userspace)):
                yield self._locate(finding, entry, number)
            elif _LOOKS_LIKE_A_FAULT.search(entry.message):
                self._count_unjudged(number)
                continue
            if cut_off and _LOOKS_LIKE_A_FAULT.search(cut_off):
                self._count_unjudged(number)

    def _count_unjudged(self, number: int) -> None:
        self.counts.quoted += 1
        self.counts.first_quoted_line = self.counts.first_quoted_line or number

    def _locate(self, finding: Finding, entry: Unwrapped, number: int) -> Located:
        dated = clock_time(entry.date, self._now) if entry.date else None
        # A line with no time of its own is taken to follow the one before it at once.
        if dated is not None:
            self._clock = dated
            if entry.uptime is not None:
                self._booted_at = dated - entry.uptime
        elif entry.uptime is not None:
            self._clock = self._booted_at + entry.uptime
        at = unix_time(entry.date, self._now) if entry.date else None
        sighting = Sighting(finding, self._clock, at or 0.0, lines=entry.lines)
        date = printable(entry.date) if entry.date else None
        return Located(sighting, number, date, entry.uptime, self.counts.boots)


def _lines_with(marker: bytes, block: bytes) -> Iterator[int]:
    at = find(block, marker)
    while at >= 0:
        yield block.rfind(b"\n", 0, at) + 1
        end = block.find(b"\n", at)
        at = find(block, marker, end) if end >= 0 else -1
