import pytest

from tests.testbed import driver, kubelet
from tests.testbed.healing import quick


@pytest.mark.real
def test_maintenance_begins_and_ends_and_is_not_mistaken_for_a_fault(node, operator):
    node.start().wait_seeing()
    done = operator("maintenance", node.name, "--why", "new cables")
    assert (done.returncode, node.tainted) == (0, True)
    assert "Maintenance: new cables" in done.stdout
    assert "maintenance" in operator("repaired", node.name).stderr
    (ended,) = operator("maintenance", "--end", "--json", node.name).json()["nodes"]
    assert (ended["state"], ended["acted_on"], node.tainted) == ("ok", True, False)


def test_repaired_validates_and_clear_does_not(node, operator):
    node.start(config="validate.settle: 1h").log(driver.xid(79))
    node.wait_isolated()
    assert operator("repaired", node.name).returncode == 0
    node.wait_healing("Settle")
    assert "reboot" not in node.condition("NodeAnomaly")["message"]
    assert operator("clear", f"node/{node.name}").stdout == f"{node.name}: ok\n"
    assert not node.tainted


def test_a_clear_while_the_agent_is_down_is_reported_and_acted_on_when_it_starts(node, operator):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    node.agent.terminate()
    done = operator("clear", node.name, "--wait=0.3")
    assert (done.returncode, "has not acted" in done.stdout, node.tainted) == (1, True, True)
    node.start().wait_in_service()


def test_one_misspelt_name_changes_no_node(node, operator):
    before = node.get()
    assert operator("maintenance", node.name, "nobody").returncode == 2
    assert operator("pause", node.name, "nobody").returncode == 2
    assert node.get() == before


@pytest.mark.real
def test_an_agents_own_credentials_cannot_steer(node, in_pod):
    node.start()
    done = in_pod("maintenance", node.name)
    assert (done.returncode, "operator's credentials" in done.stderr) == (2, True)


def test_either_pause_holds_the_reboot_until_it_ends(node, operator):
    assert operator("pause", node.name, "--json").json()["nodes"] == [node.name]
    operator("pause", "--fleet")
    try:
        node.start(config=quick()).log(driver.xid(79))
        node.wait_healing("on the Node")
        operator("pause", node.name, "--end")
        node.wait_healing("on the namespace")
        assert "The fleet is paused" in operator("fleet").stdout
        assert node.tools.reboots == []
    finally:
        operator("pause", "--fleet", "--end")
    node.wait(lambda: node.tools.reboots, "the request to reboot")


def test_a_fleet_pause_that_agents_would_not_read_is_refused(cluster, node, operator):
    labels = {"labels": {"app.kubernetes.io/name": "gpuwarden"}}
    elsewhere = kubelet.run_pod(cluster, "agent-elsewhere", node.name, metadata=labels)
    done = operator("pause", "--fleet")
    cluster.delete(kubelet.pod_path(elsewhere), gracePeriodSeconds="0")
    assert (done.returncode, "Agents run in: default" in done.stderr) == (2, True)


def test_a_fleet_pause_in_a_named_namespace_without_agents_gets_a_warning(cluster, node, operator):
    labels = {"labels": {"app.kubernetes.io/name": "gpuwarden"}}
    agent = kubelet.run_pod(cluster, "agent-in-default", node.name, metadata=labels)
    said = {}
    for namespace in ("kube-system", "default"):
        said[namespace] = operator("pause", "--fleet", "-n", namespace).stderr
        operator("pause", "--fleet", "-n", namespace, "--end")
    cluster.delete(kubelet.pod_path(agent), gracePeriodSeconds="0")
    assert ("No agent runs in kube-system" in said["kube-system"], said["default"]) == (True, "")
