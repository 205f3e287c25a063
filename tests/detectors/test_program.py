import signal
import subprocess

import pytest

from detectors.program import Program, ProgramError


def test_a_program_that_is_cancelled_as_it_starts_is_asked_to_stop_and_not_killed(monkeypatch):
    """A killed dcgmi leaves its test running in the engine."""
    program, popen, children = Program(stop_seconds=10), subprocess.Popen, []

    def start_and_cancel(*arguments, **options):
        children.append(popen(*arguments, **options))
        program.cancel()
        return children[0]

    monkeypatch.setattr(subprocess, "Popen", start_and_cancel)
    with pytest.raises(ProgramError):
        program.run(["sleep", "600"], 600, {}).check()
    assert children[0].returncode == -signal.SIGTERM
