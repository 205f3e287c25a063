"""Mode observe with incidents.publish."""

import copy

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.incidents import run_agents_pod

TRIAL = {"mode": "observe", "incidents__publish": True}


@pytest.mark.real
def test_a_trial_records_what_heal_would_do_twice_over_and_writes_nothing_else(node, operator):
    def would_evict():
        return [pod.get("wouldEvict") for pod in node.incidents()[-1].get("pods", ())]

    for number, name in enumerate(("victim", "spared")):
        pod = kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name)
        node.devices.give(pod, UUIDS[number])
    before, offset = node.get(), node.cluster.audit_log.stat().st_size
    node.start(config=quick(**TRIAL, drain__scope="gpu")).wait_polls(1)
    node.log(driver.xid(48))
    node.wait_incident(mode="observe", wouldHave="drain the node and reset the GPU")
    # The pods may come with a later write.
    assert node.wait(would_evict) == [True, None]
    (shown,) = operator("fleet", "--json").json()["nodes"]
    assert (shown["state"], shown["reason"], shown["isolated"]) == (
        "would-isolate",
        "Xid 48",
        False,
    )
    assert f"kubectl cordon {node.name}" in operator("status", node.name).stdout

    node.reboot().wait_incident(outcome="repaired")
    assert not node.status()["isolated"]
    node.log(driver.xid(48))
    # On probation, heal would have rebooted, for which every pod has to leave.
    node.wait_incident(2, wouldHave="drain and reboot the node")
    assert node.wait(would_evict) == [True, True]
    node.annotate("gpuwarden/repaired", "now")
    node.wait_incident(2, outcome="repaired")
    assert (
        f"Pods that it would have evicted: 3 (default/victim-{node.name}, "
        in operator("report").stdout
    )

    requests = node.cluster.requests_since(offset, node.name)
    written = {
        r["objectRef"]["resource"] for r in requests if r["verb"] not in ("get", "list", "watch")
    }
    assert written == {"gpuincidents"}
    assert (node.get()["spec"], node.on_probation) == (before["spec"], False)
    assert (node.tools.smi_calls, node.tools.reboots, node.tools.diags) == ([], [], [])


@pytest.mark.parametrize("still", ["in the log", "in a poll"])
def test_a_reboot_does_not_end_a_fault_that_is_still_there(node, still):
    if still == "in a poll":
        node.gpus.set(0, remap_failed=1)
    node.start(config=quick(**TRIAL)).log(driver.xid(79))
    node.wait_incident()
    node.state_file = node.state_file.with_name("state-observe.json")
    node.wait(lambda: "Xid 79" in str(node.saved()))
    node.reboot(*[driver.xid(79)] * (still == "in the log")).run_for(3)
    assert node.status()["isolated"]
    assert ["ended" in record for record in node.incidents()] == [False]


def test_the_trials_open_record_is_closed_when_the_trial_ends(node):
    node.start(config=quick(**TRIAL)).log(driver.xid(79))
    node.wait_incident()
    node.agent.terminate()
    node.start(config=quick(mode="isolate")).wait_incident(2, mode="isolate")
    node.wait(lambda: "ended" in node.incidents()[0])


def test_fleet_tells_a_node_on_trial_from_an_unwatched_one(new_node, operator):
    watched, unwatched = new_node(), new_node()
    run_agents_pod(watched)
    states = {node["node"]: node["state"] for node in operator("fleet", "--json").json()["nodes"]}
    assert states == {watched.name: "observing", unwatched.name: "unwatched"}


@pytest.mark.real
def test_a_trial_shows_a_degraded_or_blind_node_and_counts_no_incident(node, operator):
    def shown():
        (report,) = operator("fleet", "--json").json()["nodes"]
        return report["state"], report["verdict"], report["recent_incidents"]

    run_agents_pod(node)
    node.gpus.set(0, clock_events=0x20)
    node.start(config=quick(**TRIAL))
    started = node.wait(node.observation)["started"]
    assert (node.observation()["cause"], node.observation()["gpusOut"]) == ("Degraded", 0)
    assert shown() == ("degraded", "degraded", 0)
    assert "thermal_throttling" in operator("status", node.name).stdout
    report = operator("report", "--json").json()
    assert (report["incidents"], "thermal_throttling" in report["notes"][-1]) == (0, True)

    node.agent.terminate()
    node.gpus.set(0, clock_events=0, utilization=100)
    node.restart().wait(lambda: "ended" in node.observation())
    assert (node.observation()["started"], shown()) == (started, ("observing", "unknown", 0))
    node.gpus.uninstall()
    node.wait(lambda: node.observation()["cause"] == "Blind")
    assert shown() == ("blind", "unknown", 0)


def test_a_fault_that_comes_back_just_after_the_trial_is_a_new_incident(node):
    node.start(config=quick(**TRIAL)).log(driver.advice(1), driver.xid(13))
    node.wait_incident()
    node.log(driver.advice(0))
    node.wait_incident(outcome="withdrawn")
    node.agent.terminate()
    node.start(config=quick(mode="isolate")).log(driver.advice(1))
    node.wait_incident(2, mode="isolate")


@pytest.mark.real
@pytest.mark.parametrize("first_mode", ["isolate", "observe"])
def test_a_second_release_that_observes_the_same_node_adds_no_record(node, first_mode):
    def start(agent, release, mode):
        pod = {"POD_NAMESPACE": "gpuwarden", "POD_INSTANCE": release}
        # An agent that marks the Node is known by that alone.
        if first_mode == "observe":
            labels = {"app.kubernetes.io/name": "gpuwarden", "app.kubernetes.io/instance": release}
            spec = {"nodeName": node.name, "serviceAccountName": "gpuwarden"}
            metadata = {"labels": labels}
            kubelet.create_pod(
                node.cluster, f"{release}-{node.name}", "gpuwarden", metadata, **spec
            )
        agent.start(config=quick(**TRIAL | {"mode": mode}), env=pod)

    second = copy.copy(node)
    second.directory = node.directory / "second"
    second.state_file = second.directory / "state/state-observe.json"
    second.directory.mkdir()
    start(second, "second", "observe")
    try:
        start(node, "first", first_mode)
        # Once the second has seen this, it has seen the marks that the first has made.
        node.cluster.patch(node.path, {"spec": {"unschedulable": True}})
        second.wait(lambda: second.metric("node_cordoned"))
        node.log(driver.xid(79))
        node.wait_incident(mode=first_mode)
        second.wait(
            lambda: (
                [r.get("published") for r in (second.saved() or {}).get("incidents", ())] == [True]
            )
        )
        assert "create_incident" not in second.http("/metrics").data.decode()
        node.wait(lambda: "create_incident" in node.http("/metrics").data.decode())
        assert len(node.incidents()) == 1
    finally:
        second.agent.kill()
