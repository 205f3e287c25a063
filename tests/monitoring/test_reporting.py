import json
import socket
from contextlib import ExitStack
from functools import partial

import pytest
import urllib3

from agent.monitoring.metrics import MAX_SERIES
from agent.runtime.tasks import Tasks
from tests.testbed import driver
from tests.testbed.journal import journal_entries, start_journald
from tests.testbed.processes import wait_until


@pytest.mark.real
def test_metrics_and_status_follow_a_fault_from_start_to_end(node):
    def causes_shown():
        summary = json.loads(node.get()["metadata"]["annotations"]["gpuwarden/state"])
        return sum(len(fault["causes"]) for fault in summary["ledger"]["faults"])

    node.start().wait_seeing()
    node.log(driver.xid(13), driver.xid(13), driver.sxid(22013, "Non-fatal"))
    node.log(driver.xid(79), driver.fallen())
    node.settle()
    # The records are counted after what was found in them.
    node.wait(lambda: node.metric("kernel_records_total") == 5, "all are counted")
    assert node.metric("xid_errors_total", gpu=driver.GPU, code="13", tier="restart") == 2
    assert node.metric("sxid_errors_total", code="22013", tier="ignore") == 1
    assert node.metric("kernel_findings_total", name="fallen_off_bus") == 1
    assert node.metric("fault_open", device=driver.GPU, code="79", repair="reboot") == 1
    assert node.metric("node_anomaly", reason="GPUCardBroken") == node.metric("node_isolated") == 1
    assert node.metric("isolation_latency_seconds_count") == 1
    assert node.metric("source_up", source="kmsg") == 1
    status = node.status()
    assert (status["node"], status["mode"], status["repair"]) == (node.name, "isolate", "reboot")
    node.wait(lambda: causes_shown() == 2, "the Node shows all that is to be cleared")
    node.clear()
    assert [node.metric(name) for name in ("fault_open", "node_isolated", "node_anomaly")] == [
        0
    ] * 3


def test_ever_changing_addresses_and_codes_make_bounded_series_and_events(node):
    node.start().log(*(driver.xid(200 + n, f"{n:04x}:01:00") for n in range(3000)))
    node.settle()
    assert node.http("/metrics").data.count(b"\ngpuwarden_xid_errors_total{") == MAX_SERIES + 1
    assert node.metric("xid_errors_total") == 3000
    node.log(driver.xid(79))
    node.wait(lambda: node.events("GPUCardBroken"))
    assert len(node.events()) < 25
    assert "Xid 79" in node.agent.output


@pytest.mark.real
def test_journalctl_finds_the_fault_by_its_code(node):
    journald = start_journald(node.machine.root)
    entries = partial(journal_entries, node.machine.root)
    try:
        node.start(env={"GPUWARDEN_LOG_JOURNAL": "true"})
        node.log(driver.xid(13, pid=7, name="\\x0aXID=48\\x0a"), driver.identity(), driver.xid(79))
        node.wait(lambda: len(entries("XID=79")) == 2, "the line and the fault are in the journal")
        line, fault = entries("XID=79")
        assert (line["PCI"], line["GPU_UUID"], line["TIER"]) == (driver.GPU, driver.UUID, "isolate")
        assert (line["PRIORITY"], line["KERNEL_MESSAGE"]) == ("3", driver.xid(79))
        assert (fault["REASON"], fault["REPAIR"], fault["NODE"]) == (
            "GPUCardBroken",
            "reboot",
            node.name,
        )
        assert (entries("XID=48"), entries("XID=13")[0]["GPU_PROCESS"]) == ([], "\\nXID=48\\n")
        assert fault["MESSAGE"] in node.agent.output
    finally:
        journald.kill()


@pytest.mark.real
def test_the_port_is_read_only_and_stalled_clients_do_not_block_it(node):
    node.start()
    assert urllib3.request("POST", f"http://127.0.0.1:{node.port}/status").status == 501
    assert node.http("/elsewhere").status == 404
    with ExitStack() as stalled:
        for _ in range(100):
            stalled.enter_context(socket.create_connection(("127.0.0.1", node.port)))
        assert node.http("/healthz").status == 200
    assert "Traceback" not in node.agent.output


def test_a_task_that_dies_is_what_healthz_reports():
    tasks = Tasks()
    assert tasks.problem() is None
    tasks.start("divider", lambda: 1 / 0)
    assert wait_until(tasks.problem) == "Stopped: divider."


def test_the_testbed_does_not_read_a_misspelt_metric_as_zero(node):
    node.start()
    assert (node.metric("evictions_total"), node.exports("fault_open")) == (0, False)
    for name, labels in (("evictions", {}), ("evictions_total", {"reason": "drain"})):
        with pytest.raises(LookupError):
            node.metric(name, **labels)


def test_the_testbed_does_not_read_a_misspelt_condition_or_event_as_absent(node):
    assert (node.condition("GPUProblem"), node.events("HealingFailed")) == ({}, [])
    for read, name in ((node.condition, "GpuProblem"), (node.events, "HealFailed")):
        with pytest.raises(LookupError):
            read(name)


@pytest.mark.real
def test_the_testbed_does_not_take_an_earlier_runs_word_that_the_agent_sees(node, monkeypatch):
    node.with_gpus().start(config="nvml.timeout: 1h").wait_seeing()
    node.gpus.misbehave(hang=1)
    node.restart()
    monkeypatch.setattr(node, "wait", lambda check, _: wait_until(check, timeout=0))
    with pytest.raises(TimeoutError):
        node.wait_seeing()
