import pytest

from tests.testbed import driver, kubelet
from tests.testbed.gpus import ADDRESSES
from tests.testbed.journal import journal_entries, start_journald

pytestmark = pytest.mark.real


def test_800_000_fatal_lines_cost_a_few_writes_and_no_memory(new_node, cluster):
    node = new_node(fifo=True).with_gpus()
    pods = [kubelet.run_pod(cluster, f"job-{n}-{node.name}", node.name) for n in range(5)]
    node.start().wait_seeing()
    offset = cluster.audit_log.stat().st_size
    # In the incident that this is modelled on, 29 of the lines were distinct.
    lines = [driver.xid(95, pid=1000 + n % 29) for n in range(10_000)]
    sizes = []
    for _ in range(8):
        for _ in range(10):
            node.log(*lines)
        node.settle()
        # Before the first size too, which must include what the fault costs only once.
        node.wait(lambda: all(map(cluster.events_of, pods)) and node.events(), "all are told")
        node.wait_incident(cause="Xid 95")
        sizes.append(node.resident_mib())
    node.wait(lambda: node.metric("kernel_records_total") == 800_000, "all are counted")
    assert node.metric("xid_errors_total", code="95") == 800_000
    requests = cluster.requests_since(offset, node.name)
    writes = [r for r in requests if r["verb"] not in ("get", "list", "watch")]
    assert len(pods) < len(writes) <= 20 + len(pods)
    assert 0 < sum(r["objectRef"]["resource"] == "gpuincidents" for r in writes) <= 4
    assert sizes[-1] - sizes[0] < 1
    assert node.agent.output.count("\n") < 1000


def test_a_fatal_line_amid_a_flood_of_ever_new_processes_isolates(node):
    flood = [driver.xid(13 + n % 2 * 18, ADDRESSES[n % 8], n + 1) for n in range(100_000)]
    flood[50_000] = driver.xid(79, driver.OTHER_GPU)
    node.start().log(*flood)
    node.settle()
    node.wait(lambda: node.metric("kernel_records_total") == 100_000, "all are counted")
    assert [(f["code"], f["pci"]) for f in node.status()["faults"]] == [(79, driver.OTHER_GPU)]
    assert (node.tainted, node.metric("xid_errors_total")) == (True, 100_000)


def test_ever_new_pids_names_and_addresses_grow_neither_metrics_state_nor_journal(node):
    def lines(start):
        for n in range(start, start + 3000):
            pci = f"{n:04x}:{n % 251:02x}:00"
            uuid = f"GPU-{n:08x}-7d1e-4b39-9a70-3c5e8d2b41aa"
            yield driver.identity(pci, uuid)
            yield driver.xid((13, 109, 63, 48, 94, 200 + n % 9000)[n % 6], pci, n + 1, f"job{n}")

    def flood(start):
        # In parts, so that a busy machine reads each within the time that one wait allows.
        for part in range(start, start + 15_000, 3000):
            node.log(*lines(part))
            node.settle()

    def sizes():
        node.wait(lambda: node.saved()["position"]["sequence"] == node.machine.sequence - 1)
        summary = node.get()["metadata"]["annotations"]["gpuwarden/state"]
        series = node.http("/metrics").data.count(b"\ngpuwarden_xid_errors_total")
        return series, node.state_file.stat().st_size, len(summary), node.resident_mib()

    journald = start_journald(node.machine.root)
    try:
        node.start(env={"GPUWARDEN_LOG_JOURNAL": "true"}).wait(node.saved)
        flood(0)
        before = sizes()
        flood(15_000)
        after = sizes()
        entries = journal_entries(node.machine.root)
    finally:
        journald.kill()
    assert [late <= early * 1.05 for early, late in zip(before, after, strict=True)] == [True] * 4
    assert (0 < after[0] < 520, after[1] < 100_000) == (True, True)
    assert 0 < len(entries) < 2000
