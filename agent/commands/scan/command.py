"""`gpuwarden scan`: the agent's verdict on saved logs, with no cluster and no GPU."""

import gc
import io
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from agent.commands.scan import tools
from agent.commands.scan.gaps import UNNAMED, Gaps, unrecognised
from agent.commands.scan.report import JsonReport, hosts_report
from agent.commands.scan.tally import HostResult, Tally
from agent.config.schema import Config
from agent.console import flags
from agent.console.output import OutputError
from agent.policy.terms import Ruling, Tier
from agent.runtime.errors import UserError
from detectors.finding import Position, Sighting
from detectors.kernel.messages import MessageParser
from detectors.saved import archives, hosts
from detectors.saved.decoding import NotText, UnreadableLog
from detectors.saved.kernel_log import Counts, Located, MachineLog
from detectors.saved.machines import Machine, Machines
from detectors.saved.reader import KERNEL_LOG, FileReader, FileSummary
from detectors.text import printable

# Names for the files of one machine.
_AGES = "old", "new", "older", "newer", "before", "after", "previous", "current"

_OnEvent = Callable[[Located, Ruling, str | None, str | None], None]


@dataclass(frozen=True)
class Options:
    files: tuple[str, ...]
    json: bool
    kmsg: Path
    host_root: Path


@flags.command(
    Options,
    epilog="Exit code 0: the node can stay in service, 1: it should be isolated, 2: an error, or a "
    "file or a host could not be judged.",
)
@click.argument(
    "files",
    nargs=-1,
    metavar="[FILE]...",
    help="logs, folders or archives; - is stdin (default: this machine's kernel log)",
)
@flags.json
@flags.kmsg
@flags.host_root
def main(options: Options, config: Config) -> int:
    """Say what the errors in saved logs and tools' output mean, and what to do."""
    gc.freeze()  # Collections, and the exit, then pass over all that was imported.
    as_json = JsonReport(sys.stdout) if options.json else None
    scan = Scan(config, as_json.event if as_json else lambda *_: None)
    scan.read_paths(options.files)
    if not options.files:
        scan.read_live(options)
    results, errors = scan.results(), scan.errors
    if not (errors or any(file.lines for file in scan.files)):
        print("gpuwarden: The log is empty. Did the command that made it fail?", file=sys.stderr)
    has_findings = any(result.tally.tier for result in results)
    if errors and not (has_findings or any(file.is_whole for file in scan.files)):
        return 2
    gaps = scan.gaps()
    if as_json:
        as_json.finish(results, scan.files, gaps)
    else:
        print(hosts_report(results, scan.files, gaps))
    if not errors and any(result.tally.tier is Tier.ISOLATE for result in results):
        return 1
    return 2 if gaps else 0


class Scan:
    """An error does not end it: the other files, and that one so far, are still worth a verdict."""

    def __init__(self, config: Config, on_event: _OnEvent) -> None:
        self._config = config
        self._policy = tools.policy_of(config)
        self._on_event = on_event
        rules, kernel_only = config.site_patterns(), config.kernel_log.kernel_only
        self._machines = Machines(lambda: MachineLog(MessageParser(rules), kernel_only))
        self._tallies: defaultdict[Machine, Tally] = defaultdict(lambda: Tally(self._policy))
        self.files: list[FileSummary] = []
        self.errors: list[str] = []

    def read_paths(self, names: Sequence[str]) -> None:
        # Path's own test raises for a name that no path can have.
        folders = set(filter(os.path.isdir, names)) - {"-"}
        labels = _hosts_by_file([name for name in names if name not in folders])
        for name in names:
            if name in folders:
                self._read_folder(name)
            else:
                self._read_file(name, None, labels.get(name))

    def read_stream(
        self,
        source: io.BufferedReader,
        name: str,
        within: tuple[str, str] | None = None,
        host: str | None = None,
    ) -> None:
        """`within` is the folder that was named, and the file's path inside it."""
        root, path = within or (name, "")
        for member, content in archives.members(source):
            shown, inner = f"{name}:{member}" if member else name, f"{path}/{member}".strip("/")
            with self._reporting(shown):
                if isinstance(content, UnreadableLog):
                    raise content
                if inner:
                    label = hosts.in_path(inner)
                    self._read_log(content, FileSummary(shown, label=label), label or root)
                else:
                    self._read_log(content, FileSummary(shown), host)

    def read_live(self, options: Options) -> None:
        machine, counts = self._machines.of_files(None), Counts()
        summary = FileSummary("this machine's kernel log", recognised={KERNEL_LOG: None})
        self.files.append(summary)
        machine.has_log = True
        with self._reporting(summary.name):
            for located in _live(options, self._config, counts):
                self._add(machine, located, None)
            summary.is_whole = True
        summary.lines = counts.lines

    def results(self) -> list[HostResult]:
        """The worst first. Call it once, when all is read."""
        standards, results = tools.standards_of(self._config), []
        for machine in self._machines.seen():
            tally = self._tallies[machine]
            for printout in machine.smi.printouts:
                for located in tools.in_smi(printout, self._policy, tally.contained):
                    self._add(machine, located, printout.file)
            for located in tools.in_dcgmi(machine.dcgmi, standards):
                self._add(machine, located, machine.dcgmi_file)
            results.append(HostResult(machine.name, tally, machine.kernel.counts))
        return sorted(results, key=HostResult.order)

    def gaps(self) -> Gaps:
        """Call it after `results`."""
        hosts = self._machines.unseen()
        # With its kernel log, a host is judged as well as one whose nvidia-smi nobody ran.
        for machine in self._machines.seen():
            if self._tallies[machine].has_smi_failed and not machine.has_log:
                hosts.append(machine.name or UNNAMED)
        return Gaps(self.errors, unrecognised(self.files), list(dict.fromkeys(hosts)))

    def _read_folder(self, name: str) -> None:
        visited = set()
        for folder, folders, files in os.walk(name, onerror=self._cannot_list, followlinks=True):
            # A link may lead back to where it is.
            if (real := os.path.realpath(folder)) in visited:
                folders.clear()
                continue
            visited.add(real)
            folders.sort(key=lambda each: (Path(folder, each).is_symlink(), each))
            for path in (Path(folder, file) for file in sorted(files)):
                # A FIFO or a device might never end. A link that leads nowhere gets its error.
                if os.path.isfile(path) or not os.path.exists(path):  # noqa: PTH110, PTH113
                    self._read_file(str(path), (name, str(path.relative_to(name))))

    def _read_file(
        self, name: str, within: tuple[str, str] | None, host: str | None = None
    ) -> None:
        with self._reporting(name):
            if name != "-" and Path(name).is_char_device() and name != "/dev/null":
                raise UnreadableLog("it is a device. For this machine's kernel log, name no file")
            with (
                io.FileIO(0 if name == "-" else name, closefd=name != "-") as file,
                _with_progress(file, _title(name)) as raw,
            ):
                try:
                    self.read_stream(io.BufferedReader(raw), name, within, host)
                except archives.ArchiveRefused as refusal:
                    raise UnreadableLog(refusal) from None

    def _read_log(
        self, content: io.BufferedReader, summary: FileSummary, label: str | None
    ) -> None:
        self.files.append(summary)
        reader = FileReader(self._machines, self._machines.of_files(label), summary)
        try:
            for machine, located in reader.read(content):
                self._add(machine, located, summary.name)
        except NotText:
            # A folder of logs has binary files too. One that was named is a mistake.
            if summary.label is None:
                raise
        summary.is_whole = True

    def _add(self, machine: Machine, located: Located, file: str | None) -> None:
        self._on_event(located, self._tallies[machine].add(located, file), file, machine.name)

    def _cannot_list(self, error: OSError) -> None:
        with self._reporting(error.filename):
            raise error

    @contextmanager
    def _reporting(self, name: str) -> Iterator[None]:
        cannot = f"Cannot read {_title(name)}"
        try:
            yield
            return
        except OutputError:
            raise
        except UserError as error:
            problem = str(error)
        except UnreadableLog as error:
            problem = f"{cannot}: {error}."
        except MemoryError:
            cure = "Raise the memory limit, or unpack the file first"
            problem = f"{cannot}: there is not enough memory. {cure}."
        except OSError as error:
            cure = "Try it with sudo" if isinstance(error, PermissionError) else "Check the path"
            problem = f"{cannot}: {error.strerror}. {cure}."
        self.errors.append(printable(problem, 2000))
        print(f"gpuwarden: {self.errors[-1]}", file=sys.stderr)


def _hosts_by_file(names: Sequence[str]) -> dict[str, str]:
    """gpu-a.log and gpu-b.log are two hosts'. kern.log, kern.log.1 and smi.txt are one's."""
    paths = {name: Path(name).absolute() for name in names if name != "-"}
    shared = os.path.commonpath([path.parent for path in paths.values()] or [Path("/")])
    labels = {name: hosts.in_path(str(path.relative_to(shared))) for name, path in paths.items()}
    labels = {name: label for name, label in labels.items() if label and label not in _AGES}
    return labels if len(set(labels.values())) > 1 else {}


def _title(name: str) -> str:
    return "standard input" if name == "-" else name


def _with_progress(file: io.FileIO, name: str) -> io.RawIOBase:
    if not sys.stderr.isatty():
        return file
    from agent.commands.scan.progress import ProgressReader  # Only here, as tqdm is slow to import.

    return ProgressReader(file, name)


def _live(options: Options, config: Config, counts: Counts) -> Iterator[Located]:
    # Imported late, so that a scan of files starts sooner.
    from agent.sources.kernel_log import follow_kernel_log, read_boot_id
    from detectors.kernel.cursor import Progress
    from detectors.kernel.live import LogSource

    start = Position(read_boot_id(options.host_root))
    with closing(follow_kernel_log(options.kmsg, options.host_root, config, start)) as updates:
        for update in updates:
            match update:
                case Sighting():
                    date = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(update.at))
                    yield Located(update, date=date)
                case LogSource(name=None):
                    raise UserError(f"{update.problem} Or name a saved log: gpuwarden scan FILE.")
                case Progress():
                    counts.lines += update.records
                    if update.caught_up:
                        return
