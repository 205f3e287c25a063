"""`dcgmi diag`: running it, and reading the JSON of DCGM 3 and 4."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from detectors.program import Program, ProgramError
from detectors.text import printable
from detectors.verdict import Outcome, Verdict

# In seconds, by level: a few times what NVIDIA gives for eight GPUs.
DEADLINES = {1: 300.0, 2: 1200.0, 3: 3600.0, 4: 3 * 3600.0}
_MAX_OUTPUT = 4 << 20
_ROOTS = ("DCGM Diagnostic", "DCGM GPU Diagnostic")
_GPU = 1
_ALREADY_RUNNING = 217
_CONFIG_SEVERITY = 5
# Software of any kind, and DCGM's own errors. An Xid, category 5, is judged from the kernel log.
_NOT_HARDWARE = {3, 4, 5, 6, 7, 8, 16}


@dataclass(frozen=True, slots=True)
class _Result:
    test: str
    status: str
    # DCGM's numbers. None if it speaks for all.
    gpus: list[int] | None
    warnings: list[Any]
    # A check of the installation, which puts no load on a GPU.
    is_deployment: bool

    @property
    def blames_hardware(self) -> bool:
        return self.status == "Fail" and any(map(_is_hardware, self.warnings))

    @property
    def words(self) -> str:
        worst = max(self.warnings, key=_is_hardware, default="no reason given")
        text = worst.get("warning") or worst.get("warnings") if isinstance(worst, dict) else worst
        return printable(f"{self.test}: {text}", 250).rstrip(". ")


def run(
    program: Program, dcgmi: list[str], level: int, targets: Mapping[int, str], seconds: float
) -> Verdict:
    ids = ",".join(map(str, sorted(targets)))
    # The engine has the deadline too, so that no test long outlives an agent that is killed.
    command = [*dcgmi, "-r", str(level), "-j", "-i", ids]
    try:
        done = program.run([*command, "-t", str(max(1, round(seconds)))], seconds, {}, _MAX_OUTPUT)
    except ProgramError as error:
        return _no_verdict(str(error))
    return read(done.stdout or done.stderr, done.status, level, targets)


def read(output: str, status: int, level: int, targets: Mapping[int, str]) -> Verdict:
    if status == _ALREADY_RUNNING:
        return Verdict(Outcome.WAITING, "DCGM is still running an earlier diagnostic")
    try:
        document = json.JSONDecoder().raw_decode(output, output.index("{"))[0]
        root = next(document[name] for name in _ROOTS if name in document)
        results = list(_results(root))
    except (ValueError, TypeError, LookupError, AttributeError, StopIteration, RecursionError):
        return _no_verdict(f"it exited with status {status}: {' '.join(output.split())}")
    if broken := [result for result in results if result.blames_hardware]:
        gpus = {targets[n] for result in broken for n in result.gpus or () if n in targets}
        return Verdict(Outcome.FAIL, f"dcgmi diag, {broken[0].words}", tuple(sorted(gpus)))
    if problem := root.get("runtime_error") or next(
        (r.words for r in results if r.status == "Fail"), None
    ):
        return _no_verdict(str(problem))
    if status:
        return _no_verdict(f"it exited with status {status}")
    # It exits 0 when every test was skipped, too.
    passes = [r for r in results if r.status == "Pass" and (level == 1 or not r.is_deployment)]
    for number, pci in targets.items():
        if not any(result.gpus is None or number in result.gpus for result in passes):
            return _no_verdict(f"no test of level {level} ran on GPU {pci}")
    skipped = sorted({result.test for result in results if result.status == "Skip"})
    note = printable(f", skipping {', '.join(skipped)}", 200) if skipped else ""
    return Verdict(Outcome.PASS, f"dcgmi diag passed at level {level}{note}")


def _results(root: Any) -> Iterator[_Result]:
    # DCGM 3 fills its arrays by index, which leaves nulls.
    for category in filter(None, root.get("test_categories") or ()):
        is_deployment = category.get("category") == "Deployment"
        for test in filter(None, category.get("tests") or ()):
            entries = list(filter(None, test.get("results") or ()))
            summary = test.get("test_summary") or {}
            # Its Pass says nothing of a GPU, but it can hold a failure that no GPU has.
            entries += [summary] if summary.get("status") == "Fail" else []
            for entry in entries:
                warnings = entry.get("warnings") or []
                listed = list(filter(None, warnings)) if isinstance(warnings, list) else [warnings]
                name = str(test.get("name"))
                yield _Result(name, entry.get("status"), _gpus(entry), listed, is_deployment)


def _gpus(entry: Any) -> list[int] | None:
    if entry.get("entity_group_id", _GPU) != _GPU:
        return []
    named = [entry[key] for key in ("entity_id", "gpu_id", "gpu_ids") if key in entry]
    if not named:
        return None
    # Whole words only: -1 and 0.5 are no GPU's number.
    return [int(word) for word in re.findall(r"[\w.+-]+", str(named[0])) if word.isdecimal()]


def _is_hardware(warning: Any) -> bool:
    """A warning with no category, as from an early DCGM 3, proves nothing either way."""
    if not isinstance(warning, dict) or type(warning.get("error_category")) is not int:
        return False
    is_config = warning.get("error_severity") == _CONFIG_SEVERITY
    return not is_config and warning["error_category"] not in _NOT_HARDWARE


def _no_verdict(why: str) -> Verdict:
    return Verdict(Outcome.COULD_NOT_RUN, printable(f"dcgmi diag: {why}", 300).rstrip(": ."))
