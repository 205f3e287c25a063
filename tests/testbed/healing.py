"""A config that heals in moments."""

import json


def quick(**changes):
    """Keys are written as drain__notice."""
    settings = {
        "mode": "heal",
        "drain.notice": "0s",
        "repair.interval": "100ms",
        "validate.settle": "300ms",
        "nvml.interval": "100ms",
        "dcgm.interval": "100ms",
        "kubelet.interval": "100ms",
        "boot_grace": "0s",
        "fleet.max_repairs": 1000,
        "fleet.max_isolated": 1000,
    }
    return json.dumps(settings | {key.replace("__", "."): value for key, value in changes.items()})
