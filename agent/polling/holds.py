"""When the probes must keep off the GPUs, by the labels of NVIDIA's own components."""

from collections.abc import Mapping

from agent.sight import View, Vision
from agent.times import duration

_UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
_NO_UPGRADE_UNDER_WAY = ("", "upgrade-required", "upgrade-done", "upgrade-failed")
# While it is anything but "true", whatever holds a GPU open is to let go.
_CLIENTS = "nvidia.com/gpu.deploy.client"
# A change of MIG mode resets the GPU.
_MIG = "nvidia.com/mig.config.state"
# A driver can take 20 minutes to build and load.
LONG_HOLD = 1800.0


def hold_reason(labels: Mapping[str, str]) -> str | None:
    holding = {
        _UPGRADE: labels.get(_UPGRADE, "") not in _NO_UPGRADE_UNDER_WAY,
        _CLIENTS: labels.get(_CLIENTS, "true") != "true",
        _MIG: labels.get(_MIG) == "pending",
    }
    return next(
        (
            f"the Node has the label {label}={labels[label]}"
            for label, holds in holding.items()
            if holds
        ),
        None,
    )


def held_view(reason: str, seconds: float) -> View:
    if seconds < LONG_HOLD:
        return View(Vision.HELD, f"The probes are paused while {reason}.")
    return View(Vision.BLIND, f"Paused for over {duration(LONG_HOLD)} now, while {reason}.")
