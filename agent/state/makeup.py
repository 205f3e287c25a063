"""Sums up what the node is made of, for `fleet` to compare. Pure."""

from collections import Counter
from dataclasses import replace

from agent.runtime.sight import Vision
from agent.state.acceptance import Makeup
from agent.state.model import State


def with_makeup(state: State, power_limit_watts: int | None = None) -> State:
    """It goes on the Node, so it is made of what has been learnt, and not of one reading."""
    if not (cards := list(state.cards.values())):
        return state
    known = state.baseline.inventory.gpus.values()
    latest = [results[-1] for results in state.speeds.values() if results]
    old, network = state.makeup, state.live.views.get("network")
    # A clear forgets the ports until their next poll, and they have not gone for that.
    are_ports_polled = network is not None and network.vision is not Vision.OFF
    makeup = Makeup(
        model=", ".join(sorted({card.model for card in cards if card.model})),
        gpus=len(cards),
        driver=state.driver_version,
        vbios=", ".join(sorted({card.vbios for card in cards if card.vbios})),
        # MIG takes every link down, so none at all says nothing.
        nvlinks=min((gpu.links.bit_count() for gpu in known if gpu.links), default=None),
        ports=old.ports if old and are_ports_polled else _ports(state),
        power_limit_watts=power_limit_watts or (old.power_limit_watts if old else None),
        fans_and_supplies=len(state.baseline.bmc.parts) or (old.fans_and_supplies if old else None),
        host_speed=min((round(speed.host, 1) for speed in latest if speed.host), default=None),
        peer_speed=min((round(speed.peer, 1) for speed in latest if speed.peer), default=None),
    )
    return state if makeup == old else replace(state, makeup=makeup)


def with_ports_read(state: State) -> State:
    if not state.makeup or state.makeup.ports == _ports(state):
        return state
    return replace(state, makeup=replace(state.makeup, ports=_ports(state)))


def _ports(state: State) -> str:
    rates = Counter(port.gigabits for port in state.baseline.known_ports.values())
    groups = [f"{count} x {rate:g} Gb/s" for rate, count in sorted(rates.items(), reverse=True)]
    return " and ".join(groups) or "none"
