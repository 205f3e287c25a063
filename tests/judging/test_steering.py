from dataclasses import replace

import pytest

from agent.kube.node import marks
from tests.testbed import driver, kubelet
from tests.testbed.cluster import JSON_PATCH, Refused
from tests.testbed.node import KEY


def test_maintenance_isolates_until_the_annotation_is_removed(node, cluster):
    pod = kubelet.run_pod(cluster, "during-maintenance", node.name)
    node.start().annotate("gpuwarden/maintenance", "new\ncables")
    node.wait_isolated("NodeMaintenance")
    assert "new\\ncables" in node.condition("NodeAnomaly")["message"]
    assert (node.tainted, node.verdict("GPUProblem")) == (True, ("False", "GPUHealthy"))
    assert node.wait(lambda: cluster.events_of(pod))[0]["reason"] == "NodeMaintenance"
    node.annotate("gpuwarden/maintenance", None)
    node.wait_in_service()
    assert (node.tainted, node.verdict("FaultHealing")) == (False, ("False", "Finished"))


def test_clear_does_not_end_maintenance_nor_its_end_a_fault(node):
    node.start().annotate("gpuwarden/maintenance", "")
    node.log(driver.xid(79))
    node.wait_isolated()
    node.annotate("gpuwarden/clear")
    node.wait_isolated("NodeMaintenance")
    node.log(driver.xid(79))
    node.wait_isolated()
    node.annotate("gpuwarden/maintenance", None)
    node.wait(lambda: node.status()["maintenance"] is None)
    node.settle()
    assert node.tainted


@pytest.mark.real
def test_clear_acts_once_and_is_removed(node):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    node.clear()
    metadata = node.get()["metadata"]
    assert (node.taints, KEY in metadata["labels"]) == ([], False)
    assert "gpuwarden/clear" not in metadata["annotations"]
    assert node.verdict("GPUProblem") == ("False", "GPUHealthy")
    node.log(driver.xid(79))
    node.wait_isolated()


@pytest.mark.real
def test_a_summary_made_without_knowing_of_a_clear_is_refused(node, cluster):
    node.start().agent.terminate()
    stale = node.get()
    summary = marks.steering_of(stale, KEY).summary
    patch = marks.marks_patch(stale, replace(summary, revision=summary.revision + 1), summary)
    node.annotate("gpuwarden/clear")
    with pytest.raises(Refused, match="422"):
        cluster.patch(node.path, patch, JSON_PATCH)
    node.annotate("gpuwarden/clear", None)
    assert marks.steering_of(cluster.patch(node.path, patch, JSON_PATCH), KEY).summary != summary


@pytest.mark.real
def test_observe_says_what_it_would_do_and_only_reads(node, cluster):
    before = node.get()
    audited = cluster.audit_log.stat().st_size
    node.start("--mode=observe").log(driver.xid(63, driver.OTHER_GPU), driver.xid(79))
    node.wait_logged("Observing only")
    assert (node.metric("node_isolated"), node.status()["reason"]) == (1, "GPUCardBroken")
    assert node.agent.terminate() == 0
    assert (node.get(), node.events()) == (before, [])
    requests = cluster.requests_since(audited)
    assert {"get"} <= {request["verb"] for request in requests} <= {"get", "list", "watch"}


def test_observe_forgets_when_clear_appears(node):
    node.start("--mode=observe").log(driver.xid(79))
    node.wait(lambda: node.status()["isolated"])
    node.annotate("gpuwarden/clear")
    node.wait(lambda: not node.status()["isolated"])
    assert "gpuwarden/clear" in node.get()["metadata"]["annotations"]


def test_a_fault_from_a_trial_in_an_earlier_boot_does_not_isolate(node):
    node.start("--mode=observe").log(driver.xid(79))
    node.wait(lambda: node.status()["isolated"])
    node.agent.terminate()
    node.machine.boot()
    assert not node.start().tainted


@pytest.mark.real
def test_renaming_the_marks_with_a_fault_open_leaves_no_old_ones(node):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    node.agent.terminate()
    node.start(config="node: {anomaly_key: example.com/broken, npd_condition: false}")
    assert [taint["key"] for taint in node.taints] == ["example.com/broken"]
    assert node.get()["metadata"]["labels"].keys() & {KEY, "example.com/broken"} == {
        "example.com/broken"
    }
    assert node.condition("GPUProblem") == {}


@pytest.mark.parametrize("afterwards", ["xids: {43: {tier: ignore}}", ""])
def test_a_fault_that_the_config_no_longer_isolates_for_is_dropped(node, afterwards):
    node.start(config="xids: {43: {tier: isolate}}").log(driver.xid(43))
    node.wait_isolated()
    node.agent.terminate()
    node.start(config=afterwards)
    assert (node.tainted, node.verdict("NodeAnomaly")) == (False, ("False", "NodeHealthy"))
