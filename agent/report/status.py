"""The JSON of /status. Its keys are public, unlike the saved state's."""

from importlib.metadata import version

from agent.policy.faults import Fault, strongest_repair
from agent.state.model import State
from agent.times import rfc3339
from detectors.kernel.live import Source


def fault_json(fault: Fault) -> dict[str, object]:
    return {
        "pci": fault.pci,
        "uuid": fault.uuid,
        "kind": fault.cause.kind,
        "code": fault.cause.code,
        "rule": fault.cause.rule,
        "reason": fault.cause.reason,
        "repair": fault.repair,
        "message": fault.describe(),
        "related": fault.related,
    }


def status_json(
    state: State, mode: str, source: Source | None, cluster_problem: str | None
) -> dict[str, object]:
    standing, isolation = state.ledger.faults, state.isolation
    return {
        "version": version("gpuwarden"),
        "node": state.node,
        "mode": mode,
        "isolated": isolation is not None,
        "reason": state.reason,
        "message": state.describe(),
        "repair": strongest_repair(standing) if standing else None,
        "isolated_since": rfc3339(isolation.since) if isolation else None,
        "evict_at": rfc3339(isolation.evict_at) if isolation else None,
        "maintenance": state.maintenance,
        "faults": [{**fault_json(f), "since": rfc3339(f.since)} for f in standing],
        "history": [{**fault_json(f), "since": rfc3339(f.since)} for f in state.ledger.history],
        "kernel_log": {
            "source": source.name if source else None,
            "problem": (source.problem or None) if source else None,
            "boot_id": state.position.boot_id,
            "sequence": state.position.sequence,
        },
        "cluster": {"problem": cluster_problem},
    }
