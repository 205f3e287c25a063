"""Everything the agent knows about its node. Label, taint and conditions all derive from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.policy.faults import Faults, describe, leading, without
from agent.policy.ledger import Ledger
from agent.policy.terms import Reason, Repair
from agent.state.baseline import Baseline
from agent.state.healing import Chapter, Healing
from detectors.finding import Position


@dataclass(frozen=True, slots=True)
class Isolation:
    since: float
    # Saved, not derived: a config change must not move a time that pods have been told.
    evict_at: float


@dataclass(frozen=True, slots=True)
class Ending:
    at: float
    why: str
    validated: bool = False


@dataclass(frozen=True, slots=True)
class MarkNames:
    """The configurable names under which the Node is marked, so that a rename can tidy up."""

    key: str = ""
    condition: str = ""
    startup_taint: str = ""


@dataclass(frozen=True, slots=True)
class State:
    node: str
    # A fresh state draws a new origin, and the revision counts its changes. Together they tell
    # whether the file or the summary on the Node knows more. So a run counts nothing until it has
    # compared the two: a stale file could otherwise catch up.
    origin: str
    revision: int = 0
    # False for a fresh state until it has been compared with the Node.
    met_node: bool = False
    position: Position = field(default_factory=Position)
    # Until the log has been read to its end once, it may hold history.
    first_start: bool = True
    ledger: Ledger = field(default_factory=Ledger)
    # UUID by PCI address. The driver prints it only once per boot, and a lost GPU does not tell.
    gpus: Mapping[str, str] = field(default_factory=dict)
    maintenance: str | None = None
    # The Node was found isolated with no record of why.
    unexplained: bool = False
    isolation: Isolation | None = None
    ending: Ending | None = None
    # The announcements that have reached the cluster.
    told: frozenset[str] = frozenset()
    marks: MarkNames = MarkNames()
    baseline: Baseline = field(default_factory=Baseline)
    healing: Healing | None = None
    story: tuple[Chapter, ...] = ()
    # When each recent repair was begun. They outlast the healing that they were part of.
    attempts: tuple[float, ...] = ()
    # The UUIDs of GPUs whose persistence mode is ours to turn back on.
    persistence_off: frozenset[str] = frozenset()
    # The last boot in which the node has passed a diagnostic.
    checked_boot: str = ""
    # Since when the fleet has had no room for this node's soft evidence.
    capped_at: float | None = None

    @property
    def is_withheld(self) -> bool:
        """Soft evidence alone isolates only once the fleet's budget has admitted it."""
        found = self.ledger.faults
        if self.isolation or not found:
            return False
        return not any(cause.hard for fault in found for cause in fault.causes)

    @property
    def faults(self) -> Faults:
        """Those that count against the node."""
        return () if self.is_withheld else self.ledger.faults

    @property
    def untreated(self) -> Faults:
        return without(self.faults, lambda _, cause: cause.treated)

    @property
    def is_broken(self) -> bool:
        return self.reason in (Reason.GPU_CARD_BROKEN, Reason.NODE_BROKEN)

    @property
    def reason(self) -> Reason:
        if self.faults:
            return leading(self.faults).cause.reason
        if self.healing and self.healing.must_validate:
            return self.healing.reason
        if self.unexplained:
            return Reason.NODE_BROKEN
        return Reason.HEALTHY if self.maintenance is None else Reason.MAINTENANCE

    def describe(self) -> str:
        if self.faults:
            needs_person = self.healing and self.healing.is_out_of_repairs
            return describe(self.faults, repair=Repair.MANUAL if needs_person else None)
        if self.healing and self.healing.must_validate and self.healing.about:
            return f"{self.healing.about}. That has stopped. Next step: validate the node."
        if self.unexplained:
            return "The node was found isolated and the record of why is lost. Next step: check it."
        if self.maintenance is not None:
            return f"Maintenance: {self.maintenance or 'no reason given'}."
        return "No GPU fault is known."
