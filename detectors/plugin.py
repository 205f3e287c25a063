"""A site's own check. As for node-problem-detector, exit 0 is well and 1 is a problem."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from detectors.program import Program
from detectors.sweep import PASS


def plugin_variables(host_root: Path, node: str) -> dict[str, str]:
    return {"GPUWARDEN_HOST_ROOT": str(host_root), "NODE_NAME": node}


def run_plugin(
    program: Program, command: Sequence[str], timeout: float, variables: Mapping[str, str]
) -> str:
    """What is wrong, or PASS. Raises ProgramError if it said neither."""
    done = program.run(command, timeout, variables)
    if done.status == 1:
        return done.message or "it exited with status 1"
    done.check()
    return PASS
