"""The pod that a process of the host belongs to."""

import re
from pathlib import Path

from detectors.host import attribute

# The cgroupfs driver writes /pod<uid>/, and the systemd driver /kubepods-burstable-pod<uid>.slice/
# with underscores. A static pod has a hash for a uid. Inside a cgroup namespace, ".." replaces the
# parents.
_POD = re.compile(
    r"/(?:[\w-]*kubepods[\w-]*-)?pod([0-9a-f]{8}(?:[-_]?[0-9a-f]{4}){3}[-_]?[0-9a-f]{12})[./:\n]"
)
OUTSIDE_PODS = ""


def pod_uid(host_root: Path, pid: int) -> str | None:
    """None if there is no such process."""
    if not (lines := attribute(host_root / f"proc/{pid}/cgroup")):
        return None
    # The first match: a pod can name the cgroups that it makes below its own.
    if match := _POD.search(f"{lines}\n"):
        return match[1].replace("_", "-")
    # In version 1, a process that is exiting shows the root of every hierarchy.
    return None if all(line.endswith(":/") for line in lines.splitlines()) else OUTSIDE_PODS
