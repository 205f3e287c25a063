"""What the report needs of the Nodes."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

from agent.config.schema import Config, Mode
from agent.console import remote
from agent.console.node_report import has_gpus, key_of
from agent.features.incidents.account import NodeNow
from agent.kube.api.client import Api, Json
from agent.kube.api.node_fields import labels_of, name_of
from agent.kube.node import conditions, marks
from agent.kube.node.marks import summary_of
from agent.kube.node.node_fitness import SILENT_SECONDS
from agent.kube.node.view import view_of
from agent.runtime.times import from_rfc3339

_MARKS = conditions.ANOMALY, conditions.BLIND, conditions.DEGRADED, conditions.UNREPAIRABLE


def read_nodes(api: Api, config: Config, agents: Iterable[remote.Agent] = ()) -> dict[str, NodeNow]:
    by_node = defaultdict(list)
    for agent in agents:
        by_node[agent.pod.node_name].append(agent)
    nodes = remote.listed(api, remote.NODES)
    return {name_of(node): _as_now(node, config, by_node[name_of(node)]) for node in nodes}


def _as_now(node: Json, config: Config, agents: Sequence[remote.Agent]) -> NodeNow:
    summary, labels, view = summary_of(node), labels_of(node), view_of(node)
    makeup = summary.makeup if summary else None
    # MIG and time-slicing change the capacity, and a dead node's is set to 0.
    count = labels.get("nvidia.com/gpu.count", "")
    gpus = makeup.gpus if makeup else int(count) if count.isdecimal() else view.gpus_offered
    ready = conditions.by_type(node).get("Ready", {})
    # False is a kubelet that runs, as on a new node that waits for its network.
    is_down = ready.get("status") == "Unknown" and (has_gpus(node) or summary)
    down_since = ready.get("lastTransitionTime") if is_down else None
    return NodeNow(
        from_rfc3339(view.created),
        gpus,
        is_out=view.shows_fence or marks.is_tainted(node, key_of(node, config)),
        down_since=from_rfc3339(down_since) if down_since else None,
        is_cordoned=view.is_cordoned,
        model=makeup.model if makeup else "",
        driver=makeup.driver if makeup else "",
        labels=labels,
        watched=_watched(node, view.heartbeat, agents),
    )


def _watched(
    node: Json, heartbeat: str, agents: Sequence[remote.Agent]
) -> tuple[tuple[float, float], ...]:
    publishing = [agent for agent in agents if agent.config.publishes]
    if agents and not publishing:
        return ()
    watched = []
    shown = conditions.by_type(node)
    marked = [shown[name].get("lastTransitionTime") for name in _MARKS if name in shown]
    if heartbeat and any(marked):
        since = min(map(from_rfc3339, filter(None, marked)))
        watched.append((since, from_rfc3339(heartbeat) + SILENT_SECONDS))
    # A trial leaves no mark on the Node.
    for agent in publishing:
        if agent.config.mode is Mode.OBSERVE and agent.is_ready:
            watched.append((agent.pod.created_at, math.inf))
    created = from_rfc3339(node["metadata"]["creationTimestamp"])
    return tuple((max(since, created), until) for since, until in watched if until > created)
