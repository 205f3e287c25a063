"""Everything the agent knows about its node. Label, taint and conditions all derive from it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from pydantic import InstanceOf

from agent.policy.degradation import Degradations
from agent.policy.faults import (
    Faults,
    describe,
    has_dead_port,
    leading,
    only_fall_short,
    strongest_repair,
    without,
)
from agent.policy.ledger import Ledger
from agent.policy.terms import (
    AFTER_A_DEAD_PORT,
    AFTER_A_SHORTFALL,
    NEXT_STEP,
    NEXT_STEP_WHEN_DRAINED,
    Reason,
    Repair,
)
from agent.state.acceptance import BurnIn, Makeup, marks_of
from agent.state.baseline import Baseline
from agent.state.flaws import Flaw
from agent.state.healing import AFTER_A_BREAKER, Chapter, Healing, RepairResult, Step
from agent.state.incident import (
    CardIdentity,
    IncidentPod,
    IncidentRecord,
    KnownCard,
    PastFault,
    Tally,
    UncleanBoot,
)
from agent.state.live import Live
from agent.state.message import Message
from agent.state.waiting_order import LogClock
from detectors.finding import Position
from detectors.owners.registry import Lead
from detectors.verdict import Speed


@dataclass(frozen=True, slots=True)
class Isolation:
    since: float
    # Saved, not derived: a config change must not move a time that pods have been told.
    evict_at: float
    # Only the pods on the faulty GPUs have to leave.
    gpus_only: bool = False
    # Only those GPUs are out of scheduling, and the Node is not tainted.
    fenced: bool = False
    # Why a fence might not keep pods off them.
    fence_doubt: str = ""
    # A replacement has been asked for.
    handed_off: bool = False
    # The fence is not in force for a moment, so the taint stands in. Running pods may stay.
    fence_pending: bool = False
    # The pod that got the GPU in spite of the fence, which shows that the scheduler ignores it.
    fence_ignored_by: str = ""
    # How far the clock has been stepped since. `since` names the isolation, so it stays as it is.
    stepped: float = 0.0

    @property
    def awaits_fence(self) -> bool:
        """The Node is tainted in place of the fence, and the other GPUs' pods serve on."""
        return self.gpus_only and (self.fence_pending or bool(self.fence_doubt))


@dataclass(frozen=True, slots=True)
class Ending:
    at: float
    why: str
    validated: bool = False
    # By an operator, with no test.
    cleared: bool = False
    # Another machine has taken the node's name.
    replaced: bool = False


@dataclass(frozen=True, slots=True)
class Note:
    at: float
    text: str


@dataclass(frozen=True, slots=True)
class MarkNames:
    """The configurable names under which the Node is marked, so that a rename can tidy up."""

    key: str = ""
    condition: str = ""
    startup_taint: str = ""


@dataclass(frozen=True, slots=True)
class PendingEviction:
    """A pod was hit by an Xid that ruins its work, and has yet to end or be evicted."""

    lead: Lead
    at: float
    code: int | None
    pci: str | None


@dataclass(frozen=True, slots=True)
class Stall:
    """A pod whose GPUs spin without working."""

    namespace: str
    pod: str
    since: float
    # What they drew while they worked, which a restarted agent could not learn again.
    working_milliwatts: int
    # The PCI addresses of those of its GPUs that it has used.
    used: tuple[str, ...] = ()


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
    log_clock: LogClock = field(default_factory=LogClock)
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
    # The value of the Node's pause annotation, and the Node that it and `maintenance` were read on.
    pause: str | None = None
    node_uid: str = ""
    # The orders on the Node that have been acted on.
    orders_taken: frozenset[str] = frozenset()
    pending_evictions: tuple[PendingEviction, ...] = ()
    # How the last repair ended, until the fleet has counted it.
    repair_result: RepairResult | None = None
    # Healing's counters. Its own reboot would otherwise reset them, often before the next scrape.
    totals: Mapping[str, float] = field(default_factory=dict)
    live: InstanceOf[Live] = field(default_factory=Live, compare=False, repr=False)
    # When the node last returned from a fault, which starts its probation. 0 if that was waived.
    returned_at: float | None = None
    # The present or the last incident, after any that have yet to be published.
    incidents: tuple[IncidentRecord, ...] = ()
    past_faults: tuple[PastFault, ...] = ()
    # By PCI address. Like the driver's version, they are saved because a lost GPU does not tell.
    cards: Mapping[str, CardIdentity] = field(default_factory=dict)
    driver_version: str = ""
    # The UUIDs of the cards whose incidents on other nodes have been looked up.
    recalled_cards: frozenset[str] = frozenset()
    known_cards: tuple[KnownCard, ...] = ()
    tally: Tally | None = None
    # When to look again for old incidents that no other agent will delete.
    sweep_due: float = 0.0
    # Saved, or the node would pass for well after each restart, until the debounces had run again.
    degraded: Degradations = ()
    stalls: tuple[Stall, ...] = ()
    makeup: Makeup | None = None
    # With validate.burn_in: the cards that need none, and the one that is under way.
    accepted: tuple[int, ...] = ()
    burn_in: BurnIn | None = None
    # What the last burn-in has passed.
    burn_in_result: Note | None = None
    cuda_failure: Flaw | None = None
    cuda_weakness: Flaw | None = None
    port_weakness: Flaw | None = None
    # When the tests under load last gave a verdict, and by UUID each card's first and last speeds.
    tested_at: float = 0.0
    speeds: Mapping[str, tuple[Speed, ...]] = field(default_factory=dict)
    # When this boot began by the wall clock. It shows a step of the clock while no agent ran.
    booted_at: float | None = None
    # Of the run that saved the file: when it did, by the cluster's clock, whether it was told to
    # stop, and whether the Node was cordoned. With the pods that had GPUs, they tell of a crash.
    alive_at: float = 0.0
    stopped: bool = False
    cordoned: bool = False
    gpu_pods: tuple[IncidentPod, ...] = ()
    # Until it has been recorded, or found to be no crash.
    unclean_boot: UncleanBoot | None = None
    # The crash that this boot has followed.
    crash: Note | None = None
    # Of the agent that has this state, for `fleet`.
    mode: str = ""

    @property
    def gpu_model(self) -> str:
        return next((card.model for card in self.cards.values() if card.model), "")

    @property
    def is_queued(self) -> bool:
        """For a rolling maintenance."""
        return bool(self.live.node and self.live.node.is_queued)

    @property
    def has_startup_taint(self) -> bool:
        return bool(self.live.node and self.marks.startup_taint in self.live.node.taint_keys)

    @property
    def has_new_card(self) -> bool:
        return bool(self.accepted) and not set(self.accepted) >= set(marks_of(self.cards.values()))

    @property
    def is_testing(self) -> bool:
        """The diagnostics have the GPUs."""
        if self.healing:
            return self.healing.step is Step.DIAGNOSE
        if self.live.is_testing_idle:
            return True
        return bool(self.burn_in and self.burn_in.testing_in == self.position.boot_id)

    @property
    def flaws(self) -> list[Flaw]:
        """What the tests have found, and no later test has shown to be cured."""
        return list(filter(None, (self.cuda_failure, self.cuda_weakness, self.port_weakness)))

    @property
    def is_unrepairable(self) -> bool:
        """Healing has given up on a fault that it has seen, and that another machine would cure."""
        healing = self.healing
        if not (healing and healing.step is Step.FAILED and self.untreated and self.is_isolated):
            return False
        goes_on = healing.resumes or healing.validation_due or healing.inconclusive
        # A fence that is in doubt for a moment still has the other GPUs' pods serving.
        goes_on |= bool(self.isolation and self.isolation.awaits_fence)
        is_local = strongest_repair(self.untreated) is not Repair.NONE
        return is_local and not goes_on and self.maintenance is None

    @property
    def is_isolated(self) -> bool:
        """The whole node is out of scheduling."""
        return bool(self.isolation and not self.isolation.fenced)

    @property
    def fenced_gpus(self) -> tuple[str, ...]:
        is_fenced = self.isolation and self.isolation.fenced
        return self.healing.suspects if is_fenced and self.healing else ()

    @property
    def spares_other_gpus(self) -> bool:
        """The pods on the node's healthy GPUs may stay."""
        return bool(self.isolation and self.isolation.gpus_only)

    @property
    def keeps_its_pods(self) -> bool:
        """It is out only for a shortfall, for which nothing is evicted."""
        return self.maintenance is None and only_fall_short(self.untreated)

    @property
    def awaits_port(self) -> bool:
        return self.keeps_its_pods and has_dead_port(self.untreated)

    @property
    def has_left_service(self) -> bool:
        """The whole node has, so no new pod can take a GPU or a port."""
        return self.isolation is not None and not self.spares_other_gpus

    @property
    def open_incident(self) -> IncidentRecord | None:
        return next((record for record in self.incidents[-1:] if not record.spec.ended), None)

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

    @property
    def heeds_breakers(self) -> bool:
        """A breaker holds neither a repair that has begun nor a drain that an operator wants."""
        healing = self.healing
        is_free = not healing or healing.attempts or healing.proceeds
        return bool(self.untreated and self.maintenance is None and not is_free)

    def uuid_of(self, pci: str | None) -> str | None:
        known = self.baseline.inventory.gpus.get(pci or "")
        return self.gpus.get(pci or "") or (known.uuid if known else None)

    def advised(self, facts: str, advice: str) -> Message:
        """Gives other advice if a maintenance, a validation or a breaker comes first."""
        if self.maintenance is not None:
            facts = f"{facts} In maintenance: {self.maintenance or 'no reason given'}.".strip()
            advice = "leave the node to whoever is working on it, until they end the maintenance"
        elif self.healing and self.healing.is_validating and not self.untreated:
            advice = "wait for the agent to validate the node"
        elif self.healing and self.healing.breaker:
            advice = AFTER_A_BREAKER
        return Message(facts, advice)

    def advice_on(self, found: Faults, repair: Repair | None = None) -> str:
        """How to make the repair that the faults need, or that one. A drain may be done already."""
        repair = repair or strongest_repair(found)
        if repair is Repair.NONE and only_fall_short(found):
            return AFTER_A_DEAD_PORT if has_dead_port(found) else AFTER_A_SHORTFALL
        if self.healing and self.healing.drained:
            return NEXT_STEP_WHEN_DRAINED[repair]
        if repair is Repair.RESET and self.spares_other_gpus:
            return "stop the GPU's pods and reset it"
        return NEXT_STEP[repair]

    @property
    def progress(self) -> Message:
        """What healing is doing or waiting for."""
        if not (healing := self.healing):
            return Message("")
        if healing.step is not Step.FAILED or healing.resumes:
            return Message(healing.progress, healing.advice)
        facts, advice = healing.progress, healing.advice
        if healing.breaker:
            facts = f"{facts} {healing.breaker.describe()}".strip()
        if healing.repair:
            advice = self.advice_on(self.untreated or self.faults, healing.repair)
        return self.advised(facts, advice)

    def describe(self) -> str:
        return str(self.account)

    @property
    def account(self) -> Message:
        """What is wrong with the node."""
        healing = self.healing
        if self.faults:
            repair = Repair.MANUAL if healing and healing.is_out_of_repairs else None
            return self.advised(describe(self.faults), self.advice_on(self.faults, repair))
        if healing and healing.must_validate and healing.about:
            return self.advised(f"{healing.about}. It is no longer seen.", "validate the node")
        if self.unexplained:
            facts = "The node was found isolated and the record of why is lost."
            return self.advised(facts, "check it")
        if self.maintenance is not None:
            return Message(f"Maintenance: {self.maintenance or 'no reason given'}.")
        if self.reason is Reason.MAINTENANCE:
            over = "The maintenance is over. The node returns once it has passed validation."
            return Message(over)
        return Message("No GPU fault is known.")


# The summary goes out with the taint, so it is kept small. A new field stays out unless named here.
SUMMARY_PARTS = {
    "node",
    "origin",
    "revision",
    "met_node",
    "position",
    "first_start",
    "ledger",
    "gpus",
    "maintenance",
    "unexplained",
    "isolation",
    "ending",
    "marks",
    "baseline",
    "healing",
    "attempts",
    "persistence_off",
    "checked_boot",
    "capped_at",
    "returned_at",
    "booted_at",
    "makeup",
    "accepted",
    "burn_in",
    "cuda_failure",
    "cuda_weakness",
    "port_weakness",
    "known_cards",
    "tally",
    "mode",
}


def with_local_parts(state: State, of: State) -> State:
    local = {part.name for part in fields(State)} - SUMMARY_PARTS
    return replace(state, **{name: getattr(of, name) for name in local})


def without_test_results(state: State) -> State:
    return replace(state, cuda_failure=None, cuda_weakness=None, port_weakness=None, speeds={})


def with_live(state: State, **parts: Any) -> State:
    return replace(state, live=replace(state.live, **parts))
