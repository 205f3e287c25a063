"""A roll takes out no more nodes than it should, even when Nodes are deleted and made again."""

import pytest

from tests.features.rolling.test_rolling import started
from tests.testbed import kubelet
from tests.testbed.cluster import STRATEGIC
from tests.testbed.healing import quick
from tests.testbed.node import LEASES
from tests.testbed.processes import wait_until

QUEUED = "gpuwarden/maintenance-queued"
FAST = {"mode": "isolate", "repair__interval": "20ms"}


def out_of(nodes):
    return [node for node in nodes if node.tainted]


def wait_refused(*nodes):
    for node in nodes:
        wanted = node.metric("api_requests_total", operation="list_places") + 4

        def has_asked(node=node, wanted=wanted):
            asked = node.metric("api_requests_total", operation="list_places")
            return node.tainted or asked >= wanted

        node.wait(has_asked)
    assert out_of(nodes) == []


def places(cluster):
    return sorted(lease["spec"]["holderIdentity"] for lease in cluster.get(LEASES)["items"])


def switch_off(node):
    node.agent.kill()
    node.cluster.delete(node.path)


def switch_on(node):
    kubelet.register_node(node.cluster, node.name, rack="7")
    node.reboot()


@pytest.mark.parametrize(
    ("count", "flags", "most"), [(4, (), 1), (29, (), 2), (4, ("--max=3",), 3)]
)
def test_the_command_says_how_many_go_at_a_time(new_node, cluster, operator, count, flags, most):
    watched = {"status": {"conditions": [{"type": "NodeAnomaly", "status": "False"}]}}
    for _ in range(count):
        cluster.patch(f"{new_node(rack='7').path}/status", watched, STRATEGIC)
    shown = operator("maintenance", "-l", "rack=7", "--rolling", *flags).stdout
    assert f"Queued: {count}. At most {most} at a time" in shown


@pytest.mark.real
def test_a_small_roll_goes_one_at_a_time_and_deleted_nodes_keep_their_places(
    new_node, cluster, operator
):
    nodes = started(new_node, 3, **FAST)
    operator("maintenance", "-l", "rack=7", "--rolling", "--why=firmware")
    first, *_ = wait_until(lambda: out_of(nodes))
    second, third = (node for node in nodes if node is not first)
    wait_refused(second, third)
    first.wait(lambda: first.saved() and first.saved()["maintenance"])

    for node in (first, second):
        switch_off(node)
    wait_refused(third)
    shown = operator("maintenance", "-l", "rack=7", "--rolling").stdout
    assert f"{first.name} has its turn, and its Node is gone" in shown
    wait_refused(third)
    switch_off(third)
    assert "queue: 1" in operator("maintenance", third.name, "--cancel").stdout

    second.state_file.unlink()
    for node in nodes:
        switch_on(node)
    first.wait(lambda: "gpuwarden/rolling" in first.get()["metadata"]["labels"])
    first.wait_isolated("NodeMaintenance")
    second.wait(lambda: second.metric("maintenance_queued"))
    wait_refused(second)
    operator("maintenance", first.name, "--end")
    second.wait_isolated("NodeMaintenance")
    assert "firmware" in second.condition("NodeAnomaly")["message"]
    operator("maintenance", second.name, "--end")
    third.wait_in_service()
    wait_until(lambda: places(cluster) == [])
    assert QUEUED not in third.get()["metadata"]["annotations"]


def test_one_failed_validation_stops_the_roll_until_that_node_is_left_out(new_node, operator):
    check = {"name": "site", "command": ["false"]}
    nodes = started(new_node, 3, validate__checks=[check], **FAST)
    operator("maintenance", "-l", "rack=7", "--rolling", "--max=2")
    bad, good = wait_until(lambda: len(out := out_of(nodes)) == 2 and out)
    (last,) = (node for node in nodes if node not in (bad, good))
    operator("maintenance", bad.name, "--end", "--validate")
    bad.wait(lambda: "stops the roll" in bad.agent.output)
    operator("maintenance", good.name, "--end")
    wait_refused(last)
    operator("maintenance", bad.name, "--cancel")
    last.wait_isolated("NodeMaintenance")
    assert bad.tainted


def test_a_failed_cuda_test_stops_the_roll_all_the_way_up_the_ladder(node, new_node, operator):
    node.gpus.with_cuda().set_cuda(0, stuck_bit=1)
    node.start(config=quick()).wait_seeing()
    good, last = started(new_node, 2, repair__interval="20ms")
    operator("pause", last.name)
    operator("maintenance", node.name, good.name, last.name, "--rolling", "--max=2")
    for each in (node, good):
        each.wait_healing("empty, for maintenance")
    operator("pause", last.name, "--end")

    # The pause holds it between the failed test and its first repair.
    operator("pause", node.name)
    operator("maintenance", node.name, "--end", "--validate")
    node.wait_logged("stops the roll")
    operator("maintenance", good.name, "--end")
    good.wait_in_service()
    wait_refused(last)

    operator("pause", node.name, "--end")
    node.wait(lambda: node.tools.reboots)
    assert len(node.status()["attempts"]) == 2
    wait_refused(last)

    node.gpus.set_cuda(0)
    node.reboot().wait_healed()
    last.wait_isolated("NodeMaintenance")


def test_another_machine_of_the_same_name_has_no_place_and_false_means_no(new_node, cluster):
    (node,) = started(new_node, 1, **FAST)

    def queue_on(machine):
        cluster.patch(f"{node.path}/status", {"status": {"nodeInfo": {"systemUUID": machine}}})
        node.annotate("gpuwarden/pause")
        node.annotate(QUEUED, "firmware")
        node.wait(lambda: places(cluster) == [node.name] and node.metric("maintenance_queued"))

    queue_on("old")
    switch_off(node)
    switch_on(node)
    node.wait(lambda: places(cluster) == [])
    assert QUEUED not in node.get()["metadata"].get("annotations", {})
    queue_on("new")
    node.annotate(QUEUED, "false")
    node.wait(lambda: places(cluster) == [])
    assert node.metric("maintenance_queued") == 0


@pytest.mark.real
def test_an_agent_cannot_take_or_give_up_anothers_place(node, cluster):
    def place(holder):
        return {"metadata": {"name": "gpuwarden-place-other"}, "spec": {"holderIdentity": holder}}

    assert cluster.refusal("POST", LEASES, place("other"), token=node.token)
    version = cluster.create(LEASES, place("other"))["metadata"]
    path, own = f"{LEASES}/gpuwarden-place-other", place(node.name) | {"metadata": version}
    assert cluster.refusal("PUT", path, own, token=node.token)
    assert cluster.refusal("DELETE", path, {"dryRun": ["All"]}, token=node.token)
