"""With the real Prometheus and Alertmanager, and the shipped rules and route."""

import json
import re
from contextlib import contextmanager

import pytest
import yaml

from tests.testbed import driver, kubelet
from tests.testbed.alertmanager import Alertmanager
from tests.testbed.bmc import Bmc
from tests.testbed.chart import render
from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.healing import quick
from tests.testbed.ports import A_JOB, set_port
from tests.testbed.prometheus import RULES, Prometheus

RUNBOOK = "https://wiki.example.com/gpuwarden/runbook"


@pytest.mark.real
def test_a_cascade_and_its_reboot_are_one_message_and_maintenance_is_none(node, new_node, tmp_path):
    things = render(prometheusRule={"enabled": True, "runbookUrl": RUNBOOK})
    rules = next(thing["spec"] for thing in things if thing["kind"] == "PrometheusRule")
    (tmp_path / "rules.json").write_text(json.dumps(rules))
    owner = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "llm", "uid": "none"}
    pod = kubelet.run_pod(
        node.cluster, f"w-{node.name}", node.name, metadata={"ownerReferences": [owner]}
    )
    node.devices.give(pod, UUIDS[0])
    node.start(config=quick(mode="isolate")).wait_seeing()
    maintained = new_node()
    maintained.annotate("gpuwarden/maintenance")
    maintained.start().log(driver.xid(79))
    maintained.settle()
    node.log(*(driver.xid(74, pci) for pci in ADDRESSES[1:]), driver.xid(79), driver.advice(2))
    node.wait_incident(cause="Xid 79")

    with (
        Alertmanager(tmp_path) as manager,
        Prometheus(node.cluster, tmp_path, manager, tmp_path / "rules.json") as prometheus,
    ):
        prometheus.scrape(maintained)
        prometheus.scrape(node)
        (alert,) = manager.wait(lambda: manager.messages, "the page")[0]["alerts"]
        assert (alert["labels"]["alertname"], alert["labels"]["code"]) == ("GPUFatalXid", "79")
        assert alert["annotations"]["runbook_url"] == f"{RUNBOOK}#gpufatalxid"
        for words in (
            "has fallen off the bus",
            "default/PyTorchJob/llm",
            f"gpuwarden status {node.name}",
        ):
            assert words in alert["annotations"]["description"]

        node.agent.kill()
        prometheus.wait(lambda: prometheus.query("node:gpuwarden_agent:away"), "it is away")
        prometheus.scrape(node.reboot())
        node.wait_healed()
        manager.wait(lambda: manager.messages[-1]["status"] == "resolved", "the resolution")
        sent = [(m["status"], [a["fingerprint"] for a in m["alerts"]]) for m in manager.messages]
        assert sent == [("firing", [alert["fingerprint"]]), ("resolved", [alert["fingerprint"]])]
        assert prometheus.alerts() == []


@contextmanager
def paging(folder, *nodes):
    """The shipped rules, with seconds for their minutes of waiting. Pages come before tickets."""
    # With a shorter silence, an agent that misses two scrapes would be paged for as dead.
    rules = re.sub(r"for: 1m\b", "for: 1s", RULES.read_text()).replace("[3m]", "[5s]")
    rules = yaml.safe_load(re.sub(r"for: 1?5m\b", "for: 8s", rules))
    # Prometheus can take that long to find its first target.
    (group,) = rules["groups"]
    next(rule for rule in group["rules"] if rule.get("alert") == "GPUAgentsAbsent")["for"] = "15m"
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    with (
        Alertmanager(folder) as manager,
        Prometheus(nodes[0].cluster, folder, manager, folder / "rules.yaml") as prometheus,
    ):
        prometheus.scrape(*nodes)
        yield manager


def with_job(node, **config):
    node.devices.give(kubelet.run_pod(node.cluster, f"llm-{node.name}", node.name), UUIDS[0])
    node.start(config=quick(mode="isolate", nvml__interval="200ms", **config)).wait_seeing()
    node.wait(lambda: node.metric("gpu_holder"))
    return node


def names_all(message, node, cause):
    (alert,) = message["alerts"]
    text = " ".join(alert["annotations"].values())
    return all(part in text for part in (cause, f"llm-{node.name}", f"status {node.name}"))


@pytest.mark.real
def test_a_hot_gpu_is_one_page_and_no_ticket_and_a_weak_one_the_reverse(gpu_node, tmp_path):
    hot, weak = with_job(gpu_node()), with_job(gpu_node())
    hot.gpus.set(0, temperature=92, clock_events=0x20, utilization=100)
    hot.wait_incident()
    with paging(tmp_path, hot, weak) as manager:
        manager.wait(lambda: manager.messages and manager.has("GPUHighTemp"), "all its alerts")
        # By the time that this has come through, a ticket for the heat would have.
        weak.gpus.set(0, remap_pending=1)
        (ticket,) = manager.wait(lambda: manager.opened("gpu-tickets"), "the ticket")
        (page,) = manager.opened("gpu-pager")
    assert names_all(page, hot, "temperature")
    assert names_all(ticket, weak, "row_remap_pending")


@pytest.mark.real
def test_a_dead_port_is_one_page_and_a_dead_fan_one_ticket(gpu_node, tmp_path):
    cut_off, warm = gpu_node(), gpu_node()
    set_port(cut_off.machine.root, "mlx5_0", words=A_JOB)
    bmc = Bmc(warm.machine)
    with_job(cut_off, network__interval="100ms").wait_polls(1, "network")
    with_job(warm, bmc__interval="500ms")
    set_port(cut_off.machine.root, "mlx5_0", active=False)
    cut_off.wait_incident()
    with paging(tmp_path, cut_off, warm) as manager:
        manager.wait(lambda: manager.messages, "the page")
        bmc.change("ok  |  7.1 | 7080 RPM", "lcr |  7.1 | 200 RPM")
        (ticket,) = manager.wait(lambda: manager.opened("gpu-tickets"), "the ticket")
        (page,) = manager.opened("gpu-pager")
    assert names_all(page, cut_off, "mlx5_0/1")
    assert names_all(ticket, warm, "Fan3B")


@pytest.mark.real
def test_a_dead_node_is_one_page_and_a_cordoned_one_is_none(node, gpu_node, new_node, tmp_path):
    cordoned = new_node().start()
    cordoned.cluster.kubectl("cordon", cordoned.name)
    cordoned.wait(lambda: cordoned.metric("node_cordoned"))
    with paging(tmp_path, with_job(node), with_job(gpu_node()), cordoned) as manager:
        cordoned.agent.kill()
        node.agent.kill()
        manager.wait(lambda: manager.opened("gpu-pager"), "the page")
        manager.wait(lambda: manager.has("GPUAgentDown"), "all its alerts")
        (page,) = manager.opened("gpu-pager")
    assert names_all(page, node, "stopped answering")
    assert cordoned.name not in str(page)


@pytest.mark.real
def test_a_rack_is_one_page_however_its_nodes_fail(new_node, tmp_path):
    def paged():
        return [len(page["alerts"]) for page in manager.opened("gpu-pager")]

    rack = [new_node().start(ready=False) for _ in range(10)]
    with paging(tmp_path, *rack) as manager:
        for node in rack[:4]:
            node.log(driver.xid(79))
        for node in rack[4:7]:
            node.log(driver.fallen())
        for node in rack[7:]:
            node.agent.kill()
        manager.wait(lambda: sum(paged()) == 10, "all ten are paged for")
        assert paged() == [10]
