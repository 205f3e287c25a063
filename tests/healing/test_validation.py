import json

import pytest

from tests.testbed import dcgm, driver
from tests.testbed.cluster import STARTUP_TAINT
from tests.testbed.gpus import LOST, UUIDS
from tests.testbed.healing import quick
from tests.testbed.pod_resources import PodResources
from tests.testbed.tools import diag_error, diag_output, diag_report, narrow_link


def start(node, with_dcgm=True, **config):
    env = dcgm.Engine(node.directory).environment if with_dcgm else {}
    node.start(config=quick(**config), env=env).wait_seeing()


def isolated(node):
    node.gpus.set(0, recovery_action=1)
    start(node, mode="isolate")
    node.log(driver.xid(48), driver.advice(1))
    node.settle()

    # An operator's word covers only what the summary shows, which the message need not tell.
    def causes_shown():
        summary = json.loads(node.get()["metadata"]["annotations"]["gpuwarden/state"])
        return sum(len(fault["causes"]) for fault in summary["ledger"]["faults"])

    node.wait(lambda: causes_shown() == 3, "the Node shows the check and both lines")


@pytest.mark.parametrize("repair", ["reboot", "reset", "card swap", "annotation"])
def test_in_mode_isolate_someone_elses_repair_is_validated(node, repair):
    isolated(node)
    if repair in ("reboot", "annotation"):
        node.gpus.set(0, recovery_action=None)
        node.reboot() if repair == "reboot" else node.annotate("gpuwarden/repaired")
    else:
        node.gpus.mend(
            0, **({"uuid": "GPU-new", "recovery_action": None} if "swap" in repair else {})
        )
    node.wait_healed()
    assert "dcgmi diag passed at level 3" in node.condition("FaultHealing")["message"]
    assert node.tools.diags == [f"diag --host {dcgm.ADDRESS} -r 3 -j -i 0,1,2,3,4,5,6,7 -t 3600"]
    assert (node.tools.smi_calls, node.tools.reboots, node.slots()) == ([], [], [])


def test_a_repair_that_was_not_made_fails(node):
    isolated(node)
    node.annotate("gpuwarden/repaired")
    node.wait_failed("Validation failed")
    assert (node.tainted, node.tools.diags) == (True, [])


@pytest.mark.real
def test_a_failed_diagnostic_moves_one_rung_up(node):
    node.tools.diag_says(diag_output(failing=dcgm.Engine.number(1)), status=205)
    start(node)
    node.log(driver.xid(48))
    node.wait(lambda: node.tools.reboots)
    node.wait_healing(f"GPU {driver.OTHER_GPU}")
    node.tools.diag_says(diag_output())
    node.reboot().wait_healed()


@pytest.mark.parametrize("trouble", ["persistence off", "hang", "no dcgmi"])
def test_a_diagnostic_that_cannot_run_is_retried_and_fails_without_climbing(node, trouble):
    if trouble == "hang":
        (node.tools.folder / "hang-diag").touch()
    elif trouble == "no dcgmi":
        (node.tools.folder / "dcgmi").write_text("#!/bin/sh\necho not found >&2; exit 127\n")
    else:
        node.tools.diag_says(diag_output(failing=0, category=8, severity=5), status=226)
    start(node, validate__diag_timeout="1s")
    node.log(driver.xid(48))
    node.wait_failed("no verdict in 3 tries")
    assert (len(node.tools.resets), node.tools.reboots, node.tainted) == (1, [], True)
    assert (node.tools.folder / "stopped").exists() == (trouble == "hang")


def test_a_card_in_an_x8_slot_beside_one_with_a_tolerated_flaw_returns_after_one_reset(node):
    node.gpus.set(0, pcie_width=8)
    narrow, flawed = map(dcgm.Engine.number, (0, 1))
    report = diag_report(software={flawed: diag_error(9)}, pcie={narrow: narrow_link(narrow, 8)})
    node.tools.diag_says(report, status=226)
    start(node)
    node.log(driver.xid(48))
    node.wait_healed()
    assert "tolerating software (DCGM error 9)" in node.condition("FaultHealing")["message"]
    assert (len(node.tools.resets), node.tools.reboots) == (1, [])


def test_a_fault_during_the_diagnostic_stops_it(node):
    (node.tools.folder / "hang-diag").touch()
    start(node)
    node.log(driver.xid(48))
    node.wait(lambda: node.tools.diags)
    node.log(driver.xid(62))
    assert node.wait(lambda: node.tools.reboots and (node.tools.folder / "stopped").exists())


def test_gpus_under_mig_or_in_use_are_left_out_and_the_message_says_so(node):
    node.gpus.slice(0, 1)
    node.gpus.set(1, pid=4242)
    start(node, validate__diag_level=2)
    node.log(driver.xid(48))
    node.wait_healed()
    assert "-r 2 -j -i 0,1,2,3,4,5 " in node.tools.diags[0]
    assert "1 under MIG, 1 in use" in node.condition("FaultHealing")["message"]


@pytest.mark.parametrize(("status", "ending"), [(0, "nccl passed"), (1, "slow"), (2, "no verdict")])
def test_site_checks_run_last(node, status, ending):
    checks = [{"name": "nccl", "command": ["sh", "-c", f"echo slow; exit {status}"]}]
    start(node, with_dcgm=False, validate__checks=checks, repair__max_attempts=1)
    node.log(driver.xid(48))
    node.wait_failed(ending) if status else node.wait_healed()
    assert ending in node.condition("FaultHealing")["message"]


def test_every_expected_gpu_must_answer_even_if_its_check_only_records(node):
    start(node, with_dcgm=False, nvml__record_only=True, validate__timeout="1s")
    node.gpus.set(1, error=LOST)
    node.log(driver.xid(48))
    node.wait_failed(f"GPU {driver.OTHER_GPU} does not answer")
    assert node.tools.reboots == []


def test_the_deadlines_run_from_when_the_driver_answers(node):
    start(node, with_dcgm=False, validate__timeout="1s")
    node.log(driver.xid(79))
    node.wait(lambda: node.tools.reboots)
    node.gpus.uninstall()
    node.reboot().run_for(5)
    assert node.status()["healing"]["step"] == "driver"
    node.gpus.install(version="590.1")
    node.wait_healed()


def test_without_nvml_a_quiet_log_passes(new_node):
    node = new_node().start(config=quick())
    node.log(driver.identity(), driver.xid(48))
    node.wait_healed()
    assert "kernel log was quiet" in node.condition("FaultHealing")["message"]


def test_without_nvml_the_kubelet_says_which_gpus_are_free_to_test(node):
    hit, spared = ({"metadata": {"name": n, "namespace": "default", "uid": n}} for n in "ab")
    with PodResources(node.machine.root) as devices:
        devices.give(hit, UUIDS[0])
        devices.give(spared, UUIDS[1])
        start(node, nvml__enabled=False)
        node.log(driver.xid(48))
        node.wait_healing(f"GPU {driver.GPU} is still in use")
        devices.take_back(hit)
        node.wait_healed()
    assert node.tools.diags == [f"diag --host {dcgm.ADDRESS} -r 3 -j -i 0,1,2,3,4,5,7 -t 3600"]


def register_unchecked(node):
    taints = [
        {"key": STARTUP_TAINT, "effect": "NoSchedule"},
        {"key": "other", "effect": "NoSchedule"},
    ]
    node.cluster.patch(node.path, {"spec": {"taints": taints}})
    return lambda: [taint["key"] for taint in node.taints]


@pytest.mark.both_ways
def test_the_startup_taint_is_lifted_only_by_a_pass_and_each_boot_is_checked_once(node):
    taints = register_unchecked(node)
    node.tools.diag_says("Cannot connect", status=235)
    start(node, mode="isolate", validate__startup_taint=STARTUP_TAINT, validate__on_boot=True)
    node.wait(lambda: len(node.tools.diags) >= 2)
    assert (taints(), node.metric("boot_check_waiting")) == ([STARTUP_TAINT, "other"], 1)
    node.tools.diag_says(diag_output())
    node.wait(lambda: taints() == ["other"])
    runs = len(node.tools.diags)
    assert "-r 1 " in node.tools.diags[-1]
    node.restart().run_for(3)
    assert len(node.tools.diags) == runs
    node.reboot().wait(lambda: len(node.tools.diags) == runs + 1)


def test_a_node_that_fails_the_check_after_boot_is_isolated(node):
    taints = register_unchecked(node)
    node.tools.diag_says(diag_output(failing=3), status=205)
    start(node, mode="isolate", validate__startup_taint=STARTUP_TAINT)
    node.wait_isolated()
    assert STARTUP_TAINT in taints()


def test_the_gpu_that_was_broken_is_waited_for_and_never_left_out(node):
    start(node, mode="isolate")
    node.gpus.set(0, error=LOST)
    node.wait_isolated()
    node.agent.terminate()
    node.gpus.mend(0, pid=4242)
    node.reboot().wait_healing(f"GPU {driver.GPU} is still in use")
    node.wait(lambda: node.status()["faults"] == [])
    node.gpus.mend(0)
    node.wait_healed()
    assert "-i 0,1,2,3,4,5,6,7 " in node.tools.diags[0]


def test_a_diagnostic_that_an_earlier_agent_left_running_is_waited_for(node):
    node.tools.diag_says("A diag instance is already running", status=217)
    start(node)
    node.log(driver.xid(48))
    node.wait(lambda: len(node.tools.diags) > 4)
    node.tools.diag_says(diag_output())
    node.wait_healed()


def test_a_diagnostic_that_keeps_crashing_the_machine_is_given_up(node):
    (node.tools.folder / "hang-diag").touch()
    start(node)
    node.log(driver.xid(48))
    for count in (1, 2, 3):
        node.wait(lambda count=count: len(node.tools.diags) == count)
        node.wait_healing("running the diagnostics")
        node.reboot()
    node.wait_failed("keeps restarting")
    (node.tools.folder / "hang-diag").unlink()


def test_the_hosts_dcgmi_is_used_where_the_container_has_none(node):
    (node.tools.folder / "dcgmi").rename(node.machine.root / "usr/bin/dcgmi")
    start(node)
    node.log(driver.xid(48))
    call = node.wait(lambda: node.tools.reboots)[0]
    assert call.startswith(f"chroot {node.machine.root} dcgmi diag --host {dcgm.ADDRESS} ")


def test_an_xid_names_the_fault_that_a_diagnostic_found_a_moment_sooner(node):
    node.tools.diag_says(diag_output(failing=7), status=226)
    taint = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    node.cluster.patch(node.path, {"spec": {"taints": [taint]}})
    config = quick(mode="isolate", validate__startup_taint=STARTUP_TAINT)
    node.start(config=config, env=dcgm.Engine(node.directory).environment)
    node.wait_incident(cause="Failed diagnostic")
    node.log(driver.xid(95))
    node.wait_incident(cause="Xid 95")
