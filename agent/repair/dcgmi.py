"""`dcgmi diag`, on the GPUs where it can run and would harm no one."""

import shutil
import socket
from collections.abc import Collection
from pathlib import Path

from agent.report.telemetry import Telemetry
from detectors.dcgm import diag
from detectors.program import Program
from detectors.verdict import Outcome, Verdict

# On SIGTERM dcgmi stops the test in the engine, for which it takes up to 25 s.
STOP_SECONDS = 30.0


class Dcgmi:
    def __init__(self, host_root: Path, telemetry: Telemetry, timeout: float | None) -> None:
        self._host_root = host_root
        self._telemetry = telemetry
        self._timeout = timeout

    def run(self, program: Program, address: str, level: int, suspects: Collection[str]) -> Verdict:
        """GPUs in use are left out, but for the suspects, which are waited for."""
        # With no engine to reach, dcgmi would start one of its own, and hold the GPUs.
        if (health := self._telemetry.dcgm) is None:
            return Verdict(Outcome.COULD_NOT_RUN, f"DCGM does not answer at {address}")
        gpus, faulty = self._telemetry.gpus(), set(suspects)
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
        if not targets:
            outcome = Outcome.ALL_IN_USE if in_use else Outcome.UNSUPPORTED
            return Verdict(outcome, f"dcgmi diag was not run{note}")
        seconds = self._timeout or diag.DEADLINES[level]
        try:
            command = self._command(address)
        except OSError as error:
            return Verdict(Outcome.COULD_NOT_RUN, f"{address}: {error.strerror}")
        verdict = diag.run(program, command, level, targets, seconds)
        return Verdict(verdict.outcome, verdict.text + note, verdict.gpus)

    def _command(self, address: str) -> list[str]:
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
