"""Finding the driver, and surviving it."""

import platform

import pytest

from agent.polling.holds import LONG_HOLD, held_view, hold_reason
from tests.testbed.driver import GPU
from tests.testbed.gpus import Gpus
from tests.testbed.scripted import Fails

MULTIARCH = f"usr/lib/{platform.machine()}-linux-gnu"


def version(bench):
    return bench.poll().telemetry.nvml.driver_version


@pytest.mark.parametrize(
    ("root", "folder"),
    [("", MULTIARCH), ("run/nvidia/driver", "usr/lib64"), ("home/kubernetes/bin/nvidia", "lib64")],
)
def test_a_driver_that_comes_late_is_found_and_so_is_its_successor(bench, machine, root, folder):
    gpus = Gpus(machine.root, installed=False)
    assert "No driver" in bench.start().poll(5).blind["nvml"]
    assert not bench.isolated
    for wanted in ("570.1", "580.2"):
        gpus.install(root, wanted, folder)
        assert (version(bench), bench.blind) == (wanted, {})


def test_of_two_drivers_the_loaded_one_is_taken(bench, machine):
    gpus = Gpus(machine.root, driver_root="run/nvidia/driver")
    gpus.install("", "535.5")
    (machine.root / "sys/module/nvidia").mkdir(parents=True)
    assert version(bench.start()) == "580.65.06"
    (machine.root / "sys/module/nvidia/version").write_text("535.5\n")
    assert version(bench) == "535.5"


def test_an_absolute_link_is_followed_on_the_host(bench, machine):
    Gpus(machine.root, installed=False).install("", "550.3", "opt/current")
    (machine.root / MULTIARCH).mkdir(parents=True)
    (machine.root / MULTIARCH / "libnvidia-ml.so.1").symlink_to("/opt/current/libnvidia-ml.so.1")
    assert version(bench.start()) == "550.3"


def test_an_unusual_root_can_be_named(bench, machine):
    Gpus(machine.root, driver_root="opt/nvidia")
    assert bench.start().poll().blind
    assert not bench.start("nvml: {driver_root: /opt/nvidia}").poll().blind


@pytest.mark.parametrize("code", [4, 9, 18, 999])
def test_a_driver_that_will_not_start_neither_isolates_nor_clears(bench, gpus, code):
    gpus.set(0, remap_failed=1)
    bench.start().poll()
    gpus.mend()
    gpus.misbehave(init=Fails(code))
    assert bench.poll(6).faults == {GPU: ["row_remap_failed"]}
    assert "does not start" in bench.blind["nvml"]
    assert bench.telemetry.gpus() == {}


def test_a_damaged_library_is_blindness(bench, gpus):
    (gpus.folder / "libnvidia-ml.so.1").write_text("not a library")
    assert (list(bench.start().poll(5).blind), bench.isolated) == (["nvml"], False)


def test_a_gpu_that_the_agent_may_not_open_is_blindness(bench, gpus):
    bench.start().poll()
    gpus.set(0, error=Fails(4))
    assert bench.poll(5).faults == {}
    assert GPU in bench.blind["nvml"]


@pytest.mark.parametrize("trouble", ["hang", "crash", "stuck"])
def test_three_missed_polls_from_a_driver_that_answered_break_the_node(bench, gpus, trouble):
    bench.start().poll()
    gpus.misbehave(**{trouble: 1})
    try:
        assert bench.start("nvml: {timeout: 1500ms}").polls_until(isolated=True) == 3
    finally:
        gpus.misbehave()
    assert (bench.faults, bench.warden.state.reason) == ({None: ["driver_hung"]}, "NodeBroken")
    assert bench.start().polls_until(isolated=False, most=5000)


@pytest.mark.parametrize("since", ["never", "the last boot", "the upgrade"])
def test_a_driver_that_has_not_answered_is_only_blindness(bench, gpus, machine, since):
    if since != "never":
        bench.start().poll()
    if since == "the last boot":
        machine.boot()
    else:
        gpus.install(version="590.1")
    gpus.misbehave(crash=1)
    assert bench.start("boot_grace: 0s").poll(4).faults == {}
    assert "SIGABRT" in bench.blind["nvml"]


@pytest.mark.parametrize(
    ("label", "value", "holds"),
    [
        ("gpu-driver-upgrade-state", "pod-restart-required", True),
        ("gpu-driver-upgrade-state", "upgrade-required", False),
        ("gpu-driver-upgrade-state", "upgrade-done", False),
        ("gpu.deploy.client", "paused-for-driver-upgrade", True),
        ("gpu.deploy.client", "true", False),
        ("mig.config.state", "pending", True),
        ("mig.config.state", "success", False),
    ],
)
def test_which_labels_hold_the_probes(label, value, holds):
    assert bool(hold_reason({f"nvidia.com/{label}": value})) == holds


def test_a_long_hold_is_blindness():
    assert [held_view("a=b", s).vision for s in (LONG_HOLD - 1, LONG_HOLD)] == ["held", "blind"]
