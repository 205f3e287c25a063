"""What the token of an agent's pod may and may not do, with every right that the chart can give."""

import json
import re

import pytest

from agent.kube.api.client import Api
from agent.kube.workloads.eviction import Evictor
from agent.kube.workloads.pod_view import PodView
from agent.monitoring.metrics import Metrics
from tests.testbed import kubelet
from tests.testbed.chart import CHART
from tests.testbed.cluster import JSON_PATCH, MERGE, STARTUP_TAINT, STRATEGIC, Refused
from tests.testbed.incidents import imported, record
from tests.testbed.node import INCIDENTS, KEY, LEASES
from tests.testbed.processes import wait_until

THEIRS = {"key": "theirs", "effect": "NoSchedule"}
STARTUP = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
OURS = {"key": KEY, "value": "true", "effect": "NoSchedule"}
CLIENT, UPGRADING = "nvidia.com/gpu.deploy.dcgm", "nvidia.com/gpu.deploy.nvsm"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NOBODY = {"apiVersion": "v1", "kind": "Node", "name": "nobody", "uid": "none"}
LABELLED = {"gpuwarden/release": "gpuwarden"}


def eviction(pod, marks=None, version="v1"):
    metadata = {"name": pod["metadata"]["name"], "labels": marks}
    return {"apiVersion": f"policy/{version}", "kind": "Eviction", "metadata": metadata}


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
        return cluster.refusal(method, path, body, content_type, token)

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
        ("", annotations(**{"gpuwarden/pause": "false"}), "that annotation"),
        ("", annotations(**{"gpuwarden/clear": ""}), "that annotation"),
        ("", annotations(**{"gpuwarden/proceed": ""}), "that annotation"),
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


def test_maintenance_may_be_put_back_only_on_a_node_with_no_summary(node, attempt):
    patch = annotations(**{"gpuwarden/maintenance": "cables"})
    assert attempt("PATCH", node.path, patch, MERGE) is None
    node.annotate("gpuwarden/state", "x")
    assert "that annotation" in attempt("PATCH", node.path, patch, MERGE)


def test_no_other_node_and_none_at_all_for_a_token_of_no_pod(node, new_node, cluster, attempt):
    for path, token in ((new_node().path, node.token), (node.path, cluster.token())):
        for part, patch in (("", labels(**{KEY: "true"})), ("/status", condition("NodeAnomaly"))):
            assert "only the Node that" in attempt("PATCH", path + part, patch, STRATEGIC, token)


def test_only_its_own_nodes_pods_and_of_those_one_annotation(node, cluster, attempt):
    def tries(pod):
        path = kubelet.pod_path(pod)
        return [
            attempt("POST", f"{path}/eviction", eviction(pod, LABELLED)),
            attempt("DELETE", path, {"dryRun": ["All"]}),
            attempt("PATCH", path, annotations(**{"gpuwarden/evict-at": "now"}), MERGE),
        ]

    own = kubelet.run_pod(cluster, f"own-{node.name}", node.name)
    foreign = kubelet.run_pod(cluster, f"foreign-{node.name}", "elsewhere")
    wait_until(lambda: tries(foreign)[0], "the API server's cache has the pods")
    assert tries(own) == [None] * 3
    assert ["on its own node" in (said or "") for said in tries(foreign)] == [True] * 3
    image = [{"op": "replace", "path": "/spec/containers/0/image", "value": "mine"}]
    for patch, kind in (
        (image, JSON_PATCH),
        (labels(app="db"), MERGE),
        (annotations(a="b"), MERGE),
    ):
        assert "only the annotation" in attempt("PATCH", kubelet.pod_path(own), patch, kind)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_no_label_or_token_lets_it_evict_another_nodes_pod(node, cluster, attempt, version):
    own = kubelet.run_pod(cluster, f"own-{node.name}", node.name)
    foreign = kubelet.run_pod(cluster, f"foreign-{node.name}", "elsewhere")
    pending = kubelet.create_pod(cluster, f"pending-{node.name}", schedulerName="none")

    def refusal(pod, marks, **token):
        path = f"{kubelet.pod_path(pod)}/eviction"
        return attempt("POST", path, eviction(pod, marks, version), **token) or ""

    wait_until(lambda: refusal(pending, LABELLED), "the API server's cache has the pods")
    assert not refusal(own, LABELLED)
    assert "on its own node" in refusal(foreign, LABELLED)
    for marks in (None, {"other": "gpuwarden"}, {"gpuwarden/release": "second"}):
        assert "needs the label" in refusal(foreign, marks)
    of_no_pod = cluster.token()
    for pod in (own, pending):
        assert "on its own node" in refusal(pod, LABELLED, token=of_no_pod)
        assert "needs the label" in refusal(pod, None, token=of_no_pod)


def comparisons(cluster, release="gpuwarden"):
    """How often the API server has found that a pod is not the one for that release's policy."""
    text = cluster.open("GET", "/metrics").data.decode()
    series = rf'match_condition_evaluation_seconds_count{{.*name="{release}-evictions".*}} (.+)'
    return sum(map(float, re.findall(series, text)))


def evictor(cluster, token):
    kubeconfig = cluster.write_kubeconfig(cluster.directory / "evictor", token=token)
    return Evictor(Api(kubeconfig), 1, Metrics("heal").healing)


def test_kubectl_drain_works_and_its_evictions_are_compared_with_no_pod(node, new_node, cluster):
    drained = new_node().name
    pods = [kubelet.run_pod(cluster, f"drained-{n}", drained) for n in range(3)]
    own = kubelet.run_pod(cluster, f"evicted-{node.name}", node.name)
    kubelet.run_pod(cluster, f"bystander-{node.name}", node.name)
    before = comparisons(cluster)
    with kubelet.Kubelet(cluster):
        shown = cluster.kubectl("drain", drained, "--force")
    assert all(f"pod/{pod['metadata']['name']} evicted" in shown for pod in pods)
    assert comparisons(cluster) == before
    assert evictor(cluster, node.token).evict(PodView.from_json(own), "drain") is None
    assert comparisons(cluster) > before


def test_two_releases_confine_and_slow_only_their_own_agents(node, cluster, attempt, request):
    def refusal(pod, token, release):
        body = eviction(pod, {"gpuwarden/release": release})
        return attempt("POST", f"{kubelet.pod_path(pod)}/eviction", body, token=token) or ""

    cluster.helm("install", "second", CHART, values={"mode": "heal"})
    request.addfinalizer(lambda: cluster.helm("uninstall", "second"))
    second = cluster.agent_token("second-pool", account="second")
    here = kubelet.run_pod(cluster, f"first-{node.name}", node.name)
    there = kubelet.run_pod(cluster, f"second-{node.name}", "second-pool")
    wait_until(lambda: "on its own node" in refusal(here, second, "second"), "its policy holds")
    wait_until(lambda: "needs the label" in refusal(here, second, "gpuwarden"), "both hold")
    wait_until(lambda: "on its own node" in refusal(there, node.token, "gpuwarden"))
    for token, pod, other in ((node.token, here, "second"), (second, there, "gpuwarden")):
        before = comparisons(cluster, other)
        assert evictor(cluster, token).evict(PodView.from_json(pod), "drain") is None
        assert "deletionTimestamp" in cluster.get(kubelet.pod_path(pod))["metadata"]
        assert comparisons(cluster, other) == before > 0


def test_the_eviction_policy_leaves_other_users_their_404(cluster):
    cluster.create_namespace("no-pods")
    for marks in (None, LABELLED):
        body = eviction({"metadata": {"name": "gone"}}, marks)
        with pytest.raises(Refused, match=r"^404"):
            cluster.create("/api/v1/namespaces/no-pods/pods/gone/eviction", body)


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
    breaker = lease("gpuwarden-breaker-xid-79", "(fleet)")
    assert attempt("POST", LEASES, breaker) is None
    assert "budget's Leases" in attempt("POST", LEASES, breaker, token=cluster.token())
    assert "budget's Leases" in attempt("POST", LEASES, lease("gpuwarden-repair-900", "(fleet)"))
    cluster.create(LEASES, lease("gpuwarden-repair-901", "other"))
    assert "own node's name" in attempt(
        "DELETE", f"{LEASES}/gpuwarden-repair-901", {"dryRun": ["All"]}
    )
    cluster.delete(f"{LEASES}/gpuwarden-repair-901")


def test_it_writes_only_its_own_nodes_incidents(node, new_node, attempt, cluster):
    other = new_node().name
    own, theirs, orphan = (imported(cluster, name, 2, 1) for name in (node.name, other, "gone"))
    try:
        wait_until(lambda: attempt("DELETE", theirs), "the API server's cache has the Nodes")
        assert attempt("POST", INCIDENTS, record(node.name, 1)) is None
        assert attempt("PATCH", own, {"spec": {"cause": "Xid 48"}}, MERGE) is None
        assert (attempt("DELETE", own), attempt("DELETE", orphan)) == (None, None)
        for refusal in (
            attempt("POST", INCIDENTS, record(other, 1)),
            attempt("PATCH", own, {"spec": {"node": other}}, MERGE),
            attempt("PATCH", theirs, {"spec": {"node": node.name}}, MERGE),
            attempt("PATCH", orphan, {"spec": {"cause": "forged"}}, MERGE),
        ):
            assert refusal == "An agent may write only the incidents of its own node."
        assert "may delete only" in attempt("DELETE", theirs)
        assert "finalizers" in attempt("PATCH", own, {"metadata": {"finalizers": ["a.b/c"]}}, MERGE)
        assert "its pod's token" in attempt("DELETE", orphan, token=cluster.token())
        assert "its pod's token" in attempt(
            "POST", INCIDENTS, record("(none)", 1), token=cluster.token()
        )
        assert attempt("DELETE", INCIDENTS) is not None
    finally:
        for path in (own, theirs, orphan):
            cluster.delete(path)


def test_probation_may_only_discourage(node, attempt):
    def probation(effect):
        return taints(THEIRS, STARTUP, {"key": "gpuwarden/probation", "effect": effect})

    assert attempt("PATCH", node.path, probation("PreferNoSchedule"), MERGE) is None
    assert "that taint" in attempt("PATCH", node.path, probation("NoExecute"), MERGE)
