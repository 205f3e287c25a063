"""The machines that a scan has met, each with what has been read of it."""

from collections.abc import Callable
from dataclasses import dataclass, field

from detectors.saved.dcgmi import DcgmiOutput
from detectors.saved.decoding import UnreadableLog
from detectors.saved.kernel_log import MachineLog
from detectors.saved.smi import SmiOutput
from detectors.text import printable

MOST_MACHINES = 20_000


@dataclass(slots=True, eq=False)
class Machine:
    kernel: MachineLog
    name: str | None = None
    # A line has named it. If not, any name is only that of its files.
    is_named: bool = False
    # Its kernel log was read, or some program's output.
    has_log: bool = False
    has_output: bool = False
    # The command that was to fetch its log has failed, so what there is may be only a part.
    has_failed: bool = False
    smi: SmiOutput = field(default_factory=SmiOutput)
    dcgmi: DcgmiOutput = field(default_factory=DcgmiOutput)
    # The last that held it.
    dcgmi_file: str | None = None


class Machines:
    def __init__(self, new_log: Callable[[], MachineLog]) -> None:
        self._new_log = new_log
        self._by_name: dict[str | None, Machine] = {}

    def __contains__(self, name: str | None) -> bool:
        return name in self._by_name

    def of_files(self, label: str | None) -> Machine:
        """For lines that name no host."""
        if label not in self._by_name:
            if len(self._by_name) >= MOST_MACHINES:
                raise UnreadableLog(f"it names over {MOST_MACHINES:,} hosts. Scan it in parts")
            self._by_name[label] = Machine(self._new_log(), label and printable(label, 253))
        return self._by_name[label]

    def named(self, name: str, likely: Machine | None = None) -> Machine:
        """`likely` becomes that host, unless either is known already."""
        if likely and not likely.is_named and name not in self._by_name:
            self._by_name[name] = likely
            likely.name = printable(name, 253)
        machine = self.of_files(name)
        machine.is_named = True
        return machine

    def unseen(self) -> list[str]:
        """Hosts that could not be asked, or that are named with nothing recognised."""
        seen = set(self.seen())
        named = (machine for machine in dict.fromkeys(self._by_name.values()) if machine.is_named)
        return [m.name for m in named if m.name and (m.has_failed or m not in seen)]

    def seen(self) -> list[Machine]:
        machines = dict.fromkeys(self._by_name.values())
        return [m for m in machines if m.has_log or m.has_output or m.kernel.counts.quoted]
