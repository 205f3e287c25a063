"""A maintenance takes nodes out a few at a time, and can end in a validation."""

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.cluster import MERGE
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until


def most_out_at_once(cluster):
    out, most = set(), [0]

    def take(change):
        node = change["object"]
        out.discard(node["metadata"]["name"])
        if node["spec"].get("taints"):
            out.add(node["metadata"]["name"])
        most[0] = max(most[0], len(out))

    cluster.follow("/api/v1/nodes", take)
    return most


def started(new_node, count, **config):
    nodes = [new_node(rack="7") for _ in range(count)]
    for node in nodes:
        node.start(config=quick(**config), ready=False)
    for node in nodes:
        node.wait_in_service()
    return nodes


def by_state(operator):
    found = {}
    for node in operator("fleet", "--json", "-l", "rack=7").json()["nodes"]:
        found.setdefault(node["step"] or node["state"], []).append(node["node"])
    return found


@pytest.mark.real
def test_six_nodes_go_two_at_a_time_while_the_others_serve(new_node, cluster, operator):
    nodes = {node.name: node for node in started(new_node, 6, fleet__max_repairs=2)}
    pods = {name: kubelet.run_pod(cluster, f"on-{name}", name) for name in nodes}
    most = most_out_at_once(cluster)
    assert (
        "Queued: 6"
        in operator("maintenance", "-l", "rack=7", "--rolling", "--max=3", "--why=firmware").stdout
    )

    def two_drained():
        drained = by_state(operator).get("drained", ())
        return len(drained) == 2 and drained

    done = []
    while len(done) < 6:
        out = wait_until(two_drained, "two nodes are drained", timeout=120)
        waiting = nodes.keys() - {*done, *out}
        assert all(kubelet.is_there(cluster, pods[name]) for name in waiting)
        assert not any(kubelet.is_there(cluster, pods[name]) for name in out)
        if not done:
            shown = operator("fleet", "-l", "rack=7").stdout
            assert f"4 queued. Out now: {', '.join(out)}." in shown
            assert "firmware" in nodes[out[0]].condition("NodeAnomaly")["message"]
            for name in (out[0], min(waiting)):
                nodes[name].restart()
        assert operator("maintenance", *out, "--end").returncode == 0
        done += out
    assert (most[0], sorted(done)) == (2, sorted(nodes))
    assert by_state(operator).keys() == {"ok"}
    assert cluster.get("/api/v1/nodes", labelSelector="gpuwarden/rolling")["items"] == []


def test_a_node_that_is_switched_off_or_fails_holds_its_place_until_the_queue_is_called_off(
    new_node, operator
):
    check = {"name": "site", "command": ["false"]}
    config = {"mode": "isolate", "fleet__max_repairs": 1, "repair__interval": "20ms"}
    nodes = started(new_node, 3, validate__checks=[check], **config)
    operator("maintenance", "-l", "rack=7", "--rolling")
    first = wait_until(lambda: next((node for node in nodes if node.tainted), None))
    others = [node for node in nodes if node is not first]

    def wait_refusals():
        for node in others:
            asked = node.metric("api_requests_total", operation="count_nodes") + 3
            node.wait(
                lambda n=node, a=asked: n.metric("api_requests_total", operation="count_nodes") > a
            )
        assert [node.tainted for node in others] == [False, False]

    first.agent.kill()
    wait_refusals()
    first.restart()
    operator("maintenance", first.name, "--end", "--validate")
    first.wait_failed("site check site")
    wait_refusals()
    assert f"maintenance {others[0].name} --cancel" in operator("status", others[0].name).stdout
    assert "Taken off the queue: 2" in operator("maintenance", "--cancel").stdout
    first.clear()
    assert [node.metric("maintenance_queued") + node.tainted for node in others] == [0, 0]


def test_a_pause_or_a_fault_of_its_own_keeps_a_node_in_the_queue(new_node, operator):
    paused, broken, free = started(new_node, 3, mode="isolate")
    operator("pause", paused.name)
    broken.log(driver.xid(79))
    broken.wait_isolated()
    operator("maintenance", "-l", "rack=7", "--rolling", "--max=3")
    free.wait_isolated("NodeMaintenance")
    assert [node.status()["maintenance"] for node in (paused, broken)] == [None, None]
    operator("pause", paused.name, "--end")
    broken.annotate("gpuwarden/clear")
    for node in (paused, broken):
        node.wait_isolated("NodeMaintenance")
    assert operator("maintenance", "-l", "rack=7", "--end").returncode == 0
    assert by_state(operator).keys() == {"ok"}


def test_with_validate_the_node_returns_only_once_it_has_passed(node, operator):
    hold = node.directory / "hold"
    hold.touch()
    check = {"name": "site", "command": ["sh", "-c", f"while [ -e {hold} ]; do sleep 0.05; done"]}
    node.start(config=quick(validate__checks=[check])).wait_seeing()
    operator("maintenance", node.name)
    node.wait_healing("empty, for maintenance")
    node.agent.kill()
    assert operator("maintenance", node.name, "--end", "--validate", "--wait=0").returncode == 0
    node.restart().wait_healing("running the diagnostics")
    node.restart().wait_seeing()
    assert node.verdict("NodeAnomaly") == ("True", "NodeMaintenance")
    assert (node.tainted, node.events("NodeHealthy")) == (True, [])
    hold.unlink()
    node.wait_healed()
    assert "site passed" in node.condition("FaultHealing")["message"]
    node.wait_incident(maintenance=True, outcome="finished")
    assert not node.on_probation


def test_a_validation_with_no_verdict_can_be_tried_again(node, operator):
    script = node.directory / "check"
    node.start(config=quick(validate__checks=[{"name": "site", "command": ["sh", str(script)]}]))
    script.write_text("exit 3")
    operator("maintenance", node.name)
    operator("maintenance", node.name, "--end", "--validate")
    node.wait_failed("gave no verdict")
    assert ": failed" in operator("status", node.name).stdout
    assert node.verdict("GPUUnrepairable")[0] == "False"
    script.write_text("exit 0")
    assert operator("repaired", node.name).returncode == 0
    node.wait_healed()


def test_each_mistake_gets_a_sentence_and_changes_nothing(node, operator):
    mistakes = {
        (): "either node names or -l",
        (node.name, "-l", "a=b"): "either node names or -l",
        (node.name, "--validate"): "--validate goes with --end",
        (node.name, "--max=2"): "--max goes with --rolling",
        (node.name, "--rolling", "--max=0"): "at least 1",
        (node.name, "--rolling", "--end"): "give only --cancel",
        ("-l", "rack=none", "--rolling"): "No Node matches",
        (node.name, "nowhere", "--rolling"): "no Node named 'nowhere'",
    }
    for arguments, words in mistakes.items():
        done = operator("maintenance", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
    done = operator("maintenance", node.name, "--rolling")
    assert (done.returncode, "no agent marks them" in done.stdout) == (1, True)
    assert "annotations" not in node.get()["metadata"]


@pytest.mark.real
def test_an_agent_may_only_turn_its_place_in_the_queue_into_that_maintenance(node, cluster):
    queued, maintenance = "gpuwarden/maintenance-queued", "gpuwarden/maintenance"

    def is_allowed(**annotations):
        body = {"metadata": {"annotations": annotations}}
        return not cluster.refusal("PATCH", node.path, body, MERGE, node.token)

    node.annotate("gpuwarden/state", "{}")
    assert not any(
        is_allowed(**{name: "mine"}) for name in (queued, maintenance, "gpuwarden/validate")
    )
    node.annotate(queued, "firmware")
    assert is_allowed(**{queued: None, maintenance: "firmware"})
    assert not is_allowed(**{queued: None})
    assert not is_allowed(**{queued: None, maintenance: "other"})
    node.annotate("gpuwarden/roll", "a/1")
    assert not is_allowed(**{"gpuwarden/roll": "a/9"})
    assert not is_allowed(**{"gpuwarden/roll": None})
