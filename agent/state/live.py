"""The part of the state that only this run knows. Neither the file nor the Node keeps it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from agent.policy.terms import Ruling, Tier
from agent.runtime.sight import KERNEL_LOG, View, Vision, title
from agent.state.node_view import NodeView
from agent.state.waiting_order import WaitingOrder
from detectors.kernel.drill import Drill
from detectors.kernel.live import LogSource
from detectors.sweep import Subject


@dataclass(frozen=True, slots=True)
class RunningDrill:
    drill: Drill
    ruling: Ruling
    began_at: float
    # On the monotonic clock, so that a jump of the wall clock cannot prolong it.
    ends_at: float

    def seconds_to_mark(self, now: float) -> float:
        """How much longer the Node is to carry the drill's label and taint."""
        return max(0.0, self.ends_at - now) if self.ruling.tier is Tier.ISOLATE else 0.0


@dataclass(frozen=True, slots=True)
class Refusal:
    at: float
    text: str


@dataclass(frozen=True, slots=True)
class Live:
    # The Node, as it was when its orders were last applied to this state.
    node: NodeView | None = None
    # The saved state has been joined with the summary on the Node.
    reconciled: bool = False
    was_cleared: bool = False
    waiting_order: WaitingOrder | None = None
    log_source: LogSource | None = None
    # The kernel log has been read to its end once, or cannot be read.
    caught_up: bool = False
    # The ledger has had every line of this boot, so an error that it lacks printed none.
    log_is_whole: bool = False
    views: Mapping[str, View] = field(default_factory=lambda: {KERNEL_LOG: View(Vision.STARTING)})
    # The checks that have failed past their debounce, and how often all debounces were restarted.
    failing: frozenset[Subject] = frozenset()
    debounce_restarts: int = 0
    # By source, what its last poll found wrong before any debounce, or None.
    last_polls: Mapping[str, str | None] = field(default_factory=dict)
    # The last moment at which the node did not read clean.
    upset_at: float = 0.0
    drill: RunningDrill | None = None
    # The revision that the state file holds.
    saved_revision: int | None = None
    waiting_for_slot: bool = False
    # The node is in service, and tests its idle GPUs.
    is_testing_idle: bool = False
    # What the check after boot is waiting for.
    boot_check: str | None = None
    # Why the startup taint cannot be lifted, though the node has passed.
    stuck_taint: Refusal | None = None
    keeps_evidence: bool = False
    # While nvidia-bug-report.sh runs: its deadline.
    bug_report_until: float | None = None
    # Why incidents cannot be published.
    incident_problem: str | None = None
    # Where the config may spare some: the GPUs that pods hold, as the kubelet last said.
    held_gpus: frozenset[str] | None = None
    # `State.fenced_gpus` as last written to the Node, and so only once the fence is up.
    shown_as_fenced: tuple[str, ...] = ()
    # The Node still has the taint or the fence of an isolation.
    shown_as_out: bool = False

    def with_poll(self, source: str, problem: str | None, now: float) -> "Live":
        upset_at = now if problem or self.last_polls.get(source, "unread") else self.upset_at
        return replace(self, last_polls={**self.last_polls, source: problem}, upset_at=upset_at)

    def why_unclean(self, needed: Collection[str]) -> str | None:
        """Reading clean is stricter than having no fault, since nothing is debounced."""
        for source in (KERNEL_LOG, *needed):
            view = self.views[source]
            if view.vision is not Vision.WATCHING:
                return f"{title(source)}: {view.problem or 'it has not answered yet.'}"
            if source != KERNEL_LOG and source not in self.last_polls:
                return f"{title(source)}: it has not answered yet."
        return next(filter(None, self.last_polls.values()), None)
