"""Folds sightings into faults. The agent and `scan` both judge through `record`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from agent.policy import faults
from agent.policy.faults import Cause, Faults
from agent.policy.rules import Policy, withdraws_advice
from agent.policy.terms import Escalation, Repair, Ruling, Tier
from agent.runtime.times import duration
from detectors.finding import Kind, Position, Sighting

# On a first start, a fault older than this that a reset cures has probably been cured.
HISTORY_AGE = 3600.0
# Of an Xid that DCGM already held when it was first asked.
UNKNOWN_AGE = math.inf
# In real cascades the Xid 154 follows its cause within a second; this allows for a slow driver.
ADVICE_SECONDS = 60.0
# Xid 45 is printed for every channel that any error tears down, so it names no cause.
_CLEAN_UP_XID = 45
_MAX_TRACKED = 128

_Value = TypeVar("_Value")


@dataclass(frozen=True, slots=True)
class Strike:
    clock: float
    pid: int | None = None


@dataclass(frozen=True, slots=True)
class Precursor:
    clock: float
    title: str


@dataclass(frozen=True, slots=True)
class Ledger:
    faults: Faults = ()
    # Old faults found on the first start: reported, but not held against the node.
    history: Faults = ()
    # Recent hits of each code that has a count, by device and code.
    strikes: Mapping[str, tuple[Strike, ...]] = field(default_factory=dict)
    # Each GPU's last mild Xid, which names the fault if only an Xid 154 follows.
    precursors: Mapping[str, Precursor] = field(default_factory=dict)
    # Where each GPU's advice was last withdrawn, in case the advice is only learnt of later.
    withdrawals: Mapping[str, Position] = field(default_factory=dict)


def record(
    ledger: Ledger, policy: Policy, sighting: Sighting, first_start: bool = False
) -> tuple[Ledger, Ruling]:
    finding = sighting.finding
    ruling = policy.rule(finding)
    if withdraws_advice(finding):
        return _withdrawn(ledger, finding.pci, sighting.position), ruling
    if finding.kind is Kind.XID and ruling.tier is Tier.RESTART:
        ruling = _unless_link_failed(ledger, finding.pci, ruling)
    if ruling.escalation:
        ledger, ruling = _counted(ledger, ruling, ruling.escalation, sighting)
    if finding.kind is Kind.INIT_FAILED and finding.pci:
        # The driver first says why it cannot start a GPU, and only then which.
        ledger = replace(ledger, faults=faults.tied_to(ledger.faults, finding.pci, finding.uuid))
    if ruling.tier is not Tier.ISOLATE:
        return _noted(ledger, ruling, sighting), ruling
    cause = _cause(ledger, ruling, sighting)
    is_soft_line = cause.kind is Kind.SITE_RULE or not ruling.hard
    curable = cause.repair is Repair.RESET or is_soft_line
    where = finding.pci, finding.uuid
    if curable and is_history(sighting, first_start):
        history = faults.with_cause(ledger.history, *where, cause, sighting.at)
        return replace(ledger, history=faults.tied(history)), ruling
    standing = faults.with_cause(ledger.faults, *where, cause, sighting.at)
    return replace(ledger, faults=faults.tied(standing)), ruling


def _unless_link_failed(ledger: Ledger, pci: str | None, ruling: Ruling) -> Ruling:
    causes = (cause for fault in ledger.faults if fault.pci == pci for cause in fault.causes)
    if not any(cause.key == faults.PCIE_ERROR and not cause.treated for cause in causes):
        return ruling
    return Ruling(ruling.name, "it follows from the PCIe error, not from the workload", Tier.IGNORE)


def is_history(sighting: Sighting, first_start: bool) -> bool:
    return sighting.age == UNKNOWN_AGE or (first_start and sighting.age > HISTORY_AGE)


def _cause(ledger: Ledger, ruling: Ruling, sighting: Sighting) -> Cause:
    finding = sighting.finding
    cause = Cause(
        finding.kind,
        finding.code,
        finding.rule,
        ruling.name,
        ruling.meaning,
        ruling.repair,
        ruling.reason,
        finding.from_userspace,
        ruling.by_config,
        hard=ruling.hard and not ruling.by_config,
        last_seen=sighting.position,
    )
    before = ledger.precursors.get(finding.pci or "")
    if cause.is_advice and before and abs(sighting.clock - before.clock) <= ADVICE_SECONDS:
        return replace(cause, precursor=before.title)
    return cause


def _withdrawn(ledger: Ledger, pci: str | None, position: Position) -> Ledger:
    def advice(fault: faults.Fault, cause: Cause) -> bool:
        return fault.pci == pci and cause.key == faults.ADVICE_IN_LOG

    return replace(
        ledger,
        faults=faults.without(ledger.faults, advice),
        history=faults.without(ledger.history, advice),
        withdrawals=_put(ledger.withdrawals, pci or "", position),
    )


def _noted(ledger: Ledger, ruling: Ruling, sighting: Sighting) -> Ledger:
    finding = sighting.finding
    if finding.pci is None:
        return ledger
    if any(fault.pci == finding.pci for fault in ledger.faults):
        return replace(ledger, faults=faults.with_related(ledger.faults, finding.pci, ruling.name))
    if finding.kind is not Kind.XID or finding.code == _CLEAN_UP_XID:
        return ledger
    precursor = Precursor(sighting.clock, ruling.title)
    return replace(ledger, precursors=_put(ledger.precursors, finding.pci, precursor))


def _counted(
    ledger: Ledger, ruling: Ruling, escalation: Escalation, sighting: Sighting
) -> tuple[Ledger, Ruling]:
    pid = sighting.finding.pid
    key = f"{sighting.finding.pci or sighting.finding.device or 'node'} {ruling.name}"
    earlier = ledger.strikes.get(key, ())
    strikes = [s for s in earlier if abs(sighting.clock - s.clock) <= escalation.window]
    if not escalation.distinct_processes:
        strikes += [Strike(sighting.clock)] * min(sighting.lines, escalation.count)
    elif pid is not None:
        strikes = [*(s for s in strikes if s.pid != pid), Strike(sighting.clock, pid)]
    ledger = replace(ledger, strikes=_put(ledger.strikes, key, tuple(strikes[-escalation.count :])))
    if len(strikes) < escalation.count:
        return ledger, ruling
    meaning = f"{ruling.meaning}, {how_often(escalation)}"
    return ledger, replace(ruling, tier=escalation.tier, meaning=meaning)


def how_often(escalation: Escalation) -> str:
    count = escalation.count
    hits = f"in {count} processes" if escalation.distinct_processes else f"{count} times"
    return f"{hits} within {duration(escalation.window)}"


def _put(entries: Mapping[str, _Value], key: str, value: _Value) -> dict[str, _Value]:
    """A copy with the entry set, less the stalest entry if it has grown too large."""
    updated = dict(entries)
    if updated.pop(key, None) is None and len(updated) >= _MAX_TRACKED:
        del updated[next(iter(updated))]
    updated[key] = value
    return updated
