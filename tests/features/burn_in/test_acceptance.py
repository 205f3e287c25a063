"""A node proves that it has what it should, and that it works, before it serves."""

import pytest
import yaml

from agent.config.expect import Expect
from tests.testbed import afflicted, driver
from tests.testbed.cluster import STARTUP_TAINT
from tests.testbed.gpus import ADDRESSES, link_states
from tests.testbed.healing import quick
from tests.testbed.ports import set_port

EXPECT = {"gpus": 8, "nvlinks": 18, "pcie_width": 16, "ports": 2, "port_gbps": 400}


def deliver(node, **config):
    """It registers with the startup taint."""
    taint = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    node.cluster.patch(node.path, {"spec": {"taints": [taint]}})
    config = {"mode": "isolate", "validate__startup_taint": STARTUP_TAINT} | config
    return node.start(config=quick(network__interval="100ms", **config))


def is_held(node):
    return any(taint["key"] == STARTUP_TAINT for taint in node.taints)


def cable(node, **second):
    set_port(node.machine.root, "mlx5_0")
    set_port(node.machine.root, "mlx5_1", **second)


def lose_a_gpu(node):
    node.gpus.unlist(7)
    node.gpus.take_off_bus(ADDRESSES[7])


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        (lose_a_gpu, "expected 8 GPUs, and found 7"),
        (lambda n: n.gpus.set(0, **link_states(0, [3, 4])), "expected 18 NVLinks up, and found 16"),
        (lambda n: n.gpus.set_all(pcie_width=4), "expected a PCIe link of x16, and found x4"),
        (lambda n: cable(n, gigabits=200), "of 400 Gb/s, and found 1; mlx5_1/1 is at 200 Gb/s"),
        (lambda n: cable(n, active=False), "and found 1; mlx5_1/1 is down"),
    ],
)
def test_a_node_that_falls_short_from_birth_has_a_fault(node, flaw, words):
    cable(node)
    flaw(node)
    deliver(node, expect__models={"H100": EXPECT})
    node.wait(lambda: words in node.condition("NodeAnomaly").get("message", ""), words)
    assert (node.tainted, is_held(node)) == (True, True)


def test_one_with_no_adapter_at_all_has_one_until_that_is_no_longer_expected(node, in_pod):
    deliver(node, expect__ports=8).wait_isolated("NodeBroken")
    assert "fails expected_ports" in in_pod("doctor").stdout
    node.agent.kill()
    node.start(config=quick(mode="isolate", network__interval="100ms")).wait_in_service()


@pytest.mark.real
def test_a_clock_that_is_set_back_does_not_stall_a_burn_in(node):
    taint = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    node.cluster.patch(node.path, {"spec": {"taints": [taint]}})
    cable(node, active=False)
    settings = {"validate__startup_taint": STARTUP_TAINT, "validate__burn_in": True}
    config = quick(boot_grace="365d", expect__ports=2, network__interval="100ms", **settings)
    node.launch(afflicted.command(node, config=config))
    node.wait(lambda: node.events("BurnIn"))
    afflicted.step_clock(node, -8 * 3600)
    node.wait_logged("The clock was stepped")
    assert is_held(node)
    cable(node)
    node.wait(lambda: not is_held(node))
    assert len(node.events("BurnIn")) == 1


def test_healthy_machines_of_other_kinds_pass(node):
    node.gpus.slice(0, 0)
    node.gpus.set(1, **link_states(0, [0]))
    node.gpus.unlist(7)
    node.gpus.bind(ADDRESSES[7], "vfio-pci")
    models = {"NVIDIA H100": {"ports": 0}, "H10": {"gpus": 16}, "A100": {"gpus": 16}}
    deliver(node, expect=EXPECT | {"models": models})
    node.wait(lambda: not is_held(node))
    node.gpus.set(2, pcie_width=8)  # An idle link may narrow.
    node.wait_polls(8)
    assert (node.status()["failing"], node.tainted) == ([], False)


def test_a_typo_cannot_take_out_the_fleet(new_node):
    first, second = (new_node().with_gpus() for _ in range(2))
    config = quick(mode="isolate", expect__gpus=9, fleet__max_isolated=1)
    first.start(config=config).wait_isolated("NodeBroken")
    second.start(config=config).wait(lambda: second.events("IsolationWithheld"))
    assert not second.tainted


def test_the_command_prints_what_a_good_node_passes_and_refuses_a_bad_one(node, in_pod):
    cable(node)
    set_port(node.machine.root, "mlx5_storage", gigabits=100)
    node.start().wait_seeing()
    block = yaml.safe_load(in_pod("expect").stdout)
    assert block == in_pod("expect", "--json").json()
    assert block == {"expect": {"models": {"NVIDIA H100 80GB HBM3": EXPECT}}}
    node.agent.kill()
    deliver(node, **block).wait(lambda: not is_held(node))
    assert "held to: gpus 8, nvlinks 18" in in_pod("doctor").stdout
    node.gpus.set(3, pcie_width=8)
    assert f"GPU {ADDRESSES[3]} has 8 PCIe lanes, and another has 16" in in_pod("expect").stderr
    node.log(driver.xid(79))
    node.wait_isolated()
    assert "not well" in in_pod("expect").stderr


def test_a_model_is_matched_by_whole_words_and_the_longest_wins():
    models = {"A10": {"gpus": 1}, "a100": {"gpus": 4}, "A100 SXM4": {"nvlinks": 12}}
    expect = Expect(gpus=8, models=models)
    names = "NVIDIA A10", "NVIDIA A100 80GB PCIe", "NVIDIA A100-SXM4-80GB", "NVIDIA L4"
    found = [(expect.of(name).gpus, expect.of(name).nvlinks) for name in names]
    assert found == [(1, 0), (4, 0), (8, 12), (8, 0)]


@pytest.fixture
def burn_in(node):
    """Its site check counts its runs, waits while `hold` exists, and exits as `exit` says."""
    here = node.directory
    (here / "exit").write_text("0")
    script = f"cd {here}; echo >> runs; while [ -e hold ]; do sleep 0.05; done; exit $(cat exit)"
    node.runs = lambda: len((here / "runs").read_text()) if (here / "runs").exists() else 0
    check = {"name": "nccl", "command": ["sh", "-c", script]}
    return {"validate__burn_in": True, "validate__checks": [check]}


def state_in_fleet(operator, node):
    (shown,) = operator("fleet", "--json", "-l", f"kubernetes.io/hostname={node.name}").json()[
        "nodes"
    ]
    return shown["state"], shown["burn_in"]


@pytest.mark.real
def test_burn_in_runs_once_for_each_machine_through_a_kill_and_again_for_a_new_card(
    node, burn_in, operator, in_pod
):
    (node.directory / "hold").touch()
    deliver(node, **burn_in).wait(node.runs)
    node.wait(lambda: state_in_fleet(operator, node) == ("burn-in", "Running the tests."))
    assert "validating the node itself" in in_pod("diag").stderr
    node.restart().wait(lambda: node.runs() == 2)
    assert (is_held(node), node.tainted, node.metric("burn_in")) == (True, False, 1)
    (node.directory / "hold").unlink()
    node.wait(lambda: not is_held(node) and node.events("BurnInPassed"))
    assert "nccl passed" in node.events("BurnInPassed")[0]["message"]
    assert (state_in_fleet(operator, node), node.incidents(), node.on_probation) == (
        ("ok", None),
        [],
        False,
    )

    node.agent.kill()
    node.state_file.unlink()
    node.cluster.patch(
        node.path, {"spec": {"taints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]}}
    )
    node.reboot().wait(lambda: not is_held(node))
    assert node.runs() == 2

    (node.directory / "hold").touch()
    node.agent.kill()
    node.gpus.mend(3, uuid="GPU-new")
    node.reboot().wait(lambda: node.runs() == 3)
    assert is_held(node)
    (node.directory / "hold").unlink()
    node.wait(lambda: not is_held(node))


@pytest.mark.real
def test_a_node_that_fails_its_burn_in_keeps_the_taint_and_gets_an_incident(node, burn_in):
    (node.directory / "exit").write_text("1")
    deliver(node, **burn_in).wait_isolated("NodeBroken")
    assert "site check nccl" in node.wait_incident()["faults"][0]
    node.annotate("gpuwarden/clear")
    node.wait_incident(2)
    assert (node.runs(), is_held(node)) == (2, True)
    (node.directory / "exit").write_text("0")
    # Until then the Node may still show the first failure, in the same words.
    node.wait(lambda: "gpuwarden/clear" not in node.get()["metadata"]["annotations"])
    node.settle()
    node.annotate("gpuwarden/repaired")
    node.wait(lambda: node.taints == [])
    assert node.runs() == 3


def test_a_burn_in_that_cannot_run_says_so_and_an_operator_can_waive_it(node, burn_in):
    (node.directory / "exit").write_text("3")
    deliver(node, **burn_in).wait(lambda: node.runs() >= 2)
    assert "The site check nccl" in node.status()["boot_check"]
    assert (is_held(node), node.tainted) == (True, False)
    node.cluster.patch(node.path, {"spec": {"taints": None}})
    node.wait(lambda: not (node.status()["burn_in"] or node.status()["boot_check"]))
    assert node.taints == []


def test_a_machine_that_dies_in_each_burn_in_fails_it(node, burn_in):
    (node.directory / "hold").touch()
    deliver(node, **burn_in)
    for runs in (1, 2, 3):
        node.wait(lambda runs=runs: node.runs() == runs)
        node.wait(lambda: node.machine.boot_id in str(node.saved()["burn_in"]))
        node.reboot()
    node.wait_isolated("NodeBroken")
    assert "keeps restarting" in node.condition("NodeAnomaly")["message"]
    (node.directory / "hold").unlink()


def test_turning_burn_in_on_leaves_a_serving_node_alone(node, burn_in):
    node.start(config=quick(validate__startup_taint=STARTUP_TAINT, **burn_in))
    node.wait(lambda: (node.saved() or {}).get("accepted"))
    node.run_for(3)
    assert (node.taints, node.runs()) == ([], 0)


def test_fleet_points_out_the_odd_one_among_its_like(new_node, operator):
    small = {"node.kubernetes.io/instance-type": "small"}
    nodes = [new_node().with_gpus(count=count) for count in (8, 8, 7, 8)]
    nodes += [new_node(**small).with_gpus(count=1), new_node().with_gpus(count=2)]
    nodes[0].gpus.set(5, vbios="96.00.99")
    nodes[5].gpus.set_all(model="NVIDIA L4")
    for node in nodes:
        node.start(ready=False)
    nodes[0].wait(lambda: all(n["makeup"] for n in operator("fleet", "--json").json()["nodes"]))
    odd = [(o["nodes"], o["trait"]) for o in operator("fleet", "--json").json()["odd_ones"]]
    assert odd == [([nodes[2].name], "gpus"), ([nodes[0].name], "vbios")]
    assert (
        f"{nodes[2].name}: GPU count 7, where most nodes with NVIDIA H100"
        in operator("fleet").stdout
    )
    nodes[1].gpus.install(version="570.1")
    nodes[1].wait(lambda: f"{nodes[1].name}: driver 570.1" in operator("fleet").stdout)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("validate: {burn_in: true}", "burn_in needs startup_taint"),
        ("expect: {port_gbps: 400}", "port_gbps needs ports"),
        ("expect: {models: {H100: {gpu: 8}}}", "Did you mean expect.models.H100.gpus?"),
        ("{expect.gpus: 8, nvml.enabled: false}", "needs nvml.enabled"),
        ("handoff: {to: eks}", "karpenter-aws, karpenter-azure, gke, hyperpod"),
        ("handoff: {to: 'condition:Ready=False'}", "neither the kubelet nor the agent"),
        ("handoff: {to: 'label:alibabacloud.com/node-anomaly=x'}", "a key of your own"),
        ("{handoff.to: gke, incidents.publish: false}", "needs incidents.publish"),
    ],
)
def test_a_config_that_cannot_work_stops_the_start(gpuwarden, tmp_path, config, words):
    (tmp_path / "config.yaml").write_text(config)
    done = gpuwarden(
        "run", f"--config={tmp_path / 'config.yaml'}", "--kmsg=/dev/null", "--kubeconfig=/dev/null"
    )
    assert (done.returncode, words in done.stderr) == (2, True), done.stderr
