"""Annotates Nodes and waits for their agents to act, for `repaired`, `clear` and the like."""

import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from datetime import UTC, datetime

import click

from agent.config.schema import Config
from agent.console import flags, remote
from agent.console.node_report import ServiceState, report_of
from agent.console.terminal import paragraph, show_json
from agent.kube.api.client import Api, Json
from agent.kube.api.node_fields import annotations_of, name_of
from agent.kube.node.marks import CLEAR, REPAIRED

_POLL_SECONDS = 0.2
_UNCONFIRMED = (
    "An agent in mode observe acts on this, but cannot confirm it or change the Node's marks. "
    "To check, run 'gpuwarden status' in its pod."
)
_UNANSWERED = "Its agent has not acted on this yet. If the agent is down, it acts when it starts."
EXIT_CODES = "Exit code 0: done, 1: an agent has not acted on it yet, 2: error."

wait = click.option(
    "--wait",
    type=flags.seconds,
    default="15",
    metavar="SECONDS",
    help="how long to wait for the agents to act (default: 15)",
)


@dataclass(frozen=True)
class Options(remote.ClusterOptions):
    nodes: tuple[str, ...]
    wait: float
    json: bool


def time_of_order(api: Api) -> str:
    """An order's value: the cluster's time, which tells the agent what was printed before it.

    An agent in mode observe cannot remove an order, and acts on each new value.
    """
    return datetime.fromtimestamp(api.server_time(), UTC).isoformat(timespec="milliseconds")


def is_taken(key: str) -> Callable[[Json], bool]:
    """The agent removes the annotation in the same request that shows its effect on the Node."""
    return lambda node: key not in annotations_of(node)


def steer(
    options: Options,
    config: Config,
    annotation: tuple[str, str | Callable[[Api], str] | None],
    is_acted_on: Callable[[Json], bool],
    check: Callable[[Json], None] = lambda _: None,
    others: Mapping[str, str | None] | None = None,
) -> int:
    """`others` are further annotations, for the same request."""
    api, nodes = remote.connect(options), {}
    # Read all the Nodes first, so that a misspelt name changes none of them.
    for given in options.nodes:
        node = remote.read_node(api, given)
        check(node)
        nodes[name_of(node)] = node
    key, wanted = annotation
    value = wanted(api) if callable(wanted) else wanted
    for name in nodes:
        with remote.trying_to(f"annotate Node {name}", api):
            nodes[name] = remote.annotate(api, f"{remote.NODES}/{name}", key, value, others)

    def cannot_answer(name: str) -> bool:
        is_unwatched = report_of(nodes[name], config).state is ServiceState.UNWATCHED
        if is_unwatched and key == CLEAR:
            return True
        return key in (CLEAR, REPAIRED) and remote.only_observes(api, name)

    expected = {name for name in nodes if not cannot_answer(name)}
    deadline = time.monotonic() + options.wait
    waiting = {name for name, node in nodes.items() if not is_acted_on(node)}
    while waiting & expected and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        nodes |= {name: remote.read_node(api, name) for name in waiting}
        waiting = {name for name in waiting if not is_acted_on(nodes[name])}
    reports = [report_of(node, config) for node in nodes.values()]
    if options.json:
        show_json({"nodes": [asdict(r) | {"acted_on": r.node not in waiting} for r in reports]})
    else:
        for report in reports:
            report.show()
            if report.node in waiting:
                paragraph(_UNANSWERED if report.node in expected else _UNCONFIRMED)
    return int(bool(waiting & expected and options.wait))
