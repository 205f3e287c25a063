"""Runs dcgmi diag and then the site's checks, on a thread, since they can take hours."""

import shutil
import socket
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from agent.config.schema import Config
from agent.report.telemetry import Telemetry
from agent.state.model import State
from detectors.dcgm import diag
from detectors.plugin import run_plugin
from detectors.program import Program, ProgramError
from detectors.verdict import Outcome, Verdict

# On SIGTERM dcgmi stops the test in the engine, for which it takes up to 25 s.
_STOP_SECONDS = 30.0


@dataclass(slots=True)
class _Run:
    key: object
    program: Program = field(default_factory=lambda: Program(_STOP_SECONDS))
    verdict: Verdict | None = None


class Diagnostics:
    def __init__(
        self,
        config: Config,
        host_root: Path,
        telemetry: Telemetry,
        variables: Mapping[str, str],
        on_verdict: Callable[[], None],
    ) -> None:
        self._config = config
        self._host_root = host_root
        self._telemetry = telemetry
        self._variables = variables
        self._on_verdict = on_verdict
        self._run: _Run | None = None
        self._thread: threading.Thread | None = None

    def start(self, key: object, state: State, at_boot: bool) -> None:
        if self._run and self._run.key == key:
            return
        self.cancel()
        if self._thread and self._thread.is_alive():
            return
        run = self._run = _Run(key)

        def examine() -> None:
            try:
                run.verdict = self._examine_patiently(run, state, at_boot)
            except Exception as error:
                run.verdict = Verdict(Outcome.COULD_NOT_RUN, f"The agent failed with {error!r}")
            self._on_verdict()

        self._thread = threading.Thread(target=examine, name="diagnostics", daemon=True)
        self._thread.start()

    def verdict(self, key: object) -> Verdict | None:
        return self._run.verdict if self._run and self._run.key == key else None

    def cancel(self) -> None:
        if self._run:
            self._run.program.cancel()
        self._run = None

    def _examine_patiently(self, run: _Run, state: State, at_boot: bool) -> Verdict:
        deadline = time.monotonic() + self._config.validation.timeout
        while (verdict := self._examine(run.program, state, at_boot)).outcome is Outcome.WAITING:
            if self._run is not run or time.monotonic() > deadline:
                return Verdict(Outcome.COULD_NOT_RUN, verdict.text)
            run.verdict = verdict
            time.sleep(self._config.repair.interval)
        return verdict

    def _examine(self, program: Program, state: State, at_boot: bool) -> Verdict:
        settings, passed = self._config.validation, []
        if address := self._config.dcgm.address:
            verdict = self._diag(program, address, state, 1 if at_boot else settings.diag_level)
            if verdict.outcome is not Outcome.PASS:
                return verdict
            passed.append(verdict.text)
        for check in () if at_boot else settings.checks:
            try:
                problem = run_plugin(program, check.command, check.timeout, self._variables)
            except ProgramError as error:
                return Verdict(Outcome.COULD_NOT_RUN, f"The site check {check.name}: {error}")
            if problem:
                return Verdict(Outcome.FAIL, f"site check {check.name}: {problem}")
            passed.append(f"{check.name} passed")
        return Verdict(Outcome.PASS, "; ".join(passed))

    def _diag(self, program: Program, address: str, state: State, level: int) -> Verdict:
        # With no engine to reach, dcgmi would start one of its own, and hold the GPUs.
        if (health := self._telemetry.dcgm) is None:
            return Verdict(Outcome.COULD_NOT_RUN, f"DCGM does not answer at {address}")
        gpus, faulty = self._telemetry.gpus(), set(state.healing.suspects if state.healing else ())
        if unseen := sorted(gpus.keys() - health.gpus.keys()):
            return Verdict(Outcome.COULD_NOT_RUN, f"DCGM does not see GPU {unseen[0]}; restart it")
        sliced = {pci for pci, gpu in gpus.items() if gpu.mig}
        running = {pci for pci, gpu in gpus.items() if gpu.pids} - sliced
        if blocked := sorted(running & faulty):
            return Verdict(Outcome.WAITING, f"GPU {blocked[0]} is still in use; drain the node")
        # A test would ruin the work of a pod that was allowed to stay.
        held = {pci for pci in health.gpus if self._telemetry.owners.holders(pci)} - faulty
        in_use = (running | held) - sliced
        targets = {n: pci for pci, n in health.numbers.items() if pci not in sliced | in_use}
        left_out = [
            f"{len(s)} {why}" for s, why in ((sliced, "under MIG"), (in_use, "in use")) if s
        ]
        note = f", leaving out GPUs: {', '.join(left_out)}" if left_out else ""
        if in_use and not targets and state.healing:
            return Verdict(Outcome.WAITING, "every GPU is in use; drain the node")
        if not targets:
            return Verdict(Outcome.PASS, f"dcgmi diag was not run{note}")
        seconds = self._config.validation.diag_timeout or diag.DEADLINES[level]
        try:
            command = self._dcgmi(address)
        except OSError as error:
            return Verdict(Outcome.COULD_NOT_RUN, f"{address}: {error.strerror}")
        verdict = diag.run(program, command, level, targets, seconds)
        return Verdict(verdict.outcome, verdict.text + note, verdict.gpus)

    def _dcgmi(self, address: str) -> list[str]:
        """The container's own, or else the host's."""
        on_host = not shutil.which("dcgmi") and (self._host_root / "usr/bin/dcgmi").exists()
        if address.startswith("/"):
            address = f"unix://{address.removeprefix(str(self._host_root)) if on_host else address}"
        elif on_host and not address.startswith("["):
            # The host does not know the cluster's names.
            name, colon, port = address.partition(":")
            address = socket.gethostbyname(name) + colon + port
        return [
            *(["chroot", str(self._host_root)] if on_host else []),
            "dcgmi",
            "diag",
            "--host",
            address,
        ]
