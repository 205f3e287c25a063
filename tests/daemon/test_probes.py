"""The running agent with its probes, on a real API server."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from tests.testbed import dcgm, driver
from tests.testbed.gpus import LOST, link_states
from tests.testbed.ports import set_port
from tests.testbed.processes import is_running, wait_until

FAST = "nvml: {interval: 50ms}\ndcgm: {interval: 50ms}\nnetwork: {interval: 50ms}\n"
RARE = "nvml: {interval: 1h}"
CLIENTS = "nvidia.com/gpu.deploy.client"


@pytest.fixture
def node(new_node):
    with_gpus = new_node().with_gpus()
    yield with_gpus
    with_gpus.gpus.misbehave()


def label(node, key, value):
    node.cluster.patch(node.path, {"metadata": {"labels": {key: value}}})


def open_devices(pids):
    found = []
    for link in (link for pid in pids for link in Path(f"/proc/{pid}").glob("fd/*")):
        with suppress(OSError):
            found.append(link.readlink().name)
    return [name for name in found if name.startswith("nvidia")]


def test_a_fault_that_prints_nothing_isolates_and_its_end_returns_the_node(node):
    node.start(config=FAST).wait_seeing()
    node.gpus.set(0, **link_states(0, [7]))
    node.wait_isolated()
    assert node.tainted
    assert node.condition("NodeAnomaly")["message"] == (
        f"GPU {driver.GPU} ({driver.UUID}): Failed check nvlink_down (NVLink 7 went down). "
        "Next step: drain the node and reset the GPU."
    )
    assert node.metric("check_failing", check="nvlink_down", device=driver.GPU) == 1
    assert node.status()["failing"] == [
        {"source": "nvml", "check": "nvlink_down", "pci": driver.GPU}
    ]
    writes = node.metric("api_requests_total", operation="patch_node")
    node.wait_polls(10)
    assert node.metric("api_requests_total", operation="patch_node") == writes > 0
    node.gpus.mend()
    node.wait_in_service()
    assert (node.tainted, node.metric("check_failing")) == (False, 0)


@pytest.mark.real
def test_the_libraries_are_only_in_the_probes_which_live_on(node):
    engine = dcgm.Engine(node.directory)
    node.start(config=FAST, env=engine.environment).wait_seeing()
    probes = node.children()
    node.wait_polls(5)
    assert (len(probes), node.children()) == (2, probes)
    maps = [Path(f"/proc/{pid}/maps").read_text() for pid in (node.agent.pid, *probes)]
    loaded = [("libnvidia-ml" in text) + ("libdcgm" in text) for text in maps]
    assert loaded == [0, 1, 1]


@pytest.mark.real
@pytest.mark.parametrize("leak", [None, 1])
def test_no_gpu_is_held_open_between_polls(node, leak):
    node.gpus.misbehave(leak=leak)
    node.start(config=RARE).wait_seeing()
    assert (len(node.children()), open_devices(node.children())) == (0 if leak else 1, [])


@pytest.mark.real
def test_a_hang_delays_no_xid_scrape_or_health_check(node):
    node.gpus.misbehave(hang=1)
    node.start(config="nvml: {timeout: 1h}")
    (probe,) = node.wait(node.children)
    node.log(driver.xid(79))
    node.wait_isolated()
    assert [node.http(route).status for route in ("/healthz", "/metrics", "/status")] == [200] * 3
    assert (node.polls(), node.children()) == (0, [probe])
    # It has not been seen to work, so nothing says that it does.
    assert node.condition("GPUMonitorBlind") == {}
    assert is_running(probe)
    node.agent.kill()
    wait_until(lambda: not is_running(probe), "the probe to end")


@pytest.mark.real
def test_no_second_probe_starts_while_one_is_stuck_even_after_a_restart(node):
    config = "nvml: {interval: 50ms, timeout: 2s}\nchecks: {driver_hung: {limit: 3}}"
    node.start(config=config).wait_seeing()
    node.gpus.misbehave(stuck=1)
    node.wait_isolated("NodeBroken")
    node.wait_blind("stuck")
    node.wait_logged("driver_hung")
    node.agent.kill()
    node.start(config=config).wait_polls(3)
    assert (node.children(), node.tainted, node.http("/healthz").status) == ([], True, 200)
    node.gpus.misbehave()
    node.wait_in_service()
    node.wait_seeing()


@pytest.mark.real
def test_a_short_stall_is_blindness_and_the_agent_stays_live_and_ready(node):
    node.start(config="nvml: {interval: 50ms, timeout: 2s}").wait_seeing()
    node.gpus.misbehave(stuck=1)
    node.wait_blind("stuck")
    node.wait_polls(10)
    assert [node.http(route).status for route in ("/healthz", "/readyz")] == [200, 200]
    assert (node.status()["faults"], node.tainted) == ([], False)
    node.gpus.misbehave()
    node.wait_seeing()


@pytest.mark.real
def test_a_probe_that_someone_kills_is_replaced_and_is_no_fault(node):
    node.start(config=f"{FAST}checks: {{driver_hung: {{polls: 1}}}}").wait_seeing()
    for _ in range(3):
        os.kill(node.wait(node.children)[0], signal.SIGKILL)
        node.wait_polls(2)
    node.wait_seeing()
    assert "driver_hung" not in node.agent.output


@pytest.mark.parametrize("trouble", ["a fault", "lost records"])
def test_trouble_in_the_kernel_log_polls_at_once(node, trouble):
    node.log("first")
    node.start(config=RARE).wait_seeing()
    node.gpus.set(1, recovery_action=1)
    if trouble == "lost records":
        node.machine.sequence += 100
    node.log(driver.xid(94) if trouble == "a fault" else "after the gap")
    node.wait_isolated()
    assert [fault["pci"] for fault in node.status()["faults"]] == [driver.OTHER_GPU]


@pytest.mark.parametrize(
    ("key", "value"),
    [("nvidia.com/gpu-driver-upgrade-state", "drain-required"), (CLIENTS, "false")],
)
def test_the_probe_lets_go_during_an_upgrade_or_a_reset_and_the_log_is_still_read(node, key, value):
    node.start(config=f"{FAST}boot_grace: 0s").wait_seeing()
    label(node, key, value)
    node.wait(lambda: node.status()["sources"]["nvml"]["state"] == "held")
    node.gpus.set(1, error=LOST)
    node.log(driver.xid(48))
    node.wait_isolated()
    assert (node.children(), len(node.status()["faults"])) == ([], 1)
    assert node.verdict("GPUMonitorBlind")[0] == "False"
    label(node, key, None)
    node.wait(lambda: len(node.status()["faults"]) == 2)


def test_each_blind_source_is_named_and_the_node_stays_in_service(node):
    engine = dcgm.Engine(node.directory)
    engine.set(down=1)
    node.gpus.uninstall()
    mended = node.directory / "mended"
    command = ["sh", "-c", f"test -e {mended} || exit 3"]
    plugins = json.dumps([{"name": "fans", "command": command, "interval": "50ms"}])
    node.start(config=f"{FAST}plugins: {plugins}", env=engine.environment)
    for text in ("NVML: No driver", f"DCGM: {dcgm.ADDRESS}", "Plugin fans: it exited"):
        node.wait_blind(text)
    assert (node.metric("monitor_blind"), node.tainted, node.http("/readyz").status) == (
        1,
        False,
        200,
    )
    node.gpus.install(version="590.1")
    engine.set(down=None)
    mended.touch()
    node.wait_seeing()
    assert node.metric("source_up") == 4


def test_status_says_when_the_dcgm_watches_are_not_running(node):
    node.start().wait_seeing()
    status = node.status()
    assert "dcgm.address" in status["sources"]["dcgm"]["problem"]
    assert [gpu["answers"] for gpu in status["gpus"]] == [True] * 8


def test_a_check_that_only_records_makes_one_warning(node):
    set_port(node.machine.root, "mlx5_0")
    node.start(config=FAST).wait_polls(1, "network")
    set_port(node.machine.root, "mlx5_0", active=False)
    node.wait(lambda: node.events("HealthCheckFailed"))
    node.wait_polls(10, "network")
    (event,) = node.events()
    assert (event["type"], event["count"], node.tainted) == ("Warning", 1, False)
    assert "mlx5_0/1" in event["message"]


def test_a_broken_gpu_is_not_learnt_as_normal_when_the_state_file_is_lost(node):
    node.start(config=FAST).wait_polls(1)
    node.gpus.set(0, uncorrected=1, **link_states(0, [7]))
    node.wait(lambda: "nvlink_down" in node.condition("NodeAnomaly").get("message", ""))
    node.agent.terminate()
    node.state_file.unlink()
    node.start(config=FAST).wait_polls(10)
    assert [failing["check"] for failing in node.status()["failing"]] == [
        "nvlink_down",
        "uncorrectable_ecc",
    ]
