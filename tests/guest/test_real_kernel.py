"""Each test blames GPUs of its own, since the ring and the agent's counters outlive it."""

import json
import shlex
import subprocess

import pytest

from tests.testbed import driver, kubelet

pytestmark = pytest.mark.timeout(1800)


def xids(node, gpu):
    return node.metric("xid_errors_total", gpu=gpu)


def uncounted(node):
    """How many of this boot's records the running agent has counted as neither read nor lost."""

    def at_one_position():
        last = node.last_read()
        taken, from_journal, lost = (
            node.metric(f"kernel_records{kind}_total") for kind in ("", "_recovered", "_lost")
        )
        return node.last_read() == last and [last + 1 - (taken - from_journal) - lost]

    return node.wait(at_one_position, "the log is quiet")[0]


def in_ring(node, text):
    return [record for record in node.ring() if text in record]


def test_an_xid_from_before_the_agent_started_isolates(node):
    node.stop()
    node.log(driver.xid(79, "0000:01:00"))
    node.start().wait_isolated()
    status = node.status()
    assert node.tainted
    assert [(fault["pci"], fault["code"]) for fault in status["faults"]] == [("0000:01:00", 79)]
    assert status["kernel_log"]["source"] == "kmsg"
    assert status["kernel_log"]["boot_id"] == node.guest.boot_ids[-1]


def test_an_overrun_is_counted_and_made_up_from_the_journal_and_reading_goes_on(node):
    overwritten, later = "0000:02:00", "0000:03:00"
    node.start().settle()
    lost_before, uncounted_before = node.metric("kernel_records_lost_total"), uncounted(node)
    node.signal("STOP")
    node.log(driver.xid(63, overwritten))
    in_journal = f"journalctl --dmesg | grep {overwritten} || true"
    node.wait(lambda: node.guest.run(in_journal), "journald has the line")
    # Twice the ring's 128 KiB, at 512 bytes a record.
    node.guest.run("yes $(printf %0511d 0) | dd of=/dev/kmsg bs=512 count=512 iflag=fullblock")
    assert not in_ring(node, overwritten)
    node.signal("CONT")
    node.settle()
    assert node.metric("kernel_records_lost_total") > lost_before
    assert uncounted(node) == uncounted_before
    assert xids(node, overwritten) == 1
    node.log(driver.xid(79, later))
    node.wait_isolated()
    node.wait(lambda: xids(node, later), "the metrics, which follow the taint, have it")
    assert (xids(node, later), node.status()["kernel_log"]["source"]) == (1, "kmsg")


def test_a_restart_neither_replays_nor_loses_a_line(node):
    before, between, after = gpus = "0000:04:00", "0000:05:00", "0000:06:00"
    node.start().log(driver.xid(63, before))
    last_read = node.settle()
    assert xids(node, before) == 1
    node.stop()
    node.log(driver.xid(63, between))
    node.start().log(driver.xid(63, after))
    node.settle()
    assert [xids(node, gpu) for gpu in gpus] == [0, 1, 1]
    assert uncounted(node) > last_read


def test_escaped_bytes_reach_the_agent_and_scan_as_text(node):
    gpu, quoted = "0000:07:00", "0000:08:00"
    body = f"in C:\\jobs\n{driver.xid(79, quoted)}"
    node.start().log(driver.xid(48, gpu, pid=4242, name="modèle", body=body))
    assert in_ring(node, r"name=mod\xc3\xa8le, in C:\x5cjobs\x0aNVRM")
    node.wait_isolated()
    assert [fault["pci"] for fault in node.status()["faults"]] == [gpu]
    node.wait(lambda: "pid 4242 (modèle)" in node.guest.agent_log, "the agent names the process")
    report = node.in_pod("scan")
    found = [(e["code"], e["process"]) for e in report["events"] if e["pci"] in (gpu, quoted)]
    assert (found, report["verdict"]["tier"]) == ([(48, "modèle")], "isolate")


@pytest.mark.parametrize(
    ("process", "program"),
    [
        pytest.param(driver.xid(79), "job", id="named like an Xid"),
        pytest.param("python3", f"\n{driver.xid(79)}", id="an Xid after a newline"),
        pytest.param(
            "NVRM: (PCI ID",
            "fallen off the bus and is not responding",
            id="named like the middle of a message",
        ),
    ],
)
def test_a_tenants_crash_that_reads_like_the_driver_isolates_nothing(node, process, program):
    """The kernel opens its line with the process's name, and names the program's file in it."""
    source = b"int main(void) { return *(volatile int *)0; }"
    subprocess.run(["cc", "-xc", "-o", node.guest.share / "crash", "-"], input=source, check=True)
    file, link = (shlex.quote(f"./{name}") for name in (program, process))
    node.start().guest.run(
        f"cd $(mktemp -d); chmod 755 .; install /share/crash {file}; ln -s {file} {link}\n"
        f"/usr/bin/setpriv --reuid=65534 --regid=65534 --clear-groups {link} || test $? = 139"
    )
    logged = in_ring(node, f";{process[:15]}[")[-1]
    is_the_kernels = int(logged.partition(",")[0]) < 8
    assert is_the_kernels
    assert program.replace("\n", r"\x0a") in logged
    node.settle()
    assert node.status()["faults"] == []


def test_doctor_reaches_the_hosts_journal_and_systemd(node):
    found = {check["name"]: check["result"] for check in node.start().in_pod("doctor")["checks"]}
    wanted = "kernel log", "journal", "state", "reboot"
    assert {name: found[name] for name in wanted} == dict.fromkeys(wanted, "ok")
    assert "serving on port" in node.guest.run("journalctl --identifier=gpuwarden")


def test_it_heals_through_a_reboot_by_the_hosts_systemd(node, cluster):
    def pod(name):
        pods = cluster.get("/api/v1/namespaces/default/pods")["items"]
        return next((pod for pod in pods if pod["metadata"]["name"] == name), None)

    guest, boots = node.guest, len(node.guest.boot_ids)
    kubelet.run_pod(cluster, "old", node.name)
    node.start().log(driver.xid(79, "0000:09:00"))
    node.wait_isolated()
    kubelet.create_pod(cluster, "new")
    node.wait(lambda: "untolerated taint" in json.dumps(pod("new")), "the scheduler passes it over")
    node.annotate("gpuwarden/pause", None)

    node.wait(lambda: len(set(guest.boot_ids)) > boots, "a new boot")
    _, asked, afterwards = guest.agent_log.rpartition("Asking the host to reboot")
    assert (bool(asked), "Stopped." in afterwards) == (True, True)
    assert "request to reboot failed" not in guest.agent_log
    assert (node.tainted, len(node.slots()), len(node.saved()["attempts"])) == (True, 1, 1)
    assert (pod("old"), pod("new")["spec"].get("nodeName")) == (None, None)

    # The records are numbered afresh, so the saved position would pass over this one.
    node.log(driver.xid(63, "0000:0a:00"))
    node.start().wait_healed()
    assert xids(node, "0000:0a:00") == 1
    node.wait(lambda: pod("new")["spec"].get("nodeName") == node.name, "the pod is placed")
    node.wait(lambda: not node.slots(), "the slot is free")
    assert node.status()["kernel_log"]["boot_id"] == guest.boot_ids[boots]
    assert len(guest.boot_ids) == boots + 1


def test_a_panic_is_recorded_with_its_log_and_a_reboot_is_not(node, cluster):
    def go_down(command):
        boots = len(node.guest.boot_ids)
        node.wait(lambda: node.saved()["position"]["boot_id"] == node.guest.boot_ids[-1])
        once_reported = 'until [ -s "$0.status" ]; do sleep 1; done'
        node.guest.run(f"({once_reported}; {command}) >/dev/null 2>&1 &")
        node.wait(lambda: len(node.guest.boot_ids) > boots, "a new boot")
        node.start()

    def crashes():
        return [each for each in node.incidents() if each.get("outcome") == "restarted"]

    kubelet.run_pod(cluster, "training", node.name)
    node.start()
    go_down("echo c >/proc/sysrq-trigger")
    (record,) = node.wait(crashes, "the crash is on record")
    assert record["faults"] == ["Node: Kernel panic (sysrq triggered crash)"]
    assert "training" in [pod["name"] for pod in record["pods"]]
    (log,) = (node.state_file.parent / record["evidence"]).glob("*kernel.log")
    assert "sysrq_handle_crash" in log.read_text()
    node.wait(lambda: node.on_probation)

    node.wait(lambda: not node.saved()["unclean_boot"])
    go_down("systemctl reboot")
    node.wait(lambda: node.saved()["position"]["boot_id"] == node.guest.boot_ids[-1])
    assert (node.saved()["unclean_boot"], node.saved()["crash"], len(crashes())) == (None, None, 1)
