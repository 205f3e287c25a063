"""A machine that healing has given up on is handed to whoever replaces it, with every guard."""

import json

import pytest

from agent.config.handoff import KNOWN_TARGETS, target_of
from tests.testbed import afflicted, driver, kubelet, workloads
from tests.testbed.chart import HelmError, render
from tests.testbed.cluster import MERGE, STRATEGIC
from tests.testbed.healing import quick
from tests.testbed.incidents import imported
from tests.testbed.node import INCIDENTS
from tests.testbed.processes import wait_until
from tests.testbed.source import copy_without

GKE = "cloud.google.com/fault-behavior"
HYPERPOD = "sagemaker.amazonaws.com/node-health-status"


def label(node, key=GKE):
    return node.get()["metadata"]["labels"].get(key)


def give_up(node, to="gke", **config):
    node.start(config=quick(**{"handoff__to": to, "handoff__after": "0s"} | config)).wait_seeing()
    node.log(driver.xid(63))
    node.settle()
    node.gpus.set(0, remap_failed=1)
    return node


def wait_held_back(node, why):
    node.wait_failed(why)
    assert label(node) is None


def handoffs(node):
    return node.metric("api_requests_total", operation="hand_off")


def test_a_typo_in_expect_costs_no_pod_no_reboot_and_no_machine(node, cluster):
    handoff = {"handoff__to": "gke", "handoff__after": "0s"}
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    node.start(config=quick(expect__gpus=9, **handoff)).wait_isolated("NodeBroken")
    node.wait_healing("Waiting for an operator to correct 'expect' in the config")
    assert kubelet.is_there(cluster, pod)
    (notice,) = node.wait(lambda: cluster.events_of(pod))
    assert notice["message"].endswith("Whether and when it is evicted is up to a person.")

    node.log(driver.xid(48))
    node.wait_logged("Validation failed")
    node.wait_healing("Waiting for an operator")
    assert (len(node.status()["attempts"]), bool(node.tools.reboots)) == (1, False)
    assert (node.verdict("GPUUnrepairable")[0], label(node)) == ("False", None)

    node.agent.kill()
    node.start(config=quick(expect__gpus=8, **handoff)).wait_healed()


@pytest.mark.real
def test_the_condition_is_true_only_while_healing_has_given_up(node, cluster):
    def shown():
        node.settle()
        return node.condition("GPUUnrepairable")["status"]

    workloads.deploy(cluster, node.name, node.name)
    wait_until(lambda: workloads.running(cluster, node.name))
    budget = workloads.protect(cluster, node.name)
    node.start(config=quick(drain__timeout="500ms")).wait_seeing()
    assert shown() == "False"
    node.gpus.set(0, remap_failed=1)
    node.wait_failed("The drain did not finish")
    assert shown() == "False"
    cluster.delete(budget)
    cluster.delete(f"{workloads.DEPLOYMENTS}/{node.name}")
    for pod in workloads.running(cluster, node.name):
        cluster.delete(kubelet.pod_path(pod))
    cluster.delete("/apis/apps/v1/namespaces/default/replicasets", labelSelector=f"app={node.name}")
    node.wait_failed("No reset or reboot cures")
    given_up = node.condition("GPUUnrepairable")
    node.restart().wait_seeing()
    assert (shown(), label(node)) == ("True", None)
    assert node.condition("GPUUnrepairable")["lastTransitionTime"] == given_up["lastTransitionTime"]
    node.annotate("gpuwarden/maintenance", "new card")
    node.wait(lambda: shown() == "False")


@pytest.mark.both_ways
def test_gke_is_asked_once_after_the_evidence_is_safe_and_its_new_machine_starts_clean(
    node, cluster, operator, in_pod
):
    for days in (3, 2):
        imported(cluster, node.name, days, days - 0.1)
    give_up(node).wait(lambda: label(node))
    (excerpt,) = (each["excerpt"] for each in node.incidents() if "excerpt" in each)
    assert "Xid (PCI:0000:3b:00): 63" in excerpt
    assert '"remap_failed":true' in excerpt
    node.wait(lambda: node.events("HandedOff") and node.metric("handed_off"))
    node.wait_failed("gke was asked to replace it")
    node.wait(lambda: any("handoff" in each for each in node.incidents()))
    assert handoffs(node) > 0
    assert (len(node.slots()), f"may set {GKE}" in in_pod("doctor").stdout) == (1, True)

    assert label(node) == "unspecified"
    failed = {GKE: None, "cloud.google.com/report-and-replace-status": "OperationFAILED"}
    cluster.patch(node.path, {"metadata": {"labels": failed}})
    node.wait_failed("GKE says that this failed")
    for is_lost in (False, True):
        node.agent.kill()
        if is_lost:
            node.state_file.unlink()
        node.restart().wait_seeing()
        node.run_for(3)
        assert (label(node), handoffs(node), len(node.slots())) == (None, 0, 1)

    node.wait(lambda: node.saved() and node.saved()["cards"])
    node.agent.kill()
    cluster.delete(node.path)
    kubelet.register_node(cluster, node.name)
    for index in range(8):
        node.gpus.mend(index, uuid=f"GPU-other-{index}", serial=f"17{index}")
    node.reboot().wait_in_service()
    node.wait(lambda: "replaced" in [each.get("outcome") for each in node.incidents()])
    node.wait(lambda: not node.slots())
    assert (label(node), node.on_probation, node.taints) == (None, False, [])
    fleet = operator("fleet", "--json").json()
    assert (fleet["nodes"][0]["recent_incidents"], fleet["repeat_offenders"]) == (0, [])

    node.gpus.set(1, remap_failed=1)
    node.wait(lambda: label(node))


@pytest.mark.parametrize("is_same_node", [True, False])
def test_a_new_machine_with_a_clean_disk_is_not_on_probation_for_the_old_one(
    node, cluster, is_same_node
):
    give_up(node).wait_incident(handoff="gke")
    node.wait_failed("was asked")
    node.agent.kill()
    node.state_file.unlink()
    if not is_same_node:
        cluster.delete(node.path)
        kubelet.register_node(cluster, node.name)
    for index in range(8):
        node.gpus.mend(index, uuid=f"GPU-other-{index}", serial=f"17{index}")
    node.reboot().wait_incident(outcome="replaced")
    node.wait(lambda: len(node.saved()["recalled_cards"]) == 8)
    node.settle()
    assert (node.on_probation, node.tainted) == (False, False)


def test_a_maintenance_takes_a_label_back_and_it_is_not_asked_again(node, cluster):
    cluster.patch(node.path, {"metadata": {"labels": {HYPERPOD: "Schedulable"}}})
    give_up(node, "hyperpod").wait_incident(handoff="hyperpod")
    assert label(node, HYPERPOD) == "UnschedulablePendingReplacement"
    node.annotate("gpuwarden/maintenance", "I have a spare")
    node.wait(lambda: label(node, HYPERPOD) == "Schedulable")
    node.annotate("gpuwarden/maintenance", None)
    node.wait_failed("That was taken back")
    node.run_for(3)
    assert label(node, HYPERPOD) == "Schedulable"


@pytest.mark.both_ways
def test_karpenters_condition_keeps_its_time_and_goes_when_the_node_is_repaired(node):
    give_up(node, "karpenter-aws").wait_incident(handoff="karpenter-aws")
    asked = node.condition("AcceleratedHardwareReady")
    assert (asked["status"], "row_remap_failed" in asked["message"]) == ("False", True)
    node.restart().wait_seeing()
    node.run_for(3)
    assert node.condition("AcceleratedHardwareReady") == asked
    node.gpus.mend(0, uuid="GPU-new")
    node.wait_healed()
    node.wait(lambda: not node.condition("AcceleratedHardwareReady"))


@pytest.mark.parametrize("to", ["gke", "karpenter-aws"])
def test_turning_it_off_takes_the_request_back(node, to):
    give_up(node, to).wait_incident(handoff=to)
    node.agent.kill()
    node.start(config=quick())
    node.wait(lambda: not (label(node) or node.condition("AcceleratedHardwareReady")))


@pytest.mark.real
def test_so_does_a_cleanup_that_returns_the_node(node, operator):
    give_up(node).wait(lambda: label(node))
    node.agent.kill()
    assert (operator("cleanup", "--force").returncode, label(node)) == (0, None)


def test_it_waits_for_its_time_and_again_after_a_maintenance(node, operator):
    def due():
        wait_held_back(node, "gke will be asked to replace it at")
        return node.condition("FaultHealing")["message"].rpartition(" at ")[2]

    give_up(node, handoff__after="1h")
    first = due()
    operator("maintenance", node.name)
    node.run_for(3)
    assert "still has a fault" in operator("maintenance", node.name, "--end", "--validate").stderr
    operator("maintenance", node.name, "--end")
    assert due() > first


def test_only_mode_heal_hands_off(node):
    give_up(node, mode="isolate").wait_isolated()
    node.annotate("gpuwarden/repaired")
    node.wait(lambda: node.verdict("GPUUnrepairable")[0] == "True")
    node.run_for(3)
    assert label(node) is None


def test_it_waits_for_the_last_pod_a_pause_and_a_slot(node, cluster, new_node):
    pod = kubelet.run_pod(cluster, f"other-{node.name}", node.name)
    node.devices.give(pod, "GPU-00000001-7d1e-4b39-9a70-3c5e8d2b41aa")
    wait_held_back(give_up(node, drain__scope="gpu", fleet__max_repairs=1), "is still on it")
    node.annotate("gpuwarden/pause")
    wait_held_back(node, "Paused by the annotation")
    cluster.delete(kubelet.pod_path(pod))
    busy = new_node().start(config=quick(fleet__max_repairs=1))
    busy.log(driver.xid(79))
    busy.wait(lambda: busy.tools.reboots)
    node.annotate("gpuwarden/pause", None)
    wait_held_back(node, "It waits for a repair slot")
    busy.annotate("gpuwarden/clear")
    node.wait(lambda: label(node))


@pytest.mark.real
def test_it_waits_until_the_cluster_has_the_record(node, cluster, request):
    role = "/apis/rbac.authorization.k8s.io/v1/namespaces/gpuwarden/roles/gpuwarden"
    rules = cluster.get(role)["rules"]
    reading = [r | {"verbs": ["list"]} if r["resources"] == ["gpuincidents"] else r for r in rules]
    cluster.patch(role, {"rules": reading})
    request.addfinalizer(lambda: cluster.patch(role, {"rules": rules}))
    wait_held_back(give_up(node), "Cannot record incidents")


@pytest.mark.real
def test_an_agent_that_was_built_without_incidents_refuses(node, tmp_path):
    config = quick(handoff__to="gke", handoff__after="0s")
    node.start(config=config, env=copy_without(tmp_path, "incidents")).wait_seeing()
    node.gpus.set(0, remap_failed=1)
    wait_held_back(node, "built without incidents")


def test_never_for_a_cause_that_other_machines_share(new_node):
    nodes = [new_node().with_gpus(count=1) for _ in range(3)]
    for node in nodes[:2]:
        give_up(node).wait_incident(handoff="gke")
        node.agent.kill()
        node.cluster.delete(node.path)
    wait_held_back(
        give_up(nodes[2]), "given up on 2 other machines for Failed check row_remap_failed"
    )


def test_nor_while_too_many_nodes_are_out_or_half_a_clique_is(node, new_node, cluster):
    clique = {"nvidia.com/gpu.clique": "7b968a6d.1"}
    other = new_node().start()
    other.log(driver.xid(79))
    other.wait_isolated()
    wait_held_back(give_up(node, fleet__max_isolated=2), "So many nodes are out")
    for each in (other, node):
        cluster.patch(each.path, {"metadata": {"labels": clique}})
    wait_held_back(node, "2 of the 2 nodes of NVLink clique")


def test_nor_for_a_fault_that_a_workload_may_have_caused(node, cluster):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "x", "uid": "1", "controller": True}
    pod = kubelet.run_pod(cluster, node.name, node.name, metadata={"ownerReferences": [owner]})
    node.devices.give(pod, driver.UUID)
    node.start(config=quick(handoff__to="gke", handoff__after="1h")).wait_seeing()
    node.wait(lambda: node.metric("gpu_holder"))
    node.log(driver.xid(79))
    node.wait(lambda: node.tools.reboots)
    node.devices.take_back(pod)
    node.reboot(driver.xid(79)).wait_failed("will be asked")
    node.wait_incident(outcome="failed")
    node.agent.kill()
    (record,) = cluster.get(INCIDENTS)["items"]
    blamed = {"spec": {"suspectedWorkload": "default/Job/x"}}
    cluster.patch(f"{INCIDENTS}/{record['metadata']['name']}", blamed)
    node.start(config=quick(handoff__to="gke", handoff__after="1s"))
    wait_held_back(node, "default/Job/x may have caused")


@pytest.mark.real
def test_the_policy_allows_exactly_the_configured_key(node, cluster):
    def refuses_label(key):
        return cluster.refusal(
            "PATCH", node.path, {"metadata": {"labels": {key: "x"}}}, MERGE, node.token
        )

    assert not refuses_label(GKE)
    assert refuses_label("cloud.google.com/gke-nodepool")
    azure = {
        "status": {"conditions": [{"type": "kubernetes.azure.com/NodeHealthy", "status": "False"}]}
    }
    assert cluster.refusal("PATCH", f"{node.path}/status", azure, STRATEGIC, node.token)
    names = [*KNOWN_TARGETS, "label:example.com/replace=yes", "condition:Dead=True"]
    for name in names:
        things = render(mode="heal", config={"handoff": {"to": name}})
        policies = json.dumps([t for t in things if t["kind"] == "ValidatingAdmissionPolicy"])
        assert [n for n in names if f'\\"{target_of(n).key}\\"' in policies] == [name]
    with pytest.raises(HelmError, match="gke, hyperpod, karpenter-aws"):
        render(mode="heal", config={"handoff": {"to": "eks"}})


@pytest.mark.parametrize("disk", ["works", "is unwritable", "is not to be used"])
def test_the_machine_goes_only_once_its_record_has_the_fatal_line(node, disk):
    if disk == "is unwritable":
        node.state_file.parent.mkdir()
        (node.state_file.parent / "evidence").touch()
    room = 0 if disk == "is not to be used" else 1
    node.start(config=quick(handoff={"to": "gke", "after": "0s"}, evidence__max_mib=room))
    node.wait_seeing()
    node.log(driver.xid(43), *(f"pcieport: line {n}" for n in range(100)), driver.xid(54))
    node.wait(lambda: label(node))
    assert driver.xid(54) in node.incidents()[0]["excerpt"]


@pytest.mark.real
def test_a_clock_that_is_set_back_does_not_put_off_the_handoff(node):
    config = quick(handoff__to="gke", handoff__after="3s")
    node.launch(afflicted.command(node, config=config))
    node.gpus.set(0, remap_failed=1)
    node.wait_failed("")
    afflicted.step_clock(node, -8 * 3600)
    node.wait_logged("The clock was stepped")
    node.wait(lambda: label(node), "it is handed off")
