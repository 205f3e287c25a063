import json
import os
import re
import time

import pytest

from tests.testbed import driver
from tests.testbed.gpus import Gpus
from tests.testbed.machine import UPTIME, Machine
from tests.testbed.node import GPUWARDEN
from tests.testbed.processes import wait_until
from tests.testbed.programs import ROOT
from tests.testbed.slurm import Slurm

QUICK = {"GPUWARDEN_NVML_INTERVAL": "10ms"}


@pytest.fixture
def slurm(tmp_path_factory):
    with Slurm(tmp_path_factory.mktemp("s")) as running:
        yield running


class Node:
    def __init__(self, slurm, name, directory):
        self._slurm, self.name = slurm, name
        self.machine = Machine(directory)
        self.gpus = Gpus(self.machine.root, count=2)
        self.flags = [f"--kmsg={self.machine.kmsg}", f"--host-root={self.machine.root}"]
        self.flags.append(f"--state-dir={directory}/state")

    def check(self, *flags, **variables):
        variables = QUICK | {"SLURMD_NODENAME": self.name} | variables
        done = self._slurm.run(GPUWARDEN, "check", "--slurm", *self.flags, *flags, **variables)
        assert "Traceback" not in done.stderr
        return done

    @property
    def seen(self):
        return self._slurm.state(self.name), self._slurm.reason(self.name)

    def break_down(self):
        self.machine.log(driver.xid(79))
        assert self.check().returncode == 1
        assert "drain" in self.seen[0]


@pytest.fixture
def new_node(slurm, tmp_path_factory):
    return lambda name: Node(slurm, name, tmp_path_factory.mktemp("n"))


@pytest.fixture
def node(new_node):
    return new_node("n1")


def test_slurm_runs_the_guides_script_which_drains_the_node_and_resumes_it(slurm, node):
    guide = (ROOT / "docs/slurm.md").read_text()
    script = re.search(r"#!/bin/sh\n.*?(?=```)", guide, re.DOTALL)[0]
    script = re.sub(r"PATH=\S+", f"PATH={GPUWARDEN.parent}:{slurm.path}", script)
    script = script.replace("--slurm", " ".join(["--slurm", *node.flags]))
    only_one = '\n[ "$SLURMD_NODENAME" = n1 ] || exit\n'
    slurm.run("sbatch", "-wn1", "-D/run/slurm", "--wrap=until [ -e over ]; do sleep 0.1; done")
    wait_until(lambda: slurm.state("n1") != "idle", "the job runs")
    node.machine.log(driver.xid(79))
    slurm.write_script("health-check", script.replace("\n", only_one, 1))
    try:
        wait_until(lambda: "drain" in slurm.state("n1"), "the node is drained")
        assert slurm.reason("n1").startswith("gpuwarden: GPU 0000:3b:00: Xid 79 ")
        assert slurm.run("squeue", "-h", "-o%T").stdout == "RUNNING\n"
    finally:
        (slurm.folder / "over").touch()
    node.machine.boot()
    wait_until(lambda: slurm.state("n1") == "idle", "the node is resumed")
    slurm.write_script("health-check", "#!/bin/sh\n")


def test_a_healthy_a_degraded_and_an_unseen_node_stay_in_service(node):
    assert "n1 stays in service" in node.check().stdout
    node.gpus.set(0, remap_pending=1)
    assert json.loads(node.check("--json").stdout)["verdict"] == "degraded"
    node.gpus.uninstall()
    assert (node.check().returncode, node.seen[0]) == (2, "idle")


def test_a_fault_does_not_end_by_growing_old_or_while_the_node_is_unseen(node):
    node.machine.log(driver.xid(119))
    assert node.check().returncode == 1
    (node.machine.root / "proc/uptime").write_text(f"{UPTIME + 7200} 0\n")
    assert "stays drained" in node.check().stdout
    node.machine.boot()
    node.gpus.uninstall()
    assert "stays drained" in node.check().stdout
    node.gpus.install()
    assert ("resumed n1" in node.check().stdout, node.seen[0]) == (True, "idle")


def test_a_gpu_that_is_gone_after_the_reboot_keeps_the_node_drained(node):
    node.break_down()
    node.machine.boot()
    node.gpus.unlist(0)
    node.gpus.take_off_bus(driver.GPU)
    assert (node.check().returncode, node.seen[0]) == (1, "idle+drain")


@pytest.mark.parametrize("state", ["drain", "down", "fail"])
def test_an_administrators_reason_is_neither_overwritten_nor_lifted(slurm, node, state):
    slurm.update("n1", f"state={state}", "reason=new | cables")
    before = node.seen
    node.machine.log(driver.xid(79))
    done = node.check()
    assert (done.returncode, "new | cables" in done.stdout, node.seen) == (1, True, before)
    node.machine.boot()
    assert (node.check().returncode, node.seen) == (0, before)


@pytest.mark.parametrize("words", ["keep it for the vendor", "{ours}", "{ours} Ticket 7."])
def test_an_administrator_takes_over_the_drain_even_with_the_same_words(slurm, node, words):
    node.break_down()
    drained_at = time.time()
    # Slurm stamps a reason to the second.
    wait_until(lambda: time.time() > drained_at + 1)
    reason = words.format(ours=node.seen[1])
    if words == "{ours}":  # To Slurm, the same drain again is no change.
        slurm.update("n1", "state=resume")
    slurm.update("n1", "state=drain", f"reason={reason}")
    before = node.seen
    node.machine.boot()
    assert (node.check().returncode, node.seen) == (0, before)


def test_a_resume_by_hand_ends_a_logged_fault_but_not_one_that_is_still_there(slurm, node):
    node.break_down()
    slurm.update("n1", "state=resume")
    assert (node.check().returncode, "drain" in node.seen[0]) == (0, False)
    node.gpus.set(1, remap_failed=1)
    node.check()
    slurm.update("n1", "state=resume")
    assert (node.check().returncode, "row_remap_failed" in node.seen[1]) == (1, True)


@pytest.mark.parametrize(
    ("order", "is_resumed"), [([], True), (["nextstate=DOWN"], False), (None, True)]
)
def test_a_reboot_returns_the_node_unless_it_was_to_stay_down(slurm, node, order, is_resumed):
    node.break_down()
    if order is not None:
        slurm.run("scontrol", "reboot", *order, "n1").check_returncode()
        wait_until((slurm.folder / "rebooted").exists, "Slurm has run its RebootProgram")
    node.machine.boot()
    if order is not None:
        assert "resumed" not in node.check().stdout
    before = slurm.booted_at("n1")
    slurm.start_slurmd("n1", "-b")
    wait_until(lambda: "reboot" not in node.seen[0])
    wait_until(lambda: slurm.booted_at("n1") != before, "Slurm has seen the boot")
    node.check()
    assert ("drain" not in node.seen[0] and "down" not in node.seen[0]) == is_resumed, node.seen


def test_thresholds_drain_no_more_than_the_limit_and_a_fatal_xid_always_drains(new_node):
    nodes = [new_node(name) for name in ("n1", "n2")]
    for node in nodes:
        node.gpus.set(0, temperature=95)
        assert node.check(GPUWARDEN_FLEET_MAX_ISOLATED="1").returncode == 1
    assert [node.seen[0] for node in nodes] == ["idle+drain", "idle"]
    nodes[1].machine.log(driver.xid(79))
    nodes[1].check(GPUWARDEN_FLEET_MAX_ISOLATED="1")
    assert nodes[1].seen[0] == "idle+drain"


def test_a_soft_fault_drains_only_once_it_has_lasted_as_long_as_the_agent_waits(node):
    config = node.machine.directory / "config.yaml"
    config.write_text("{nvml: {interval: 2m}, checks: {temperature: {polls: 2}}}")
    slow = f"--config={config}"
    node.gpus.set(0, temperature=95)
    done = node.check(slow, GPUWARDEN_NVML_INTERVAL="")
    assert (done.returncode, "a later check" in done.stdout, node.seen[0]) == (1, True, "idle")
    file = node.machine.directory / "state/slurm/state-observe.json"
    saved = json.loads(file.read_text())
    saved["ledger"]["faults"][0]["since"] -= 120
    file.write_text(json.dumps(saved))
    assert "drained n1" in node.check(slow, GPUWARDEN_NVML_INTERVAL="").stdout


@pytest.fixture
def check_after(node):
    def check(seconds, timeout="1s"):
        for path in node.machine.directory.glob("state/slurm/stalled-*"):
            os.utime(path, (path.stat().st_mtime - seconds,) * 2)
        return node.check(GPUWARDEN_NVML_TIMEOUT=timeout).returncode

    yield check
    node.gpus.misbehave()


def test_a_driver_that_has_never_answered_drains_once_it_has_held_a_probe_that_long(
    node, check_after
):
    node.gpus.misbehave(hang=1)
    assert [check_after(seconds) for seconds in (0, 600, 620)] == [2, 2, 2]
    node.gpus.misbehave(stuck=1)
    # A probe that is killed before it has reached the driver does not get stuck.
    assert check_after(0, timeout="8s") == 2
    assert [check_after(seconds) for seconds in (0, 600)] == [2, 2]
    assert node.seen[0] == "idle"
    assert (check_after(620), node.seen[0]) == (1, "idle+drain")


def test_a_driver_that_hangs_in_every_run_for_twenty_minutes_drains_the_node(node, check_after):
    assert node.check().returncode == 0
    node.gpus.misbehave(hang=1)
    assert [check_after(seconds) for seconds in (0, 600)] == [2, 2]
    node.gpus.misbehave()
    assert node.check().returncode == 0
    node.gpus.misbehave(hang=1)
    # Neither the stall that ended counts, nor the time in which no check ran.
    assert [check_after(seconds) for seconds in (600, 3600, 600, 500)] == [2, 2, 2, 2]
    assert node.seen[0] == "idle"
    assert (check_after(120), node.seen[0]) == (1, "idle+drain")
    assert "driver_hung" in node.seen[1]
    node.gpus.misbehave()
    assert (node.check().returncode, node.seen[0]) == (0, "idle")


def test_a_check_that_is_killed_just_after_its_drain_still_owns_it(slurm, node):
    killer = f'#!/bin/sh\nPATH={slurm.path}\nscontrol "$@"\nkill -KILL $PPID\n'
    slurm.write_script("scontrol", killer)
    node.machine.log(driver.xid(79))
    assert node.check(PATH=f"{slurm.folder}:{slurm.path}").returncode == -9
    assert node.seen[0] == "idle+drain"
    node.machine.boot()
    assert "resumed n1" in node.check().stdout


def test_a_wrong_name_and_a_missing_slurm_get_a_clear_error(node):
    done = node.check("--node-name=n9")
    assert (done.returncode, "Slurm has no node 'n9'" in done.stderr) == (2, True)
    done = node.check(PATH="/usr/bin:/bin")
    assert (done.returncode, "cannot run sinfo" in done.stderr) == (2, True)
