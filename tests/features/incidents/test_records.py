"""One GPUIncident for each stretch out of service, whatever happens to the agent."""

import re

import pytest

from agent.features.incidents.labels import of_record
from agent.features.incidents.records import spec_of
from tests.testbed import driver, kubelet, workloads
from tests.testbed.gpus import ADDRESSES, LOST, UUIDS
from tests.testbed.healing import quick
from tests.testbed.incidents import imported
from tests.testbed.node import INCIDENTS
from tests.testbed.processes import wait_until

CASCADE = [*(driver.xid(74, pci) for pci in ADDRESSES[1:]), driver.xid(79)]


def writes_since(node, offset):
    requests = node.cluster.requests_since(offset, node.name)
    on_records = (r for r in requests if r.get("objectRef", {}).get("resource") == "gpuincidents")
    return [r["verb"] for r in on_records if r["verb"] != "list"]


def wait_published(node):
    node.wait(lambda: node.saved() and node.saved()["sweep_due"], "the records have been read")
    node.wait(lambda: node.metric("incidents_unpublished") == 0, "all is published")


@pytest.mark.real
def test_a_healed_fault_has_one_record_that_names_the_card_the_job_and_the_repair(node, operator):
    workloads.deploy(node.cluster, job := f"train-{node.name}", node.name)
    (victim,) = wait_until(lambda: workloads.running(node.cluster, job))
    bystander = kubelet.run_pod(node.cluster, f"a-{node.name}", node.name)
    node.devices.give(victim, UUIDS[0])
    node.devices.give(bystander, UUIDS[1])
    node.start(config=quick()).wait_seeing()
    node.wait(lambda: node.metric("gpu_holder") == 2)
    offset = node.cluster.audit_log.stat().st_size
    # A lost GPU tells nothing, and its pod is evicted at once.
    node.log(*CASCADE)
    node.gpus.set(0, error=LOST)
    node.wait(lambda: node.tools.reboots, "the request to reboot")
    node.gpus.mend(0)
    node.reboot().wait_healed()

    record = node.wait_incident(outcome="healed")
    assert (record["cause"], record["gpusOut"], record["mode"]) == ("Xid 79", 8, "heal")
    assert (record["driver"], record["started"] <= record["ended"]) == ("580.65.06", True)
    assert record["gpus"] == [
        {"pci": driver.GPU, "uuid": UUIDS[0], "serial": node.gpus.serials[0], "moduleId": 1}
        | {"model": "NVIDIA H100 80GB HBM3", "boardPart": "692-2G520-0200-000"}
        | {"vbios": "96.00.74.00.01"}
    ]
    assert [(p["name"], p.get("owner"), "heldFaultyGpu" in p) for p in record["pods"]] == [
        (victim["metadata"]["name"], f"Deployment/{job}", True),
        (f"a-{node.name}", None, False),
    ]
    assert [repair["action"] for repair in record["repairs"]] == ["reboot"]
    assert 1 < len(writes_since(node, offset)) <= 8
    listed = node.cluster.kubectl("-n", "gpuwarden", "get", "gpuincidents", "-o", "wide")
    serial = node.gpus.serials[0]
    row = rf"{node.name} +Xid 79 +\d+s +\d+s +healed +Deployment/{job} +{serial} +reboot"
    assert re.search(row, listed), listed
    assert f"(Deployment/{job}) held the faulty GPU" in operator("status", node.name).stdout


def test_the_events_of_a_cascade_give_the_same_advice_though_its_cause_came_last(node):
    node.start().wait_seeing()
    node.log(*CASCADE[:-1])
    node.wait(lambda: len(node.events("GPUCardBroken")) == 7)
    node.wait_incident(cause="Xid 74")
    node.log(CASCADE[-1])

    def advice():
        return [event["message"].rpartition("Next step: ")[2] for event in node.events()]

    node.wait(lambda: advice() == ["drain and reboot the node."] * 8, advice)
    assert sum("follows from Xid 79" in event["message"] for event in node.events()) == 7
    assert [card["pci"] for card in node.wait_incident(cause="Xid 79")["gpus"]] == [driver.GPU]


def test_a_peers_pod_is_cleared_when_the_lost_gpu_is_the_last_to_tell(node):
    for index, name in enumerate(("victim", "peer")):
        pod = kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name)
        node.devices.give(pod, UUIDS[index])
    node.start().wait_seeing()

    def holders():
        pods = (pod for record in node.incidents() for pod in record.get("pods", ()))
        return [pod["name"].partition("-")[0] for pod in pods if pod.get("heldFaultyGpu")]

    node.log(*CASCADE[:-1])
    node.wait(lambda: holders() == ["peer"], holders)
    node.log(CASCADE[-1])
    node.wait(lambda: holders() == ["victim"], holders)


def test_the_xid_names_the_incident_though_a_poll_was_sooner(node):
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.gpus.set(0, error=LOST)
    node.wait(lambda: node.events("GPUCardBroken"))
    node.log(driver.xid(79))
    node.wait_incident(cause="Xid 79")
    node.wait(lambda: "): Xid 79" in node.events("GPUCardBroken")[0]["message"])


@pytest.mark.real
def test_a_healthy_node_writes_none_and_a_maintenance_is_marked(node):
    offset = node.cluster.audit_log.stat().st_size
    node.start(config=quick(mode="isolate")).log(driver.xid(13), driver.xid(63))
    node.settle()
    wait_published(node)
    assert writes_since(node, offset) == []
    node.annotate("gpuwarden/maintenance", "new cables")
    assert "ended" not in node.wait_incident(maintenance=True, cause="Maintenance", gpusOut=8)
    node.annotate("gpuwarden/maintenance", None)
    node.wait_incident(maintenance=True, outcome="finished")
    assert (node.on_probation, node.metric("recent_incidents")) == (False, 0)


def test_a_fault_that_outlasts_a_maintenance_makes_it_an_incident(node):
    node.annotate("gpuwarden/maintenance")
    node.start().wait_incident(maintenance=True)
    node.log(driver.xid(48))
    node.settle()
    node.annotate("gpuwarden/maintenance", None)
    assert "maintenance" not in node.wait_incident(cause="Xid 48")


def test_a_fault_that_is_repaired_in_maintenance_leaves_it_a_maintenance(node):
    node.annotate("gpuwarden/maintenance")
    node.start(config=quick(mode="isolate", validate__settle="2s")).wait_seeing()
    node.log(driver.xid(48))
    node.wait(lambda: "Xid 48" in str(node.saved()))
    node.reboot().annotate("gpuwarden/maintenance", None)
    node.wait_incident(maintenance=True, outcome="finished")
    assert not node.on_probation


@pytest.mark.parametrize("lost", ["nothing", "file", "node", "file and node", "record"])
def test_there_is_one_record_whatever_is_lost(node, lost):
    pod = kubelet.run_pod(node.cluster, f"early-{node.name}", node.name)
    node.start().wait_seeing()
    node.log(driver.xid(79))
    first = node.wait(lambda: next((r for r in node.incidents() if "pods" in r), None))
    wait_published(node)
    node.wait(lambda: pod["metadata"]["name"] in str(node.saved()["incidents"]), "it is saved")
    node.agent.kill()
    node.cluster.delete(kubelet.pod_path(pod), gracePeriodSeconds="0")
    if "file" in lost:
        node.state_file.unlink()
    if "node" in lost:
        node.cluster.delete(node.path)
        kubelet.register_node(node.cluster, node.name)
    if lost == "record":
        node.cluster.delete(INCIDENTS)
    node.restart().wait_isolated()
    wait_published(node)
    node.clear()
    record = node.wait_incident(outcome="cleared")
    assert [record[key] for key in ("started", "cause", "gpus", "pods")] == [
        first[key] for key in ("started", "cause", "gpus", "pods")
    ]


def test_a_record_that_outlived_all_memory_of_its_fault_is_closed(node):
    node.start().log(driver.xid(79))
    node.wait_incident()
    node.agent.kill()
    node.state_file.unlink()
    node.cluster.delete(node.path)
    assert len(node.incidents()) == 1
    kubelet.register_node(node.cluster, node.name)
    assert "ended" in node.reboot().wait_incident(outcome="unknown")
    node.wait(lambda: node.on_probation)


@pytest.mark.real
def test_a_fault_that_a_poll_finds_again_after_all_memory_was_lost_continues_its_record(node):
    node.start().wait_seeing()
    node.log(driver.xid(64))
    node.wait_incident()
    node.agent.kill()
    node.state_file.unlink(missing_ok=True)
    node.cluster.delete(node.path)
    kubelet.register_node(node.cluster, node.name)
    node.reboot().wait_incident(outcome="unknown")
    node.gpus.set(0, remap_failed=1)
    node.wait(lambda: ["ended" in record for record in node.incidents()] == [False])
    assert node.wait_incident()["cause"] == "Xid 64"


def test_a_fault_that_flaps_is_one_incident_and_the_next_fault_is_another(node):
    node.start(config="nvml.enabled: false")
    for _ in range(3):
        node.log(driver.advice(1))
        node.wait_isolated()
        # Long enough that the moments in service do not lower the mean of the GPUs that were out.
        node.run_for(20)
        node.log(driver.advice(0))
        node.wait_in_service()
    wait_published(node)
    # It is not its own relapse, which would call for a reboot.
    node.wait_incident(outcome="withdrawn", gpusOut=8, repairNeeded="reset")
    assert node.metric("incident_may_reopen") == 1
    node.log(driver.xid(79))
    assert "ended" not in node.wait_incident(2, cause="Xid 79")
    assert node.metric("incident_may_reopen") == 0


def test_the_card_that_failed_stays_on_the_record_when_it_is_replaced(node, in_pod):
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_incident()
    node.gpus.mend(0, uuid="GPU-00000099-7d1e-4b39-9a70-3c5e8d2b41aa", serial="1650000000099")
    node.wait_healed()
    record = node.wait_incident(outcome="repaired")
    (card,) = record["gpus"]
    assert (card["uuid"], card["serial"]) == (UUIDS[0], node.gpus.serials[0])
    node.wait(lambda: "Outcome: repaired" in in_pod("bundle", "-o", node.directory / "b").stdout)
    told = in_pod("bundle", "-o", node.directory / "b").stdout, record, node.events()
    assert (UUIDS[0] in told[0], "GPU-00000099" in str(told)) == (True, False)


def test_a_new_card_that_fails_too_is_a_second_failure_and_has_only_its_own_cause(node):
    new = {"uuid": "GPU-00000099-7d1e-4b39-9a70-3c5e8d2b41aa", "serial": "1650000000099"}
    node.start(config=quick(mode="isolate", validate__settle="1h")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_incident()
    node.gpus.mend(0, **new)
    node.wait_healing("every check must pass")
    node.log(driver.xid(95))
    failures = node.wait(lambda: (found := node.incidents()[0]["failures"])[1:] and found)
    assert [(each["cause"], each["card"]["serial"]) for each in failures] == [
        ("Xid 48", node.gpus.serials[0]),
        ("Xid 95", new["serial"]),
    ]
    assert "Xid 48" not in failures[1]["text"]


@pytest.mark.both_ways
def test_old_records_go_unless_another_living_node_has_to_delete_them(node, new_node):
    cluster, other = node.cluster, new_node()
    for name in (node.name, other.name, "vanished"):
        imported(cluster, name, 100, 99, cause="old")
        imported(cluster, name, 100, 80, cause="recent")
    imported(cluster, "vanished", 100, cause="old, never ended")
    imported(cluster, "not a node's name,", 100, 99, cause="old")
    wait_published(node.start())
    node.wait(lambda: node.metric("api_requests_total", operation="delete_incident") >= 4)
    left = sorted((r["spec"]["node"], r["spec"]["cause"]) for r in cluster.get(INCIDENTS)["items"])
    recent = [(name, "recent") for name in (node.name, other.name, "vanished")]
    assert left == sorted([*recent, (other.name, "old")])


def test_a_record_goes_when_its_time_is_up_while_the_agent_runs(node):
    node.start(config="incidents.keep: 2s").log(driver.xid(79))
    node.wait_incident()
    node.clear()
    node.wait(lambda: not node.incidents(), "it is deleted")


def test_the_lost_gpu_names_the_incident_though_the_reboot_began_before_its_line(node):
    node.start(config=quick()).wait_seeing()
    node.log(driver.xid(74, driver.OTHER_GPU), driver.advice(2))
    node.gpus.set(0, recovery_action=2)
    node.wait(lambda: node.tools.reboots)
    node.wait_incident(cause="Xid 74")
    node.log(driver.xid(79))
    assert [card["pci"] for card in node.wait_incident(cause="Xid 79")["gpus"]] == [driver.GPU]


@pytest.mark.real
def test_what_an_agent_is_sent_does_not_grow_with_the_history(node):
    for number in range(30):
        labels = {"node": f"other-{number}", "card": str(number), "other-card": "none"}
        path = imported(node.cluster, f"other-{number}", 2, 1, gpus=[{"serial": str(number)}])
        labels = {f"gpuwarden.io/{key}": value for key, value in labels.items()}
        node.cluster.patch(path, {"metadata": {"labels": labels}})
    offset = node.cluster.audit_log.stat().st_size
    node.start().wait(lambda: node.saved() and node.saved()["recalled_cards"])
    requests = node.cluster.requests_since(offset, node.name)
    lists = [r["requestURI"] for r in requests if "/gpuincidents?" in r["requestURI"]]
    assert len(lists) == 4
    assert all("resourceVersion=" in target for target in lists)
    assert [node.cluster.get(target)["items"] for target in lists] == [[]] * 4


@pytest.mark.real
@pytest.mark.parametrize("others", [3, 150])
def test_a_card_is_found_among_any_number_of_faults_of_whole_boards(node, others):
    def add(name, *serials):
        cards = [{"serial": serial} for serial in serials]
        path = imported(node.cluster, name, 2, 1, gpus=cards)
        labels = of_record(spec_of(node.cluster.get(path)))
        node.cluster.patch(path, {"metadata": {"labels": labels}})

    for number in range(others):
        add("a-stranger", *(f"{number}{letter}" for letter in "abc"))
    add("z-board", "x", "y", node.gpus.serials[5])
    add("z-pair", "x", node.gpus.serials[2])
    offset = node.cluster.audit_log.stat().st_size
    node.start().wait(lambda: node.saved() and node.saved()["recalled_cards"])
    assert {card["uuid"] for card in node.saved()["known_cards"]} == {UUIDS[2], UUIDS[5]}
    requests = node.cluster.requests_since(offset, node.name)
    lists = [r["requestURI"] for r in requests if "/gpuincidents?" in r["requestURI"]]
    assert sum(len(node.cluster.get(target)["items"]) for target in lists) <= 102


def test_the_agent_labels_its_nodes_earlier_records_so_that_their_cards_can_be_found(node):
    path = imported(node.cluster, node.name, 20, 19, gpus=[{"serial": "165"}], mode="heal")
    node.start().wait(lambda: "labels" in node.cluster.get(path)["metadata"])
    assert node.incidents("gpuwarden.io/card=165")[0]["gpus"] == [{"serial": "165"}]
