"""The results of `doctor` and `drill`: a line for each check, and a cure where it fails."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum

from agent.commands.terminal import Tone, paragraph, show_json

_NAME_WIDTH = 13
_INDENT = 6 + _NAME_WIDTH


class Result(StrEnum):
    OK = "ok"
    SKIP = "skip"
    WARN = "warn"
    FAIL = "fail"


_TONES = {Result.OK: Tone.GOOD, Result.WARN: Tone.DOUBTFUL, Result.FAIL: Tone.BAD}


@dataclass(frozen=True, slots=True)
class Check:
    name: str
    result: Result
    message: str
    cure: str | None = None


def report(checks: Iterable[Check], as_json: bool) -> int:
    """Shows each as it comes, since one can take half a minute. Returns the exit code."""
    done = []
    for check in checks:
        done.append(check)
        if not as_json:
            label = f"{check.result:<6}{check.name}", _TONES.get(check.result, Tone.PLAIN)
            paragraph(check.message, label, _INDENT)
            if check.cure:
                paragraph(f"Cure: {check.cure}", indent=_INDENT)
    passed = all(check.result is not Result.FAIL for check in done)
    if as_json:
        show_json({"ok": passed, "checks": list(map(asdict, done))})
    return int(not passed)
