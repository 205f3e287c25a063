"""What the polled checks compare with."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from detectors.bmc.checks import KnownBmc
from detectors.finding import Finding, Kind
from detectors.network.inventory import KnownPort
from detectors.nvml.inventory import Inventory

CONTAINED_XID = 94
_MAX_LOGGED = 256


@dataclass(frozen=True, slots=True)
class Baseline:
    inventory: Inventory = field(default_factory=Inventory)
    known_ports: Mapping[str, KnownPort] = field(default_factory=dict)
    # The Xids that this boot's log has held, so that DCGM's echo of one is not taken for another.
    logged_xids: frozenset[str] = frozenset()
    # The Xids that DCGM held when it last answered. None if it never has.
    dcgm_xids: frozenset[str] | None = None
    # Seconds after boot at which the driver last came back. The boot grace runs from then.
    driver_since: float = 0.0
    # The rate of each port that the node had when it last served. Validation holds it to these.
    serving_ports: Mapping[str, float] = field(default_factory=dict)
    bmc: KnownBmc = field(default_factory=KnownBmc)

    @property
    def is_learnt(self) -> bool:
        return bool(self.inventory.gpus or self.known_ports or self.serving_ports or self.bmc.parts)

    def rebooted(self) -> "Baseline":
        return replace(
            self, inventory=self.inventory.rebooted(), logged_xids=frozenset(), driver_since=0.0
        )

    def unlearnt(self) -> "Baseline":
        inventory = Inventory(driver=self.inventory.driver)
        return replace(self, inventory=inventory, known_ports={}, serving_ports={}, bmc=KnownBmc())

    def accepted(self) -> "Baseline":
        """What the next polls find is the norm."""
        blank = self.unlearnt()
        inventory = replace(blank.inventory, accepts_next=True)
        return replace(blank, inventory=inventory, bmc=KnownBmc(is_accepted=True))

    def with_line(self, finding: Finding) -> "Baseline":
        if finding.kind is not Kind.XID or finding.pci is None:
            return self
        baseline, key = self, xid_key(finding.pci, finding.code)
        if finding.code == CONTAINED_XID:
            baseline = replace(baseline, inventory=self.inventory.with_contained_error(finding.pci))
        if key in self.logged_xids or len(self.logged_xids) >= _MAX_LOGGED:
            return baseline
        return replace(baseline, logged_xids=self.logged_xids | {key})

    def with_dcgm_xids(self, held: Collection[str], checked: Collection[str]) -> "Baseline":
        """Once a restarted engine has forgotten an Xid, its next report of it is a new one."""
        # The engine skips a GPU that it has lost, and still remembers its Xids.
        skipped = {key for key in self.dcgm_xids or () if key.split()[0] not in checked}
        present = frozenset({*held, *skipped})
        forgotten = (self.dcgm_xids or present) - present
        # An Xid 94 goes on explaining the GPU's error count.
        contained = {xid_key(pci, CONTAINED_XID) for pci in checked}
        logged = self.logged_xids - (forgotten - contained)
        return replace(self, dcgm_xids=present, logged_xids=logged)


def xid_key(pci: str | None, code: int | None) -> str:
    return f"{pci} {code}"
