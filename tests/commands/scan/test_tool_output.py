"""What `scan` makes of the output of nvidia-smi, dcgmi, Fabric Manager and jobs."""

import gzip
import json
import textwrap
import time
from datetime import datetime

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from agent.config.schema import Config
from tests.testbed import driver, printouts
from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.printouts import diag_table, fabric_manager, smi_links, smi_query, smi_xml
from tests.testbed.scanning import findings, scanned, verdicts
from tests.testbed.tools import diag_output

READINGS = [
    ({"brake": "Active"}, "hardware_slowdown", "isolate"),
    ({"throttled": "Active"}, "thermal_throttling", "ignore"),
    ({"ecc": "2"}, "uncorrectable_ecc", "isolate"),
    ({"remap": "Yes"}, "row_remap_failed", "isolate"),
    ({"pending": "Yes"}, "row_remap_pending", "ignore"),
    ({"unrepairable": "Yes"}, "unrepairable_memory", "isolate"),
    ({"ecc": "Unknown Error"}, "gpu_unreadable", "ignore"),
    ({"brake": "Unknown Error"}, "gpu_unreadable", "ignore"),
    ({"channel": "Yes"}, "repair_pending", "ignore"),
    ({"tpc": "Yes"}, "repair_pending", "ignore"),
    ({"recovery": "Reboot"}, "recovery_action", "isolate"),
    ({"reset": "Yes"}, "recovery_action", "isolate"),
    ({"state": "[GPU requires reset]"}, "recovery_action", "isolate"),
    ({"state": "GPU is lost"}, "gpu_lost", "isolate"),
    ({"heat": "91 C"}, "temperature", "isolate"),
    ({"fabric": "In Progress", "fabric_status": "N/A"}, "fabric", "isolate"),
    ({"health": "Unhealthy"}, "fabric", "isolate"),
    ({"route": "True"}, "fabric", "isolate"),
    ({"health": "Unhealthy", "mistake": "No Partition"}, "fabric_degraded", "ignore"),
    ({"health": "Unhealthy", "mistake": "Insufficient Nvlink Resources"}, "fabric", "isolate"),
    ({"health": "Unhealthy", "mistake": "Something New"}, "fabric_degraded", "ignore"),
    ({"bandwidth": "Degraded"}, "fabric_degraded", "ignore"),
    ({"width": "4x", "busy": "100 %"}, "pcie_width_below_twins", "ignore"),
]
SWITCH_ERROR = (
    "detected NVSwitch fatal error 20034 on fid 0 on NVSwitch pci bus id 00000000:C4:00.0"
)
NCCL = "gpu-a:12:34 [0] transport/net_ib.cc:1 NCCL WARN NET/IB : Got completion with error 12\n"
NO_HANDLE = f"Unable to determine the device handle for GPU0000{driver.GPU[4:]}.0: Unknown Error\n"
SAMPLES = [
    (smi_query({}, {"brake": "Active"}), "hardware_slowdown", "isolate"),
    (smi_xml({}, {"brake": "Active"}), "hardware_slowdown", "isolate"),
    (smi_xml({"remap": "Yes"}).replace("\n", ""), "row_remap_failed", "isolate"),
    (smi_links(18, 17), "nvlink_down", "isolate"),
    (
        f"Unable to determine the device handle for GPU0: {driver.GPU}.0: Unknown Error\n",
        *("gpu_unresponsive", "isolate"),
    ),
    (
        "Unable to determine the device handle for GPU1: Unknown Error\n",
        *("gpu_unresponsive", "isolate"),
    ),
    (f"$ docker run --gpus device=1 cuda nvidia-smi -L\n{NO_HANDLE}", "smi_failed", "ignore"),
    (f"$ kubectl exec nvidia-driver-x -- nvidia-smi\n{NO_HANDLE}", "gpu_unresponsive", "isolate"),
    ("No devices were found\n", "smi_failed", "ignore"),
    (diag_output(failing=1), "diag_failed", "isolate"),
    (json.dumps(json.loads(diag_output(3, failing=1)), indent=2), "diag_failed", "isolate"),
    (diag_output(failing=1, severity=5), "diag_inconclusive", "ignore"),
    (diag_output(failing=1)[:-30], "diag_inconclusive", "ignore"),
    (diag_table(error=f"{'x' * 35} Found 8 faulty memory elements"), "diag_failed", "isolate"),
    (diag_table(error="Error using CUDA API cuMemAlloc"), "diag_inconclusive", "ignore"),
    (
        diag_table(error="GPU 1 has errors and row remappings are pending"),
        "diag_needs_reset",
        "isolate",
    ),
    (fabric_manager(SWITCH_ERROR), 20034, "isolate"),
    (f"Mar  2 10:00:00 gpu-a nv-fabricmanager[812]: {SWITCH_ERROR}\n", 20034, "isolate"),
    (fabric_manager("detected NVSwitch non-fatal error 12028 on fid 0"), 12028, "ignore"),
    (
        fabric_manager("failed to find the GPU handle 7 in the team"),
        "fabric_manager_failed",
        "isolate",
    ),
    (fabric_manager("cannot open the socket"), "fabric_manager_error", "ignore"),
    (
        "[rank3]: RuntimeError: CUDA error: uncorrectable ECC error encountered\n",
        "job_ecc_error",
        "restart",
    ),
    (
        "CUDA error: uncorrectable NVLink error detected during the execution\n",
        "job_nvlink_error",
        "restart",
    ),
    (NCCL, "job_network_error", "restart"),
]
L4 = {"model": "NVIDIA L4"}
HEALTHY = [
    smi_query({}, {}),
    smi_xml({}, {}),
    smi_query(L4 | {"width": "4x"}, L4 | {"slowdown": "N/A", "ecc": "N/A", "fabric": "N/A"}),
    smi_query({"fabric_status": "[N/A]"}, {"fabric_status": "Insufficient Permissions"}),
    smi_query({"slowdown": "5 C"}),
    smi_links(*[18] * 8),
    smi_links(0),
    smi_links(6, 6),
    smi_links(12, 12, 0, model="NVIDIA H100 PCIe"),
    smi_links(18, 0) + smi_query({}, {"mig": "Enabled"}),
    diag_output(),
    diag_table(),
    fabric_manager("Successfully configured all the available NVSwitches", "INFO"),
]
# How people save and paste it. They apply in this order.
HABITS = [
    lambda text: f"root@gpu-a:~# some command\n{text}\nroot@gpu-a:~# ",
    lambda text: textwrap.indent(text, "    "),
    lambda text: "".join(line.lstrip() for line in text.splitlines(keepends=True)),
    lambda text: "".join(f"gpu-a: {line}\n" for line in text.split("\n")),
    lambda text: text.replace(" ", "\xa0"),
    lambda text: "filler\n" * 37_400 + text,
    lambda text: text.replace("\n", "\r\n"),
]
AS_SAVED = st.tuples(
    st.sets(st.sampled_from(range(len(HABITS)))),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([bytes, gzip.compress]),
)


def saved(text, way):
    habits, encoding, pack = way
    for habit in sorted(habits):
        text = HABITS[habit](text)
    return pack(text.encode(encoding))


@pytest.mark.parametrize("printed", [smi_query, smi_xml])
@pytest.mark.parametrize(("changes", "check", "tier"), READINGS)
def test_a_query_is_judged_by_the_checks_of_the_polls(printed, changes, check, tier):
    assert findings(printed({}, changes)) == {(check, tier)}


@given(st.lists(st.booleans(), min_size=1, max_size=8), st.sampled_from([smi_query, smi_xml]))
def test_the_faults_are_on_exactly_the_gpus_that_show_them(braked, printed):
    (result,) = scanned(printed(*({"brake": "Active"} if on else {} for on in braked)))[1]
    expected = [pci for pci, on in zip(ADDRESSES, braked, strict=False) if on]
    assert [fault.pci for fault in result.tally.ledger.faults] == expected


@pytest.mark.parametrize(("text", "name", "tier"), SAMPLES, ids=range(len(SAMPLES)))
@settings(max_examples=8)
@given(AS_SAVED)
@example(way=({4, 5}, "utf-16", bytes))  # Its start has no plain space to tell the encoding by.
def test_a_fault_reads_the_same_however_it_was_saved(text, name, tier, way):
    assert findings(saved(text, way)) == {(name, tier)}


@pytest.mark.parametrize("text", HEALTHY, ids=range(len(HEALTHY)))
@settings(max_examples=8)
@given(AS_SAVED)
def test_a_healthy_machine_is_recognised_and_clean_however_it_was_saved(text, way):
    assert [tier for _, tier in verdicts(saved(text, way))] == [None]


@pytest.mark.parametrize(("uuid", "tier"), [(UUIDS[0], None), (UUIDS[1], "isolate")])
def test_a_later_reading_clears_only_the_same_gpu(uuid, tier):
    assert verdicts(smi_query({"brake": "Active"}) + smi_query({"uuid": uuid})) == [(None, tier)]


FAILED_START = f"NVRM: GPU {driver.GPU}.0: RmInitAdapter failed! (0x24:0x72:1568)"
LOGS_OF_A_REPORT = {
    "  /var/log/messages:": "2026-03-02T19:00:0{}.25+09:00 gpu-a kernel: ",
    "  journalctl -b -0:": "Mar 02 19:00:0{} gpu-a kernel: ",
    "/usr/bin/dmesg:": "[  1{}.000000] ",
}


@pytest.mark.parametrize(("failures", "tier"), [(1, "ignore"), (2, "isolate")])
def test_the_copies_of_a_line_in_a_bug_report_count_once(monkeypatch, failures, tier):
    # A date with no year is the latest that fits.
    monkeypatch.setattr(time, "time", datetime.fromisoformat("2026-06-01T00:00Z").timestamp)
    log = "".join(
        f"{source}\n" + "".join(f"{prefix.format(n)}{FAILED_START}\n" for n in range(failures))
        for source, prefix in LOGS_OF_A_REPORT.items()
    )
    (result,) = scanned(printouts.bug_report(log))[1]
    assert result.tally.tier == tier
    assert sum(row.count for row in result.tally.rows.values()) == failures


def test_a_whole_board_with_no_link_up_is_a_fault():
    assert findings(smi_links(*[0] * 8)) == {("nvlink_down", "isolate")}


def test_a_bug_report_is_one_machine_and_its_log_explains_its_counters():
    log = f"Mar  2 10:00:00 gpu-a kernel: {driver.xid(94)}\nMar  2 11:00:00 renamed kernel: up"
    report = printouts.bug_report(log, smi_query({"ecc": "1"}, {}), smi_links(18, 17))
    scan, (result,) = scanned(report)
    assert [(f.pci, f.cause.rule) for f in result.tally.ledger.faults] == [
        (ADDRESSES[1], "nvlink_down")
    ]
    assert set(scan.files[0].recognised) >= {"nvidia-bug-report", "a kernel log", "nvidia-smi -q"}


def test_the_config_tunes_these_checks_too():
    config = Config(nvml={"enabled": False}, checks={"temperature": {"limit": 30}})
    assert scanned(smi_query({}), config)[1][0].tally.tier == "isolate"


@pytest.mark.parametrize(
    "line",
    [
        f"Mar  2 10:00:00 gpu-a sshd[8]: Invalid user {fabric_manager(SWITCH_ERROR)}",
        f"[ 1.000000] audit: name={NCCL}",
        "gpu-a:12:34 [0] NCCL WARN NET/IB : mlx5_0:1 Got async event : client reregistration",
    ],
)
def test_quoted_or_harmless_words_of_a_program_are_nothing(line):
    assert findings(line) == set()


@pytest.mark.parametrize(
    ("has_log", "code", "verdict"), [(False, 2, "UNKNOWN"), (True, 0, "IGNORE")]
)
def test_a_host_whose_nvidia_smi_failed_is_judged_only_by_its_kernel_log(
    gpuwarden, tmp_path, has_log, code, verdict
):
    for host in ("gpu-a", "gpu-b"):
        (tmp_path / host).mkdir()
    (tmp_path / "gpu-a/smi.txt").write_text(smi_query({}))
    (tmp_path / "gpu-b/smi.txt").write_text("No devices were found\n")
    if has_log:
        (tmp_path / "gpu-b/dmesg.txt").write_text("[    1.000000] usb 1-1: new device\n")
    done = gpuwarden("scan", tmp_path)
    assert (done.returncode, "nvidia-smi failed on gpu-b, so" in done.stdout) == (code, True)
    assert f"gpu-b  {verdict}" in done.stdout
    assert gpuwarden("scan", "--json", tmp_path).json()["unjudged_hosts"] == ["gpu-b"] * (code == 2)


def test_a_line_alone_is_said_to_show_no_more_than_it_does(gpuwarden, tmp_path):
    (path := tmp_path / "paste").write_text(NO_HANDLE)
    said = gpuwarden("scan", path).stdout
    assert "the driver lists it, but gives NVML error 999" in said
    assert said.index("on the host first") < said.index("What to do")


def test_an_error_in_a_container_does_not_excuse_the_same_on_the_host(gpuwarden, tmp_path):
    in_container = f"$ docker run cuda nvidia-smi\n{NO_HANDLE}"
    (path := tmp_path / "paste").write_text(in_container)
    done = gpuwarden("scan", path)
    assert (done.returncode, "may be well or broken" in done.stdout) == (2, True)
    for between in ("$ nvidia-smi", "On the host it is the same:"):
        path.write_text(f"{in_container}{between}\n{NO_HANDLE}")
        assert gpuwarden("scan", path).returncode == 1
