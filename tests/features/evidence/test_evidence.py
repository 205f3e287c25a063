import gzip
import io
import json
import subprocess
import tarfile
from unittest import mock

import pytest

from tests.simulation.network import Link
from tests.testbed import dcgm, driver, kubelet
from tests.testbed.cluster import AGENTS
from tests.testbed.healing import quick
from tests.testbed.node import GPUWARDEN, environment


def folders(node):
    return sorted((node.state_file.parent / "evidence").glob("*"))


def wait_saved(node, count=1):
    return node.wait(lambda: (found := node.incidents()[count - 1 :]) and found[0].get("evidence"))


def bundle(node):
    """The files by their names, less the time in them, and what was printed beside the archive."""
    env = environment(**node.pod_environment())
    done = subprocess.run([GPUWARDEN, "bundle"], env=env, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        files = {
            e.name.split("/")[1].lstrip("0123456789T.-"): archive.extractfile(e).read()
            for e in archive
        }
    return files, done.stderr.decode()


def install_bug_report(node, then=""):
    """As the real one: it appends .gz to the name that it is given."""
    script = node.machine.root / "usr/bin/nvidia-bug-report.sh"
    script.write_text(
        '#!/bin/sh\n[ "$1" = --output-file ] || exit 2\n'
        f"echo run >> {node.directory}/bug-reports\n"
        f'echo "NVIDIA bug report, pid 7 (secret)" | gzip > "$2.gz"\n{then}\n'
    )
    script.chmod(0o755)
    return node.directory / "bug-reports"


def test_the_bundle_has_what_a_reset_and_a_flood_have_wiped(node, gpuwarden):
    kubelet.run_pod(node.cluster, f"secret-{node.name}", node.name)
    node.gpus.set(0, uncorrected_lifetime=2)
    engine = dcgm.Engine(node.directory)
    node.start(config=quick(), env=engine.environment).wait_seeing()
    node.log(*(driver.xid(13, pid=pid, name="secret-job") for pid in range(100, 130)))
    node.wait_polls(1)
    node.annotate("gpuwarden/pause")
    node.gpus.set(0, uncorrected=1, uncorrected_lifetime=3)
    node.log(
        "pcieport: just before \x1b[2J", driver.xid(48), *(f"noise {n}" for n in range(20_000))
    )
    wait_saved(node)
    node.annotate("gpuwarden/pause", None)
    node.wait(lambda: node.tools.resets)
    node.gpus.mend(0)
    node.wait_incident(outcome="healed")
    node.wait(lambda: b'"healed"' in (folders(node)[0] / "incident.json").read_bytes())

    files, printed = bundle(node)
    assert files.keys() == {
        "summary.txt",
        "incident.json",
        "kernel.log",
        "readings.json",
        "diagnostic.json",
    }
    summary = files["summary.txt"].decode()
    assert summary == printed
    for fact in (
        *(f"Serial number: {node.gpus.serials[0]}", "VBIOS: 96.00.74.00.01", "Driver: 580.65.06"),
        *("Uncorrected ECC errors: 2 before, 3 after", "Repairs by gpuwarden: reset"),
        *("Diagnostic: pass: ", "dcgmi diag passed at level 3", driver.xid(48)),
    ):
        assert fact in summary
    assert "DCGM Diagnostic" in json.loads(files["diagnostic.json"])["output"]
    assert (b"just before" in files["kernel.log"], b"\x1b" in files["kernel.log"]) == (True, False)
    assert gpuwarden("scan", "-", stdin=files["kernel.log"]).returncode == 1
    on_disk = [file.read_bytes() for file in folders(node)[0].iterdir()]
    assert not any(b"secret-" in content for content in (*files.values(), *on_disk))
    assert folders(node)[0].parent.stat().st_mode & 0o777 == 0o700


def test_the_bundle_has_an_xid_that_came_after_a_poll_had_found_the_fault(node):
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.log(*(driver.xid(13, pid=pid) for pid in range(100, 130)))
    node.settle()
    node.gpus.set(0, uncorrected=1)
    wait_saved(node)
    node.log(driver.xid(48), *(f"noise {n}" for n in range(20_000)))
    node.wait(
        lambda: any(driver.xid(48) in log.read_text() for log in folders(node)[0].glob("*.log"))
    )
    assert driver.xid(48) in bundle(node)[1]
    assert len(list(folders(node)[0].glob("*-kernel.log"))) == 1


def test_the_evidence_has_a_milder_xid_that_came_after_a_poll_had_found_the_fault(node):
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.gpus.set(0, remap_failed=1)
    wait_saved(node)
    node.log(driver.xid(63))
    (log,) = folders(node)[0].glob("*-kernel.log")
    node.wait(lambda: driver.xid(63) in log.read_text())


def fail_with_a_hanging_bug_report(node):
    """Returns the file that keeps it hanging, and the one that counts its runs."""
    hang = node.directory / "hang"
    hang.touch()
    runs = install_bug_report(node, f"while [ -e {hang} ]; do sleep 0.05; done")
    node.start(config=quick(evidence__bug_report=True)).wait_seeing()
    node.log(driver.xid(48))
    return hang, runs


@pytest.mark.real
def test_the_repair_waits_for_the_evidence_and_the_bug_report_but_the_taint_does_not(node):
    hang, runs = fail_with_a_hanging_bug_report(node)
    node.wait_healing("Waiting for nvidia-bug-report.sh")
    node.wait(runs.exists)
    assert (node.tainted, node.tools.smi_calls) == (True, [])
    hang.unlink()
    node.wait_healed()
    name = "nvidia-bug-report.log.gz"
    for packed in (bundle(node)[0][name], (folders(node)[0] / name).read_bytes()):
        assert gzip.decompress(packed) == b"NVIDIA bug report, pid 7 (<withheld>)\n"
    assert (runs.read_text(), len(node.tools.resets)) == ("run\n", 1)


@pytest.mark.real
def test_a_kill_during_the_bug_report_loses_neither_the_evidence_nor_the_repair(node):
    hang, runs = fail_with_a_hanging_bug_report(node)
    node.wait(runs.exists)
    node.agent.kill()
    hang.unlink()
    node.restart().wait_healed()
    files, summary = bundle(node)
    assert driver.xid(48) in summary
    assert "readings.json" in files
    assert (len(folders(node)), len(node.tools.resets)) == (1, 1)


def test_the_ticket_shows_an_xid_that_only_the_sites_config_isolates_for(node):
    node.start(config=quick(mode="isolate", xids={63: {"tier": "isolate"}})).wait_seeing()
    node.log(*(driver.xid(13, pid=pid) for pid in range(100, 130)), driver.xid(63))
    wait_saved(node)
    assert driver.xid(63) in bundle(node)[1]


@pytest.mark.parametrize(
    ("then", "problem"),
    [("sleep 600", "did not finish within 1 s"), ('exec cat /dev/zero >> "$2.gz"', "signal 25")],
)
def test_a_bug_report_that_hangs_or_never_ends_is_cut_short_and_kept(node, then, problem):
    install_bug_report(node, then)
    limits = {"evidence__bug_report_timeout": "1s", "evidence__max_mib": 2}
    node.start(config=quick(evidence__bug_report=True, **limits)).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healed()
    files, summary = bundle(node)
    assert problem in summary
    assert 0 < len(files["nvidia-bug-report.log.gz"]) <= 1 << 20


def test_a_check_after_boot_that_passed_is_no_evidence_of_a_later_fault(node):
    engine = dcgm.Engine(node.directory)
    node.start(config=quick(mode="isolate", validate__on_boot=True), env=engine.environment)
    node.wait_logged("The check after boot: pass")
    node.log(driver.xid(79))
    wait_saved(node)
    node.clear()
    node.wait(lambda: b'"cleared"' in (folders(node)[0] / "incident.json").read_bytes())
    assert "Diagnostic: none has run" in bundle(node)[1]


def test_the_oldest_evidence_makes_room(node):
    for day in ("20200101", "20200102"):
        (old := node.state_file.parent / f"evidence/{node.name}-{day}-000000-000").mkdir(
            parents=True
        )
        (old / "kernel.log").write_bytes(bytes(524_000))
    node.start(config="evidence.max_mib: 1").log(driver.xid(79))
    saved = node.state_file.parent / wait_saved(node)
    assert folders(node) == [old, saved]


@pytest.mark.real
def test_a_disk_that_refuses_it_does_not_stop_the_repair(node):
    node.state_file.parent.mkdir()
    (node.state_file.parent / "evidence").touch()
    node.start(config=quick()).wait_seeing()
    node.log(driver.xid(48))
    record = node.wait_incident(outcome="healed")
    assert ("evidence" in record, driver.xid(48) in record["excerpt"]) == (False, True)
    node.wait_logged("Cannot save all the evidence")


def test_bundle_says_what_is_wrong_and_packs_what_is_left_of_a_damaged_folder(
    node, in_pod, tmp_path
):
    node.start()
    assert "No evidence was found" in in_pod("bundle").stderr
    node.log(driver.xid(79))
    name = wait_saved(node).removeprefix("evidence/")
    for arguments, message in (
        (["../.."], f"There is of: {name}"),
        (["-o", tmp_path / "absent/out"], "Cannot write"),
    ):
        done = in_pod("bundle", *arguments)
        assert (done.returncode, message in done.stderr) == (2, True)
    node.agent.terminate()
    (folders(node)[0] / "incident.json").write_text("{")
    done = in_pod("bundle", name, "-o", tmp_path / "out.tar.gz")
    assert (done.returncode, "damaged" in done.stdout, driver.xid(79) in done.stdout) == (
        0,
        True,
        True,
    )
    with tarfile.open(tmp_path / "out.tar.gz") as archive:
        assert f"{name}/summary.txt" in archive.getnames()


def test_a_second_fault_has_evidence_of_its_own(node):
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.log(driver.xid(64))
    wait_saved(node)
    node.run_for(10)
    node.gpus.set(1, uncorrected=7, uncorrected_lifetime=7)
    node.log(driver.xid(48, driver.OTHER_GPU))
    node.wait(lambda: len(list(folders(node)[0].glob("*-readings.json"))) == 2)
    node.run_for(1)
    first, second = bundle(node)[1].split(f"\nGPU {driver.OTHER_GPU}\n")
    assert "Uncorrected ECC errors: 0 before, 0 after" in first
    assert "Uncorrected ECC errors: 0 before, 7 after" in second
    assert driver.xid(48, driver.OTHER_GPU) in second


def test_it_is_saved_while_the_api_server_is_away_and_outlasts_a_reboot(node):
    away = mock.patch.object(Link, "travel", side_effect=ConnectionRefusedError("refused"))
    with away:
        node.start(config=quick(mode="isolate"), ready=False).wait_polls(1)
        node.log(driver.xid(48))
        node.wait(lambda: list(node.state_file.parent.glob("evidence/*/incident.json")))
        assert node.gpus.serials[0] in bundle(node)[1]
        node.reboot()
    record = node.wait_incident(outcome="repaired")
    assert (record["cause"], record["gpus"][0]["serial"]) == ("Xid 48", node.gpus.serials[0])
    assert [node.state_file.parent / record["evidence"]] == folders(node)
    assert driver.xid(48) in bundle(node)[1]


def test_from_a_laptop_it_asks_the_pod_and_for_a_node_that_is_gone_the_record(
    node, gpuwarden, tmp_path
):
    def fetch(name=node.name):
        env = {"KUBECONFIG": str(node.cluster.kubeconfig), "PATH": f"{tmp_path}:/usr/bin:/bin"}
        return gpuwarden("bundle", "--node", name, "-o", tmp_path / "out.tar.gz", env=env)

    def files():
        with tarfile.open(tmp_path / "out.tar.gz") as archive:
            return {name.split("/")[1].lstrip("0123456789T.-") for name in archive.getnames()}

    # tests/kubelet has the real kubectl, and a real pod.
    (tmp_path / "kubectl").write_text(
        f'#!/bin/sh\n[ "$3" = agent ] || exit 1\nshift 5\n'
        f'GPUWARDEN_STATE_DIR={node.state_file.parent} exec {GPUWARDEN} "$@"\n'
    )
    (tmp_path / "kubectl").chmod(0o755)
    labels = {"labels": {"app.kubernetes.io/name": "gpuwarden"}}
    kubelet.create_pod(node.cluster, "agent", "gpuwarden", labels, gpus=0, nodeName=node.name)
    kubelet.run_pod(node.cluster, "secret-job", node.name)
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.log(driver.xid(48))
    wait_saved(node)
    done = fetch()
    assert (driver.xid(48) in done.stdout, "kernel.log" in files()) == (True, True), done

    node.agent.kill()
    node.cluster.delete(node.path)
    node.cluster.delete(f"{AGENTS}/pods/agent", gracePeriodSeconds="0")
    done = fetch()
    assert (files(), "only what the incident's record holds" in done.stderr) == (
        {"summary.txt", "incident.json"},
        True,
    )
    assert node.gpus.serials[0] in done.stdout
    assert b"secret" not in gzip.decompress((tmp_path / "out.tar.gz").read_bytes())
    done = fetch("nobody")
    assert (done.returncode, "no record of a fault" in done.stderr) == (2, True)
