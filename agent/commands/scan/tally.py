"""What a scan has found so far, in memory that does not grow with the log."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from agent.commands.scan.copies import Copies
from agent.policy.faults import strongest_repair
from agent.policy.ledger import Ledger, record
from agent.policy.rules import Policy, withdraws_advice
from agent.policy.terms import Ruling, Tier
from detectors.finding import Kind, Sighting
from detectors.saved.hosts import rotation_of
from detectors.saved.kernel_log import Counts, Located, Log

_CONTAINED_XID = 94
_MAX_ROWS = 200
_MAX_PROCESSES = 4
_MAX_REMEMBERED = 4096


@dataclass(slots=True)
class Row:
    """One code on one device."""

    ruling: Ruling
    first: Located
    file: str | None
    count: int = 0
    processes: list[str] = field(default_factory=list)


class Tally:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._copies = Copies()
        self._advised_at: dict[tuple[str | None, bool, bool], float] = {}
        self._strongest_mild: Tier | None = None
        self.ledger = Ledger()
        self.rows: dict[tuple[str | None, str, str, Tier], Row] = {}
        self.unlisted = 0
        # By log, the line of its last error that isolates.
        self._last_faults: dict[Log, int] = {}

    @property
    def tier(self) -> Tier | None:
        return Tier.ISOLATE if self.ledger.faults else self._strongest_mild

    @property
    def has_smi_failed(self) -> bool:
        return any(row.first.sighting.finding.rule == "smi_failed" for row in self.rows.values())

    @property
    def contained(self) -> set[str | None]:
        """The GPUs that have had a contained memory error."""
        findings = (row.first.sighting.finding for row in self.rows.values())
        return {f.pci for f in findings if (f.kind, f.code) == (Kind.XID, _CONTAINED_XID)}

    def add(self, located: Located, file: str | None) -> Ruling:
        ruling = self._copies.ruling_on_original(located, file) or self._add_new(located, file)
        if ruling.tier is Tier.ISOLATE:
            self._last_faults[file, located.part] = located.line or 0
        return ruling

    def has_booted_since(self, boots: Mapping[Log, int]) -> bool:
        """Whether a boot follows the last fault of each log. Only rotated files have an order."""

        def is_followed(log: Log, line: int) -> bool:
            age = rotation_of(log[0] or "")
            is_newer = any(rotation_of(file or "") > age for file, _ in boots)
            return boots.get(log, 0) > line or is_newer

        return all(is_followed(log, line) for log, line in self._last_faults.items())

    def _add_new(self, located: Located, file: str | None) -> Ruling:
        if self._is_overtaken(located.sighting, file):
            ruling = self._policy.rule(located.sighting.finding)
        else:
            self.ledger, ruling = record(self.ledger, self._policy, located.sighting)
        self._copies.remember(located, file, ruling)
        if self._strongest_mild is not Tier.RESTART:
            self._strongest_mild = Tier.RESTART if ruling.tier is Tier.RESTART else Tier.IGNORE
        self._list(located, ruling, file)
        return ruling

    def _is_overtaken(self, sighting: Sighting, file: str | None) -> bool:
        """Rotated files and `journalctl -r` run backwards, and only an Xid 154 minds that."""
        finding = sighting.finding
        if finding.recovery_action is None:
            return False
        withdraws, is_dated = withdraws_advice(finding), bool(sighting.at)
        when = sighting.at or rotation_of(file or "")
        if len(self._advised_at) < _MAX_REMEMBERED:
            key = finding.pci, withdraws, is_dated
            self._advised_at[key] = max(when, self._advised_at.get(key, when))
        return self._advised_at.get((finding.pci, not withdraws, is_dated), when) > when

    def _list(self, located: Located, ruling: Ruling, file: str | None) -> None:
        finding = located.sighting.finding
        key = finding.pci, ruling.name, ruling.meaning, ruling.tier
        if key not in self.rows:
            # Mild rows stop earlier, so that they cannot crowd out a fatal one.
            if len(self.rows) >= _MAX_ROWS * (2 if ruling.tier is Tier.ISOLATE else 1):
                self.unlisted += located.sighting.lines
                return
            self.rows[key] = Row(ruling, located, file)
        row = self.rows[key]
        row.count += located.sighting.lines
        if finding.pid is not None and len(row.processes) < _MAX_PROCESSES:
            process = f"{finding.process or 'pid'} ({finding.pid})"
            if process not in row.processes:
                row.processes.append(process)


@dataclass(frozen=True, slots=True)
class HostResult:
    # None if nothing says which machine it is.
    name: str | None
    tally: Tally
    counts: Counts

    def order(self) -> tuple[int, int, str]:
        """The worst first."""
        tier, faults = self.tally.tier, self.tally.ledger.faults
        repair = strongest_repair(faults).rank if faults else 0
        return -tier.rank if tier else 1, -repair, self.name or ""
