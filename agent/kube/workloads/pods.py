"""Lists pods, and marks those that are to be evicted."""

import math
import os

from agent.kube.api.client import MERGE_PATCH, Api, Json
from agent.kube.workloads.pod_view import PodView

EVICT_AT = "gpuwarden/evict-at"
# Selects the agents of every release.
AGENTS = "app.kubernetes.io/name=gpuwarden"
# The label that names an agent's release.
INSTANCE = "app.kubernetes.io/instance"


def own_release() -> tuple[str, str] | None:
    """The namespace and the name of this agent's release. None outside its pod."""
    namespace, name = os.environ.get("POD_NAMESPACE"), os.environ.get("POD_INSTANCE")
    return (namespace, name) if namespace and name else None


def release_of(pod: PodView) -> tuple[str, str]:
    return pod.namespace, pod.labels.get(INSTANCE, "")


def pods_on(api: Api, node_name: str, fresh: bool = False) -> list[PodView]:
    # Version 0 is served from the API server's cache, which is indexed by node. Older servers
    # would otherwise read every pod of the cluster from etcd.
    query = {"fieldSelector": f"spec.nodeName={node_name}", "resourceVersion": "" if fresh else "0"}
    return list_pods(api, query)


def pod_named(api: Api, node_name: str, namespace: str, name: str) -> PodView | None:
    selector = f"spec.nodeName={node_name},metadata.namespace={namespace},metadata.name={name}"
    query = {"fieldSelector": selector, "resourceVersion": "0"}
    found = api.call("list_pods", "GET", "/api/v1/pods", query=query)["items"]
    return PodView.from_json(found[0]) if found else None


def list_pods(api: Api, query: dict[str, str], path: str = "/api/v1/pods") -> list[PodView]:
    answer = api.call("list_pods", "GET", path, query=query, object_hook=view_if_pod)
    return list(answer["items"] or ())


def view_if_pod(part: Json) -> Json | PodView:
    """For the JSON parser. It turns each pod into its view as soon as that pod has been read.

    So the JSON of only one pod is in memory at a time, however long the list.
    """
    if "spec" in part and isinstance(part["spec"], dict) and "containers" in part["spec"]:
        return PodView.from_json(part)
    return part


def comes_back(pod: PodView, key: str, drain_start: float) -> bool:
    """Its controller put it here in spite of the taint, and would do so again."""
    is_new = pod.created_at >= math.floor(drain_start)
    return pod.controller_uid is not None and is_new and pod.tolerates(key)


def set_evict_at(api: Api, pod: PodView, when: str | None) -> None:
    if pod.annotations.get(EVICT_AT) == when:
        return
    # The uid keeps the mark off a namesake on another node, as a StatefulSet would make.
    body = {"metadata": {"uid": pod.uid, "annotations": {EVICT_AT: when}}}
    api.call("patch_pod", "PATCH", pod.path, body, MERGE_PATCH)
