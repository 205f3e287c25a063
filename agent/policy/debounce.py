"""Debounce and boot grace, for every polled check alike."""

from collections.abc import Collection
from dataclasses import dataclass, field

from agent.policy.rules import Policy
from detectors.finding import Finding, Kind
from detectors.sweep import Subject, Sweep


@dataclass(slots=True)
class _Streak:
    failed: int = 0
    passed: int = 0
    confirmed: bool = False
    said: str | None = None


@dataclass(slots=True)
class Judgement:
    # Every finding that has persisted, and those of them for which that is news.
    confirmed: list[Finding] = field(default_factory=list)
    fresh: list[Finding] = field(default_factory=list)
    cured: set[Subject] = field(default_factory=set)
    # For the log: what has just been spared by the boot grace, and what has stopped failing.
    spared: list[Finding] = field(default_factory=list)
    recovered: list[Subject] = field(default_factory=list)


class Streaks:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._streaks: dict[Subject, _Streak] = {}

    def judge(
        self, sweep: Sweep, standing: Collection[Subject], settled_for: float, regular: bool
    ) -> Judgement:
        """A poll that cannot tell leaves a streak as it is. One out of turn can begin a streak
        but not lengthen it, or a flood of errors would hurry every debounce.
        """
        judgement = Judgement()
        for subject, finding in sweep.failing.items():
            check, streak = self._policy.check(subject), self._of(subject)
            streak.failed, streak.passed = max(1, streak.failed + regular), 0
            grace = self._policy.boot_grace if check.boot_grace is None else check.boot_grace
            if streak.failed < check.polls:
                continue
            if settled_for < grace:
                judgement.spared += [finding] if streak.said is None else []
                streak.said = finding.text
                continue
            judgement.confirmed.append(finding)
            # One finding speaks for all ports, so other words mean another port.
            if not streak.confirmed or (
                finding.kind is Kind.NETWORK and finding.text != streak.said
            ):
                judgement.fresh.append(finding)
            streak.confirmed, streak.said = True, finding.text
        for subject in sweep.passing.keys() & {*self._streaks, *standing} - sweep.failing.keys():
            streak = self._of(subject)
            streak.failed = 0
            streak.passed += regular and (sweep.passing[subject] or subject not in standing)
            if streak.passed >= self._policy.check(subject).good_polls:
                judgement.cured.add(subject)
                judgement.recovered += [subject] if streak.confirmed else []
                del self._streaks[subject]
        return judgement

    def failing(self) -> set[Subject]:
        return {subject for subject, streak in self._streaks.items() if streak.confirmed}

    def doubt(self, subject: Subject) -> None:
        """The log has just said otherwise, so earlier good polls no longer count."""
        if streak := self._streaks.get(subject):
            streak.passed = 0

    def forget(self) -> None:
        self._streaks.clear()

    def _of(self, subject: Subject) -> _Streak:
        return self._streaks.setdefault(subject, _Streak())
