"""An incident is one stretch out of service. `Incident` is also the `spec` of a GPUIncident."""

from dataclasses import dataclass, field
from enum import StrEnum

from pydantic import ConfigDict, with_config
from pydantic.alias_generators import to_camel

from agent.policy.workload_faults import provokable_causes

# These bound a record. The kubelet runs 110 pods by default.
MAX_PODS, MAX_REPAIRS, MAX_TESTS, MAX_PERIODS, MAX_REASONS = 256, 32, 8, 64, 8

# The cause of a record of a boot that may have followed a crash or a clean shutdown.
UNEXPLAINED_BOOT = "Node restarted"

# The cluster has the names in camel case, and the state file has them as they are here.
_in_camel_case = with_config(ConfigDict(alias_generator=to_camel, validate_by_name=True))


class IncidentOutcome(StrEnum):
    # The agent repaired and validated the node, and no person had to help.
    HEALED = "healed"
    REPAIRED = "repaired"
    CLEARED = "cleared"
    # The fault went away with no repair.
    WITHDRAWN = "withdrawn"
    # It was handed off, and another machine has taken the node's name.
    REPLACED = "replaced"
    # The machine had stopped, and has booted again.
    RESTARTED = "restarted"
    # Of a maintenance.
    FINISHED = "finished"
    # The agent has given up, and waits for a person. The incident is still open.
    FAILED = "failed"
    # The agent lost its state, or was uninstalled.
    UNKNOWN = "unknown"


@_in_camel_case
@dataclass(frozen=True, slots=True)
class CardIdentity:
    pci: str | None = None
    uuid: str | None = None
    serial: str | None = None
    model: str | None = None
    board_part: str | None = None
    vbios: str | None = None
    module_id: int | None = None

    def is_same_card(self, other: "CardIdentity") -> bool:
        if self.serial and other.serial:
            return self.serial == other.serial
        return bool(self.uuid) and self.uuid == other.uuid

    @property
    def name(self) -> str:
        return self.serial or self.uuid or ""


@_in_camel_case
@dataclass(frozen=True, slots=True)
class IncidentPod:
    namespace: str = ""
    name: str = ""
    # As Deployment/web. Empty for a pod that nothing owns.
    owner: str = ""
    held_faulty_gpu: bool = False
    uses_gpu: bool = False
    # In mode observe: mode heal would have evicted it.
    would_evict: bool = False
    # Of a pod that uses a GPU.
    created: str = ""

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def workload(self) -> str:
        return f"{self.namespace}/{self.owner or f'Pod/{self.name}'}"


@dataclass(frozen=True, slots=True)
class RepairAttempt:
    action: str
    at: str


@_in_camel_case
@dataclass(frozen=True, slots=True)
class Period:
    """A part of an incident in which the same number of GPUs was out."""

    started: str
    ended: str | None = None
    gpus_out: int | None = None
    # The pods on the other GPUs served on.
    gpus_only: bool = False
    maintenance: bool = False


@_in_camel_case
@dataclass(frozen=True, slots=True)
class Failure:
    """One fault of one device, with the card that was in its place then."""

    at: str
    cause: str
    device: str = ""
    text: str = ""
    card: CardIdentity | None = None
    # It only follows from another, as a lost link does from a lost GPU.
    secondary: bool = False
    needs_replacement: bool = False
    # That very card passed the validation that ended the incident.
    passed: bool = False


@_in_camel_case
@dataclass(frozen=True, slots=True)
class Incident:
    """Times are in RFC 3339, by the API server's clock.

    Modes and outcomes are text, so that a later release may add some.
    """

    node: str
    cause: str
    started: str
    ended: str | None = None
    gpus_out: int | None = None
    gpus: tuple[CardIdentity, ...] = ()
    pods: tuple[IncidentPod, ...] = ()
    maintenance: bool = False
    # Empty in a record that a site has imported.
    mode: str = ""
    faults: tuple[str, ...] = ()
    driver: str = ""
    # The repair that mode heal makes first or, in mode observe, would have made.
    repair_needed: str = ""
    would_have: str = ""
    repairs: tuple[RepairAttempt, ...] = ()
    outcome: str = ""
    # A folder in the agent's state directory on the node.
    evidence: str = ""
    # For some of the time, a fence kept only the faulty GPUs out.
    fenced: bool = False
    # As default/Job/train: it seems to have brought the fault, so the hardware is not to blame.
    suspected_workload: str = ""
    # The names of the earlier incidents that it brought to other nodes.
    earlier_incidents: tuple[str, ...] = ()
    # The gist of the evidence, for a machine whose disk is about to go.
    excerpt: str = ""
    # Who was asked to replace the machine, and when.
    handoff: str = ""
    handed_off: str = ""
    # What each test that failed has said.
    failed_tests: tuple[str, ...] = ()
    # What the node passed before its return, what could not be tested, and what was still wrong.
    validation: str = ""
    # What happened, and when. `gpus_out`, `gpus` and `faults` sum these up. A record of version
    # 0.1.0, or an imported one, has only those.
    periods: tuple[Period, ...] = ()
    failures: tuple[Failure, ...] = ()
    maintenance_reasons: tuple[str, ...] = ()
    # How many GPUs the node had, of what model, and a short mark for each.
    node_gpus: int | None = None
    model: str = ""
    machine: tuple[int, ...] = ()
    # Only in the cluster, while it lasts: when its agent last confirmed that.
    last_seen: str = ""

    @property
    def causes(self) -> list[str]:
        if self.maintenance:
            return [self.cause]
        own = [failure.cause for failure in self.failures if not failure.secondary]
        return list(dict.fromkeys([self.cause, *own]))

    @property
    def spared_other_gpus(self) -> bool:
        if self.periods:
            return all(period.gpus_only for period in self.periods)
        return self.fenced and (self.gpus_out or 0) <= len(self.gpus)

    @property
    def is_fault(self) -> bool:
        return not self.maintenance and self.cause != UNEXPLAINED_BOOT

    @property
    def blames_hardware(self) -> bool:
        return self.is_fault and not self.suspect

    @property
    def suspect(self) -> str:
        """The suspected workload, unless an earlier release has named it without grounds."""
        if not (self.suspected_workload and self.mode):
            return self.suspected_workload
        has_grounds = any(p.workload == self.suspected_workload for p in self.possible_culprits())
        return self.suspected_workload if has_grounds else ""

    def possible_culprits(self) -> list[IncidentPod]:
        """The pods that are known to have held a faulty GPU, if a program can cause the fault."""
        if self.maintenance or self.cause not in provokable_causes():
            return []
        return [pod for pod in self.pods if pod.held_faulty_gpu]

    def workloads(self) -> list[str]:
        """The jobs that were hit. Pods without a GPU count only if there are no others."""
        on_gpus = [pod for pod in self.pods if pod.held_faulty_gpu or pod.uses_gpu]
        return list(dict.fromkeys(pod.workload for pod in on_gpus or self.pods))


@dataclass(frozen=True, slots=True)
class IncidentRecord:
    """An incident of this node, with what the agent needs to keep its GPUIncident up to date."""

    name: str
    spec: Incident
    # The cluster has this very spec.
    published: bool = False
    needed_a_person: bool = False
    # Each fault whose evidence was saved, with the boot and how many repairs had been made.
    captures: tuple[str, ...] = ()
    # The state's `returned_at` when it began, so that a reopened incident is not its own relapse.
    returned_before: float | None = None
    # By the id of each present fault, its place in `spec.failures`.
    failure_of: dict[str, int] = field(default_factory=dict)
    # It was opened before the Node had been read, to hold the evidence, and is not published.
    is_draft: bool = False


@dataclass(frozen=True, slots=True)
class PastFault:
    """What probation remembers of an incident of this node, or of a card that is now in it."""

    name: str
    node: str
    started: float
    ended: float | None
    cards: tuple[CardIdentity, ...] = ()
    cause: str = ""


@dataclass(frozen=True, slots=True)
class Tally:
    """The incidents that began in the last 30 days and have ended, for the Node's summary."""

    incidents: int = 0
    last_cause: str = ""
    # By name, each card that has had two or more.
    cards: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class KnownCard:
    """A card that has come to this node with a past."""

    uuid: str
    found_at: float
    text: str
    needs_replacement: bool = False


@dataclass(frozen=True, slots=True)
class UncleanBoot:
    """An earlier boot in which the agent is not known to have been told to stop."""

    boot_id: str
    alive_at: float
    pods: tuple[IncidentPod, ...] = ()
    # The whole node was out of service then.
    was_out: bool = False
    was_cordoned: bool = False
    # The state file has been lost, so the agent may have been stopped after all.
    is_from_node: bool = False
