import sys
import threading
import time
from contextlib import suppress

import pytest

from agent.cluster import api
from agent.cluster.node_watch import NodeCopy, NodeWatch
from tests.testbed import driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until
from tests.testbed.relay import Relay


@pytest.fixture
def relay(node):
    with Relay(node) as running:
        yield running


@pytest.mark.parametrize("status", [409, 429, 500])
def test_a_server_that_refuses_everything_loses_no_fault_and_is_not_hammered(
    node, cluster, relay, status
):
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    node.start()
    relay.status, relay.requests, began = status, 0, time.monotonic()
    node.log(driver.xid(79))
    node.wait(lambda: node.metric("api_errors_total", operation="patch_node") >= 5)
    assert (node.tainted, node.metric("node_synced"), node.http("/healthz").status) == (
        False,
        0,
        200,
    )
    # A slow machine only lowers the rate.
    assert relay.requests < 10 + 15 * (time.monotonic() - began)
    relay.status = 0
    node.wait_isolated()
    node.wait(lambda: cluster.events_of(pod) and node.events(), "the Events")
    assert (len(node.taints), len(node.events()), len(cluster.events_of(pod))) == (1, 1, 1)


def test_writes_whose_answers_are_lost_are_not_made_twice(node, relay):
    node.with_gpus().start(config=quick()).wait_seeing()
    relay.answers_to_lose = 12
    node.log(driver.xid(48))
    node.wait_healed()
    node.wait(lambda: node.events("NodeHealthy") and not node.slots(), "the last writes")
    assert (relay.answers_to_lose, node.tools.resets, node.tools.reboots) == (0, [driver.UUID], [])
    assert len(node.events("GPUCardBroken")) == 1


def test_a_half_open_connection_is_given_up_for_a_new_one(node, relay):
    node.start()
    relay.forget_connections()
    node.log(driver.xid(79))
    node.wait_isolated()
    assert node.metric("api_errors_total", operation="patch_node", code="0") == 1


def test_a_watch_that_has_fallen_silent_is_opened_again_and_misses_nothing(
    node, relay, monkeypatch
):
    monkeypatch.setattr(api, "_SILENCE_SECONDS", 1.0)

    def on_change():
        if "later" in copy.node["metadata"].get("annotations", {}):
            sys.exit()

    def run():
        with suppress(SystemExit):
            watch.run()

    copy = NodeCopy(on_change)
    watch = NodeWatch(api.Api(node.kubeconfig), node.name, copy)
    (thread := threading.Thread(target=run, daemon=True)).start()
    wait_until(lambda: relay.requests >= 2, "the watch is open")
    relay.forget_connections()
    node.annotate("later")
    wait_until(lambda: not thread.is_alive(), "the change arrives")
    assert (copy.node["metadata"]["annotations"], watch.trouble.problem) == ({"later": ""}, None)
