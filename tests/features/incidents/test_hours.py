"""What the report charges for what whole agents have recorded, on the simulated clock."""

import json
import time
from dataclasses import replace
from unittest import mock

import pytest

from agent.config.schema import Config
from agent.features.incidents.account import Charge, account_of
from agent.features.incidents.observations import observed
from agent.policy.degradation import Degradation
from agent.runtime.clock import Clock
from agent.state.live import Live
from agent.state.model import State
from detectors.finding import Kind
from tests.testbed import driver, kubelet
from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.healing import quick

# Long waits must be cheap.
SLOW = {"nvml__interval": "60s", "kubelet__interval": "30s", "repair__interval": "30s"}
HOUR = 3600


@pytest.fixture
def report(operator):
    return lambda *flags: operator("report", "--json", *flags).json()


def about(gpu_hours):
    return pytest.approx(gpu_hours, abs=0.1)


def test_a_deleted_node_costs_until_it_was_last_seen_and_the_rest_is_named(node, report, operator):
    node.start(config=quick(mode="isolate", **SLOW)).log(driver.xid(79))
    node.wait_incident()
    node.run_for(HOUR / 2 + 5)
    node.agent.kill()
    node.run_for(HOUR / 2)
    assert (report()["gpu_hours_lost"], report()["open"]) == (about(8), 1)
    node.cluster.delete(node.path)
    node.run_for(HOUR)
    result = report()
    assert [result[key] for key in ("gpu_hours_lost", "gpu_hours_unseen")] == [about(4), about(12)]
    assert (result["open"], "nobody saw" in result["notes"][0]) == (0, True)
    operator("cleanup")
    assert ("ended" in node.incidents()[0], report()["gpu_hours_lost"]) == (True, about(4))


def test_the_time_without_a_node_is_left_out_also_once_the_machine_is_back(node, report):
    node.start(config=quick(mode="isolate", **SLOW)).log(driver.xid(79))
    node.wait_incident()
    node.run_for(HOUR / 4)
    node.agent.terminate()
    node.cluster.delete(node.path)
    node.run_for(HOUR)
    kubelet.register_node(node.cluster, node.name)
    node.restart().run_for(HOUR / 4)
    node.clear()
    node.wait_incident(outcome="cleared")
    assert [report()[key] for key in ("gpu_hours_lost", "gpu_hours_unseen")] == [about(4), about(8)]


@pytest.mark.parametrize("step", [-86400, 86400])
def test_a_step_of_the_nodes_clock_costs_nothing_and_hides_nothing(node, report, step):
    node.start(config=quick(mode="isolate", **SLOW)).log(driver.xid(79))
    node.wait_incident()
    node.run_for(HOUR / 8)
    with mock.patch.object(Clock, "now", lambda _: time.time() + step):
        node.run_for(HOUR / 8)
        node.clear()
        node.wait_incident(outcome="cleared")
    assert report()["gpu_hours_lost"] == about(2)


def test_only_the_gpus_that_do_not_serve_are_charged_and_the_operators_reason_is_kept(
    node, report, operator
):
    for index in range(1, 7):
        pod = kubelet.run_pod(node.cluster, f"serve-{index}", node.name)
        node.devices.give(pod, UUIDS[index])
    node.start(config=quick(mode="isolate", drain__scope="gpu", **SLOW)).wait_seeing()
    node.log(driver.xid(48))
    node.run_for(HOUR / 2)
    # The faulty one, and the idle one that the taint keeps pods off.
    assert (report()["gpu_hours_lost"], node.incidents()[0]["gpusOut"]) == (about(1), 2)
    operator("maintenance", node.name, "--why", "RMA 4711")
    node.run_for(HOUR / 4)
    assert report()["gpu_hours_lost"] == about(1 + 2)
    assert node.incidents()[0]["maintenanceReasons"] == ["RMA 4711"]
    assert '"RMA 4711"' in operator("report", "--csv").stdout


def test_a_maintenance_that_ends_in_a_fault_is_charged_as_a_fault_only_from_then(node, report):
    node.annotate("gpuwarden/maintenance")
    node.start(config=quick(mode="isolate", **SLOW)).log(driver.xid(79))
    node.run_for(HOUR / 4)
    node.annotate("gpuwarden/maintenance", None)
    node.run_for(HOUR / 8)
    result = report()
    assert (result["gpu_hours_lost"], result["maintenance"]["gpu_hours"]) == (about(1), about(2))


def test_each_later_fault_counts_with_its_cause_its_card_and_its_pod(node, report):
    node.start(config=quick(mode="isolate", drain__scope="gpu", **SLOW)).wait_seeing()
    for index, code in enumerate((48, 95, 119)):
        pod = kubelet.run_pod(node.cluster, f"job-{index}", node.name)
        node.devices.give(pod, UUIDS[index])
        node.run_for(60)
        node.log(driver.xid(code, ADDRESSES[index]))
        node.run_for(60)
    result = report()
    assert [len(result[kind]) for kind in ("causes", "cards", "workloads")] == [3, 3, 3]
    hours = sum(cause["gpu_hours_lost"] for cause in result["causes"])
    assert hours == pytest.approx(result["gpu_hours_lost"], abs=0.002)
    assert [pod.get("heldFaultyGpu") for pod in node.incidents()[0]["pods"]] == [True] * 3


def test_a_node_that_is_degraded_again_and_again_loses_none_of_that_time():
    well = State("a", origin="test", live=Live(views={}))
    flawed = replace(well, degraded=(Degradation(Kind.NVML, "inforom", None, "a flaw"),))
    record, now = None, 1_800_000_000
    for _ in range(100):
        record = observed(record, flawed, now, Config())
        record = observed(record, well, now + 600, Config())
        now += 3600
    account = account_of(replace(record, node_gpus=6), None, now, is_observation=True)
    assert account.gpu_hours(Charge.DEGRADED, 0, now) == 100


def test_time_spent_degraded_is_apart(node, report):
    node.start(config=quick(mode="isolate", **SLOW | {"nvml__interval": "10s"})).wait_seeing()
    for _ in range(2):
        node.gpus.set(0, remap_pending=1)
        node.run_for(HOUR / 8 - 20)
        node.gpus.mend(0)
        node.run_for(60)
    result = report()
    assert result["degraded"] == {"nodes": 1, "gpu_hours": about(2)}
    assert (result["incidents"], result["gpu_hours_lost"]) == (0, 0)


def edit_saved(node, change):
    node.agent.terminate()
    saved = node.saved()
    change(saved)
    node.state_file.write_text(json.dumps(saved))


def test_an_incident_that_the_last_release_left_open_behind_a_fence_keeps_its_hours(node, report):
    def as_in_0_1(saved):
        (record,) = saved["incidents"]
        for key in ("periods", "failures", "node_gpus", "machine"):
            del record["spec"][key]
        record["spec"]["fenced"] = True
        record |= {"gpu_seconds": HOUR / 2, "counted_until": time.time(), "failure_of": {}}

    node.start(config=quick(mode="isolate", **SLOW)).wait_seeing()
    node.log(driver.xid(48))
    node.run_for(HOUR / 2)
    edit_saved(node, as_in_0_1)
    node.cluster.delete("/apis/gpuwarden.io/v1alpha1/namespaces/gpuwarden/gpuincidents")
    node.restart().run_for(HOUR / 4)
    assert report()["gpu_hours_lost"] == about(0.5 + 2)
    assert [len(node.incidents()[0][key]) for key in ("gpus", "faults")] == [1, 1]


def test_a_reset_from_before_there_were_records_is_still_the_agents_own(node):
    node.start(config=quick(validate__settle="30s")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healing("every check must pass")
    edit_saved(node, lambda saved: saved.pop("incidents"))
    node.cluster.delete("/apis/gpuwarden.io/v1alpha1/namespaces/gpuwarden/gpuincidents")
    record = node.restart().wait_incident(outcome="healed")
    assert [repair["action"] for repair in record["repairs"]] == ["reset"]
