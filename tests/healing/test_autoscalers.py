"""No autoscaler may remove a node while the agent has work to do on it."""

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.cluster import MERGE
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until

KARPENTER = "karpenter.sh/do-not-disrupt"
AUTOSCALER = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NODE_POLICY = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/gpuwarden-node"


def opt_outs(node):
    annotations = node.get()["metadata"]["annotations"]
    return {name for name in (KARPENTER, AUTOSCALER) if annotations.get(name) == "true"}


@pytest.mark.real
def test_karpenter_is_kept_off_until_the_node_returns_and_an_operators_annotation_stays(node):
    node.start(config=quick()).log(driver.xid(79))
    node.wait_healing("Rebooting")
    assert opt_outs(node) == {KARPENTER, AUTOSCALER}
    node.wait(lambda: node.tools.reboots, "the request to reboot")
    node.reboot().wait_healed()
    assert list(node.get()["metadata"]["annotations"]) == ["gpuwarden/state"]

    node.annotate(KARPENTER, "true")
    node.log(driver.xid(79))
    node.wait_healing("Rebooting")
    node.clear()
    assert opt_outs(node) == {KARPENTER}


def test_they_stay_off_a_failed_node_only_while_healing_or_a_handoff_is_to_come(node, cluster):
    pod = kubelet.run_pod(
        cluster, f"job-{node.name}", node.name, metadata={"labels": {"stuck": ""}}
    )
    node.start(config=quick(drain__evict=False, drain__timeout="1s")).log(driver.xid(54))
    node.wait_failed("The drain did not finish")
    assert opt_outs(node) == {KARPENTER, AUTOSCALER}
    cluster.delete(kubelet.pod_path(pod), gracePeriodSeconds="0")
    node.wait_failed("No reset or reboot cures")
    assert opt_outs(node) == set()

    node.agent.kill()
    node.start(config=quick(handoff__to="gke", handoff__after="1h"))
    node.wait_failed("will be asked to replace it")
    assert opt_outs(node) == {KARPENTER, AUTOSCALER}


@pytest.mark.real
def test_a_policy_that_does_not_know_karpenter_costs_only_that_annotation(
    node, cluster, in_pod, request
):
    def is_refused():
        patch = {"metadata": {"annotations": {KARPENTER: "true"}}}
        return bool(cluster.refusal("PATCH", node.path, patch, MERGE, node.token))

    def set_validations(validations, refuses):
        cluster.patch(NODE_POLICY, {"spec": {"validations": validations}})
        wait_until(lambda: is_refused() == refuses, "the policy")

    shipped = cluster.get(NODE_POLICY)["spec"]["validations"]
    older = {
        "expression": f"!('{KARPENTER}' in variables.changedAnnotations)",
        "reason": "Forbidden",
    }
    request.addfinalizer(lambda: set_validations(shipped, refuses=False))
    set_validations([*shipped, older], refuses=True)

    node.start(config=quick()).log(driver.xid(79))
    node.wait_healing("Rebooting")
    node.wait(lambda: node.tools.reboots, "the request to reboot")
    assert (node.tainted, opt_outs(node)) == (True, {AUTOSCALER})
    warning = f"Cannot change the annotation {KARPENTER}"
    assert node.wait_logged(warning) == 1
    assert node.http("/readyz").status == 200
    (row,) = (row for row in in_pod("doctor", "--json").json()["checks"] if row["name"] == "policy")
    assert (row["result"], "Karpenter" in row["message"]) == ("warn", True)
    node.reboot().wait_healed()
