import re
import time

import pytest
import yaml

from agent.runtime.times import rfc3339
from tests.testbed import driver, kubelet
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.incidents import imported
from tests.testbed.node import INCIDENTS
from tests.testbed.processes import wait_until
from tests.testbed.programs import ROOT

TAINT = {"key": "gpuwarden/probation", "value": "true", "effect": "PreferNoSchedule"}


def healed(node, count=1, **config):
    if count == 1:
        node.start(config=quick(**config)).wait_seeing()
    node.log(driver.xid(48))
    return node.wait_incident(count, outcome="healed")


def test_a_relapse_on_probation_starts_with_a_reboot_and_the_third_lists_the_card(node, operator):
    healed(node, probation__taint=True, repair__max_attempts=9)
    assert (node.on_probation, node.taints, node.metric("probation")) == (True, [TAINT], 1)
    assert (len(node.tools.resets), node.tools.reboots) == (1, [])
    for count in (2, 3):
        assert operator("fleet", "--json").json()["repeat_offenders"] == []
        node.log(driver.xid(48))
        node.wait(lambda: node.tools.reboots, "the request to reboot")
        assert "on probation" in node.condition("FaultHealing")["message"]
        node.reboot().wait_incident(count, outcome="healed", repairNeeded="reboot")
    serial = node.gpus.serials[0]
    assert (len(node.tools.resets), node.tainted) == (1, False)
    assert [node.metric("recent_incidents", card=card) for card in ("", serial)] == [3, 3]
    shown = operator("fleet").stdout
    assert re.search(rf"{node.name} +ok +heal +3 in 30d, on probation", shown), shown
    assert f"card {serial}: 3 incidents; the last was Xid 48 on {node.name}" in shown
    assert f"node {node.name}:" not in shown


@pytest.mark.real
def test_with_a_long_history_fleet_goes_by_what_the_agents_have_counted(node, operator):
    for days in (3, 2):
        imported(node.cluster, node.name, days, days - 1, gpus=[{"uuid": UUIDS[0]}])
    node.start(config=quick(mode="isolate")).wait(lambda: node.on_probation)
    node.log(driver.xid(48))
    node.wait_incident(3)
    node.settle()

    def history():
        shown = operator("fleet", "--json").json()
        counts = [each["recent_incidents"] for each in shown["nodes"]]
        return counts, [(each["name"], each["incidents"]) for each in shown["repeat_offenders"]]

    from_records = history()
    for _ in range(500):
        imported(node.cluster, "other", 50, 49)
    assert history() == from_records == ([3], [(node.gpus.serials[0], 3)])


def test_it_ends_by_itself_and_the_next_fault_is_reset_again(node):
    healed(node, probation__duration="3s", probation__taint=True)
    assert node.on_probation
    node.wait(lambda: not node.on_probation, "it is over")
    assert (node.taints, node.metric("probation")) == ([], 0)
    healed(node, 2)
    assert (len(node.tools.resets), node.tools.reboots) == (2, [])


@pytest.mark.real
@pytest.mark.parametrize("lost", ["file", "file and node"])
def test_it_outlives_the_state_and_an_operator_can_end_it(node, operator, lost):
    healed(node)
    node.wait_healed()
    node.agent.kill()
    node.state_file.unlink()
    if "node" in lost:
        node.cluster.delete(node.path)
        kubelet.register_node(node.cluster, node.name)
    node.reboot().wait(lambda: node.metric("recent_incidents", card="") == 1)
    node.wait(lambda: node.on_probation and node.metric("probation"))
    assert node.taints == []
    assert operator("clear", node.name).returncode == 0
    assert not node.on_probation
    node.agent.kill()
    node.state_file.unlink(missing_ok=True)
    node.restart().wait(lambda: node.metric("recent_incidents", card="") == 1)
    assert (node.on_probation, node.metric("probation")) == (False, 0)


def test_it_follows_a_card_to_another_node_and_isolates_nothing(node):
    moved = {"uuid": "GPU-00000099-7d1e-4b39-9a70-3c5e8d2b41aa", "serial": "1650000000099"}
    for days in (20, 10, 2):
        imported(node.cluster, "elsewhere", days, days - 1, gpus=[moved])
    # Another card with a UUID of this node's, and a maintenance, which is no fault.
    imported(node.cluster, "elsewhere", 2, 1, gpus=[{"uuid": UUIDS[1], "serial": "1"}])
    imported(node.cluster, node.name, 2, 1, maintenance=True)
    node.start(config=quick()).wait(lambda: node.saved() and node.saved()["recalled_cards"])
    assert (node.on_probation, node.metric("recent_incidents")) == (False, 0)
    node.gpus.mend(3, **moved)
    node.wait(lambda: node.on_probation)
    assert node.metric("recent_incidents", card=moved["serial"]) == 3
    assert (node.metric("recent_incidents", card=""), node.tainted) == (0, False)


@pytest.mark.parametrize("code", [48, 64])
def test_a_pulled_card_is_known_weeks_later_and_a_worn_one_is_not_ok(gpu_node, operator, code):
    old, new = gpu_node(), gpu_node()
    pulled = {"uuid": "GPU-00000099-7d1e-4b39-9a70-3c5e8d2b41aa", "serial": "1650000000099"}
    old.gpus.mend(0, **pulled)
    old.start(config=quick(mode="isolate")).wait_seeing()
    old.log(driver.xid(code))
    old.wait_incident()
    old.gpus.mend(0, uuid="GPU-spare", serial="17")
    old.wait_incident(outcome="repaired")
    old.agent.terminate()
    (record,) = old.cluster.get(INCIDENTS)["items"]
    weeks_ago = dict.fromkeys(("started", "ended"), rfc3339(time.time() - 40 * 86400))
    old.cluster.patch(f"{INCIDENTS}/{record['metadata']['name']}", {"spec": weeks_ago})
    for index in range(8):
        new.gpus.mend(index, uuid=f"GPU-other-{index}")
    new.gpus.mend(3, **pulled)
    new.start(config=quick(mode="isolate")).wait(lambda: new.on_probation)
    words = f"the card 1650000000099 had Xid {code} in {old.name} on "
    assert words in new.wait(lambda: new.events("GPUCardKnown"))[0]["message"]
    new.settle()
    shown = operator("status", new.name).stdout
    assert (words in shown, "lately returned" in shown) == (True, False)
    assert new.status()["verdict"] == {48: "ok", 64: "degraded"}[code]
    operator("clear", new.name)
    assert (new.status()["verdict"], new.on_probation) == ("ok", False)


@pytest.mark.parametrize("is_same_node", [True, False])
def test_a_new_machine_that_takes_an_old_name_inherits_nothing(node, operator, is_same_node):
    healed(node)
    node.agent.terminate()
    node.state_file.unlink()
    if not is_same_node:
        node.cluster.delete(node.path)
        kubelet.register_node(node.cluster, node.name)
    for index in range(8):
        node.gpus.mend(index, uuid=f"GPU-other-{index}", serial=f"17{index}")
    node.reboot().wait(lambda: node.saved() and node.saved()["recalled_cards"])
    node.settle()
    assert (node.on_probation, node.metric("recent_incidents")) == (False, 0)


@pytest.mark.real
def test_the_documented_affinity_keeps_a_job_off_the_node_until_it_is_over(node, operator):
    guide = (ROOT / "docs/incidents.md").read_text()
    spec = yaml.safe_load(re.search(r"```yaml\n(affinity:.*?)```", guide, re.DOTALL)[1])
    healed(node)
    node.wait_healed()
    pod = kubelet.create_pod(node.cluster, f"large-{node.name}", **spec)

    def now():
        return node.cluster.get(kubelet.pod_path(pod))

    # The scheduler may first turn it down for the taint that has just gone.
    wait_until(lambda: "node affinity" in str(now()["status"].get("conditions")), now)
    operator("clear", node.name)
    wait_until(lambda: now()["spec"].get("nodeName") == node.name)


def test_a_fault_of_another_card_is_reset_and_the_other_gpus_pods_stay(node):
    pod = kubelet.run_pod(node.cluster, f"serve-{node.name}", node.name)
    node.devices.give(pod, UUIDS[2])
    healed(node, drain__scope="gpu")
    node.log(driver.xid(48, driver.OTHER_GPU))
    assert node.wait_incident(2)["repairNeeded"] == "reset"
    node.wait_incident(2, outcome="healed")
    assert (node.tools.resets, kubelet.is_there(node.cluster, pod)) == (list(UUIDS[:2]), True)
