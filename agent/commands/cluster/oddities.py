"""The nodes that differ from most of their like. Pure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from statistics import median

from agent.state.acceptance import Makeup

# Each with how to say it.
_TRAITS = {
    "gpus": "GPU count {}",
    "driver": "driver {}",
    "vbios": "VBIOS {}",
    "nvlinks": "NVLink count {}",
    "ports": "ports {}",
    "power_limit_watts": "power limit {} W",
    "fans_and_supplies": "{} fans and power supplies",
}
_SPEEDS = {"host_speed": "host copies at {} GB/s", "peer_speed": "peer copies at {} GB/s"}
# Of the median. A far NUMA node can slow one test's host copies by a third.
_SLOW = 0.6
_FEWEST_SPEEDS = 3
_MOST_NAMED = 5


@dataclass(frozen=True, slots=True)
class Oddity:
    """The fields are keys of the JSON."""

    nodes: tuple[str, ...]
    trait: str
    value: str
    # What most nodes of that kind have.
    usual: str
    kind: str

    def describe(self) -> str:
        more = f" and {len(self.nodes) - _MOST_NAMED} more" if len(self.nodes) > _MOST_NAMED else ""
        what = (_TRAITS | _SPEEDS)[self.trait].format(self.value)
        return (
            f"{', '.join(self.nodes[:_MOST_NAMED])}{more}: {what}, "
            f"where most nodes with {self.kind} have {self.usual}."
        )


def oddities(makeups: Mapping[str, Makeup], instance_types: Mapping[str, str]) -> Iterator[Oddity]:
    """Both are by node. A cloud offers one GPU model in machines of several sizes."""
    kinds = defaultdict(list)
    for node, makeup in sorted(makeups.items()):
        kinds[" in ".join(filter(None, (makeup.model, instance_types.get(node))))].append(node)
    for kind, nodes in kinds.items():
        for trait in _TRAITS:
            values = {
                node: str(value) for node in nodes if (value := getattr(makeups[node], trait))
            }
            counts = Counter(values.values()).most_common()
            if not counts or counts[0][1] <= len(values) / 2:
                continue
            for value, _ in counts[1:]:
                odd = tuple(node for node in values if values[node] == value)
                yield Oddity(odd, trait, value, counts[0][0], kind)
        for trait in _SPEEDS:
            speeds = {node: speed for node in nodes if (speed := getattr(makeups[node], trait))}
            usual = median(speeds.values()) if len(speeds) >= _FEWEST_SPEEDS else 0
            for node, speed in speeds.items():
                if speed < _SLOW * usual:
                    yield Oddity((node,), trait, f"{speed:.0f}", f"{usual:.0f}", kind)
