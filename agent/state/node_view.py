"""What the core knows of the Node."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class NodeView:
    # The version that these facts are from, so that the writer patches that very one. Only the
    # Kubernetes code can look inside it.
    source: object = field(default=None, repr=False)
    # In RFC 3339.
    created: str = ""
    # When an agent last wrote its conditions.
    heartbeat: str = ""
    # The device plugin's whole GPUs: how many it has, and how many of those it calls healthy.
    gpus_offered: int = 0
    gpus_allocatable: int | None = None
    taint_keys: frozenset[str] = frozenset()
    # It waits for its turn in a rolling maintenance.
    is_queued: bool = False
    shows_fence: bool = False
    is_cordoned: bool = False
    # Why the probes must keep off the GPUs, as while the driver is upgraded.
    driver_work: str | None = None
