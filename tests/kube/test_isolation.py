import re
from datetime import datetime

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.node import KEY


@pytest.mark.real
def test_a_healthy_node_gets_healthy_conditions_and_no_marks(node):
    node.start().wait_seeing()
    assert node.verdict("NodeAnomaly") == ("False", "NodeHealthy")
    assert node.verdict("GPUProblem") == ("False", "GPUHealthy")
    assert node.verdict("FaultHealing") == ("False", "Finished")
    assert node.verdict("GPUMonitorBlind") == ("False", "SourcesHealthy")
    assert (node.taints, KEY in node.get()["metadata"]["labels"], node.events()) == ([], False, [])


@pytest.mark.real
@pytest.mark.parametrize("fifo", [False, True], ids=["file", "fifo"])
def test_a_fatal_xid_marks_the_node(new_node, fifo):
    node = new_node(fifo=fifo).start()
    node.log(driver.identity(), driver.xid(79))
    node.wait_isolated()
    (taint,) = node.taints
    assert (taint["key"], taint["effect"], "timeAdded" in taint) == (KEY, "NoSchedule", True)
    assert node.get()["metadata"]["labels"][KEY] == "true"
    assert "unschedulable" not in node.get()["spec"]
    assert node.verdict("GPUProblem") == ("True", "FatalXidError")
    assert node.verdict("FaultHealing") == ("True", "InProgress")
    for part in (driver.GPU, driver.UUID, "Xid 79", "fallen off the bus", "reboot"):
        assert part in node.condition("NodeAnomaly")["message"]
    (event,) = node.wait(node.events)
    assert (event["type"], event["reason"]) == ("Warning", "GPUCardBroken")
    assert "Xid 79" in node.cluster.kubectl("describe", "node", node.name).partition("Events:")[2]


@pytest.mark.real
def test_the_scheduler_avoids_the_node_until_it_is_cleared(new_node, cluster):
    broken, healthy = new_node().start(), new_node(pool="scheduling").start()
    broken.log(driver.xid(48))
    broken.wait_isolated()
    # Only now, so that a scheduler whose cache lags cannot see it in the pool without its taint.
    cluster.patch(broken.path, {"metadata": {"labels": {"pool": "scheduling"}}})

    def placed(pod):
        return cluster.get(kubelet.pod_path(pod))["spec"].get("nodeName")

    def is_unschedulable(pod):
        conditions = cluster.get(kubelet.pod_path(pod))["status"].get("conditions", [])
        return any("untolerated taint" in c.get("message", "") for c in conditions)

    first, second = (
        kubelet.create_pod(cluster, name, gpus=8, nodeSelector={"pool": "scheduling"})
        for name in ("first", "second")
    )
    assert broken.wait(lambda: placed(first)) == healthy.name
    broken.wait(lambda: is_unschedulable(second), "the second pod has nowhere to go")
    broken.clear()
    assert broken.wait(lambda: placed(second)) == broken.name


@pytest.mark.real
def test_only_pods_that_a_drain_would_evict_are_warned(new_node, cluster):
    node, neighbour = new_node(), new_node()
    cluster.create_namespace("team")

    def run(name, on=node, **options):
        return kubelet.run_pod(cluster, name, on.name, namespace="team", **options)

    owner = {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "name": "d",
        "uid": "1",
        "controller": True,
    }
    spared = [
        run("a-daemon", metadata={"ownerReferences": [owner]}),
        run("a-mirror", metadata={"annotations": {"kubernetes.io/config.mirror": "x"}}),
        run("a-finished", phase="Succeeded"),
        run("a-neighbour", on=neighbour),
        leaving := run("a-leaving"),
    ]
    cluster.delete(kubelet.pod_path(leaving))
    training = run("training")
    node.start(config="drain: {notice: 10m}").log(driver.xid(79))
    (event,) = node.wait(lambda: cluster.events_of(training))
    assert (event["type"], event["reason"]) == ("Warning", "GPUCardBroken")
    wording = r"The pod is proposed to be evicted at (\S+ \S+) \+0000 UTC, reason: GPU .*Xid 79.*"
    evict_at = datetime.fromisoformat(re.fullmatch(wording, event["message"])[1] + "Z")
    assert (evict_at - datetime.fromisoformat(node.taints[0]["timeAdded"])).total_seconds() == 600
    assert event["message"].endswith("Whether and when it is evicted is up to a person.")
    assert "proposed to be evicted" in cluster.kubectl("describe", "pod", "training", "-n", "team")
    assert [cluster.events_of(pod) for pod in spared] == [[]] * 5
    assert "deletionTimestamp" not in cluster.get(kubelet.pod_path(training))["metadata"]


@pytest.mark.real
def test_a_namespace_that_is_closing_does_not_keep_others_unwarned(node, cluster):
    for namespace in ("closing", "staying"):
        cluster.create_namespace(namespace)
        pod = kubelet.run_pod(cluster, "job", node.name, namespace=namespace)
    cluster.delete("/api/v1/namespaces/closing")
    node.start().log(driver.xid(79))
    node.wait(lambda: any(key.startswith("pods") for key in (node.saved() or {}).get("told", ())))
    assert len(cluster.events_of(pod)) == 1


@pytest.mark.real
def test_the_eviction_time_can_go_on_the_pod_and_leaves_with_the_fault(node, cluster):
    pod = kubelet.run_pod(cluster, "checkpointing", node.name)

    def evict_at():
        annotations = cluster.get(kubelet.pod_path(pod))["metadata"].get("annotations", {})
        return annotations.get("gpuwarden/evict-at")

    node.start(f"--kubeconfig={cluster.kubeconfig}", config="drain: {annotate_pods: true}")
    node.log(driver.xid(79))
    assert node.wait(evict_at) == node.status()["evict_at"]
    node.clear()
    node.wait(lambda: not evict_at(), "the annotation is removed")


@pytest.mark.real
def test_mild_xids_leave_the_node_in_service_with_one_folded_event_each(node):
    node.start().log(*[driver.xid(63)] * 5, driver.xid(94, pid=9))
    node.wait(lambda: len(node.events()) == 2)
    node.log(*[driver.xid(63)] * 20)
    node.wait(lambda: node.events("GPUErrorIgnored")[0]["count"] == 25, "the count is updated")
    assert {(e["type"], e["reason"]) for e in node.events()} == {
        ("Normal", "GPUErrorIgnored"),
        ("Warning", "GPUWorkloadError"),
    }
    assert (len(node.events()), node.tainted) == (2, False)


def test_a_tenant_cannot_isolate_the_node_with_a_process_name_or_a_path(node):
    node.start().log(
        driver.xid(13, pid=42, name="x): 79"),
        driver.xid(145, pid=42, name="a, X Fatal", body="RLW_REMAP Nonfatal XC0 i0 Link 02"),
        f'audit: type=1400 apparmor="DENIED" name="/tmp/{driver.xid(79)}"',
        f"x\\x0a{driver.xid(79)}",
    )
    node.settle()
    assert not node.tainted
    assert (node.metric("xid_errors_total"), node.metric("xid_errors_total", code="13")) == (2, 1)
    assert "pid 42 (x): 79)" in node.wait(lambda: node.events("GPUWorkloadError"))[0]["message"]


def test_a_cascade_is_one_fault_with_one_event_and_the_strongest_repair(node):
    node.start().log(*map(driver.xid, (48, 63, 94, 45)), driver.advice(2))
    node.settle()
    (fault,) = node.status()["faults"]
    assert (fault["code"], fault["repair"]) == (48, "reboot")
    assert [event["reason"] for event in node.wait(node.events)] == ["GPUCardBroken"]


def test_withdrawn_advice_returns_the_node(node):
    node.start().log(driver.advice(3))
    node.wait_isolated()
    node.log(driver.advice(0))
    node.wait_in_service()
    assert (node.tainted, node.verdict("FaultHealing")) == (False, ("False", "Finished"))
    assert "withdrew" in node.wait(lambda: node.events("NodeHealthy"))[0]["message"]


def test_a_site_rule_breaks_the_node_but_is_no_xid(node):
    rule = "{pattern: 'mlx5_core .*firmware', tier: isolate, reason: NIC firmware hung}"
    node.start(config=f"kernel_log: {{rules: [{rule}]}}").log("mlx5_core 0000:01:00.0: firmware")
    node.wait_isolated("NodeBroken")
    assert "NIC firmware hung" in node.condition("NodeAnomaly")["message"]
    assert node.verdict("GPUProblem") == ("False", "GPUHealthy")


def test_a_drill_from_user_space_isolates_and_says_so(node):
    node.start().log(driver.xid(79), priority=12)
    node.wait_isolated()
    assert "from user space" in node.condition("NodeAnomaly")["message"]
