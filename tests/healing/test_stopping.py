"""Healing stops when it is told to, asks no more often than it must, and leaves nothing behind."""

import time

import pytest

from tests.testbed import driver, kubelet, workloads
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.node import KEY
from tests.testbed.pod_resources import PodResources
from tests.testbed.relay import Relay

CLIENT = "nvidia.com/gpu.deploy.device-plugin"
MAINTENANCE, PAUSE = "gpuwarden/maintenance", "gpuwarden/pause"
FLEET = "/api/v1/namespaces/gpuwarden"


@pytest.fixture
def relay(node):
    with Relay(node) as running:
        yield running


def run_pods(node, count, **options):
    names = (f"{node.name}-{number}" for number in range(count))
    return [kubelet.run_pod(node.cluster, name, node.name, **options) for name in names]


def evictions_asked(node, since):
    requests = node.cluster.requests_since(since, node.name)
    asked = (r["objectRef"] for r in requests if "objectRef" in r)
    return [pod["name"] for pod in asked if pod.get("subresource") == "eviction"]


@pytest.mark.real
@pytest.mark.parametrize("order", ["pause", "fleet pause", "end of maintenance"])
def test_a_drain_stops_at_the_next_pod(node, cluster, order, relay, monkeypatch):
    run_pods(node, 10)
    path, change = {
        "pause": (node.path, {PAUSE: ""}),
        "fleet pause": (FLEET, {PAUSE: ""}),
        "end of maintenance": (node.path, {MAINTENANCE: None}),
    }[order]
    forward, evictions = relay.upstream.request, []

    def order_amid_the_third_eviction(method, url, *body, **options):
        """From the test's own thread, the order could come after the whole drain."""
        if url.endswith("/eviction"):
            if len(evictions) == 2:
                cluster.patch(path, {"metadata": {"annotations": change}})
            evictions.append(url)
        return forward(method, url, *body, **options)

    monkeypatch.setattr(relay.upstream, "request", order_amid_the_third_eviction)
    node.start(config=quick()).wait_seeing()
    try:
        node.annotate(MAINTENANCE)
        node.wait(lambda: len(evictions) >= 3, "the order is given")
        node.wait_healing("Paused") if PAUSE in change else node.wait_in_service()
        node.wait(lambda: not node.slots())
        assert len(evictions) == 3
    finally:
        cluster.patch(FLEET, {"metadata": {"annotations": {PAUSE: None}}})


@pytest.mark.real
def test_pods_that_a_disruption_budget_guards_take_turns_to_ask(node, cluster):
    pods = run_pods(node, 12, metadata={"labels": {"app": node.name}})
    budget = workloads.protect(cluster, node.name)
    cluster.patch(budget, {"spec": {"minAvailable": 100}})
    node.start(config=quick(repair__interval="300ms")).wait_seeing()
    node.wait(lambda: cluster.get(budget)["status"].get("observedGeneration") == 2)
    audited, began = cluster.audit_log.stat().st_size, time.monotonic()
    node.log(driver.xid(48))
    names = [pod["metadata"]["name"] for pod in pods]
    node.wait(lambda: min(map(evictions_asked(node, audited).count, names)) >= 2)
    asked = evictions_asked(node, audited)
    assert len(asked) <= len(pods) + 3 + (time.monotonic() - began) / 0.3
    cluster.delete(budget)
    node.wait_healed()


@pytest.mark.real
@pytest.mark.parametrize("how", ["tolerates the taint", "names this node"])
def test_a_pod_that_returns_to_a_dead_gpu_is_evicted_once(node, cluster, how):
    spec = {"tolerations": [{"operator": "Exists"}]} if "taint" in how else {"nodeName": node.name}
    container = {"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": "1"}}}
    workloads.deploy(cluster, node.name, node.name, containers=[container], **spec)
    with PodResources(node.machine.root) as devices:
        node.start(config=quick(drain__notice="1h")).wait_seeing()
        (first,) = node.wait(lambda: workloads.running(cluster, node.name))
        devices.give(first, UUIDS[0])
        node.wait(lambda: time.time() > kubelet.created_at(first) + 1)
        node.log(driver.xid(95))
        node.wait(lambda: node.metric("evictions_total"))
        (second,) = node.wait(lambda: workloads.running(cluster, node.name))
        devices.give(second, UUIDS[0])
        name = f"default/{second['metadata']['name']}"
        node.wait(lambda: name in (node.status()["gpus"][0]["pods"] or ()))
        node.wait_requests("list_pods", 5)
    assert node.metric("evictions_total") == 1
    cluster.delete(f"/apis/apps/v1/namespaces/default/deployments/{node.name}")


def test_a_pod_that_landed_while_the_taint_was_off_gets_its_whole_notice(node, cluster):
    node.annotate(PAUSE)
    node.start(config=quick()).log(driver.xid(48))
    node.wait_healing("Paused")
    node.agent.terminate()
    cluster.patch(node.path, {"spec": {"taints": None}, "metadata": {"annotations": {PAUSE: None}}})
    (pod,) = run_pods(node, 1)
    node.start(config=quick(drain__notice="1h")).wait_healing("notice until")
    (event,) = node.wait(lambda: cluster.events_of(pod))
    assert node.status()["evict_at"][:19].replace("T", " ") in event["message"]
    assert "deletionTimestamp" not in cluster.get(kubelet.pod_path(pod))["metadata"]


def test_mode_isolate_gives_up_the_slot_of_a_repair_under_way(node):
    node.start(config=quick()).log(driver.xid(79))
    node.wait(lambda: node.tools.reboots)
    node.agent.terminate()
    assert node.slots()
    node.start(config=quick(mode="isolate")).wait(lambda: not node.slots())


@pytest.mark.parametrize("end", ["terminate", "kill"])
def test_mode_observe_after_half_a_reset_leaves_nothing_paused(node, cluster, end):
    def client():
        return node.get()["metadata"]["labels"][CLIENT]

    cluster.patch(node.path, {"metadata": {"labels": {CLIENT: "true"}}})
    selector = {CLIENT: "true", "kubernetes.io/hostname": node.name}
    workloads.run_daemon(cluster, node.name, selector, [{"key": KEY, "operator": "Exists"}])
    node.start(config=quick()).wait_seeing()
    node.wait(lambda: workloads.running(cluster, node.name))
    (hang := node.tools.smi / "hang-reset").touch()
    node.log(driver.xid(48))
    node.wait(lambda: node.tools.resets)
    getattr(node.agent, end)()
    assert (client() == "true") is (end == "terminate")
    (node.tools.smi / "busy").touch()
    hang.unlink()
    node.start(config=quick(mode="observe"))
    node.wait(lambda: client() == "true" and not node.tools.persistence_off)
