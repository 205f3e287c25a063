import pytest

from tests.testbed import driver, kubelet
from tests.testbed.cluster import STRATEGIC, Cluster
from tests.testbed.healing import quick
from tests.testbed.node import KEY, LEASES

CLIENT = "nvidia.com/gpu.deploy.device-plugin"
UPGRADING = {"nvidia.com/gpu.deploy.dcgm": "paused-for-driver-upgrade"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of its own, since the command is about every node."""
    with Cluster(tmp_path_factory.mktemp("uninstalled")) as running:
        yield running


def looks(node):
    found = node.get()
    types = [condition["type"] for condition in found["status"]["conditions"]]
    return found["metadata"]["labels"], found["metadata"].get("annotations"), found["spec"], types


def test_after_an_uninstall_only_broken_nodes_keep_marks_and_force_frees_those(
    new_node, cluster, operator
):
    healthy, broken, stranger = new_node(), new_node(**{CLIENT: "true"}, **UPGRADING), new_node()
    cluster.patch(broken.path, {"spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]}})
    cluster.patch(healthy.path, {"spec": {"unschedulable": True}})
    of_another = {"status": {"conditions": [{"type": "GPUProblem", "status": "False"}]}}
    cluster.patch(f"{stranger.path}/status", of_another, STRATEGIC)
    pod = kubelet.run_pod(cluster, "job", broken.name)
    untouched = {node: looks(node) for node in (healthy, broken, stranger)}
    told = kubelet.run_pod(cluster, "told", healthy.name)
    kinds = "GPUNodeHealthy", "GPUStalled", "GPUFailure"
    marks = {"labels": {"gpuwarden/writing-until": "1"}, "annotations": {"gpuwarden/stall": "{}"}}
    status = {"conditions": [{"type": kind, "status": "True"} for kind in kinds]}
    cluster.patch(
        f"{kubelet.pod_path(told)}/status", {"metadata": marks, "status": status}, STRATEGIC
    )
    healthy.start(config="probation.taint: true").log(driver.xid(79))
    healthy.wait_isolated()
    healthy.clear()
    assert (healthy.on_probation, len(healthy.taints)) == (True, 1)
    # A pod that the drain reaches first is evicted with no annotation.
    broken.annotate("gpuwarden/pause")
    broken.with_gpus().start(config=quick(drain__annotate_pods=True)).log(driver.xid(48))
    broken.wait(lambda: "annotations" in cluster.get(kubelet.pod_path(pod))["metadata"])
    broken.annotate("gpuwarden/pause", None)
    broken.wait(broken.slots)
    on_trial = new_node().start(config=quick(mode="observe", incidents__publish=True))
    on_trial.log(driver.xid(79))
    for node in (on_trial, broken):
        node.wait_incident()
    for node in (healthy, broken, on_trial):
        node.agent.kill()
    operator("pause", "--fleet")
    # As a reset that was cut short would leave it.
    cluster.patch(broken.path, {"metadata": {"labels": {CLIENT: "paused-for-gpuwarden-reset"}}})
    # As drain.slinky would.
    cordon = {"annotations": {"gpuwarden/cordon": "true"}}
    cluster.patch(broken.path, {"metadata": cordon, "spec": {"unschedulable": True}})

    labels = {"labels": {"app.kubernetes.io/name": "gpuwarden"}}
    lingering = kubelet.run_pod(cluster, "agent", healthy.name, metadata=labels)
    assert "Uninstall first" in operator("cleanup").stderr
    cluster.delete(kubelet.pod_path(lingering), gracePeriodSeconds="0")
    cluster.helm("uninstall", "gpuwarden")

    marked = [node.get() for node in untouched]
    assert "Would remove: Lease gpuwarden-repair-" in operator("cleanup", "--dry-run").stdout
    assert ([node.get() for node in untouched], len(broken.slots())) == (marked, 1)
    assert "ended" not in on_trial.incidents()[0]

    done = operator("cleanup")
    assert (done.returncode, f"Left isolated: {broken.name}." in done.stdout) == (1, True)
    assert "Xid 48" in done.stdout
    assert ["ended" in node.incidents()[0] for node in (on_trial, broken)] == [True, False]
    assert [looks(node) for node in (healthy, stranger)] == [
        untouched[healthy],
        untouched[stranger],
    ]
    labels, annotations, _, _ = looks(broken)
    assert labels == untouched[broken][0] | {KEY: "true"}
    assert (list(annotations), broken.tainted) == (["gpuwarden/cordon", "gpuwarden/state"], True)
    assert broken.get()["spec"]["unschedulable"]
    assert "annotations" not in cluster.get(kubelet.pod_path(pod))["metadata"]
    told = cluster.get(kubelet.pod_path(told))
    assert [condition["type"] for condition in told["status"]["conditions"]] == ["GPUFailure"]
    assert told["metadata"].keys().isdisjoint(marks)
    assert cluster.get(LEASES)["items"] == []
    assert operator("fleet", "--json").json()["paused"] is False

    done = operator("cleanup", "--force", "--json")
    assert (done.returncode, looks(broken)) == (0, untouched[broken])
    assert [node["node"] for node in done.json()["nodes"]] == [broken.name]
    assert (len(done.json()["ended_incidents"]), "ended" in broken.incidents()[0]) == (1, True)
    assert operator("cleanup").stdout.startswith("Nothing of gpuwarden's is left in the cluster")
