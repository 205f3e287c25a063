"""From a Node's JSON to what the core knows of it, and back."""

from typing import cast

from agent.kube.api.client import Json
from agent.kube.api.node_fields import labels_of, name_of, taint_keys_of, uid_of
from agent.kube.api.reference import Reference
from agent.kube.neighbours.gpu_operator import driver_work
from agent.kube.node import conditions, cordon, marks
from agent.kube.workloads.pod_view import GPU
from agent.state.model import State
from agent.state.node_view import NodeView


def view_of(node: Json) -> NodeView:
    labels = labels_of(node)
    return NodeView(
        source=node,
        created=node["metadata"].get("creationTimestamp", ""),
        heartbeat=conditions.by_type(node).get(conditions.ANOMALY, {}).get("lastHeartbeatTime", ""),
        gpus_offered=_gpus(node, "capacity") or 0,
        gpus_allocatable=_gpus(node, "allocatable"),
        taint_keys=frozenset(taint_keys_of(node)),
        is_queued=marks.wish(node, marks.QUEUED) is not None,
        shows_fence=marks.FENCED in labels,
        is_cordoned=cordon.is_cordoned(node),
        driver_work=driver_work(labels),
    )


def node_of(state: State) -> Json | None:
    """The Node, as it was when its orders were last applied to this state."""
    view = state.live.node
    return cast(Json, view.source) if view else None


def reference_to(node: Json) -> Reference:
    return Reference("Node", name_of(node), uid_of(node))


def _gpus(node: Json, part: str) -> int | None:
    """None if the quantity is not a plain number."""
    count = node.get("status", {}).get(part, {}).get(GPU, "0")
    return int(count) if count.isdecimal() else None
