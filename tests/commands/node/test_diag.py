import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from tests.testbed import dcgm, driver, kubelet
from tests.testbed.gpus import UUIDS
from tests.testbed.node import GPUWARDEN, environment
from tests.testbed.pod_resources import PodResources
from tests.testbed.processes import Process, is_running, wait_until
from tests.testbed.tools import diag_output, diag_report, narrow_link


@pytest.fixture
def node(new_node):
    node = new_node().with_gpus()
    return node.start(env=dcgm.Engine(node.directory).environment)


def test_pass_fail_and_could_not_run_each_have_their_exit_code(node, in_pod):
    done = in_pod("diag")
    assert (done.returncode, done.stdout) == (0, "Pass: dcgmi diag passed at level 1.\n")
    node.tools.diag_says(diag_output(failing=dcgm.Engine.number(0)), 226)
    done = in_pod("diag", "--json")
    assert (done.returncode, done.json()["failed_gpus"]) == (1, [driver.GPU])
    node.tools.diag_says("Segmentation fault", 139)
    done = in_pod("diag", "--json")
    assert (done.returncode, done.json()["result"], node.tainted) == (2, "could not run", False)


def test_it_spares_the_gpus_that_pods_hold_and_none_is_no_pass(node, cluster, in_pod):
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    with PodResources(node.machine.root) as devices:
        devices.give(pod, *UUIDS[:6])
        assert "leaving out GPUs: 6 in use" in in_pod("diag").stdout
        devices.give(pod, *UUIDS)
        assert in_pod("diag").returncode == 2
    assert node.tools.diags == [f"diag --host {dcgm.ADDRESS} -r 1 -j -i 0,1 -t 300"]


def test_it_judges_a_narrow_link_by_what_the_agent_has_seen_of_that_card(node, in_pod):
    number = dcgm.Engine.number(0)
    node.tools.diag_says(diag_report(pcie={number: narrow_link(number, 8)}), 226)
    node.wait(lambda: node.state_file.exists() and "own_width" in node.state_file.read_text())
    node.gpus.set(0, pcie_width=8)
    assert in_pod("diag").returncode == 1


def test_a_long_one_needs_a_node_that_is_out_of_service(node, in_pod):
    assert ("maintenance" in in_pod("diag", "--level=3").stderr, node.tools.diags) == (True, [])
    node.annotate("gpuwarden/maintenance")
    node.wait_isolated("NodeMaintenance")
    assert in_pod("diag", "--level=3").returncode == 0


def is_reading_a_child(command):
    with suppress(FileNotFoundError):
        descriptors = Path(f"/proc/{command.pid}/fd").iterdir()
        return any("eventpoll" in str(descriptor.readlink()) for descriptor in descriptors)


@pytest.mark.real
def test_a_closed_terminal_stops_the_test_in_the_engine(node):
    (node.tools.folder / "hang-diag").touch()
    env = environment(**node.pod_environment())
    command = Process([GPUWARDEN, "diag"], node.directory / "diag.log", env=env)
    command.wait_until(lambda: node.tools.diags, "dcgmi has started")
    command.wait_until(lambda: is_reading_a_child(command), "the start of dcgmi has returned")
    command.signal(signal.SIGHUP)
    wait_until(lambda: command.exit_code == 130, "it ends")
    assert (node.tools.folder / "stopped").exists()


def test_an_interrupt_stops_a_program_whose_start_had_not_returned():
    script = """
import os, signal, subprocess
from agent.commands.node import load
load.stop_with_the_terminal()
quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
print(subprocess.Popen(["sleep", "120"], start_new_session=True, **quiet).pid, flush=True)
os.kill(os.getpid(), signal.SIGHUP)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=False)
    wait_until(lambda: not is_running(int(done.stdout)), "it has ended")
