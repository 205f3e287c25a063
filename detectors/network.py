"""InfiniBand and RoCE ports: reading them from sysfs, and the checks on them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from detectors.host import attribute
from detectors.sweep import PASS, Result

FLAP_WINDOW = 600.0


@dataclass(frozen=True, slots=True)
class Port:
    active: bool
    gigabits: float
    # How often the link has gone down, by the adapter's own counter.
    drops: int


@dataclass(frozen=True, slots=True)
class PortsCase:
    ports: Mapping[str, Port]
    # The best rate of each port that has been seen active. No other port can fail.
    known: Mapping[str, float]
    # Drops within FLAP_WINDOW.
    recent_drops: Mapping[str, int]


def read_ports(host_root: Path) -> dict[str, Port]:
    """By names such as mlx5_0/1. This asks the adapters' firmware, so it can block."""
    ports = {}
    for folder in sorted(host_root.glob("sys/class/infiniband/*/ports/*")):
        adapter = folder.parents[1]
        # Virtual functions come and go with the pods that use them.
        if (adapter / "device/physfn").is_symlink() or not (state := attribute(folder / "state")):
            continue
        counters = [folder / "counters/link_downed"]
        if attribute(folder / "link_layer") == "Ethernet":
            counters = sorted(adapter.glob("device/net/*/carrier_down_count")) or counters
        drops = int(sum(_number(attribute(counter)) for counter in counters))
        rate = _number(attribute(folder / "rate"))
        ports[f"{adapter.name}/{folder.name}"] = Port("ACTIVE" in state, rate, drops)
    return ports


def _number(text: str) -> float:
    leading = re.match(r"\d{1,20}(\.\d+)?", text)
    return float(leading[0]) if leading else 0.0


def best_rates(known: Mapping[str, float], ports: Mapping[str, Port]) -> dict[str, float]:
    active = {name: port.gigabits for name, port in ports.items() if port.active}
    return {**known, **{name: max(rate, known.get(name, 0)) for name, rate in active.items()}}


def drops_between(before: Port | None, port: Port) -> int:
    """The counter misses nothing, but it stops at 255 and some adapters have none."""
    if before is None:
        return 0
    return max(port.drops - before.drops, before.active and not port.active)


def port_down(case: PortsCase, _: float) -> Result:
    down = [name for name in case.known if not (name in case.ports and case.ports[name].active)]
    return f"ports that were active are down: {', '.join(down)}" if down else PASS


def port_flapping(case: PortsCase, limit: float) -> Result:
    counts = [f"{name} {n} times" for name, n in case.recent_drops.items() if n > limit]
    return f"ports went down in the last ten minutes: {', '.join(counts)}" if counts else PASS


def port_slower(case: PortsCase, _: float) -> Result:
    rates = {name: port.gigabits for name, port in case.ports.items() if port.active}
    slower = [
        f"{name} runs at {rates[name]:g} Gb/s, not {best:g}"
        for name, best in case.known.items()
        if 0 < rates.get(name, 0) < best
    ]
    if slower:
        return "; ".join(slower)
    return PASS if all(rates.get(name) for name in case.known) else None
