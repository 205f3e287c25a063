"""tests/guest has a real panic, and a real reboot."""

import os
import subprocess
import time

import pytest

from agent.runtime.times import from_rfc3339, rfc3339
from tests.testbed import driver, kubelet
from tests.testbed.cluster import STRATEGIC
from tests.testbed.gpus import LOST, UUIDS
from tests.testbed.healing import quick
from tests.testbed.journal import write_journal

SLOW = {"nvml__interval": "10s", "kubelet__interval": "10s", "repair__interval": "5s"}
CRASH, UNTOLD = "Node crashed", "Node restarted"
CLEAN, RECOVERY = "XFS ({}): Ending clean mount", "XFS ({}): Starting recovery (logdev: internal)"
PANIC = "Kernel panic - not syncing: Fatal exception"


def run_job(node):
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "train"}
    metadata = {"ownerReferences": [owner | {"controller": True}]}
    pod = kubelet.run_pod(node.cluster, f"train-{node.name}", node.name, metadata=metadata)
    node.devices.give(pod, UUIDS[0])
    node.wait(lambda: node.saved() and node.saved()["gpu_pods"] and node.saved()["cards"])
    return pod


def set_ready(node, status):
    ready = {"type": "Ready", "status": status, "lastTransitionTime": rfc3339(time.time())}
    node.cluster.patch(f"{node.path}/status", {"status": {"conditions": [ready]}}, STRATEGIC)


def leave_in_pstore(node, *messages, age=0):
    """As EFI keeps a dump: in parts, of which the first has the last lines."""
    folder = node.machine.root / "sys/fs/pstore"
    folder.mkdir(parents=True)
    for number, message in enumerate(reversed(messages), 1):
        part = folder / f"dmesg-efi-17000000000{number}001"
        part.write_text(f"Panic#1 Part{number}\n<0>[ 900{9 - number}.000001] {message}\n")
        os.utime(part, (time.time() - age,) * 2)


def write_wtmp(node, marks):
    """By the seconds ago, what systemd adds at a boot and at a shutdown. A login follows each."""
    kinds, lines = {"reboot": 2, "shutdown": 1}, ""
    for ago, mark in marks.items():
        rest = f"[6.1.0 ] [0.0.0.0 ] [{rfc3339(time.time() - ago)[:-1]},000000+00:00]\n"
        lines += f"[{kinds[mark]}] [00000] [~~  ] [{mark:8}] [~ ] {rest}"
        lines += f"[7] [00900] [ts/0] [shutdown] [pts/0 ] {rest}"
    path = node.machine.root / "var/log/wtmp"
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["utmpdump", "--reverse", f"--output={path}"]
    subprocess.run(command, input=lines, text=True, check=True, capture_output=True)


def test_a_dead_node_shows_while_it_is_dead_and_is_recorded_when_it_is_back(node, operator):
    def job():
        return operator("job", "job/train", "-n", "default", "--json").json()["suspects"]

    pod = run_job(node.start(config=quick(mode="isolate", **SLOW)))
    node.run_for(600)
    node.agent.kill()
    died_at = time.time()
    set_ready(node, "Unknown")
    node.run_for(1800)
    report = operator("report", "--json").json()
    assert (report["open"], round(report["gpu_hours_lost"], 1)) == (1, 4)
    assert operator("fleet", "--json").json()["nodes"][0]["state"] == "not-ready"
    assert job()[0]["evidence"] == ["The Node is not Ready."]

    node.cluster.delete(kubelet.pod_path(pod), gracePeriodSeconds="0")
    set_ready(node, "True")
    node.machine.boot(uptime=60)
    record = node.restart().wait_incident(cause="Node crashed", outcome="restarted", gpusOut=8)
    assert 0 <= died_at - from_rfc3339(record["started"]) <= 62
    assert [(each["name"], each["owner"]) for each in record["pods"]] == [
        (pod["metadata"]["name"], "Job/train")
    ]
    node.wait(lambda: "NVML read clean" in node.incidents()[0].get("validation", ""))
    assert (node.on_probation, node.tainted, len(node.events("NodeCrashed"))) == (True, False, 1)
    report = operator("report", "--json").json()
    assert (report["open"], report["gpu_hours_lost"]) == (0, pytest.approx(4.07, abs=0.08))
    assert "Node crashed" in job()[0]["evidence"][0]


@pytest.mark.real
def test_a_kill_loses_no_crash_and_the_third_makes_a_repeat_offender(node, operator):
    run_job(node.start(config=quick(mode="isolate")))
    for count in (1, 2, 3):
        node.crash().restart().wait_incident(count, outcome="restarted")
        node.wait(lambda: node.saved()["position"]["boot_id"] == node.machine.boot_id)
        node.wait(lambda: not node.saved()["unclean_boot"])
    (offender,) = operator("fleet", "--json").json()["repeat_offenders"]
    assert (offender["kind"], offender["incidents"]) == ("node", 3)
    assert node.metric("recent_incidents", card="") == 3


@pytest.mark.parametrize(
    ("place", "lines", "cause"),
    [
        ("pstore", ["BUG: kernel NULL pointer dereference", PANIC], "Kernel panic"),
        ("pstore", [driver.xid(79, pid=7, name="secret"), PANIC], "Xid 79"),
        ("old pstore", [PANIC], "Node crashed"),
        ("journal", ["watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [secret:7]"], "CPU lockup"),
        ("journal", [f"secret[7]: segfault in {PANIC}", driver.xid(13)], "Node crashed"),
    ],
)
def test_the_end_of_the_last_boots_log_is_kept_and_names_the_cause(node, place, lines, cause):
    run_job(node.start(config=quick(mode="isolate")))
    node.agent.kill()
    if place == "journal":
        write_journal(node.machine, *lines)
    else:
        leave_in_pstore(node, *lines, age=86400 * (place == "old pstore"))
    record = node.reboot().wait_incident(cause=cause)
    assert [card["uuid"] for card in record.get("gpus", ())] == [UUIDS[0]] * (cause == "Xid 79")
    if place == "old pstore":
        assert "evidence" not in record
        return
    (saved,) = (node.state_file.parent / record["evidence"]).glob("*kernel.log")
    log = saved.read_text().splitlines()
    assert (len(log), lines[-1][:30] in log[-1]) == (len(lines), True)
    assert "secret" not in str((log, record))


@pytest.mark.parametrize(
    "event", ["reboot", "kill", "kill and shutdown", "our reboot", "maintenance", "power cycle"]
)
def test_what_is_no_crash(node, event):
    run_job(node.start(config=quick(mode="heal" if event == "our reboot" else "isolate")))
    if event == "maintenance":
        node.annotate("gpuwarden/maintenance")
    elif event in ("our reboot", "power cycle"):
        node.log(driver.xid(79))
    node.run_for(3)
    if event == "kill and shutdown":
        write_journal(
            node.machine, "Reached target", _TRANSPORT="journal", _PID=1, UNIT="shutdown.target"
        )
    {"reboot": node.reboot, "kill": node.restart}.get(event, node.crash)().wait_seeing()
    node.run_for(10)
    assert ("crashed" in str(node.incidents()), node.events("NodeCrashed")) == (False, [])


@pytest.mark.parametrize(
    ("wtmp", "container_ends", "cause"),
    [
        ({9000: "reboot", 100: "shutdown", 50: "reboot"}, "in the next boot", None),
        ({9100: "shutdown", 9000: "reboot", 50: "reboot"}, "when killed", CRASH),
        ({9000: "reboot", 200: "reboot", 100: "shutdown", 50: "reboot"}, "when killed", CRASH),
        ({9200: "reboot", 9100: "shutdown", 9000: "reboot"}, "in the next boot", CRASH),
        ({50: "reboot"}, "when killed", UNTOLD),
        ({}, "when killed", UNTOLD),
        ({}, "in the next boot", CRASH),
        ({}, "unseen", UNTOLD),
        ({9000: "reboot", 50: "reboot"}, "unseen", CRASH),
        ({}, "before its last run", CRASH),
    ],
)
def test_with_no_journal_a_reboot_beside_a_killed_agent_is_told_from_a_crash(
    node, wtmp, container_ends, cause
):
    labels = {"labels": {"app.kubernetes.io/instance": "gpuwarden"}}
    spec = {"metadata": labels, "gpus": 0, "serviceAccountName": "gpuwarden"}
    pod = kubelet.run_pod(node.cluster, node.name, node.name, namespace="gpuwarden", **spec)
    in_pod = {"POD_NAMESPACE": "gpuwarden", "POD_INSTANCE": "gpuwarden"}
    run_job(node.start(config=quick(mode="isolate", **SLOW), env=in_pod))
    node.agent.kill()
    node.run_for(300)
    ago = {"when killed": 300, "in the next boot": 30, "before its last run": 400, "unseen": 30}
    reason = "Unknown" if container_ends == "unseen" else "Error"
    kubelet.restart_container(node.cluster, pod, ago[container_ends], reason)
    write_wtmp(node, wtmp)
    node.machine.boot(uptime=60)
    node.restart().wait_seeing()
    node.run_for(20)
    assert node.saved()["unclean_boot"] is None
    causes = [record["cause"] for record in node.incidents()]
    assert (causes, node.on_probation) == ([cause] if cause else [], cause == CRASH)


@pytest.mark.parametrize(
    ("mounts", "cause"),
    [
        ([CLEAN.format("dm-0"), RECOVERY.format("sdb")], UNTOLD),
        ([RECOVERY.format("dm-0"), CLEAN.format("dm-0")], CRASH),
        (["EXT4-fs (dm-0): mounted filesystem with ordered data mode."], UNTOLD),
        (["EXT4-fs (dm-0): recovery complete"], CRASH),
    ],
)
def test_where_nothing_saw_the_agent_die_a_crash_takes_the_file_systems_word(node, mounts, cause):
    run_job(node.start(config=quick(mode="isolate", **SLOW)))
    number = node.state_file.stat().st_dev
    link = node.machine.root / f"sys/dev/block/{os.major(number)}:{os.minor(number)}"
    link.parent.mkdir(parents=True)
    link.symlink_to("../../devices/virtual/block/dm-0")
    node.agent.kill()
    node.reboot(*mounts).wait_seeing()
    node.run_for(20)
    causes = [record["cause"] for record in node.incidents()]
    assert (causes, node.on_probation) == ([cause], cause == CRASH)


@pytest.mark.parametrize("doubt", ["no state file", "cordoned"])
@pytest.mark.parametrize(
    ("host_shows", "cause"),
    [("nothing", UNTOLD), ("its image", UNTOLD), ("a panic", "Kernel panic"), ("a shutdown", None)],
)
def test_a_boot_that_may_be_meant_is_a_crash_only_by_the_hosts_word(
    node, operator, doubt, host_shows, cause
):
    run_job(node.start(config=quick(mode="isolate", **SLOW)))
    node.cluster.patch(node.path, {"spec": {"unschedulable": doubt == "cordoned"}}, STRATEGIC)
    node.run_for(10)
    node.agent.kill()
    node.run_for(1790)
    if doubt == "no state file":
        node.state_file.unlink()
    if host_shows == "a panic":
        leave_in_pstore(node, PANIC, age=1790)
    elif host_shows == "its image":
        write_wtmp(node, {9100: "reboot", 9000: "shutdown", 50: "reboot"})
    elif host_shows == "a shutdown":
        write_wtmp(node, {9000: "reboot", 100: "shutdown", 50: "reboot"})
    node.machine.boot(uptime=60)
    node.restart().wait_seeing()
    node.run_for(20)
    node.restart().wait_seeing()
    node.run_for(20)
    is_crash = host_shows == "a panic"
    assert [record["cause"] for record in node.incidents()] == ([cause] if cause else [])
    assert node.on_probation == is_crash
    report = operator("report", "--json").json()
    assert (report["incidents"], report["maintenance"]["incidents"]) == (is_crash, 0)
    hours = report["gpu_hours_lost"], report["gpu_hours_unseen"]
    assert hours == pytest.approx((4 * is_crash, 4 * (cause == UNTOLD)), abs=0.1)
    assert (UNTOLD in operator("report", "--csv").stdout) == (cause == UNTOLD)
    job = operator("job", "job/train", "-n", "default").stdout
    assert "Incident" not in job or is_crash


@pytest.mark.parametrize(("age", "lost", "unseen"), [(900, 2, 0), (0, 0.13, 15.87)])
def test_a_panic_long_after_the_agent_was_last_seen_is_not_charged_from_then(
    node, operator, age, lost, unseen
):
    run_job(node.start(config=quick(mode="isolate", **SLOW)))
    node.run_for(10)
    node.agent.terminate()
    node.run_for(7190)
    node.state_file.unlink()
    leave_in_pstore(node, PANIC, age=age)
    node.machine.boot(uptime=60)
    node.restart().wait_incident(cause="Kernel panic")
    report = operator("report", "--json").json()
    hours = report["gpu_hours_lost"], report["gpu_hours_unseen"]
    assert hours == pytest.approx((lost, unseen), abs=0.1)


def test_an_unexplained_boot_beside_a_faulty_gpu_has_the_hours_of_the_others(node, operator):
    run_job(node.start(config=quick(mode="isolate", drain__scope="gpu", **SLOW)))
    for index in range(2, 8):
        node.devices.give(kubelet.run_pod(node.cluster, f"serve-{index}", node.name), UUIDS[index])
    node.log(driver.xid(48, driver.OTHER_GPU))
    node.cluster.patch(node.path, {"spec": {"unschedulable": True}}, STRATEGIC)
    node.run_for(120)
    node.agent.kill()
    node.run_for(3600)
    node.machine.boot(uptime=60)
    node.restart().wait(lambda: len(node.incidents()) == 2)
    report = operator("report", "--json").json()
    assert (report["gpu_hours_lost"], report["gpu_hours_unseen"]) == pytest.approx((1, 7), abs=0.15)


def test_a_state_file_that_is_lost_with_no_boot_leaves_no_record(node):
    run_job(node.start(config=quick(mode="isolate", **SLOW)))
    node.run_for(10)
    node.agent.kill()
    node.run_for(600)
    node.state_file.unlink()
    node.restart().wait_seeing()
    node.run_for(20)
    assert node.incidents() == []


def test_a_gpu_that_does_not_come_back_from_the_crash_takes_the_node_out(node):
    run_job(node.start(config=quick(mode="isolate")))
    node.agent.kill()
    node.run_for(60)
    node.gpus.set(0, error=LOST)
    node.reboot().wait_isolated()
    node.wait_incident(2)
    crash, fault = node.incidents()
    assert (crash["cause"], "validation" in crash) == ("Node crashed", False)
    assert crash["ended"] <= fault["started"]


def test_a_crash_beside_a_faulty_gpu_takes_the_other_gpus_too(node, operator):
    run_job(node.start(config=quick(mode="isolate", drain__scope="gpu", **SLOW)))
    for index in range(2, 8):
        node.devices.give(kubelet.run_pod(node.cluster, f"serve-{index}", node.name), UUIDS[index])
    node.log(driver.xid(48, driver.OTHER_GPU))
    node.run_for(60)
    node.agent.kill()
    set_ready(node, "Unknown")
    node.run_for(1800)
    assert operator("report", "--json").json()["gpu_hours_lost"] == pytest.approx(4, abs=0.15)
    set_ready(node, "True")
    node.machine.boot(uptime=60)
    node.restart().wait(lambda: len(node.incidents()[0]["failures"]) == 2)
    report = operator("report", "--json").json()
    assert (report["incidents"], report["gpu_hours_lost"]) == (1, pytest.approx(4.07, abs=0.15))


def test_a_reboot_that_never_ends_shows_as_failed_with_no_word_from_the_agent(node, operator):
    node.start(config=quick(repair__timeout="5m")).wait_seeing()
    node.log(driver.xid(79))
    node.wait(lambda: node.tools.reboots)
    node.agent.terminate()
    set_ready(node, "Unknown")
    node.run_for(290)
    assert operator("status", node.name, "--json").json()["state"] == "isolated"
    node.run_for(20)
    assert operator("fleet", "--json").json()["nodes"][0]["state"] == "failed"
    assert "Power-cycle it" in operator("status", node.name).stdout
