import os
import pty
import subprocess

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.cluster import STRATEGIC
from tests.testbed.healing import quick
from tests.testbed.node import GPUWARDEN, environment
from tests.testbed.pod_resources import PodResources


def command_in(text):
    return text.partition("\nNext ")[2].splitlines()[1].strip()


def test_status_in_the_pod_tells_gpus_fault_step_and_history(node, cluster, in_pod):
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    with PodResources(node.with_gpus().machine.root) as devices:
        devices.give(pod, driver.UUID)
        node.start(config=quick(drain__notice="1h")).wait_seeing()
        assert f"{node.name}: in service (mode heal)" in in_pod("status").stdout
        node.log(driver.xid(48))
        node.wait(lambda: node.status()["gpus"][0]["pods"] and node.status()["healing"])
        text, status = in_pod("status").stdout, in_pod("status", "--json").json()
    (faulty,) = [line for line in text.splitlines() if "faulty" in line]
    assert (driver.GPU in faulty, f"default/job-{node.name}" in faulty) == (True, True)
    assert text.count(" ok") == 7
    assert text.splitlines()[1].startswith(f"Fault       GPU {driver.GPU}: Xid 48")
    assert text.splitlines()[2].startswith("Healing     notice, for")
    assert text.splitlines()[3].startswith("Next        Nothing to do.")
    assert text.count(driver.UUID) == 1
    assert "ago" in text.partition("History")[2].partition("GPUCardBroken: GPU")[0]
    assert [entry["reason"] for entry in status["timeline"]] == ["GPUCardBroken", "HealingNotice"]


@pytest.mark.real
def test_status_from_a_laptop_needs_no_agent(node, operator):
    node.with_gpus().start().wait_seeing()
    node.wait(lambda: node.status()["gpus"])
    node.log(driver.xid(79))
    node.wait_isolated()
    node.wait(lambda: node.events("GPUCardBroken"))
    node.agent.terminate()
    text, status = (
        operator("status", node.name).stdout,
        operator("status", node.name, "--json").json(),
    )
    assert text.startswith(f"{node.name}: isolated for")
    assert "Next        Reboot the node. Then" in text
    assert (command_in(text), text.count(driver.UUID)) == (f"gpuwarden repaired {node.name}", 1)
    assert (status["faults"][0]["code"], status["step"], status["isolated"]) == (
        79,
        "waiting",
        True,
    )
    assert [entry["reason"] for entry in status["timeline"]] == ["GPUCardBroken"]


@pytest.mark.real
def test_fleet_tells_each_kind_of_node_apart_worst_last(new_node, cluster, operator):
    kinds = "ok", "unwatched", "silent", "blind", "maintenance", "isolated", "failed"
    nodes = {kind: new_node(pool="fleet") for kind in kinds}
    for kind in set(kinds) - {"unwatched"}:
        nodes[kind].start(config=quick() if kind == "failed" else "").wait_seeing()
    nodes["silent"].agent.terminate()
    long_ago = {"type": "NodeAnomaly", "lastHeartbeatTime": "2020-01-01T00:00:00Z"}
    cluster.patch(
        f"{nodes['silent'].path}/status", {"status": {"conditions": [long_ago]}}, STRATEGIC
    )
    nodes["blind"].machine.kmsg.unlink()
    nodes["maintenance"].annotate("gpuwarden/maintenance", "new \x1b[2J cables")
    nodes["isolated"].log(driver.xid(79))
    nodes["failed"].log(driver.xid(54))
    nodes["blind"].wait_blind()
    nodes["maintenance"].wait_isolated("NodeMaintenance")
    nodes["isolated"].wait_isolated()
    nodes["failed"].wait_failed("")
    cluster.create("/api/v1/nodes", {"metadata": {"name": "cpu-only", "labels": {"pool": "fleet"}}})

    listed = operator("fleet", "--json", "-l", "pool=fleet").json()
    assert [(n["node"], n["state"]) for n in listed["nodes"]] == [(nodes[k].name, k) for k in kinds]
    failed = listed["nodes"][-1]
    assert ("Xid 54" in failed["message"], failed["step"]) == (True, "failed")
    assert "have a person inspect" in failed["waiting_for"]
    assert failed["since"] == nodes["failed"].status()["isolated_since"]
    text = operator("fleet", "-l", "pool=fleet").stdout
    assert "\x1b" not in text
    assert "Maintenance: new \\x1b[2J cables" in text
    assert "Its agent was last heard from" in text
    assert "GPU nodes: 1 ok, 1 unwatched, 1 silent, 1 blind, 1 maintenance, 1 isolated," in text

    assert "Next" not in operator("status", nodes["ok"].name).stdout
    for kind, command in {
        "unwatched": "kubectl get pods -A --field-selector spec.nodeName={}",
        "silent": "kubectl get pods -A --field-selector spec.nodeName={}",
        "blind": "kubectl -n NAMESPACE exec POD -- gpuwarden doctor",
        "maintenance": "gpuwarden maintenance {} --end",
        "failed": "gpuwarden repaired {}",
    }.items():
        name = nodes[kind].name
        assert command_in(operator("status", name).stdout) == command.format(name)


def test_status_in_the_pod_sends_a_blind_agent_to_doctor_and_an_observer_to_cordon(node, in_pod):
    node.start("--mode=observe").log(driver.xid(79))
    node.wait(lambda: node.status()["isolated"])
    assert command_in(in_pod("status").stdout) == f"kubectl cordon {node.name}"
    node.annotate("gpuwarden/clear", "now")
    node.machine.kmsg.unlink()
    node.wait(lambda: node.status()["kernel_log"]["problem"] and not node.status()["isolated"])
    assert command_in(in_pod("status").stdout) == "gpuwarden doctor"


@pytest.mark.real
@pytest.mark.parametrize(("variables", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal_unless_it_is_unwanted(node, cluster, variables, coloured):
    ours, theirs = pty.openpty()
    env = environment(KUBECONFIG=str(cluster.kubeconfig), TERM="xterm", NO_COLOR="") | variables
    subprocess.run([GPUWARDEN, "status", node.name], stdout=theirs, env=env, check=True)
    shown = os.read(ours, 4096)
    os.close(ours), os.close(theirs)
    assert (b"unwatched" in shown, b"\x1b[" in shown) == (True, coloured)


@pytest.mark.real
def test_a_list_of_kubeconfigs_is_not_called_a_missing_file(cluster, gpuwarden, tmp_path):
    files = f"{tmp_path / 'absent'}:{cluster.kubeconfig}"
    done = gpuwarden("fleet", "--context=none", env={"KUBECONFIG": files})
    assert (done.returncode, "no such file" in done.stderr) == (2, False)


@pytest.mark.real
@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["status", "nobody"], "no Node named 'nobody'"),
        (["status", "../pods"], "cannot be the name of a Node"),
        (["status", "--listen=127.0.0.1:1"], "gpuwarden status NODE"),
        (["fleet", "--context=none"], "kubectl config get-contexts"),
        (["--context", "prod", "fleet"], "command comes first"),
        (["doctor", "gpu-a"], "'gpuwarden status gpu-a' names that pod"),
        (["fleet", "-l", "a b"], "400"),
        (["clear"], "Missing argument 'NODE...'"),
        (["maintenance", "x", "--why", "--rolling"], "looks like a flag"),
        (["maintenance", "x", "--why=cables", "--end"], "only one of --why"),
        (["status", "nobody", "--wait=1"], "See 'gpuwarden status --help'"),
        (["stats"], "Choose from: check, fleet, status"),
        (["fleet", "-n=Gpus"], "'Gpus' cannot be the name"),
        (["clear", "x", "--wait=soon"], "not a number of seconds"),
        (["pause"], "--fleet"),
    ],
)
def test_a_mistake_gets_one_clear_line(operator, arguments, said):
    done = operator(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert said in done.stderr
