import sys
import threading
import time
from contextlib import suppress

import pytest

from agent.kube.api import client as api
from agent.kube.api.errors import ApiError
from agent.kube.node.watch import NodeCopy, NodeWatch
from tests.testbed import driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until
from tests.testbed.relay import Relay

pytestmark = pytest.mark.real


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
    # Each of four writers has a few quick tries. A slow machine only lowers the rate.
    assert relay.requests < 20 + 15 * (time.monotonic() - began)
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
    node.start().wait_seeing()
    relay.forget_connections()
    node.log(driver.xid(79))
    node.wait_isolated()
    # One of the first conditions may still meet the dead connection before the taint does.
    writes = "patch_node", "patch_status"
    assert sum(node.metric("api_errors_total", operation=write, code="0") for write in writes) == 1


def test_a_request_is_not_repeated_before_its_retry_after(node, relay):
    client = api.Api(node.kubeconfig)
    relay.status, relay.retry_after = 429, 30
    for _ in range(2):
        with pytest.raises(ApiError, match="injected") as refusal:
            client.call("get_node", "GET", node.path)
        assert (refusal.value.status, refusal.value.retry_after > 0) == (429, True)
        relay.status = 0
    assert relay.requests == 1
    # One pod's disruption budget must not hold up the requests for others.
    assert client.call("keep_alive", "GET", "/version")


def watch_until_annotated(client, node):
    """Returns the watch, its copy of the Node, and its thread."""

    def on_change():
        if "later" in copy.node["metadata"].get("annotations", {}):
            sys.exit()

    def run():
        with suppress(SystemExit):
            watch.run()

    copy = NodeCopy()
    copy.reader = lambda _: on_change()
    watch = NodeWatch(client, node.name, copy)
    (thread := threading.Thread(target=run, daemon=True)).start()
    return watch, copy, thread


def test_a_watch_from_a_version_that_a_restored_server_lacks_starts_afresh(node, monkeypatch):
    monkeypatch.setattr(api, "_SILENCE_SECONDS", 1.0)

    class Restored(api.Api):
        has_listed = False

        def call(self, *arguments, **options):
            listing = super().call(*arguments, **options)
            if not self.has_listed:
                listing["metadata"]["resourceVersion"], self.has_listed = str(10**9), True
            return listing

    _, copy, thread = watch_until_annotated(Restored(node.kubeconfig), node)
    wait_until(lambda: copy.node, "the first list")
    node.annotate("later")
    wait_until(lambda: not thread.is_alive(), "the change arrives")


def test_a_watch_that_has_fallen_silent_is_opened_again_and_misses_nothing(
    node, relay, monkeypatch
):
    # It also bounds the wait for the watch to open.
    monkeypatch.setattr(api, "_SILENCE_SECONDS", 4.0)
    watch, copy, thread = watch_until_annotated(api.Api(node.kubeconfig), node)
    wait_until(lambda: relay.requests >= 2, "the watch is open")
    relay.forget_connections()
    node.annotate("later")
    wait_until(lambda: not thread.is_alive(), "the change arrives")
    assert (copy.node["metadata"]["annotations"], watch.trouble.problem) == ({"later": ""}, None)
