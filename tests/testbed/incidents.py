"""Records as a site would import them, and the pod of an agent that keeps its own."""

import itertools
import time

from agent.runtime.times import rfc3339
from tests.testbed import kubelet
from tests.testbed.cluster import AGENTS
from tests.testbed.processes import wait_until

DAY = 86400
_numbers = itertools.count()


def path_in(namespace):
    return f"/apis/gpuwarden.io/v1alpha1/namespaces/{namespace}/gpuincidents"


def record(node, started, ended=None, cause="Xid 79", now=None, **spec):
    """The times are in days ago."""
    now = now or time.time()
    times = {"started": started, "ended": ended}
    spec |= {key: rfc3339(now - days * DAY) for key, days in times.items() if days is not None}
    return {
        "apiVersion": "gpuwarden.io/v1alpha1",
        "kind": "GPUIncident",
        "metadata": {"name": f"imported-{next(_numbers)}"},
        "spec": {"node": node, "cause": cause, **spec},
    }


def imported(cluster, *arguments, namespace="gpuwarden", **spec):
    """Returns the record's path."""
    body = cluster.create(path_in(namespace), record(*arguments, **spec))
    return f"{path_in(namespace)}/{body['metadata']['name']}"


def run_agents_pod(node, settings="{mode: observe, incidents: {publish: true}}"):
    """The commands learn the agent's config from the pod's ConfigMap."""
    cluster, name = node.cluster, f"trial-{node.name}"
    data = {"config.yaml": settings}
    cluster.create(f"{AGENTS}/configmaps", {"metadata": {"name": name}, "data": data})
    pod = kubelet.create_pod(
        *(cluster, name, "gpuwarden"),
        {"labels": {"app.kubernetes.io/name": "gpuwarden"}},
        nodeName=node.name,
        serviceAccountName="gpuwarden",
        volumes=[{"name": "config", "configMap": {"name": name}}],
    )
    wait_until(lambda: cluster.get(kubelet.pod_path(pod))["status"]["phase"] == "Running")
