"""Plugs the feature into the agent."""

from agent.features.crashes.pod_memory import PodMemory
from agent.features.crashes.recorder import CrashRecorder
from agent.features.parts import Parts


def install(parts: Parts) -> None:
    healer = parts.healer
    pods = PodMemory(healer.api, parts.store, parts.config, parts.telemetry.owners)
    recorder = CrashRecorder(parts, pods)
    recorder.examine()
    healer.lane.add(recorder.reconcile)
    healer.lane.add(pods.reconcile)
