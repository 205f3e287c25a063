import pytest

from agent.config.healing import Fleet
from tests.testbed import driver
from tests.testbed.cluster import Cluster
from tests.testbed.healing import quick
from tests.testbed.node import LEASES
from tests.testbed.processes import wait_until


@pytest.fixture
def real_cluster(tmp_path_factory):
    """A fleet for each test, since the budget counts every node."""
    with Cluster(tmp_path_factory.mktemp("fleet")) as running:
        yield running


def fleet(new_node, count, **config):
    nodes = [new_node() for _ in range(count)]
    for node in nodes:
        node.start(config=quick(repair__interval="300ms", **config))
    return nodes


def counting_slots(cluster):
    """A list that follows the most slots that were ever held at once."""
    held, most = set(), [0]

    def take(change):
        name = change["object"]["metadata"]["name"]
        held.discard(name)
        if "repair" in name and change["type"] != "DELETED":
            held.add(name)
        most[0] = max(most[0], len(held))

    cluster.follow(LEASES, take)
    return most


def break_all(nodes, record, together=1):
    """Returns the most resets that overlapped, by the stand-in's own account.

    None ends before `together` have begun, so that a slow agent still overlaps with the others.
    """
    gather = f"while [ $(grep -cx 1 {record}) -lt {together} ]; do sleep 0.05; done"
    for node in nodes:
        (node.tools.smi / "on-reset").write_text(
            f"echo 1 >> {record}; {gather}; sleep 0.7; echo -1 >> {record}"
        )
    for node in nodes:
        node.log(driver.identity(), driver.xid(48))
    for node in nodes:
        node.agent.wait_until(
            lambda node=node: node.status()["attempts"] and not node.status()["isolated"],
            "healed",
            240,
        )
        node.wait_healed()
    changes = list(map(int, record.read_text().split()))
    assert len(changes) == 2 * len(nodes)
    return max(sum(changes[:end]) for end in range(len(changes)))


@pytest.mark.parametrize(
    ("size", "share"), [(30, "10%"), pytest.param(6, "50%", marks=pytest.mark.real)]
)
def test_agents_hit_at_once_keep_to_the_budget_and_all_heal(
    cluster, new_node, tmp_path, size, share
):
    nodes = fleet(new_node, size, fleet__max_repairs=share)
    slots = counting_slots(cluster)
    assert break_all(nodes, tmp_path / "resets", together=3) == 3
    assert slots == [3]
    wait_until(lambda: not cluster.get(LEASES)["items"], "every slot is free")


def test_with_too_many_nodes_out_repairs_go_one_at_a_time(cluster, new_node, tmp_path):
    out = new_node().start()
    out.log(driver.xid(79))
    out.wait_isolated()
    assert break_all(fleet(new_node, 3, fleet__max_isolated=1), tmp_path / "resets") == 1


def test_soft_evidence_is_capped_and_hard_evidence_is_not(new_node):
    rule = {"pattern": "fan stopped", "reason": "fans", "tier": "isolate"}
    nodes = fleet(new_node, 6, mode="isolate", fleet__max_isolated=2, kernel_log__rules=[rule])
    for node in nodes:
        node.log("fan stopped")
    for node in nodes:
        node.wait(lambda node=node: node.tainted or node.events("IsolationWithheld"))
    out, (hard, *spared) = ([n for n in nodes if n.tainted == tainted] for tainted in (True, False))
    assert (len(out), hard.metric("isolation_withheld"), len(hard.status()["withheld"])) == (
        2,
        1,
        1,
    )
    hard.log(driver.xid(79))
    hard.wait(lambda: hard.tainted)
    for node in out:
        node.clear()
    wait_until(lambda: any(node.tainted for node in spared), "the room is taken")
    assert sum(node.tainted for node in nodes) == 2


def test_a_slot_outlasts_its_agent_and_frees_itself_if_the_node_never_returns(new_node):
    gone, next_up = fleet(
        new_node, 2, fleet__max_repairs=1, fleet__lease="6s", repair__timeout="5s"
    )
    gone.log(driver.xid(79))
    gone.wait(lambda: gone.tools.reboots)
    gone.agent.kill()
    next_up.log(driver.identity(), driver.xid(48))
    next_up.wait_healing("All 1 are taken")
    assert (len(gone.slots()), next_up.tools.resets) == (1, [])
    next_up.wait_healed()
    # The budget never blocks a return.
    gone.reboot().wait_healed()


@pytest.mark.real
def test_nothing_disruptive_starts_while_the_budget_cannot_be_read(cluster, new_node, gpuwarden):
    (node,) = fleet(new_node, 1)
    cluster.kubectl("delete", "rolebinding", "gpuwarden", "-n", "gpuwarden")
    wait_until(lambda: cluster.refusal("GET", LEASES, token=node.token) is not None, "the refusal")
    node.log(driver.xid(79))
    node.wait_healing("forbidden")
    assert (node.tainted, node.tools.reboots) == (True, [])
    refused = gpuwarden(*new_node().command("--mode=heal")[1:])
    assert (refused.returncode, "list leases" in refused.stderr) == (2, True)


@pytest.mark.parametrize(
    ("size", "repairs", "isolations"), [(0, 1, 3), (9, 1, 3), (30, 3, 7), (5000, 500, 1250)]
)
def test_the_default_shares(size, repairs, isolations):
    assert (Fleet().repairs_allowed(size), Fleet().isolations_allowed(size)) == (
        repairs,
        isolations,
    )


@pytest.mark.real
def test_a_selector_that_the_api_server_refuses_stops_the_start(new_node, gpuwarden):
    refused = gpuwarden(*new_node().command(config="fleet.selector: gpu in (a")[1:])
    assert (refused.returncode, "fleet.selector" in refused.stderr) == (2, True)
