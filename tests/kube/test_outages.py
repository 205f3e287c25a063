import signal
import sys
import threading
from contextlib import suppress

import pytest

from agent.kube.api.client import Api
from agent.kube.node.watch import NodeCopy, NodeWatch
from agent.monitoring.metrics import Metrics
from tests.testbed import driver, kubelet
from tests.testbed.cluster import EVERY_RIGHT, Cluster
from tests.testbed.processes import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of its own, since these tests break it."""
    with Cluster(tmp_path_factory.mktemp("breakable")) as running:
        yield running


def test_agents_keep_reading_through_an_outage_and_converge_after_it(new_node, cluster):
    running, starting, forgetful = new_node().start(), new_node(), new_node().start()
    pod = kubelet.run_pod(cluster, "through-an-outage", running.name)
    forgetful.log(driver.xid(79))
    forgetful.wait_isolated()
    forgetful.clear()
    forgetful.agent.terminate()
    forgetful.state_file.unlink()

    cluster.api_server.kill()
    try:
        for node in (starting, forgetful):
            node.start(ready=False)
        for node in (running, starting):
            node.log(driver.xid(48))
            node.wait(lambda node=node: (node.saved() or {}).get("isolation"), "it is saved")
            node.wait(lambda node=node: node.metric("api_errors_total", operation="list_node") > 2)
            assert node.http("/healthz").status == 200
            assert "no answer from the API server" in node.status()["cluster"]["problem"]
            assert node.wait_logged("Cannot watch the Node") == 1
        assert starting.http("/readyz").status == 503
    finally:
        cluster.start_api_server()

    for node in (running, starting):
        node.wait_isolated()
        assert node.tainted
    running.wait(lambda: cluster.events_of(pod), "the pod is warned")
    forgetful.wait(lambda: forgetful.http("/readyz").status == 200)
    assert (forgetful.tainted, forgetful.status()["isolated"]) == (False, False)
    running.clear()


def test_a_frozen_api_server_times_out_and_is_tried_again(node, cluster):
    node.start()
    cluster.api_server.signal(signal.SIGSTOP)
    try:
        node.log(driver.xid(79))
        node.wait(lambda: node.metric("api_errors_total", operation="patch_node", code="0"))
        node.wait(lambda: node.metric("node_synced") == 0, "it says that the Node is behind")
    finally:
        cluster.api_server.signal(signal.SIGCONT)
    node.wait_isolated()
    assert len(node.taints) == 1


def test_a_rotated_token_is_picked_up(node, cluster):
    token = node.directory / "token"
    token.write_text(old := cluster.agent_token(node.name, "old"))
    kubeconfig = cluster.write_kubeconfig(node.directory / "kubeconfig", tokenFile=str(token))
    node.start(f"--kubeconfig={kubeconfig}")
    # As the kubelet does, so that the agent never reads an empty file.
    (rotated := token.with_suffix(".new")).write_text(cluster.agent_token(node.name, "new"))
    rotated.replace(token)
    cluster.kubectl("delete", "pod", "old", "-n", "gpuwarden", "--force")
    node.wait(lambda: not cluster.accepts(old), "the old token is refused")
    node.log(driver.xid(79))
    node.wait_isolated()
    assert node.wait(node.events)
    assert "WARNING Cannot" not in node.agent.output


def test_an_expired_watch_starts_afresh_without_a_warning(node, cluster):
    """A restarted server has forgotten the versions from before, and says so with a real 410."""
    expired = node.get()["metadata"]["resourceVersion"]
    for value in "abc":
        node.annotate("moved-on", value)
    cluster.api_server.kill()
    cluster.start_api_server()
    metrics = Metrics("isolate")

    class Enough(Exception):
        pass

    def on_change():
        raise Enough

    class StaleAtFirst(NodeWatch):
        def _list(self):
            return versions.pop() if versions else super()._list()

    versions, copy = [expired], NodeCopy()
    copy.reader = lambda _: on_change()
    watch = StaleAtFirst(Api(node.kubeconfig, metrics), node.name, copy)
    with pytest.raises(Enough):
        watch.run()
    gone = {"operation": "watch_node", "code": "410"}
    assert metrics.registry.get_sample_value("gpuwarden_api_errors_total", gone) == 1
    assert (copy.node["metadata"]["annotations"]["moved-on"], watch.trouble.problem) == ("c", None)


def test_a_refusal_that_has_passed_is_forgotten_though_the_node_does_not_change(node, cluster):
    """An API server that is starting refuses everyone until it has read its roles."""
    # It ends when the test's Node is deleted.
    copy = NodeCopy()
    copy.reader = lambda latest: latest or sys.exit()
    watch = NodeWatch(Api(node.kubeconfig, Metrics("isolate")), node.name, copy)

    def run():
        with suppress(SystemExit):
            watch.run()

    cluster.kubectl("delete", "clusterrolebinding", "gpuwarden")
    try:
        # A watch that began before the server knew of that would never be refused.
        wait_until(lambda: cluster.refusal("GET", node.path, token=node.token) is not None)
        threading.Thread(target=run, daemon=True).start()
        wait_until(lambda: watch.trouble.refused, "the refusal")
    finally:
        cluster.install(**EVERY_RIGHT)
    assert wait_until(lambda: watch.trouble.problem is None, "the watch to recover")
