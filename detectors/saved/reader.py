"""Reads one file, whatever it holds, and gives each line to the machine that it is from."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from detectors.kernel.wrappers import Unwrapped, unwrap
from detectors.saved import dcgmi, hosts, kernel_log, programs, smi
from detectors.saved.decoding import NotText, looks_binary, text_blocks
from detectors.saved.kernel_log import Candidate, LineFinder, Located
from detectors.saved.machines import Machine, Machines
from detectors.saved.searching import Clues

KERNEL_LOG, BUG_REPORT = "a kernel log", "nvidia-bug-report"
_OF_A_BUG_REPORT = "Start of NVIDIA bug report"
_OF_TOOLS = {*smi.CLUES, *dcgmi.CLUES}
# A bug report gives the kernel's log from several sources, each under one of these.
_SOURCES = ("  /var/log/", "  journalctl -b", "dmesg:")
_CLUES = Clues(
    [
        *kernel_log.CLUES,
        *programs.CLUES,
        *hosts.HEADING_CLUES,
        *hosts.FAILURE_CLUES,
        *_OF_TOOLS,
        _OF_A_BUG_REPORT,
        *_SOURCES,
    ]
)
# Looking for hosts on every line would be ten times slower. So past the start of a file that has
# named only one, a sample of each block has to do.
_SURVEYED_BYTES, _SAMPLE_BYTES = 1 << 20, 400
_ANY_KERNEL_LINE = re.compile(
    rb"\[ *\+?\d+\.\d{6}[\] ]|\[\w{2,3} \w{3} +\d+ [\d:]{8} \d{4}|\[\w{3} ?\d+ \d\d:\d\d\]"
    rb'|\bkernel(?:\[0\])?(?:: | - -)|(?i:transport)\W{1,5}kernel|"kernel",|"dmesg" ?:|\bkern *:'
    rb"|:\d\d,\d{6}[+-]\d\d|(?m:^\s{0,8}(?:\d+,\d+,\d+,[-c+]|usb \d+-\d|\w+ \w{4}:\w\w:\w\w\.\d: ))"
)


@dataclass(slots=True)
class FileSummary:
    name: str
    lines: int = 0
    # It has more than white space.
    has_content: bool = False
    # For one in a folder or an archive: the host that its path suggests, which may be empty.
    label: str | None = None
    # It was read to its end.
    is_whole: bool = False
    # The formats in it, in the order in which they came.
    recognised: dict[str, None] = field(default_factory=dict)


class FileReader:
    def __init__(self, machines: Machines, owner: Machine, summary: FileSummary) -> None:
        """`owner` gets the lines that name no host, unless the others all name the same one."""
        self._machines = machines
        self._owner = owner
        self._summary = summary
        self._hosts: dict[str, Machine] = {}
        self._under_heading: Machine | None = None
        self._host_column: hosts.Column | None = None
        self._with_tools: set[Machine] = set()
        self._bytes = self._part = 0

    def read(self, source: io.BufferedReader) -> Iterator[tuple[Machine, Located]]:
        finder, had_tools, is_binary = LineFinder(), False, False
        try:
            for block in text_blocks(source):
                is_binary = is_binary or (not self._bytes and looks_binary(block))
                self._summary.has_content |= not block.isspace()
                clues = _CLUES.by_line(block)
                if any(_OF_A_BUG_REPORT in found for found in clues.values()):
                    self._summary.recognised[BUG_REPORT] = None
                if not is_binary:
                    self._survey(block)
                # A tool's output runs on for many lines, perhaps into the next block.
                has_tools = any(found & _OF_TOOLS for found in clues.values())
                in_tools, had_tools = has_tools or had_tools, has_tools
                every_line = self._owner.kernel.reads_every_line
                for line in finder.lines(block, None if in_tools or every_line else clues):
                    found = clues.get(line.start, set())
                    if found.intersection(hosts.HEADING_CLUES):
                        self._take_heading(block[line.start : line.start + 2048])
                    if found.intersection(hosts.FAILURE_CLUES):
                        self._take_failure(line.text)
                    if found.intersection(_SOURCES) and line.text.endswith(":"):
                        self._part += 1
                    if in_tools:
                        self._take_tool_output(line)
                    if found or every_line:
                        yield from self._take_messages(line)
        finally:
            self._summary.lines = finder.count
            for machine in self._with_tools:
                machine.smi.end_file()
                machine.dcgmi.end_file()
            if self._summary.recognised.keys() & {KERNEL_LOG, BUG_REPORT} and not self._hosts:
                self._owner.has_log = True
        if is_binary and not self._summary.recognised:
            raise NotText

    def _survey(self, block: bytes) -> None:
        if not self._bytes:
            self._host_column = hosts.column_of(block[:4096].decode(errors="replace"))
        is_whole = self._bytes < _SURVEYED_BYTES or len(self._hosts) > 1
        self._bytes += len(block)
        sample = block if is_whole else block[: block.rfind(b"\n", 0, _SAMPLE_BYTES) + 1]
        names = list(hosts.in_block(sample))
        if (column := self._host_column) is not None:
            lines = sample.decode(errors="replace").split("\n")
            names += dict.fromkeys(filter(None, map(column.host_in, lines)))
        if names and BUG_REPORT in self._summary.recognised:
            self._machine(names[0]).has_log = True
        is_known = KERNEL_LOG in self._summary.recognised
        is_kernel_log = is_known or _ANY_KERNEL_LINE.search(sample)
        if is_kernel_log and (names or not (is_known or self._hosts)):
            machines = [self._machine(name, is_alone=len(names) == 1) for name in names]
            self._summary.recognised[KERNEL_LOG] = None
            for machine in machines:
                machine.has_log = True

    def _machine(self, name: str | None, is_alone: bool = True) -> Machine:
        if not name or (self._under_heading and name not in self._hosts):
            return self._under_heading or self._owner
        # A bug report is of one machine, even if that was renamed.
        is_bug_report = BUG_REPORT in self._summary.recognised
        if is_bug_report and self._hosts:
            return self._owner
        if name not in self._hosts:
            is_first = (is_alone or is_bug_report) and not self._hosts
            self._hosts[name] = self._machines.named(name, self._owner if is_first else None)
            self._owner = self._hosts[name] if is_first else self._owner
        return self._hosts[name]

    def _recognised(self, what: str, machine: Machine) -> None:
        self._summary.recognised[what] = None
        if what == KERNEL_LOG:
            machine.has_log = True
        else:
            machine.has_output = True

    def _take_heading(self, text: bytes) -> None:
        name, section = hosts.in_heading(text.decode(errors="replace"))
        if name and BUG_REPORT not in self._summary.recognised:
            self._under_heading = self._hosts[name] = self._machines.named(name)
            is_log = _ANY_KERNEL_LINE.search(section.encode()) or section.startswith('"stream"')
            self._under_heading.has_log |= bool(is_log) and KERNEL_LOG in self._summary.recognised

    def _take_failure(self, line: str) -> None:
        if name := hosts.real(hosts.failed_in(line)):
            self._machines.named(name).has_failed = True

    def _take_tool_output(self, line: Candidate) -> None:
        name, text = hosts.split_off(line.text)
        if name not in self._hosts and not any(clue in f"{text}\n" for clue in _OF_TOOLS):
            name, text = None, line.text
        machine, text = self._machine(name), text.strip(" \t\ufeff")
        what = machine.smi.take(text, line.number, self._summary.name)
        if not what and (what := machine.dcgmi.take(text, line.number)):
            machine.dcgmi_file = self._summary.name
        if what:
            self._recognised(what, machine)
            self._with_tools.add(machine)

    def _take_messages(self, line: Candidate) -> Iterator[tuple[Machine, Located]]:
        for entry, believable, cut_off in line.entries():
            program, finding = (
                (None, None) if entry.of_the_kernel else programs.recognise(_bare(entry))
            )
            is_kernels = believable and (entry.of_the_kernel or entry.message.startswith("NVRM:"))
            is_placed = program or is_kernels or entry.has_opening
            machine = self._machine(self._host_of(entry, line, program) if is_placed else None)
            if program:
                located = finding and machine.kernel.locate(finding, entry, line.number)
            else:
                located = machine.kernel.take(entry, believable, cut_off, line.number)
                machine.kernel.note_boot(entry, (self._summary.name, self._part), line.number)
            if program or is_kernels or located:
                self._recognised(program or KERNEL_LOG, machine)
            if located:
                yield machine, replace(located, part=self._part) if self._part else located

    def _host_of(self, entry: Unwrapped, line: Candidate, program: str | None) -> str | None:
        if self._host_column is not None:
            return self._host_column.host_in(line.text)
        # No tenant can isolate a host from there, and a job's lines name theirs further in.
        prefix = entry.prefix + entry.message[:200] if program else entry.prefix
        return hosts.real(entry.host) or hosts.in_prefix(prefix) or entry.stream


def _bare(entry: Unwrapped) -> str:
    """Without pdsh's prefix, and the date that may follow it."""
    return unwrap(hosts.split_off(entry.message)[1]).message
