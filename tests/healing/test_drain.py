import re
import time
from datetime import datetime
from types import SimpleNamespace

import pytest

from agent.kube.workloads.eviction import Evictor
from agent.kube.workloads.pod_view import PodView
from agent.monitoring.metrics import Metrics
from tests.testbed import driver, kubelet, workloads
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.pod_resources import PodResources

WAIT = "gpuwarden/wait-for-completion"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def run(node, name, **options):
    return kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name, **options)


def is_there(node, pod):
    return kubelet.is_there(node.cluster, pod)


def deployed(node, *others):
    workloads.deploy(node.cluster, node.name, node.name, *others)
    (pod,) = node.wait(lambda: workloads.running(node.cluster, node.name))
    assert pod["spec"]["nodeName"] == node.name
    return pod


def announced(node, pod):
    (event,) = node.cluster.events_of(pod)
    when = re.search(r"evicted at (.*) UTC", event["message"])[1]
    return datetime.strptime(when, "%Y-%m-%d %H:%M:%S %z").timestamp()


@pytest.mark.real
def test_a_deployment_moves_away_and_the_node_returns_with_its_cordon(node, new_node):
    spare = new_node()
    node.start(config=quick(drain__notice="6s")).wait_seeing()
    pod = deployed(node, spare.name)
    node.cluster.patch(node.path, {"spec": {"unschedulable": True}})
    node.log(driver.xid(48))
    node.wait_healing("notice until")
    assert node.get()["metadata"]["annotations"][NO_SCALE_DOWN] == "true"
    node.wait(lambda: not is_there(node, pod))
    assert time.time() >= announced(node, pod)
    node.wait_healed()
    (moved,) = node.wait(lambda: workloads.running(node.cluster, node.name))
    assert (moved["spec"]["nodeName"], node.tools.resets) == (spare.name, [driver.UUID])
    after = node.get()
    assert after["spec"]["unschedulable"]
    assert NO_SCALE_DOWN not in after["metadata"]["annotations"]
    node.wait(lambda: node.events("NodeHealthy"))
    steps = ("Notice", "Queued", "Drain", "Reset", "Driver", "Settle")
    assert {f"Healing{step}" for step in steps} <= {event["reason"] for event in node.events()}
    assert node.metric("healing_step_seconds_total", step="notice") > 5
    assert node.metric("recovery_seconds_sum") > 6
    for name, label in [
        ("healings_total", {"result": "success"}),
        ("repairs_total", {"repair": "reset"}),
        ("evictions_total", {"cause": "drain"}),
    ]:
        assert node.metric(name, **label) == 1


@pytest.mark.real
def test_a_disruption_budget_holds_the_drain_back_until_it_fails_and_then_lets_it_go_on(node):
    node.annotate(NO_SCALE_DOWN, "true")
    node.start(config=quick()).wait_seeing()
    pod = deployed(node)
    workloads.protect(node.cluster, node.name)
    node.log(driver.xid(48))
    node.wait_healing(f"{pod['metadata']['name']} (The disruption budget {node.name}")
    # Only now, since a short drain could be over before the Node has named the budget.
    node.agent.terminate()
    node.start(config=quick(drain__timeout="4s")).wait_failed("did not finish within 4s")
    assert (is_there(node, pod), node.tools.resets, node.tainted) == (True, [], True)
    node.cluster.delete(kubelet.pod_path(pod))
    node.wait_healed()
    assert node.get()["metadata"]["annotations"][NO_SCALE_DOWN] == "true"


@pytest.mark.real
def test_force_deletes_what_is_left_at_the_deadline(node):
    role = {
        "metadata": {"name": "force"},
        "rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}],
    }
    node.cluster.create("/apis/rbac.authorization.k8s.io/v1/clusterroles", role)
    binding = "clusterrolebinding", "force", "--clusterrole=force"
    node.cluster.kubectl("create", *binding, "--serviceaccount=gpuwarden:gpuwarden")
    node.start(config=quick(drain__timeout="1s", drain__force=True)).wait_seeing()
    deployed(node)
    workloads.protect(node.cluster, node.name)
    run(node, "patient", metadata={"annotations": {WAIT: "true"}})
    node.log(driver.xid(48))
    node.wait_healed()
    assert node.metric("evictions_total", cause="force") == 2


def test_daemons_mirrors_and_finished_pods_stay(node):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1"}
    stay = [
        run(node, "daemon", metadata={"ownerReferences": [{**owner, "controller": True}]}),
        run(
            node,
            "mirror",
            metadata={"annotations": {"kubernetes.io/config.mirror": "x"}},
            automountServiceAccountToken=False,
        ),
        run(node, "done", phase="Succeeded"),
    ]
    bare = run(node, "bare")
    node.start(config=quick()).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healed()
    assert [is_there(node, pod) for pod in (*stay, bare)] == [True, True, True, False]


@pytest.mark.parametrize("asker", ["pod", "namespace"])
def test_a_pod_that_asks_is_waited_for(node, asker):
    node.cluster.create_namespace(node.name)
    pod = run(node, "job", namespace=node.name)
    path = kubelet.pod_path(pod) if asker == "pod" else f"/api/v1/namespaces/{node.name}"
    node.cluster.patch(path, {"metadata": {"annotations": {WAIT: "True"}}})
    other = run(node, "other")
    node.start(config=quick()).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healing("asks to be waited for")
    node.wait(lambda: not is_there(node, other))
    assert node.tools.resets == []
    node.cluster.patch(f"{kubelet.pod_path(pod)}/status", {"status": {"phase": "Succeeded"}})
    node.wait_healed()
    assert is_there(node, pod)


def test_without_evicting_the_repair_starts_once_others_have_emptied_the_node(node):
    pod = run(node, "job")
    node.start(config=quick(drain__evict=False)).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healing("for others to evict")
    assert (node.slots(), node.tools.resets) == ([], [])
    node.cluster.delete(kubelet.pod_path(pod))
    node.wait_healed()
    assert node.metric("evictions_total") == 0


@pytest.mark.parametrize("kubelet_answers", [True, False])
def test_a_reset_can_spare_the_pods_of_other_gpus_if_they_are_known(node, kubelet_answers):
    hit, spared = run(node, "hit"), run(node, "spared")
    socket = {} if kubelet_answers else {"kubelet__socket": "/nowhere"}
    with PodResources(node.machine.root) as devices:
        devices.give(hit, UUIDS[0])
        devices.give(spared, UUIDS[1])
        node.start(config=quick(drain__scope="gpu", **socket)).wait_seeing()
        node.log(driver.xid(48))
        node.wait_healed()
    assert (is_there(node, hit), is_there(node, spared)) == (False, kubelet_answers)


def test_the_pod_on_a_lost_gpu_leaves_at_once_and_the_others_keep_their_notice(node):
    doomed, other = run(node, "doomed"), run(node, "other")
    with PodResources(node.machine.root) as devices:
        devices.give(doomed, UUIDS[0])
        node.start(config=quick(drain__notice="1h")).wait_seeing()
        node.log(driver.xid(79))
        node.wait(lambda: not is_there(node, doomed) and node.cluster.events_of(other))
    assert announced(node, doomed) <= time.time() < announced(node, other) - 3000
    assert (is_there(node, other), node.slots()) == (True, [])


@pytest.mark.real
@pytest.mark.parametrize("code", [79, 48])
def test_a_pod_stuck_in_terminating_does_not_block_a_reboot_and_rules_out_a_reset(node, code):
    labels = {"labels": {"stuck": "yes"}}
    pod = run(node, "stuck", metadata=labels, terminationGracePeriodSeconds=2)
    node.start(config=quick(drain__timeout="8s")).wait_seeing()
    node.log(driver.xid(code))
    node.wait(lambda: node.tools.reboots)
    grace_ends = node.cluster.get(kubelet.pod_path(pod))["metadata"]["deletionTimestamp"]
    assert time.time() >= datetime.fromisoformat(grace_ends).timestamp()
    node.reboot().wait_healed()
    assert node.tools.resets == []


def test_maintenance_drains_and_never_repairs(node):
    pod = run(node, "job")
    node.start(config=quick()).wait_seeing()
    node.annotate("gpuwarden/maintenance", "cables")
    node.wait_healing("empty, for maintenance")
    node.log(driver.xid(48))
    node.wait_isolated()
    node.run_for(3)
    assert (is_there(node, pod), node.tools.resets, node.slots()) == (False, [], [])
    node.annotate("gpuwarden/maintenance", None)
    node.wait_healed()


@pytest.mark.real
@pytest.mark.parametrize("gpus", [0, 1])
def test_a_pod_that_tolerates_the_taint_is_not_evicted_over_and_over(node, gpus):
    node.start(config=quick(drain__notice="2s")).wait_seeing()
    resources = {"limits": {"nvidia.com/gpu": "1"} if gpus else {}}
    containers = [{"name": "job", "image": "job", "resources": resources}]
    spec = {"containers": containers, "tolerations": [{"operator": "Exists"}]}
    workloads.deploy(node.cluster, node.name, node.name, **spec)
    node.wait(lambda: workloads.running(node.cluster, node.name))
    # Keeps the drain open until the replacement is there.
    patient = run(node, "patient", metadata={"annotations": {WAIT: "true"}})
    node.log(driver.xid(48))
    node.wait(lambda: node.metric("evictions_total") and workloads.running(node.cluster, node.name))
    node.cluster.delete(kubelet.pod_path(patient))
    node.wait_healing("would come back") if gpus else node.wait_healed()
    assert node.metric("evictions_total") == 1


@pytest.mark.real("bare_cluster")
def test_where_the_cluster_has_no_device_taints_a_fence_gives_way_to_a_drain(node):
    none = {"nvidia.com/gpu": None}
    node.cluster.patch(f"{node.path}/status", {"status": {"capacity": none, "allocatable": none}})
    hit, other = run(node, "hit"), run(node, "other")
    with PodResources(node.machine.root) as devices, kubelet.Kubelet(node.cluster):
        devices.give(hit, UUIDS[0])
        node.start(config=quick(fence__enabled=True)).wait_seeing()
        node.log(driver.xid(48))
        node.wait_healed()
    assert (is_there(node, hit), is_there(node, other)) == (False, False)
    node.wait_logged("does not serve DeviceTaintRules")


def test_a_pod_that_a_stale_list_shows_again_counts_as_one_eviction():
    metrics = Metrics("heal")
    api = SimpleNamespace(clock=None, call=lambda *_: {"status": {"userInfo": {"username": "me"}}})
    evictor = Evictor(api, 1, metrics.healing)
    for uid in ("first", "second", "first"):
        pod = PodView.from_json({"metadata": {"name": "job", "namespace": "default", "uid": uid}})
        assert evictor.evict(pod, "drain") is None
    assert metrics.registry.get_sample_value("gpuwarden_evictions_total", {"cause": "drain"}) == 2


def test_only_a_plain_no_lets_a_pod_that_was_annotated_to_wait_be_evicted():
    pods = [{"metadata": {"annotations": {WAIT: value}}} for value in ("", "off", "False")]
    evictor = Evictor(SimpleNamespace(clock=None), 1, None)
    assert [evictor.asks_to_wait(PodView.from_json(pod)) for pod in pods] == [True, True, False]
