"""The startup taint does not stay on a node without a word."""

import pytest

from tests.features.burn_in.test_acceptance import deliver, is_held
from tests.testbed import driver
from tests.testbed.cluster import MERGE, STARTUP_TAINT
from tests.testbed.processes import wait_until


def test_cleanup_names_a_node_that_still_has_it_and_force_lifts_it(node, operator):
    deliver(node, validate__burn_in=True, validate__settle="1h")
    node.wait(lambda: node.events("BurnIn"))
    node.agent.kill()
    done = operator("cleanup")
    assert (done.returncode, STARTUP_TAINT in done.stdout, is_held(node)) == (1, True, True)
    assert (operator("cleanup", "--force").returncode, node.taints) == (0, [])


@pytest.fixture
def pool_taint(node, cluster):
    """Like AKS, the cluster lets no one remove it. Gives the path of the policy that does that."""
    group = "/apis/admissionregistration.k8s.io/v1/validatingadmission"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"]}
    has_it = f".spec.?taints.orValue([]).exists(t, t.key == '{STARTUP_TAINT}')"
    keeps_it = {"expression": f"!oldObject{has_it} || object{has_it}", "reason": "Forbidden"}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["UPDATE"]}]},
        "validations": [keeps_it | {"message": "It is the pool's taint."}],
    }
    binding = {"policyName": "pool", "validationActions": ["Deny"]}
    cluster.create(f"{group}policies", {"metadata": {"name": "pool"}, "spec": policy})
    cluster.create(f"{group}policybindings", {"metadata": {"name": "pool"}, "spec": binding})
    cluster.patch(node.path, {"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}})
    wait_until(lambda: cluster.refusal("PATCH", node.path, {"spec": {"taints": None}}, MERGE))
    yield f"{group}policies/pool"
    cluster.delete(f"{group}policybindings/pool")


@pytest.mark.real
def test_where_it_cannot_be_lifted_the_agent_and_doctor_say_so(node, cluster, pool_taint, in_pod):
    deliver(node)
    (event,) = node.wait(lambda: node.events("StartupTaintStuck"))
    assert ("It is the pool's taint" in event["message"], "AKS" in event["message"]) == (True, True)
    assert STARTUP_TAINT in node.status()["cluster"]["problem"]
    node.wait(lambda: node.metric("node_synced") == 0)
    grades = {row["name"]: row["result"] for row in in_pod("doctor", "--json").json()["checks"]}
    assert (grades["startup"], grades["policy"]) == ("fail", "ok")
    node.log(driver.xid(79))
    node.wait_isolated()
    node.clear()
    assert node.on_probation
    cluster.delete(pool_taint)
    node.wait(lambda: not is_held(node) and not node.status()["cluster"]["problem"])
