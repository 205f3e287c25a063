"""The JSON of /status. Its keys are public, unlike the saved state's."""

from collections.abc import Collection, Mapping
from pathlib import Path

from agent.monitoring.telemetry import Telemetry, watch_results
from agent.policy.degradation import Degradation, describe
from agent.policy.faults import Fault, strongest_repair
from agent.runtime.sight import KERNEL_LOG, View, Vision, source_of
from agent.runtime.times import rfc3339
from agent.state import announcements, fitness
from agent.state.healing import Healing
from agent.state.message import Message
from agent.state.model import State
from detectors.kernel.live import LogSource
from detectors.owners.registry import Holder, Owners
from detectors.sweep import Subject

_RESULTS = {0: "pass", 10: "warn"}


def status_json(state: State, telemetry: Telemetry, kmsg: Path) -> dict[str, object]:
    live, verdict = state.live, fitness.verdict_of(state)
    return {
        **state_json(state),
        "verdict": verdict.fitness,
        "verdict_reason": verdict.why or None,
        "timeline": timeline_json(state),
        "kernel_log": kernel_log_json(state, live.log_source, kmsg),
        "sources": sources_json(live.views, telemetry.owners),
        "gpus": gpus_json(telemetry),
        "ports": ports_json(telemetry),
        "unseen_fans": state.baseline.bmc.unseen_fans,
        "testing": state.is_testing,
        "tested_at": rfc3339(state.tested_at) if state.tested_at else None,
        "boot_check": live.boot_check,
        "failing": failing_json(live.failing),
        "degraded": fitness.flaws_of(state),
        "degraded_by": [_degradation_json(entry) for entry in state.degraded],
        "gpus_failing_tests": fitness.gpus_with_flaws(state),
        "stalled": [f"{stall.namespace}/{stall.pod}" for stall in state.stalls],
        "incident": record.name if (record := state.open_incident) else None,
        "incident_problem": live.incident_problem,
    }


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


def _degradation_json(entry: Degradation) -> dict[str, object]:
    source = source_of(entry.kind, entry.check)
    return {"source": source, "pci": entry.pci, "message": describe((entry,))}


def _healing_json(healing: Healing, progress: Message) -> dict[str, object]:
    return {
        "step": healing.step,
        "since": rfc3339(healing.since),
        **_message_json(progress),
        "resumes": healing.resumes,
        "paused_in": healing.paused_in or None,
    }


def _message_json(message: Message) -> dict[str, object]:
    return {"message": str(message), "facts": message.facts, "advice": message.advice or None}


def sources_json(views: Mapping[str, View], owners: Owners) -> dict[str, object]:
    kubelet = View(Vision.BLIND if owners.problem else Vision.WATCHING, owners.problem)
    return {
        name: {"state": view.vision, "problem": view.problem}
        for name, view in {**views, "kubelet": kubelet}.items()
        if name != KERNEL_LOG
    }


def _pod_names(holders: tuple[Holder, ...] | None) -> list[str] | None:
    if holders is None:
        return None
    return [str(holder) for holder in holders if holder.certain]


def gpus_json(telemetry: Telemetry) -> list[dict[str, object]]:
    owners, answering = telemetry.owners, telemetry.gpus()
    results = watch_results(telemetry.dcgm)
    return [
        {
            "pci": pci,
            "uuid": card.uuid,
            "index": card.index,
            "model": card.model or None,
            "answers": pci in answering if telemetry.nvml else None,
            "pcie_width": answering[pci].pcie_width if pci in answering else None,
            "pcie_max_width": answering[pci].pcie_max_width if pci in answering else None,
            "pods": _pod_names(owners.holders(pci)),
            "dcgm": {
                watch: _RESULTS.get(result, "fail")
                for (device, watch), (result, _) in results.items()
                if device == pci
            },
        }
        for pci, card in sorted(owners.cards.items())
    ]


def ports_json(telemetry: Telemetry) -> list[dict[str, object]]:
    return [{"port": name, "active": port.active} for name, port in sorted(telemetry.ports.items())]


def failing_json(subjects: Collection[Subject]) -> list[dict[str, object]]:
    return [
        {"source": kind, "check": str(check), "pci": pci}
        for kind, check, pci in sorted(subjects, key=str)
    ]


def state_json(state: State) -> dict[str, object]:
    standing, isolation = state.faults, state.isolation
    breaker = state.healing.breaker if state.healing else None
    return {
        "node": state.node,
        "isolated": state.is_isolated,
        "fenced": state.fenced_gpus,
        "fence_doubt": (isolation.fence_doubt or None) if isolation else None,
        "reason": state.reason,
        **_message_json(state.account),
        "paused": state.pause is not None,
        "breaker": breaker.describe() if breaker else None,
        "repair": strongest_repair(standing) if standing else None,
        "isolated_since": rfc3339(isolation.since) if isolation else None,
        "evict_at": rfc3339(isolation.evict_at) if isolation else None,
        "maintenance": state.maintenance,
        "faults": [{**fault_json(f), "since": rfc3339(f.since)} for f in standing],
        "withheld": [fault_json(f) for f in state.ledger.faults if state.is_withheld],
        "healing": _healing_json(state.healing, state.progress) if state.healing else None,
        "burn_in": state.burn_in and (state.burn_in.detail or "It is about to begin."),
        "unrepairable": state.is_unrepairable,
        "attempts": [rfc3339(at) for at in state.attempts],
        "history": [{**fault_json(f), "since": rfc3339(f.since)} for f in state.ledger.history],
    }


def timeline_json(state: State) -> list[dict[str, object]]:
    """The present or the last isolation, as its Events tell it."""
    return [
        {
            "time": rfc3339(news.at),
            "reason": news.reason,
            "message": news.message,
            "facts": news.facts or news.message,
        }
        for news in sorted(announcements.for_node(state), key=lambda news: news.at)
    ]


def kernel_log_json(state: State, source: LogSource | None, path: Path) -> dict[str, object]:
    return {
        "source": source.name if source else None,
        "path": str(path.absolute()),
        "problem": (source.problem or None) if source else None,
        "boot_id": state.position.boot_id,
        "sequence": state.position.sequence,
    }
