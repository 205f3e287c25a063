"""What the token of an agent's pod may and may not do, with every right that the chart can give."""

import json

import pytest

from tests.testbed import kubelet
from tests.testbed.cluster import JSON_PATCH, MERGE, STARTUP_TAINT, STRATEGIC, Refused
from tests.testbed.node import KEY, LEASES

THEIRS = {"key": "theirs", "effect": "NoSchedule"}
STARTUP = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
OURS = {"key": KEY, "value": "true", "effect": "NoSchedule"}
CLIENT, UPGRADING = "nvidia.com/gpu.deploy.dcgm", "nvidia.com/gpu.deploy.nvsm"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NOBODY = {"apiVersion": "v1", "kind": "Node", "name": "nobody", "uid": "none"}


def labels(**changes):
    return {"metadata": {"labels": changes}}


def annotations(**changes):
    return {"metadata": {"annotations": changes}}


def taints(*wanted):
    return {"spec": {"taints": wanted}}


def condition(name):
    return {"status": {"conditions": [{"type": name, "status": "False", "reason": "Test"}]}}


@pytest.fixture
def attempt(node, cluster):
    """A dry run with the node's token. Gives None, or the policy's reason."""
    cluster.patch(node.path, taints(THEIRS, STARTUP))
    cluster.patch(node.path, labels(**{CLIENT: "true", UPGRADING: "paused-for-driver-upgrade"}))
    words = dict.fromkeys(("gpuwarden/pause", "gpuwarden/repaired", AUTOSCALER, "theirs"), "x")
    cluster.patch(node.path, annotations(**words))

    def attempted(method, path, body=None, content_type="application/json", token=node.token):
        try:
            cluster.open(method, f"{path}?dryRun=All", body, content_type, token=token).read()
        except Refused as refusal:
            assert refusal.status == 403, refusal
            return json.loads(str(refusal).partition(": ")[2])["message"].partition("request: ")[2]
        return None

    return attempted


@pytest.mark.parametrize(
    ("part", "patch", "refusal"),
    [
        ("", taints(THEIRS, STARTUP, OURS), None),
        ("", taints(THEIRS), None),
        ("", labels(**{KEY: "true", CLIENT: "paused-for-gpuwarden-reset"}), None),
        ("", annotations(**{"gpuwarden/state": "x", "gpuwarden/repaired": None}), None),
        ("/status", condition("NodeAnomaly"), None),
        ("", taints(STARTUP), "that taint"),
        ("", taints(THEIRS, STARTUP, {"key": "new", "effect": "NoSchedule"}), "that taint"),
        ("", taints(THEIRS, STARTUP, OURS | {"effect": "NoExecute"}), "that taint"),
        ("", taints(THEIRS, STARTUP | {"effect": "NoExecute"}), "that taint"),
        ("", {"spec": {"unschedulable": True}}, "cordon"),
        ("", {"spec": {"providerID": "mine"}}, "spec"),
        ("", labels(secrets="welcome"), "that label"),
        ("", labels(**{"nvidia.com/gpu.present": None}), "that label"),
        ("", labels(**{CLIENT: "false"}), "that label"),
        ("", labels(**{UPGRADING: "true"}), "that label"),
        ("", annotations(theirs=None), "that annotation"),
        ("", annotations(**{"gpuwarden/pause": None}), "that annotation"),
        ("", annotations(**{"gpuwarden/clear": ""}), "that annotation"),
        ("", annotations(**{AUTOSCALER: None}), "that annotation"),
        ("", {"metadata": {"ownerReferences": [NOBODY]}}, "owners"),
        ("", {"metadata": {"finalizers": ["example.com/for-ever"]}}, "finalizers"),
        ("/status", condition("Ready"), "that condition"),
        ("/status", labels(secrets="welcome"), "only conditions"),
        ("/status", {"status": {"allocatable": {"cpu": "1000"}}}, "only conditions"),
    ],
    ids=lambda value: json.dumps(value)[:60],
)
def test_on_its_own_node_only_its_own_keys(node, attempt, part, patch, refusal):
    said = attempt("PATCH", node.path + part, patch, STRATEGIC)
    assert said is None if refusal is None else refusal in (said or "")


def test_no_other_node_and_none_at_all_for_a_token_of_no_pod(node, new_node, cluster, attempt):
    for path, token in ((new_node().path, node.token), (node.path, cluster.token())):
        for part, patch in (("", labels(**{KEY: "true"})), ("/status", condition("NodeAnomaly"))):
            assert "only the Node that" in attempt("PATCH", path + part, patch, STRATEGIC, token)


def test_only_its_own_nodes_pods_and_of_those_one_annotation(node, cluster, attempt):
    def tries(pod):
        path, name = kubelet.pod_path(pod), pod["metadata"]["name"]
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
        return [
            attempt("POST", f"{path}/eviction", eviction),
            attempt("DELETE", path, {"dryRun": ["All"]}),
            attempt("PATCH", path, annotations(**{"gpuwarden/evict-at": "now"}), MERGE),
        ]

    own = kubelet.run_pod(cluster, f"own-{node.name}", node.name)
    foreign = kubelet.run_pod(cluster, f"foreign-{node.name}", "elsewhere")
    assert tries(own) == [None] * 3
    assert ["on its own node" in (said or "") for said in tries(foreign)] == [True] * 3
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "mine"}]
    for patch, kind in (
        (image, JSON_PATCH),
        (labels(app="db"), MERGE),
        (annotations(a="b"), MERGE),
    ):
        assert "only the annotation" in attempt("PATCH", kubelet.pod_path(own), patch, kind)


def test_the_eviction_policy_leaves_other_users_their_404(cluster):
    cluster.create_namespace("no-pods")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "gone"}}
    with pytest.raises(Refused, match=r"^404"):
        cluster.create("/api/v1/namespaces/no-pods/pods/gone/eviction", eviction)


def test_events_and_leases_only_in_its_own_name(node, cluster, attempt):
    def event(about=node.name, host=node.name):
        subject, source = {"kind": "Node", "name": about}, {"component": "gpuwarden", "host": host}
        body = {"metadata": {"name": "test"}, "involvedObject": subject, "source": source}
        return attempt("POST", "/api/v1/namespaces/default/events", body)

    def lease(name, holder):
        return {"metadata": {"name": name}, "spec": {"holderIdentity": holder}}

    assert (event(), attempt("POST", LEASES, lease("gpuwarden-repair-900", node.name))) == (
        None,
        None,
    )
    assert "its own Node" in event(about="other")
    assert "as their source" in event(host="other")
    assert "own node's name" in attempt("POST", LEASES, lease("gpuwarden-repair-900", "other"))
    assert "budget's Leases" in attempt("POST", LEASES, lease("kube-scheduler", node.name))
    cluster.create(LEASES, lease("gpuwarden-repair-901", "other"))
    assert "own node's name" in attempt(
        "DELETE", f"{LEASES}/gpuwarden-repair-901", {"dryRun": ["All"]}
    )
    cluster.delete(f"{LEASES}/gpuwarden-repair-901")
