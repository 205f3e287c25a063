"""What nvidia-smi prints, plain or with -q, -q -x, -L or nvlink -s, as a poll's readings.

A paste may be cut short or have lost its indentation, so a value is known by its name and the
heading above it. The XML is read the same way, with its tags as the names.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from detectors.finding import pci_address
from detectors.kernel.patterns import PCI
from detectors.nvml.fabric import health_mask
from detectors.nvml.reading import Error, Fabric, Gpu, Topic
from detectors.nvml.wiring import WHOLE_BOARD, wired_links
from detectors.saved import smi_table
from detectors.saved.decoding import UnreadableLog
from detectors.text import printable

CLUES = (
    "Product Name",
    "Attached GPUs",
    "<gpu id=",
    "(UUID: GPU-",
    "the device handle for",
    "GPU 0000",
    *smi_table.CLUES,
    # What people cut out of the output of -q.
    "Remapped Rows",
    "Remapping Failure",
    "Retired Pages",
    "Fabric\n",
    "Volatile\n",
    "GPU Recovery Action",
    "HW Slowdown",
    "HW Thermal Slowdown",
    "HW Power Brake",
    "SRAM Threshold Exceeded",
    "Unrepairable Memory",
)
_MOST_GPUS = 64
_MOST_MACHINES = 2000
_UNKNOWN_ERROR = 999

_OPENING = re.compile(rf'(?:GPU {PCI}$|<gpu id="{PCI.replace("pci", "tag")}")')
_LISTED = re.compile(r"GPU (\d{1,2}): (.{1,80}) \(UUID: (GPU-[\w-]{1,40})\)$")
_NO_HANDLE = re.compile(
    rf"Unable to determine the device handle for (?i:gpu) ?(?:(?P<index>\d{{1,2}}): )?"
    rf"(?:{PCI}: )?"
    r"(?P<why>Unknown Error|GPU is lost)"
)
# A new container that is given only some GPUs can get an unknown error from a healthy one.
_NEW_CONTAINER = re.compile(r"\b(?:docker|podman|nerdctl) run ")
_INFOROM = re.compile(rf"WARNING: infoROM is corrupted at gpu {PCI}")
_LINK = re.compile(r"Link (\d{1,2}): (?:(<inactive>)|[\d.]+ GB/s)")
_TAG = re.compile(r'<gpu id="[^"<]*"|<(\w+)>(?:([^<]*)</\w+>)?')
_XML_PREFIX = re.compile(r"clocks_(?:event|throttle)_reason_")
_NUMBER = re.compile(r"\d{1,18}")

# What each value is called here, by its name in the text and in the XML. A name that several
# sections use has its heading before it.
_NAMES = {
    "model": ("product name",),
    "uuid": ("gpu uuid", "uuid"),
    "persistence": ("persistence mode",),
    "mig": ("mig mode/current", "current mig"),
    "recovery": ("gpu recovery action",),
    "reset": ("reset required",),
    "drain": ("drain and reset recommended",),
    "width": ("link width/current", "current link width"),
    "max width": ("link width/max", "max link width"),
    "utilization": ("utilization/gpu", "gpu util"),
    "sram": ("volatile/sram uncorrectable",),
    "parity": ("volatile/sram uncorrectable parity",),
    "sec-ded": ("volatile/sram uncorrectable sec-ded", "volatile/sram uncorrectable secded"),
    "dram": ("volatile/dram uncorrectable",),
    "double bit": ("volatile double bit/total",),
    "sram threshold": ("sram threshold exceeded",),
    "unrepairable": ("unrepairable memory",),
    "channel repair": ("channel repair pending",),
    "tpc repair": ("tpc repair pending",),
    "remap pending": ("remapped rows/pending", "remapped row pending"),
    "remap failed": ("remapping failure occurred", "remapped row failure"),
    "single pages": ("retired pages/single bit ecc",
                     "multiple single bit retirement/retired count"),
    "double pages": ("retired pages/double bit ecc", "double bit retirement/retired count"),
    "retirement": ("pending page blacklist", "pending blacklist", "pending retirement"),
    "temperature": ("gpu current temp", "gpu temp"),
    "slowdown": ("gpu slowdown temp", "gpu temp slow threshold"),
    "fabric state": ("fabric/state",),
    "fabric status": ("fabric/status",),
    "fabric summary": ("health/summary",),
    "bandwidth": ("health/bandwidth",),
    "rerouting": ("route recovery in progress",),
    "bad route": ("route unhealthy",),
    "misconfigured": ("incorrect configuration",),
    "partition": ("partition assigned",),
}  # fmt: skip
# The bits and numbers are NVML's.
_CLOCK_EVENTS = {
    "hw slowdown": 0x8,
    "sw thermal slowdown": 0x20,
    "hw thermal slowdown": 0x40,
    "hw power brake slowdown": 0x80,
}
# An error in place of any other value, such as the addressing mode, is seen on healthy GPUs.
_JUDGED_VALUES = {
    Topic.RECOVERY_ACTION: ("recovery",),
    Topic.MEMORY_ERRORS: ("sram", "parity", "sec-ded", "dram", "double bit", "remap pending",
                          "remap failed", "unrepairable"),
    Topic.CLOCK_EVENTS: tuple(_CLOCK_EVENTS),
    Topic.FABRIC: ("fabric state",),
}  # fmt: skip
_BY_SPELLING = {spelling: name for name, spellings in _NAMES.items() for spelling in spellings}
# These say something of a GPU's health even with no line to say which GPU it is.
_TELLING = {name for names in _JUDGED_VALUES.values() for name in names}
_TELLING |= {"sram threshold", "single pages", "double pages", "retirement"}
_RECOVERIES = {"none": 0, "reset": 1, "reboot": 2, "drain p2p": 3, "drain and reset": 4}
_FABRIC_STATES = {"not started": 1, "in progress": 2, "completed": 3}
_FABRIC_STATUSES = {
    **dict.fromkeys(("success", "nvml_success", "n/a", "insufficient permissions"), 0),
    "not supported": Error.NOT_SUPPORTED,
}
_FABRIC_SUMMARIES = {"healthy": 1, "unhealthy": 2, "limited capacity": 3}


@dataclass(slots=True)
class _Shown:
    gpu: Gpu
    line: int
    values: dict[str, str] = field(default_factory=dict)
    has_no_link_up: bool = False
    # Of a fragment, which names no GPU: its number in the file.
    fragment: int = 0
    # The values that read ERR! in the table, though the GPU answers.
    errors: tuple[str, ...] = ()
    fails_in_container: bool = False


@dataclass(slots=True)
class Printout:
    """One machine's. If it shows a value twice, the later one counts."""

    file: str | None = None
    shown: dict[str, _Shown] = field(default_factory=dict)

    def warnings(self) -> Iterator[tuple[Gpu, str, int]]:
        """What is amiss and proves no fault, each with its GPU and its line."""
        link_counts = {s.gpu.links_up.bit_count() for s in self.shown.values()}
        for entry in self.shown.values():
            gpu = entry.gpu
            if entry.errors:
                yield gpu, f"it reads ERR! for its {', '.join(entry.errors)}", entry.line
            # On these boards not every link need be wired, so only its peers tell.
            has_fewer = gpu.links_down and gpu.links_up.bit_count() < max(link_counts)
            if has_fewer and "SXM" in gpu.model and not wired_links(gpu):
                yield gpu, "it has fewer NVLinks active than another GPU", entry.line

    def unread(self) -> Iterator[tuple[Gpu, int]]:
        """The GPUs that only a container has failed to open, each with its line."""
        for entry in self.shown.values():
            if entry.fails_in_container and entry.gpu.answered:
                yield entry.gpu, entry.line

    def readings(self) -> Iterator[tuple[Gpu, int, int]]:
        """Each GPU, the links that it should have up, and the line at which it was first shown."""
        shown = list(self.shown.values())
        queried = {s.values["uuid"]: s for s in shown if "uuid" in s.values}
        for entry in shown:
            _fill_in(entry)
        linked = [s.gpu for s in shown if s.gpu.links_up or s.gpu.links_down or s.has_no_link_up]
        for entry in shown:
            gpu = entry.gpu
            if not gpu.pci and (twin := queried.get(gpu.uuid or "")):
                gpu.pci = twin.gpu.pci
                gpu.mig = twin.gpu.mig
                gpu.fabric = twin.gpu.fabric
            wired = wired_links(gpu)
            if entry.has_no_link_up:
                gpu.links_down = (1 << wired) - 1
            yield gpu, gpu.links_down if wired and not _is_a_share(linked) else 0, entry.line


class SmiOutput:
    """Another GPU in the same place starts another printout, which cannot clear the earlier one."""

    def __init__(self) -> None:
        self.printouts = [Printout()]
        self._file: str | None = None
        self._queried: _Shown | None = None
        self._listed: _Shown | None = None
        self._heading = self._period = ""
        self._table = smi_table.Table()
        self._fragments = 0
        self._has_named_a_gpu = False
        # If the last command started a container: the errors that it has printed so far.
        self._of_container: set[str] | None = None
        self._line = 0

    def take(self, line: str, number: int, file: str | None = None) -> str | None:
        """Returns the name of the format, for a line that shows which it is."""
        self._file = file
        self._line = number
        if "nvidia-smi" in line:
            self._of_container = set() if _NEW_CONTAINER.search(line) else None
        if row := self._table.take(line):
            self._take_row(row)
            return "nvidia-smi"
        if found := _INFOROM.match(line):
            self._kept(
                _Shown(Gpu(pci=pci_address(found["pci"])), number)
            ).gpu.inforom_corrupt = True
            return "nvidia-smi"
        if line.startswith("<"):
            return self._take_xml(line, number)
        if self._opens(line, number):
            return "nvidia-smi -q"
        if (found := _NO_HANDLE.match(line)) and (found["pci"] or found["index"]):
            self._take_no_handle(found)
            return "nvidia-smi"
        if found := _LISTED.match(line):
            gpu = Gpu(int(found[1]), uuid=found[3], model=printable(found[2]))
            self._end_gpu()
            self._listed = self._kept(_Shown(gpu, number))
            return "nvidia-smi -L"
        if self._listed:
            return self._take_link(self._listed, line)
        name, colon, value = line.partition(":")
        self._take_value(name, value if colon else None)
        return "part of nvidia-smi -q" if self._queried and self._queried.fragment else None

    def end_file(self) -> None:
        self._end_gpu()
        self._has_named_a_gpu = False
        self._of_container = None
        self._heading = self._period = ""

    def _take_no_handle(self, found: re.Match[str]) -> None:
        gpu = Gpu(pci=pci_address(found["pci"])) if found["pci"] else Gpu(int(found["index"]))
        shown = self._kept(_Shown(gpu, self._line))
        if found["why"] == "GPU is lost":
            shown.gpu.error = Error.GPU_IS_LOST
        # The same error again is from another command.
        elif self._of_container is None or found[0] in self._of_container:
            shown.gpu.error = _UNKNOWN_ERROR
        else:
            self._of_container.add(found[0])
            shown.fails_in_container = True

    def _take_row(self, row: smi_table.Row) -> None:
        self._end_gpu()
        shown = self._kept(_Shown(Gpu(row.index, pci=row.pci), self._line))
        shown.values["table's errors"] = row.ecc
        if row.is_dead:
            shown.gpu.error = _UNKNOWN_ERROR
        else:
            shown.errors = row.errors

    def _end_gpu(self) -> None:
        """Only now is it known which GPU it was, as its UUID comes after its first values."""
        queried = self._queried
        self._queried = None
        self._listed = None
        if queried:
            kept = self._kept(queried)
            kept.values |= queried.values
            kept.gpu.reset_required |= queried.gpu.reset_required
            kept.gpu.error = queried.gpu.error or kept.gpu.error

    def _kept(self, new: _Shown) -> _Shown:
        place = new.gpu.pci or f"{new.gpu.index} {new.fragment}"
        old = self.printouts[-1].shown.get(place)
        if old and len({s.values.get("uuid", s.gpu.uuid) for s in (old, new)} - {None}) > 1:
            if len(self.printouts) >= _MOST_MACHINES:
                raise UnreadableLog(
                    f"it shows over {_MOST_MACHINES:,} machines with no name. Scan it in parts"
                )
            self.printouts.append(Printout())
        printout = self.printouts[-1]
        printout.file = self._file
        is_full = place not in printout.shown and len(printout.shown) >= _MOST_GPUS
        return new if is_full else printout.shown.setdefault(place, new)

    def _opens(self, text: str, number: int) -> bool:
        if found := _OPENING.match(text):
            pci = pci_address(found["pci"] or found["tag"])
            self._end_gpu()
            self._queried = _Shown(Gpu(pci=pci), number)
            self._has_named_a_gpu = True
            self._heading = self._period = ""
        return bool(found)

    def _take_xml(self, line: str, number: int) -> str | None:
        opened = False
        for tag in _TAG.finditer(line):
            if tag[1]:
                self._take_value(_XML_PREFIX.sub("", tag[1]).replace("_", " "), tag[2])
            else:
                opened |= self._opens(tag[0], number)
        return "nvidia-smi -q -x" if opened else None

    def _take_value(self, name: str, value: str | None) -> None:
        name = " ".join(name.lower().split())
        # The names of processes come last, and are a tenant's text.
        if name == "processes" or name.startswith("___"):
            self._end_gpu()
        if not name:
            return
        if value is None:
            self._period = name if name in ("volatile", "aggregate") else self._period
            self._heading = f"{self._period} {name}" if name == "double bit" else name
            return
        value = value.strip()
        known = _BY_SPELLING.get(f"{self._heading}/{name}") or _BY_SPELLING.get(name)
        if name in _CLOCK_EVENTS and value in ("Active", "Not Active", "Unknown Error"):
            known = name
        if known in _TELLING and not self._has_named_a_gpu:
            self._open_fragment(known)
        if not (shown := self._queried):
            return
        shown.gpu.reset_required |= "GPU requires reset" in value
        if "GPU is lost" in value:
            shown.gpu.error = Error.GPU_IS_LOST
        if known:
            shown.values[known] = printable(value, 80)

    def _open_fragment(self, name: str) -> None:
        """A value that comes again is the next GPU's, as in what grep leaves of eight."""
        if self._queried is None or name in self._queried.values:
            self._end_gpu()
            self._fragments += 1
            self._queried = _Shown(Gpu(), self._line, fragment=self._fragments)

    def _take_link(self, shown: _Shown, line: str) -> str | None:
        gpu = shown.gpu
        if found := _LINK.match(line):
            bit = 1 << int(found[1])
            gpu.links_down = gpu.links_down | bit if found[2] else gpu.links_down & ~bit
            gpu.links_up = gpu.links_up & ~bit if found[2] else gpu.links_up | bit
        elif "all links are inactive" in line.lower():
            shown.has_no_link_up = True
        else:
            gpu.mig |= line.startswith("MIG ")
            return None
        return "nvidia-smi nvlink -s"


def _is_a_share(gpus: list[Gpu]) -> bool:
    """A virtual machine with part of a board has the same links off on all its GPUs."""
    if len(gpus) == 1:
        return not (gpus[0].index or gpus[0].links_up)
    return len(gpus) < WHOLE_BOARD and len({gpu.links_up.bit_count() for gpu in gpus}) == 1


def _fill_in(shown: _Shown) -> None:
    gpu, values = shown.gpu, {name: value.lower() for name, value in shown.values.items()}

    def number(name: str) -> int | None:
        found = _NUMBER.match(values.get(name, ""))
        return int(found[0]) if found else None

    def flag(name: str) -> bool | None:
        return {"yes": True, "enabled": True, "no": False, "disabled": False}.get(
            values.get(name, "")
        )

    gpu.model = shown.values.get("model", gpu.model)
    gpu.uuid = shown.values.get("uuid", gpu.uuid)
    gpu.persistence_mode = flag("persistence")
    gpu.mig = gpu.mig or bool(flag("mig"))
    gpu.recovery_action = 4 if flag("drain") else _RECOVERIES.get(values.get("recovery", ""))
    gpu.reset_required |= bool(flag("reset"))
    gpu.pcie_width = number("width")
    gpu.pcie_max_width = number("max width")
    gpu.utilization = number("utilization")
    counts = [
        n
        for name in ("sram", "parity", "sec-ded", "dram", "double bit")
        if (n := number(name)) is not None
    ]
    gpu.uncorrected = sum(counts) if counts else number("table's errors")
    gpu.sram_threshold_exceeded = flag("sram threshold")
    gpu.unrepairable_memory = flag("unrepairable")
    gpu.channel_repair_pending = flag("channel repair")
    gpu.tpc_repair_pending = flag("tpc repair")
    gpu.remap_pending = flag("remap pending")
    gpu.remap_failed = flag("remap failed")
    gpu.retired_single_bit = number("single pages")
    gpu.retired_double_bit = number("double pages")
    gpu.retirement_pending = flag("retirement")
    gpu.temperature = number("temperature")
    gpu.slowdown_temperature = number("slowdown")
    errors = {name for name, value in values.items() if value == "unknown error"}
    gpu.unread = tuple(topic for topic, names in _JUDGED_VALUES.items() if errors & set(names))
    if events := (values.keys() & _CLOCK_EVENTS.keys()) - errors:
        gpu.clock_events = sum(_CLOCK_EVENTS[name] for name in events if values[name] == "active")
    gpu.fabric = _fabric(values)


def _fabric(values: dict[str, str]) -> Fabric | None:
    if not (state := _FABRIC_STATES.get(values.get("fabric state", ""))):
        return None
    status = _FABRIC_STATUSES.get(values.get("fabric status", "n/a").strip("[]"), _UNKNOWN_ERROR)
    mask = health_mask(
        is_degraded=values.get("bandwidth") == "degraded",
        is_rerouting=values.get("rerouting") == "true",
        has_bad_route=values.get("bad route") == "true",
        mistake=values.get("misconfigured", ""),
        has_no_partition=values.get("partition") == "false",
    )
    return Fabric(state, status, mask, _FABRIC_SUMMARIES.get(values.get("fabric summary", ""), 0))
