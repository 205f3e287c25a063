"""Slinky keeps a Slurm node drained only while its Node is cordoned."""

from types import SimpleNamespace

import pytest

from agent.commands.cluster.cleanup import _Cleaner
from agent.config.schema import Config
from agent.features.slinky import slinky
from agent.kube.api.client import Api
from agent.kube.node.view import view_of
from agent.kube.workloads import pods
from agent.state.live import Live
from agent.state.model import Isolation, State
from tests.testbed import driver, kubelet
from tests.testbed.clock import SimulatedClock
from tests.testbed.cluster import MERGE
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until
from tests.testbed.relay import Relay

OURS = "gpuwarden/cordon"
NODE_SET = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "gpu", "uid": "u"}
ISOLATED, FENCED = Isolation(0, 0), Isolation(0, 0, gpus_only=True, fenced=True)
CORDON = "nodeset.slinky.slurm.net/pod-cordon"


def cordon_of(node):
    """Whether it is cordoned, and whether the agent calls that its own."""
    found = node.get()
    return bool(found["spec"].get("unschedulable")), OURS in found["metadata"].get(
        "annotations", {}
    )


def set_cordon(node, is_cordoned):
    node.cluster.patch(node.path, {"spec": {"unschedulable": is_cordoned}})


@pytest.mark.real
def test_the_node_is_cordoned_until_it_returns_and_its_own_cordon_holds_no_repair(node, in_pod):
    node.annotate("weave.works/kured-reboot-in-progress", "2020-01-01T00:00:00Z")
    node.annotate("gpuwarden/pause")
    node.start(config=quick(drain__slinky=True, pods__conditions=False)).log(driver.xid(79))
    node.wait(lambda: cordon_of(node) == (True, True), "it is cordoned")
    set_cordon(node, False)
    node.wait(lambda: cordon_of(node) == (True, True), "it is cordoned again")
    (row,) = (row for row in in_pod("doctor", "--json").json()["checks"] if row["name"] == "policy")
    assert row["result"] == "ok"
    node.annotate("gpuwarden/pause", None)
    node.wait(lambda: node.tools.reboots, "the request to reboot")

    # The cordon outlasts the setting for as long as the fault does.
    node.agent.kill()
    node.start(config=quick(mode="isolate")).wait_seeing()
    assert cordon_of(node) == (True, True)
    node.clear()
    node.wait(lambda: cordon_of(node) == (False, False), "the cordon is lifted")


@pytest.mark.real
def test_the_policy_lets_an_agent_lift_only_the_cordon_that_it_set(node, cluster):
    def refusal(is_cordoned, claim):
        patch = {"metadata": {"annotations": {OURS: claim}}, "spec": {"unschedulable": is_cordoned}}
        return cluster.refusal("PATCH", node.path, patch, MERGE, node.token)

    assert refusal(True, "true") is None
    assert "cordon" in refusal(True, None)
    assert "cordon" in refusal(False, "true")
    set_cordon(node, True)
    assert "cordon" in refusal(False, None)
    assert "cordon" in refusal(True, "true")
    node.annotate(OURS, "true")
    assert refusal(False, None) is None


def slurm_pod(node):
    metadata = {"ownerReferences": [NODE_SET]}
    pod = kubelet.run_pod(node.cluster, f"slurmd-{node.name}", node.name, metadata=metadata)
    wait_until(lambda: pods.pods_on(Api(node.cluster.kubeconfig), node.name), "it is in the cache")
    return kubelet.pod_path(pod)


def slurm_drain(node, isolation):
    """With the agent's rights, and nothing else that writes to the Node."""
    config = Config.model_validate({"drain": {"slinky": True}})
    api, live = (
        Api(node.kubeconfig, clock=SimulatedClock()),
        Live(node=view_of(node.get()), reconciled=True),
    )
    state = State(node.name, "", isolation=isolation, live=live)
    store = SimpleNamespace(get=lambda: state, subscribe=lambda _: None, clock=api.clock)
    return slinky.SlurmDrain(api, store, config)


def tick(node, isolation):
    slurm_drain(node, isolation).reconcile()


def in_order_of_last_write(cluster, *paths):
    return sorted(paths, key=lambda path: int(cluster.get(path)["metadata"]["resourceVersion"]))


def test_the_pod_is_annotated_only_while_slinky_would_not_do_that_itself(node, cluster):
    pod = slurm_pod(node)
    tick(node, ISOLATED)
    assert cordon_of(node) == (True, True)
    assert in_order_of_last_write(cluster, node.path, pod) == [pod, node.path]
    tick(node, None)
    assert cordon_of(node) == (False, False)
    assert in_order_of_last_write(cluster, node.path, pod) == [node.path, pod]


def test_cleanup_uncordons_before_it_frees_the_pod(node, cluster):
    pod = slurm_pod(node)
    tick(node, ISOLATED)
    query = {"fieldSelector": f"metadata.name={node.name}"}
    query["resourceVersion"] = node.get()["metadata"]["resourceVersion"]
    api = Api(cluster.kubeconfig)
    _Cleaner(api, "gpuwarden", Config(), force=True, dry_run=False).clean_node(node.name)
    changes = api.watch("watch_node", "/api/v1/nodes", query, 30, lambda: None)
    versions = (change["object"] for change in changes)
    uncordoned = next(v["metadata"] for v in versions if not v["spec"].get("unschedulable"))
    freed = cluster.get(pod)["metadata"]
    assert "annotations" not in freed
    assert int(uncordoned["resourceVersion"]) < int(freed["resourceVersion"])


def test_an_operators_cordon_is_neither_claimed_nor_lifted(node):
    set_cordon(node, True)
    for isolation in (ISOLATED, None):
        tick(node, isolation)
        assert cordon_of(node) == (True, False)


def test_beside_a_fence_only_a_node_that_runs_slurm_is_cordoned(node):
    tick(node, FENCED)
    assert cordon_of(node) == (False, False)
    slurm_pod(node)
    tick(node, FENCED)
    assert cordon_of(node) == (True, True)


@pytest.mark.real
@pytest.mark.parametrize("status", [404, 409])
def test_a_lasting_refusal_is_tried_ever_less_often(node, status):
    with Relay(node) as relay:
        relay.status = status
        loop, delays = slurm_drain(node, ISOLATED).loop, []
        loop.start()
        for _ in range(15):
            loop.step()
            delays.append(loop.seconds_until_due())
    assert delays[0] < 1 < min(delays[-3:])


@pytest.mark.real
def test_slurm_is_drained_while_the_node_is_isolated_and_only_our_cordon_is_undone(node, cluster):
    owner = {"apiVersion": "slinky.slurm.net/v1beta1", "kind": "NodeSet", "name": "gpu", "uid": "u"}
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    ours = kubelet.run_pod(cluster, f"slurmd-{node.name}", node.name, metadata=metadata)
    metadata["annotations"] = {CORDON: "true"}
    theirs = kubelet.run_pod(cluster, f"held-{node.name}", node.name, metadata=metadata)
    other = kubelet.run_pod(cluster, f"other-{node.name}", node.name)

    def cordons():
        pods = (cluster.get(kubelet.pod_path(pod)) for pod in (ours, theirs, other))
        return [pod["metadata"].get("annotations", {}).get(CORDON) for pod in pods]

    node.start(config=quick(mode="isolate", drain__slinky=True)).log(driver.xid(79))
    node.wait(lambda: cordons() == ["true", "true", None])
    cluster.patch(kubelet.pod_path(ours), {"metadata": {"annotations": {CORDON: None}}})
    node.wait(lambda: cordons()[0])
    # An order covers only the faults that the Node shows.
    node.wait_isolated()
    node.agent.kill()
    node.annotate("gpuwarden/clear")
    node.restart().wait(lambda: cordons() == [None, "true", None])
    assert "annotations" not in cluster.get(kubelet.pod_path(ours))["metadata"]
