import pytest

from tests.testbed import driver
from tests.testbed.cluster import Refused
from tests.testbed.healing import quick
from tests.testbed.node import KEY
from tests.testbed.processes import wait_until

pytestmark = pytest.mark.real

ADMISSION = "/apis/admissionregistration.k8s.io/v1"


def fill_annotations(node, room):
    used = sum(len(k + v) for k, v in node.get()["metadata"].get("annotations", {}).items())
    node.annotate("theirs", "x" * ((256 << 10) - used - len("theirs") - room))


def test_with_no_room_for_the_summary_the_node_is_still_tainted_and_healed(node):
    node.start(config=quick())
    fill_annotations(node, room=10)
    node.log(driver.xid(79))
    node.wait_isolated()
    node.wait(lambda: node.tools.reboots, "the request to reboot")
    assert (node.tainted, node.get()["metadata"]["labels"][KEY]) == (True, "true")
    node.wait(lambda: b"\ngpuwarden_node_synced 0" in node.http("/metrics").data)
    assert "256 KiB" in node.status()["cluster"]["problem"]
    node.reboot().wait_healed()
    node.annotate("theirs", None)
    node.wait(lambda: node.metric("node_synced") and not node.status()["cluster"]["problem"])
    assert "gpuwarden/state" in node.get()["metadata"]["annotations"]


def test_an_older_charts_policy_costs_only_the_condition_that_it_does_not_know(node, cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes/status"]}
    rule |= {"operations": ["*"], "resourceNames": [node.name]}
    refusal = {"expression": "object.status.conditions.all(c, c.type != 'GPUDegraded')"}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule]},
            "validations": [refusal],
        },
        "validatingadmissionpolicybindings": {
            "policyName": node.name,
            "validationActions": ["Deny"],
        },
    }
    for kind, spec in specs.items():
        cluster.create(f"{ADMISSION}/{kind}", {"metadata": {"name": node.name}, "spec": spec})

    def is_in_force():
        probe = {"status": {"conditions": [{"type": "GPUDegraded", "status": "False"}]}}
        try:
            cluster.patch(f"{node.path}/status?dryRun=All", probe)
        except Refused:
            return True

    wait_until(is_in_force, "the policy")
    node.start().log(driver.xid(79))
    node.wait_isolated()
    assert node.wait_logged("refuses the conditions GPUDegraded") == 1
    for kind in specs:
        cluster.delete(f"{ADMISSION}/{kind}/{node.name}")


@pytest.mark.parametrize("part", ["annotations", "labels"])
def test_a_policy_that_refuses_another_mark_does_not_keep_the_taint_off(
    node, cluster, operator, part
):
    node.start()
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["nodes"], "operations": ["*"]}
    specs = {
        "validatingadmissionpolicies": {
            "matchConstraints": {"resourceRules": [rule | {"resourceNames": [node.name]}]},
            "validations": [{"expression": f"object.metadata.{part} == oldObject.metadata.{part}"}],
        },
        "validatingadmissionpolicybindings": {
            "policyName": node.name,
            "validationActions": ["Deny"],
        },
    }
    for kind, spec in specs.items():
        cluster.create(f"{ADMISSION}/{kind}", {"metadata": {"name": node.name}, "spec": spec})

    def is_in_force():
        try:
            cluster.patch(f"{node.path}?dryRun=All", {"metadata": {part: {"probe": "x"}}})
        except Refused:
            return True

    wait_until(is_in_force, "the policy")
    node.log(driver.xid(79))
    node.wait_isolated()
    assert node.tainted
    node.wait(lambda: node.name in node.http("/readyz").data.decode(), "/readyz names the policy")
    assert "Xid 79" in operator("status", node.name).stdout.partition("History")[0]
    node.wait(lambda: node.metric("api_errors_total", operation="patch_node") > 6)
    cluster.patch(node.path, {"spec": {"taints": None}})
    node.wait(lambda: node.tainted)
    if part == "labels":
        node.clear()
        assert not node.tainted
    for kind in specs:
        cluster.delete(f"{ADMISSION}/{kind}/{node.name}")
    node.wait(lambda: node.http("/readyz").status == 200)


@pytest.mark.parametrize("value", ["false", "", "drill"])
def test_a_taint_whose_value_was_edited_is_mended(node, cluster, value):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    (taint,) = node.taints
    cluster.patch(node.path, {"spec": {"taints": [taint | {"value": value}]}})
    node.wait(lambda: node.taints == [taint])
