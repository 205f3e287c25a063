"""Which sources can see. One that cannot neither isolates nor clears, so it has to be told."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from detectors.finding import Kind


class Vision(StrEnum):
    STARTING = "starting"
    WATCHING = "watching"
    # It lets go of the GPUs while someone else works on them.
    HELD = "held"
    BLIND = "blind"
    # It is not configured, or the node has nothing for it to watch.
    OFF = "off"


@dataclass(frozen=True, slots=True)
class View:
    vision: Vision
    problem: str | None = None
    # It was asked, and hung or crashed.
    is_stalled: bool = False


KERNEL_LOG = "kernel log"
_TITLES = {"nvml": "NVML", "dcgm": "DCGM", "bmc": "BMC"}


def source_of(kind: Kind, check: object) -> str:
    """The name of the source that gives such findings."""
    if kind is Kind.PLUGIN:
        return f"plugin/{check}"
    return kind.value if kind.is_polled else KERNEL_LOG


def title(source: str) -> str:
    return _TITLES.get(source) or source[:1].upper() + source[1:].replace("/", " ", 1)


def blindness(views: Mapping[str, View]) -> str | None:
    blind = {name: view for name, view in views.items() if view.vision is Vision.BLIND}
    return " ".join(f"{title(name)}: {view.problem}" for name, view in blind.items()) or None
