import os
import re
import shutil
import subprocess

import pytest

from tests.testbed import driver, ports
from tests.testbed.bmc import Bmc
from tests.testbed.gpus import ADDRESSES, LOST, link_states
from tests.testbed.node import GPUWARDEN, environment
from tests.testbed.processes import AS_ROOT, free_port
from tests.testbed.tools import Tools

QUICK = {f"GPUWARDEN_{source}_INTERVAL": "10ms" for source in ("NVML", "NETWORK", "BMC")}


@pytest.fixture
def check(machine, gpus, gpuwarden):
    def run(*flags, **variables):
        where = f"--kmsg={machine.kmsg}", f"--host-root={machine.root}"
        where += f"--state-dir={machine.directory}/state", f"--listen=127.0.0.1:{free_port()}"
        path = f"{machine.directory}/bin:{os.environ['PATH']}"
        return gpuwarden("check", *where, *flags, env=QUICK | {"PATH": path} | variables)

    return run


def grades(done):
    return {(row["source"], row["result"]) for row in done.json()["checks"]}


def verdict(done):
    return done.returncode, done.json()["verdict"]


def test_a_healthy_server_is_ok_and_nothing_is_left_on_it(machine, check):
    Bmc(machine)
    ports.set_port(machine.root, "mlx5_0")
    ports.set_port(machine.root, "mlx5_1", active=False)
    done = check()
    # On a slow machine it says which source it is waiting for.
    assert (done.returncode, re.sub(r"Waiting for .*\n", "", done.stderr)) == (0, "")
    assert done.stdout.splitlines() == [
        "OK: this machine is fit for service.",
        "",
        f"ok        Kernel log  Read from {machine.kmsg}.",
        "ok        NVML        8 x NVIDIA H100 80GB HBM3.",
        "skipped   DCGM        The health watches are not running: dcgm.address is not set.",
        "ok        Network     1 of 2 ports are active.",
        "ok        BMC         Fans and power supplies.",
    ]
    assert not (machine.directory / "state").exists()


def test_a_failed_row_remap_is_out_with_what_to_do(gpus, check):
    gpus.set(3, remap_failed=1)
    done = check()
    assert (done.returncode, done.stdout.split()[0]) == (1, "OUT:")
    assert re.search(f"fault     NVML        GPU {ADDRESSES[3]}.*row_remap_failed", done.stdout)
    assert "Next step: " in done.stdout


@pytest.mark.parametrize(
    ("lines", "ago", "values", "expected"),
    [
        ([driver.xid(48)], 60, {}, (1, "out")),
        ([driver.xid(48)], 7200, {}, (0, "ok")),
        ([driver.xid(48)], 7200, {"uncorrected": 2}, (1, "out")),
        ([driver.xid(48), driver.advice(1), driver.advice(0)], 60, {}, (0, "ok")),
        ([driver.xid(79)], 7200, {}, (1, "out")),
        ([driver.xid(31, pid=7)], 60, {}, (0, "ok")),
    ],
)
def test_an_xid_counts_unless_a_reset_has_cured_it(
    machine, gpus, check, lines, ago, values, expected
):
    machine.log(*lines, ago=ago)
    gpus.set(0, **values)
    assert verdict(check("--json")) == expected


def test_a_failed_fan_and_a_pending_remap_degrade(machine, gpus, check):
    Bmc(machine).change("ok  |  7.1 | 7320 RPM", "lcr |  7.1 | 200 RPM")
    gpus.set(0, remap_pending=1)
    done = check("--json")
    assert verdict(done) == (0, "degraded")
    assert {("bmc", "degraded"), ("nvml", "degraded")} <= grades(done)


def test_fans_that_do_not_turn_and_may_be_empty_headers_are_named(machine, check):
    Bmc(machine, "supermicro")
    done = check("--json")
    assert verdict(done) == (0, "ok")
    assert "empty headers or dead fans: FAN4, SYS_FAN1." in done.stdout


@pytest.mark.parametrize(("switched_off", "code"), [(False, 1), (True, 0)])
def test_a_port_that_died_before_the_check_is_seen(machine, check, switched_off, code):
    dead = {"active": False, "words": 10**10, "roce": True, "switched_off": switched_off}
    ports.set_port(machine.root, "mlx5_0", **dead)
    assert check().returncode == code


def test_links_that_one_gpu_or_a_whole_board_lacks_are_seen_with_no_past(gpus, check):
    gpus.set_all(**link_states(0, range(6)))
    done = check("--json")
    assert (verdict(done), "nvlink_never_up" in done.stdout) == ((0, "degraded"), True)
    gpus.set(3, **link_states(0))
    assert (verdict(done := check("--json")), "nvlink_down" in done.stdout) == ((1, "out"), True)
    gpus.slice(3, 1)
    assert verdict(check("--json")) == (0, "ok")


def test_a_card_that_has_left_the_bus_is_seen_with_no_past(gpus, check):
    gpus.unlist(5)
    gpus.take_off_bus(ADDRESSES[5])
    done = check("--json")
    assert (verdict(done), "it has 7 GPUs" in done.stdout) == ((0, "degraded"), True)


@pytest.mark.parametrize(
    ("model", "expected"), [("NVIDIA H100 80GB HBM3", "degraded"), ("NVIDIA L4", "ok")]
)
def test_a_narrow_idle_link_is_named_and_degrades_a_card_that_never_narrows(
    gpus, check, model, expected
):
    gpus.set_all(model=model)
    gpus.set(2, pcie_width=8)
    done = check("--json")
    assert verdict(done) == (0, expected)
    assert re.search(f"{ADDRESSES[2]}.*x8", done.stdout)


def test_a_threshold_counts_only_if_it_lasts(machine, check):
    once, always = f"mkdir {machine.directory}/once && exit 1; exit 0", "exit 1"
    for script, code in ((once, 0), (always, 1)):
        plugin = f"{{name: disk, tier: isolate, interval: 10ms, command: [sh, -c, '{script}']}}"
        (config := machine.directory / "config.yaml").write_text(f"plugins: [{plugin}]")
        assert check(f"--config={config}").returncode == code


def test_what_fails_just_after_a_boot_is_neither_good_nor_bad(machine, gpus, check):
    machine.boot(uptime=30)
    assert verdict(check("--json")) == (0, "ok")
    gpus.set(0, fabric_state=2)
    assert verdict(check("--json")) == (2, "unknown")
    machine.boot()
    assert verdict(check("--json")) == (1, "out")


@pytest.mark.parametrize("trouble", ["hang", "stuck", "crash"])
def test_a_driver_that_does_not_answer_ends_it_with_cannot_tell(machine, gpus, check, trouble):
    gpus.misbehave(**{trouble: 1})
    try:
        done = check("--json", GPUWARDEN_NVML_TIMEOUT="1s")
    finally:
        gpus.misbehave()
    assert (verdict(done), ("nvml", "unknown") in grades(done)) == ((2, "unknown"), True)


def test_a_lost_gpu_that_keeps_nvml_from_starting_is_out(gpus, check):
    gpus.misbehave(init=LOST)
    assert verdict(check("--json")) == (1, "out")


def test_a_fatal_xid_outranks_a_source_that_is_blind(machine, gpus, check):
    gpus.uninstall()
    assert verdict(check("--json")) == (2, "unknown")
    machine.log(driver.xid(79))
    assert verdict(check("--json")) == (1, "out")


def test_without_root_it_says_what_it_missed(machine, gpus):
    bmc = Bmc(machine)
    for path in (machine.kmsg, machine.root / "dev/ipmi0"):
        path.chmod(0)
    powerless = *AS_ROOT, shutil.which("setpriv"), "--bounding-set=-all", "--inh-caps=-all"
    command = GPUWARDEN, "check", f"--kmsg={machine.kmsg}", f"--host-root={machine.root}"
    env = environment(PATH=f"{bmc.programs}:{os.environ['PATH']}", **QUICK)
    env["GPUWARDEN_LISTEN"] = f"127.0.0.1:{free_port()}"
    done = subprocess.run(
        [*powerless, *command], env=env, capture_output=True, text=True, check=False
    )
    rows = [line for line in done.stdout.splitlines() if line.startswith("unknown")]
    assert (done.returncode, ["root" in row for row in rows]) == (2, [True, True]), done
    assert "ok        NVML" in done.stdout


def test_load_tests_the_idle_gpus_and_the_ports_with_progress(machine, gpus, check):
    gpus.with_cuda()
    tools = Tools(machine)
    ports.set_port(machine.root, "mlx5_0")
    for index in range(2, 8):
        gpus.set(index, pid=100 + index)
    done = check("--load", "--json")
    assert (verdict(done), gpus.cuda_calls(), len(tools.loopbacks)) == ((0, "ok"), [0, 1], 1)
    assert "6 in use" in done.json()["checks"][-1]["message"]
    assert f"CUDA test of GPU {ADDRESSES[1]}, 2 of 2.\nRDMA loopback on mlx5_0/1." in done.stderr


def test_load_has_three_more_results(gpus, check):
    assert verdict(check("--load", "--json")) == (2, "unknown")
    gpus.with_cuda()
    for index in range(2, 8):
        gpus.set(index, pid=100 + index)
    gpus.set_cuda(0, host_speed=5)
    assert verdict(check("--load", "--json")) == (0, "degraded")
    gpus.set_cuda(0, stuck_bit=1)
    done = check("--load", "--json")
    assert (verdict(done), ("load", "fault") in grades(done)) == ((1, "out"), True)
    gpus.set_all(pid=7)
    assert verdict(check("--load", "--json")) == (2, "unknown")


@pytest.mark.real
def test_in_the_agents_pod_it_asks_the_agent_or_previews_a_config(new_node, gpuwarden):
    node = new_node().with_gpus().start()
    node.wait(lambda: node.status()["verdict"] == "ok")

    def check(*flags):
        return gpuwarden("check", "--json", *flags, env=node.pod_environment())

    node.log(driver.xid(43))
    assert (verdict(done := check()), done.json()["from_agent"]) == ((0, "ok"), True)
    (values := node.directory / "values.yaml").write_text("xids: {43: {tier: isolate}}")
    assert (verdict(check(f"--config={values}")), node.tainted) == ((1, "out"), False)
    assert "gpuwarden maintenance" in check("--load").stderr
    node.annotate("gpuwarden/maintenance", "new cables")
    node.wait_isolated("NodeMaintenance")
    assert (verdict(done := check()), "new cables" in done.stdout) == ((1, "out"), True)
