"""With validate.every, a node that no pod wants tests itself."""

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.node import LEASES


def start(node, seconds=0, status=0, **config):
    """The test is a site's check that takes that long. Each run adds a line to `runs`."""
    script = f"echo >> {node.directory}/runs; sleep {seconds}; echo wrong sums; exit {status}"
    checks = [{"name": "sums", "command": ["sh", "-c", script]}]
    settings = {"validate__every": "1h", "validate__cuda": "skip", "mode": "isolate"} | config
    return node.start(config=quick(validate__checks=checks, **settings))


def runs(node):
    return len((node.directory / "runs").read_text()) if (node.directory / "runs").exists() else 0


def is_testing(node):
    return node.status()["testing"]


@pytest.mark.both_ways
def test_a_pass_leaves_no_mark_and_no_incident_and_is_not_repeated_by_a_restart(node):
    start(node)
    node.wait(lambda: node.status()["tested_at"], "it is tested")
    node.wait(lambda: node.saved() and node.saved()["tested_at"])
    node.wait(lambda: not node.cluster.get(LEASES)["items"])
    node.restart().run_for(3)
    assert (runs(node), node.incidents(), node.taints, node.on_probation) == (1, [], [], False)


def test_it_is_off_by_default_and_in_observe_and_waits_for_pods_and_a_pause(gpu_node):
    busy, paused = gpu_node(), gpu_node()
    pod = kubelet.run_pod(busy.cluster, "job", busy.name)
    paused.annotate("gpuwarden/pause")
    nodes = [start(gpu_node(), validate__every=None), start(gpu_node(), mode="observe")]
    nodes += [start(busy, nvml__interval="2s"), start(paused, nvml__interval="2s")]
    busy.run_for(4)
    assert list(map(runs, nodes)) == [0] * 4
    kubelet.fail_pod(busy.cluster, pod)
    busy.wait(lambda: runs(busy), "it is tested")


def test_it_gives_way_to_a_pod_and_keeps_no_autoscaler_away(node):
    start(node, seconds=600, status=1).wait(lambda: runs(node), "the test runs")
    assert (list(node.get()["metadata"]["annotations"]), node.taints) == (["gpuwarden/state"], [])
    before = set(node.children())
    pod = kubelet.run_pod(node.cluster, "job", node.name, phase="Pending")
    node.run_for(1)
    assert (is_testing(node), node.status()["tested_at"]) == (False, None)
    node.wait(lambda: set(node.children()) < before, "its program has ended")
    assert (kubelet.is_there(node.cluster, pod), node.incidents()) == (True, [])


def test_a_failure_is_a_fault_like_any_other(node):
    start(node, status=1).wait_isolated("NodeBroken")
    node.wait_incident(cause="Failed diagnostic")


def test_tests_keep_within_the_budget_and_delay_no_repair(gpu_node):
    config = {"fleet__max_repairs": 1, "mode": "heal", "nvml__interval": "2s"}
    nodes = [start(gpu_node(), seconds=600, **config) for _ in range(2)]
    nodes[0].wait(lambda: any(map(is_testing, nodes)), "one tests")
    nodes[0].run_for(10)
    (waiting,) = (node for node in nodes if not is_testing(node))
    waiting.log(driver.xid(79))
    waiting.wait(lambda: waiting.tools.reboots, "it is repaired")
