"""Findings in a saved log, under whatever people and their tools have put around each line."""

import io
import json
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass

from detectors.finding import Finding, Sighting
from detectors.kernel.dates import clock_time
from detectors.kernel.decoding import UnreadableLog, looks_binary, text_blocks
from detectors.kernel.messages import DRIVER_PREFIXES, MessageParser
from detectors.kernel.streams import MAX_LINE
from detectors.kernel.wrappers import Unwrapped, unwrap
from detectors.text import printable

_BOOT = "Linux version "
_MARKERS = (b"NVRM", b"Xid", _BOOT.encode())
_DRIVER = re.compile(r"NVRM:|nvidia-nvswitch\d*:|SXid \(")
_JSON_MESSAGE = re.compile(r'"(?:MESSAGE|[Mm]essage|msg|log|line)"\s*:\s*("(?:[^"\\]++|\\.)*+")')
_JSON_CLOCK = re.compile(
    r'"(_SOURCE_MONOTONIC_TIMESTAMP|__MONOTONIC_TIMESTAMP|time)":\s*"?([\d.]+)'
)
# Forms that spread one entry over several lines give its time on a line before the message.
_CLOCK_LINE = re.compile(rb'(?:(_MONOTONIC_TIMESTAMP)(?:=|" ?: ?")|"time": *)(\d{1,20}(?:\.\d+)?)')
_ENTRY_REACH = 1024
# Where the kernel's own message is about to start, even after a prefix that is not understood.
_KERNEL_START = re.compile(
    r"\[ *\d+\.\d{3,}\]|\[\w{3} \w{3} [ \d]\d \d\d:|\bkernel:|\d,\d+,\d+,[-c+]"
)
_FIELD_START = re.compile(r"""\b(?:msg|message|log|line)\s*[=:]\s*["']?$""", re.IGNORECASE)
# A key=value list, or another program's syslog tag: the line only quotes the driver.
_OTHER_SPEAKER = re.compile(r"\w\[\d+\]:|\w=")
_SYSLOG_TAG = re.compile(r"\d\d:\d\d:\d\d\S* [\w.-]+ [\w./-]+: ")
_ANY_DATE = re.compile(r"(?:\d{4}-\d\d-\d\d[T ]|\w{3} +\d\d? )\d\d:\d\d:\d\d")
_STRAY = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\ufeff\ufffd\u200b]")


@dataclass(frozen=True, slots=True)
class Located:
    sighting: Sighting
    line: int | None = None
    # The time as the log prints it, and since boot.
    date: str | None = None
    uptime: float | None = None
    # How many times the log has shown the machine starting.
    boots: int = 0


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
        self.lines = 0
        self.boots = 0
        # Lines that hold an Xid inside some other message.
        self.quoted = 0

    def read(self, source: io.BufferedIOBase) -> Iterator[Located]:
        lines_before = self.lines
        binary, found = None, False
        for block in text_blocks(source):
            if binary is None and block:
                binary = looks_binary(block)
            for index, line, uptime in self._candidates(block):
                for located in self._in_line(line, self.lines - lines_before + index + 1, uptime):
                    found = True
                    yield located
            self.lines += block.count(b"\n")
        if binary and not found:
            raise UnreadableLog(
                "it is not a text log. Give it the output of dmesg or journalctl -k"
            )

    def _candidates(self, block: bytes) -> Iterator[tuple[int, bytes, float | None]]:
        """The lines worth parsing, each with its index and any time given ahead of it."""
        if self._parser.reads_every_line:
            starts = [0, *(found.end() for found in re.finditer(b"\n", block))]
        else:
            starts = sorted({start for marker in _MARKERS for start in _lines_with(marker, block)})
        index = previous = 0
        for start in starts:
            index += block.count(b"\n", previous, start)
            previous = start
            end = block.find(b"\n", start)
            line = block[start:end] if end >= 0 else block[start:]
            own_field = line.lstrip().startswith((b"MESSAGE=", b'"MESSAGE"', b'"msg"'))
            ahead = self._tail + block[max(0, start - _ENTRY_REACH) : start] if own_field else b""
            yield index, line, _last_time_in(ahead[-_ENTRY_REACH:])
        self._tail = (self._tail + block[-_ENTRY_REACH:])[-_ENTRY_REACH:]

    def _in_line(self, line: bytes, number: int, uptime: float | None) -> Iterator[Located]:
        for entry in _entries(line.decode(errors="replace")):
            if entry.uptime is None:
                entry.uptime = uptime
            if entry.message.startswith(_BOOT):
                self.boots += 1
            if entry.from_userspace and self._kernel_only:
                continue
            if finding := self._parser.parse(entry.message, entry.from_userspace):
                yield self._locate(finding, entry, number)
            elif "Xid (" in entry.message:
                self.quoted += 1

    def _locate(self, finding: Finding, entry: Unwrapped, number: int) -> Located:
        dated = clock_time(entry.date, self._now) if entry.date else None
        # A line with no time of its own is taken to follow the one before it at once.
        if dated is not None:
            self._clock = dated
            if entry.uptime is not None:
                self._booted_at = dated - entry.uptime
        elif entry.uptime is not None:
            self._clock = self._booted_at + entry.uptime
        sighting = Sighting(finding, self._clock, lines=entry.lines)
        date = printable(entry.date) if entry.date else None
        return Located(sighting, number, date, entry.uptime, self.boots)


def _lines_with(marker: bytes, block: bytes) -> Iterator[int]:
    at = block.find(marker)
    while at >= 0:
        yield block.rfind(b"\n", 0, at) + 1
        end = block.find(b"\n", at)
        at = block.find(marker, end) if end >= 0 else -1


def _last_time_in(lines: bytes) -> float | None:
    stamps = _CLOCK_LINE.findall(lines)
    if not stamps:
        return None
    in_microseconds, digits = stamps[-1]
    return float(digits) / (1e6 if in_microseconds else 1)


def _entries(line: str) -> Iterator[Unwrapped]:
    start = line.lstrip(" \t\ufeff\x1e")
    is_json = start.startswith(("{", '"', "[{", "data: {"))
    fields = list(_JSON_MESSAGE.finditer(line)) if is_json else []
    if not fields:
        yield _unwrap_any(line)
        return
    for field in fields:
        try:
            entry = _unwrap_any(json.loads(field[1], strict=False))
        except ValueError:
            continue
        if len(fields) == 1:
            if re.search(r'"_TRANSPORT":\s*"(?!kernel")', line):
                entry.message = f"quoted: {entry.message}"
            if entry.uptime is None and (clock := _JSON_CLOCK.search(line)):
                entry.uptime = _seconds(clock[2], 1 if clock[1] == "time" else 1e6)
        yield entry


def _seconds(digits: str, per_second: float) -> float | None:
    try:
        return float(digits[:24]) / per_second
    except ValueError:
        return None


def _unwrap_any(line: str) -> Unwrapped:
    """Like `unwrap`, but also gets past prefixes such as grep's, pdsh's or a bare time."""
    line = _STRAY.sub("", line[:MAX_LINE]).replace("\xa0", " ")
    entry = unwrap(line)
    if entry.message.startswith(DRIVER_PREFIXES) or not (driver := _DRIVER.search(line)):
        return entry
    prefix = line[: driver.start()]
    if kernel := _KERNEL_START.search(prefix):
        if _OTHER_SPEAKER.search(prefix, 0, kernel.start()) and not _FIELD_START.search(
            prefix, 0, kernel.start()
        ):
            return entry
        inner = unwrap(line[kernel.start() :])
    elif _FIELD_START.search(prefix):
        inner = unwrap(line[driver.start() :].rstrip("\"' "))
    elif _OTHER_SPEAKER.search(prefix) or _SYSLOG_TAG.search(prefix):
        return entry
    else:
        inner = unwrap(line[driver.start() :])
    if not inner.date and (date := _ANY_DATE.search(prefix)):
        inner.date = date[0]
    return inner
