"""The GPUs that this node is known to have, and what each was like when it was well. Pure."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from detectors.nvml.reading import Error, Gpu, Reading
from detectors.pci import BusGpu

# The counter can rise a little before or after the driver logs the error.
_CONTAINED_POLLS = 3
_MAX_GPUS = 64
_BusGpus = Mapping[str, BusGpu] | None


@dataclass(frozen=True, slots=True)
class KnownGpu:
    # None for a card on the bus that has never answered.
    uuid: str | None = None
    minor: int | None = None
    # One bit for each NVLink that has been seen up.
    links: int = 0
    # The widest PCIe link seen on it, or on another card of its model.
    widest: int = 0
    # Under MIG or lent to a virtual machine, which takes its links and its peers' down.
    set_aside: bool = False
    # Uncorrectable errors on its volatile counter that are accounted for.
    excused: int = 0
    # The widest PCIe link seen on this card itself.
    own_width: int = 0
    # An operator has said that it is meant to be as it is, whatever its board or its twins have.
    is_accepted: bool = False


@dataclass(frozen=True, slots=True)
class Inventory:
    gpus: Mapping[str, KnownGpu] = field(default_factory=dict)
    # The fingerprint of the library that has answered in this boot.
    driver: str = ""
    # For how many more polls an Xid 94 accounts for a rise of the GPU's counter.
    contained: Mapping[str, int] = field(default_factory=dict)
    # Tells one load of the kernel module from the next. 0 if unknown.
    module_load: int = 0
    # The cards of the next reading are accepted as they are.
    accepts_next: bool = False

    def rebooted(self) -> "Inventory":
        gpus = {pci: replace(gpu, excused=0) for pci, gpu in self.gpus.items()}
        return Inventory(gpus, accepts_next=self.accepts_next)

    def with_contained_error(self, pci: str) -> "Inventory":
        if len(self.contained) >= _MAX_GPUS:
            return self
        return replace(self, contained={**self.contained, pci: _CONTAINED_POLLS})


@dataclass(frozen=True, slots=True)
class Circumstances:
    # Without the whole log, errors that a GPU had counted before it was first seen may have been
    # contained ones, so they are excused.
    log_is_whole: bool
    # GPUs with an old fault in the log, which such errors would confirm.
    suspects: Collection[str | None]
    # GPUs with an open fault, whose present state must not become the norm.
    at_fault: Collection[str | None]
    regular: bool
    # The node is out of service, so a new card has been put in for the old one.
    is_out: bool = False


def learned(
    inventory: Inventory, reading: Reading | None, bus: _BusGpus, given: Circumstances
) -> Inventory:
    listed = reading.gpus if reading else ()
    answering = {gpu.pci: gpu for gpu in listed if gpu.pci and gpu.answered}
    gpus = _after_moves(inventory.gpus, {*answering, *(bus or ())})
    contained = dict(inventory.contained)
    is_same_machine = any(gpus[pci].uuid == gpu.uuid for pci, gpu in answering.items())
    for pci, gpu in answering.items():
        is_new = gpus[pci].uuid != gpu.uuid
        known = KnownGpu(gpu.uuid) if is_new else gpus[pci]
        if is_new and given.is_out and is_same_machine:
            # It is held to the links of the card that it replaces.
            known = replace(known, links=gpus[pci].links, own_width=gpus[pci].own_width)
        explained = pci in contained or (is_new and not given.log_is_whole)
        if pci in given.at_fault or (is_new and pci in given.suspects):
            explained = False
            contained.pop(pci, None)
        excused, count = known.excused, gpu.uncorrected
        if count is not None and (explained or count < excused):
            excused = count if explained else 0
        twins = [other.pcie_width or 0 for other in answering.values() if other.model == gpu.model]
        links, widest = known.links | gpu.links_up, max(known.widest, *twins)
        # Older state has only `widest`, which is surely the card's own only if it is alone.
        own_width = max(known.own_width, gpu.pcie_width or 0, widest if len(gpus) == 1 else 0)
        accepted = known.is_accepted or inventory.accepts_next
        gpus[pci] = KnownGpu(
            gpu.uuid, gpu.minor, links, widest, gpu.mig, excused, own_width, accepted
        )
    for pci, card in (bus or {}).items():
        if card.is_lent:
            gpus[pci] = replace(gpus[pci], set_aside=True)
    if any(pci in gpus and gpus[pci].set_aside != g.set_aside for pci, g in inventory.gpus.items()):
        for pci in answering.keys() - given.at_fault:
            gpus[pci] = replace(gpus[pci], links=answering[pci].links_up)
    left = {pci: polls - (given.regular and pci in answering) for pci, polls in contained.items()}
    contained = {pci: polls for pci, polls in left.items() if polls}
    accepts_next = inventory.accepts_next and not answering
    return replace(inventory, gpus=gpus, contained=contained, accepts_next=accepts_next)


def _after_moves(known: Mapping[str, KnownGpu], present: set[str]) -> dict[str, KnownGpu]:
    """A virtual machine can restart with its GPUs at other addresses: each new one fills a gap."""
    newcomers = sorted(present - known.keys())
    filled = sorted(known.keys() - present)[: len(newcomers)]
    kept = {pci: gpu for pci, gpu in known.items() if pci not in filled}
    return kept | dict.fromkeys(newcomers, KnownGpu())


def roll_call(inventory: Inventory, reading: Reading | None, bus: _BusGpus) -> list[Gpu]:
    """Each GPU that was read, and one with only an error for each that should have been.

    With no reading, only the bus can say that a GPU has gone.
    """
    listed = reading.gpus if reading else []
    named = {gpu.pci: gpu for gpu in listed if gpu.pci}
    # A lost GPU may refuse to say where it is, so these belong to the addresses that are left.
    nameless = [gpu for gpu in listed if not gpu.pci]
    models = {card.model for pci, card in (bus or {}).items() if pci in named}
    gpus = list(named.values())
    for pci in sorted(inventory.gpus.keys() - named.keys(), key=lambda pci: pci not in (bus or ())):
        known, card = inventory.gpus[pci], (bus or {}).get(pci)
        if card is None:
            expected = bool(known.uuid) and (bus is not None or reading is not None)
        else:
            # An unbound card of another model is one that this driver does not support.
            is_ours = card.driver or known.uuid or card.model in models
            expected = bool(reading and is_ours and not card.is_lent)
        if expected:
            stand_in = nameless.pop(0) if nameless else Gpu(error=Error.NOT_FOUND)
            gpus.append(replace(stand_in, pci=pci, uuid=known.uuid, minor=known.minor))
    return gpus + nameless
