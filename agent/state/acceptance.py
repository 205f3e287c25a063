"""What a node is made of, and whether it has passed its burn-in."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from agent.state.incident import CardIdentity


@dataclass(frozen=True, slots=True)
class Makeup:
    """For `fleet`, which compares it with that of like nodes."""

    model: str
    gpus: int
    driver: str
    vbios: str
    # The rest are None where unknown. This is the fewest that any GPU has had up.
    nvlinks: int | None = None
    # As in "8 x 400 Gb/s", of those that have been active.
    ports: str | None = None
    power_limit_watts: int | None = None
    # Those that the BMC has shown to be there. Each rotor of a module counts.
    fans_and_supplies: int | None = None
    # The slowest card's, in GB/s, in its last CUDA test.
    host_speed: float | None = None
    peer_speed: float | None = None


@dataclass(frozen=True, slots=True)
class BurnIn:
    since: float
    # What it is doing or waiting for.
    detail: str = ""
    # After a change of card, the startup taint has yet to be put back.
    needs_taint: bool = False
    # The boot in which the tests began, and in how many earlier ones they did not end.
    testing_in: str = ""
    reboots: int = 0


def marks_of(cards: Iterable[CardIdentity]) -> tuple[int, ...]:
    """Short, since they go into the summary on the Node."""
    return tuple(sorted(zlib.crc32(card.uuid.encode()) for card in cards if card.uuid))
