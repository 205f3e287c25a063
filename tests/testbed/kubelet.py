"""The little that a kubelet would do: register a Node, and report its pods' phase."""

import json
import threading
import time
from contextlib import suppress
from datetime import datetime

import urllib3

from agent.runtime.times import rfc3339
from tests.testbed.cluster import MERGE, STRATEGIC, Refused

# `tend` leaves these pods alone, or they would be Ready only if it happened to come first.
_being_run = set()


def register_node(cluster, name, **labels):
    capacity = {"cpu": "64", "memory": "512Gi", "pods": "250", "nvidia.com/gpu": "8"}
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    labels = {"kubernetes.io/hostname": name, "nvidia.com/gpu.present": "true", **labels}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [ready]}
    cluster.create(
        "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
    )
    # Admission taints a new Node as not ready, and no controller is here to lift that.
    cluster.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": None}}, MERGE)


def create_pod(cluster, name, namespace="default", metadata=None, gpus=1, **spec):
    resources = {"limits": {"nvidia.com/gpu": str(gpus)}}
    pod = {
        "metadata": {"name": name, **(metadata or {})},
        "spec": {"containers": [{"name": "job", "image": "job", "resources": resources}], **spec},
    }
    return cluster.create(f"/api/v1/namespaces/{namespace}/pods", pod)


def pod_path(pod):
    return "/api/v1/namespaces/{namespace}/pods/{name}".format(**pod["metadata"])


def created_at(pod):
    return datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp()


def run_pod(cluster, name, node, phase="Running", **options):
    _being_run.add(name)
    try:
        pod = create_pod(cluster, name, nodeName=node, **options)
        return _report(cluster, pod, {"phase": phase})
    finally:
        _being_run.discard(name)


def _report(cluster, pod, status):
    """Returns once the API server's cache has it, since that is where an agent lists pods."""
    pod = cluster.patch(f"{pod_path(pod)}/status", {"status": status}, STRATEGIC)
    cluster.wait_cached(pod_path(pod), pod)
    return pod


def is_there(cluster, pod):
    """It has been neither evicted nor deleted."""
    try:
        return "deletionTimestamp" not in cluster.get(pod_path(pod))["metadata"]
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False


def pod_condition(cluster, pod, name):
    conditions = cluster.get(pod_path(pod))["status"].get("conditions", ())
    return next((condition for condition in conditions if condition["type"] == name), {})


def fail_pod(cluster, pod, ago=0):
    """As when its container exits with 1."""
    ended = {"exitCode": 1, "finishedAt": rfc3339(time.time() - ago)}
    container = {"name": "job", "image": "job", "imageID": "", "ready": False, "restartCount": 0}
    status = {
        "phase": "Failed",
        "containerStatuses": [container | {"state": {"terminated": ended}}],
    }
    _report(cluster, pod, status)


def restart_container(cluster, pod, ended_ago, reason="Error"):
    ended = {"exitCode": 137, "reason": reason, "finishedAt": rfc3339(time.time() - ended_ago)}
    container = {"name": "job", "image": "job", "imageID": "", "ready": True, "restartCount": 1}
    states = {"state": {"running": {}}, "lastState": {"terminated": ended}}
    status = {"containerStatuses": [container | states]}
    _report(cluster, pod, status)


def cgroup_of(pod):
    """As the systemd driver names it under cgroup version 2."""
    uid = pod["metadata"]["uid"].replace("-", "_")
    return f"0::/kubepods.slice/kubepods-pod{uid}.slice/cri-containerd-{'ab' * 32}.scope\n"


def tend(cluster, pod):
    """Starts a pod that is bound to a node, or ends one that is deleted.

    A pod with the label `stuck` never finishes terminating.
    """
    metadata = pod["metadata"]
    if "deletionTimestamp" in metadata:
        if "stuck" not in metadata.get("labels", {}):
            # A test may have just made another pod of that name.
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
            cluster.open("DELETE", pod_path(pod), options).json()
    elif pod["status"]["phase"] == "Pending" and metadata["name"] not in _being_run:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        # A test may have just set another phase.
        unchanged = {"resourceVersion": metadata["resourceVersion"]}
        body = {"metadata": unchanged, "status": status}
        cluster.patch(f"{pod_path(pod)}/status", body, STRATEGIC)


class Kubelet:
    """Tends the pods of all nodes."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._pods = {}

    def __enter__(self):
        threading.Thread(target=self._follow, daemon=True).start()
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _follow(self):
        """Each watch begins with all the pods that exist."""
        bound = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "30"}
        # Unset, the server waits for its cache to catch up, which it does only when a pod changes.
        bound["resourceVersion"] = "0"
        while not self._stop.wait(0.1):
            self._pods = {}
            with suppress(Refused, urllib3.exceptions.HTTPError):
                for change in map(json.loads, self._cluster.open("GET", "/api/v1/pods", **bound)):
                    if change["type"] in ("ADDED", "MODIFIED"):
                        self._pods[pod_path(change["object"])] = change["object"]
                    elif change["type"] == "DELETED":
                        self._pods.pop(pod_path(change["object"]), None)

    def _run(self):
        while not self._stop.wait(0.1):
            for pod in self._pods.copy().values():
                with suppress(Refused, urllib3.exceptions.HTTPError):
                    tend(self._cluster, pod)
