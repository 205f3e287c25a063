"""What `maintenance`, `repaired` and `clear` share: annotate, then see the agent act on it."""

import time
from argparse import Namespace
from collections.abc import Callable
from dataclasses import asdict

from agent.cluster.api import Json
from agent.commands import remote
from agent.commands.standing import show_standing, standing_of
from agent.commands.terminal import paragraph, show_json
from agent.config.schema import Config

_POLL_SECONDS = 0.2


def is_taken(key: str) -> Callable[[Json], bool]:
    """The agent removes a word that acts once, in the request that shows its effect."""
    return lambda node: key not in node["metadata"].get("annotations", {})


def steer(
    options: Namespace,
    config: Config,
    annotation: tuple[str, str | None],
    is_acted_on: Callable[[Json], bool],
    check: Callable[[Json], None] = lambda _: None,
) -> int:
    api, nodes = remote.connect(options), {}
    # All before any is changed, so that a misspelt name leaves nothing half done.
    for given in options.nodes:
        check(node := remote.read_node(api, given))
        nodes[node["metadata"]["name"]] = node
    for name in nodes:
        with remote.trying_to(f"annotate Node {name}", api):
            nodes[name] = remote.annotate(api, f"{remote.NODES}/{name}", *annotation)
    deadline = time.monotonic() + options.wait
    while (waiting := [name for name, node in nodes.items() if not is_acted_on(node)]) and (
        time.monotonic() < deadline
    ):
        time.sleep(_POLL_SECONDS)
        nodes |= {name: remote.read_node(api, name) for name in waiting}
    standings = [standing_of(node, config) for node in nodes.values()]
    if options.json:
        show_json({"nodes": [asdict(s) | {"acted_on": s.node not in waiting} for s in standings]})
    for standing in () if options.json else standings:
        show_standing(standing)
        if standing.node in waiting:
            paragraph("Its agent has not acted on this yet. It will when it next sees the Node.")
    return int(bool(waiting and options.wait))
