import pytest

from tests.testbed import driver, kubelet
from tests.testbed.journal import write_journal

HOURS = 3600


@pytest.fixture
def broken(node):
    node.start().log(driver.identity(), driver.xid(79))
    node.wait_isolated()
    return node


@pytest.mark.real
def test_a_restart_with_a_fault_open_changes_nothing(node, cluster):
    pod = kubelet.run_pod(cluster, "across-a-restart", node.name)
    node.start().wait_seeing()
    node.log(driver.xid(79))
    node.wait(lambda: len((node.saved() or {}).get("told", ())) == 2, "all is announced")
    node.settle()
    before = node.get()
    node.agent.kill()
    node.start().settle()
    assert node.get() == before
    assert node.status()["faults"][0]["code"] == 79
    assert node.metric("xid_errors_total") == 0
    assert (len(node.events()), len(cluster.events_of(pod))) == (1, 1)


@pytest.mark.real
def test_stopping_leaves_the_node_isolated(broken):
    assert (broken.agent.terminate(), broken.tainted) == (0, True)


@pytest.mark.parametrize("content", [None, "", '{"version": 1, "no', '{"version": 99}'])
def test_a_lost_state_file_does_not_free_a_broken_node(broken, content):
    taints = broken.taints
    broken.agent.terminate()
    broken.state_file.unlink()
    if content is not None:
        broken.state_file.write_text(content)
    broken.machine.kmsg.write_text("")
    broken.start()
    assert (broken.taints, broken.status()["faults"][0]["uuid"]) == (taints, driver.UUID)


@pytest.mark.parametrize("file", ["kept", "lost", "stale"])
def test_a_cleared_fault_is_not_replayed(broken, file):
    broken.wait(lambda: (broken.saved() or {}).get("isolation"))
    stale = broken.state_file.read_text()
    broken.clear()
    broken.agent.terminate()
    if file == "lost":
        broken.state_file.unlink()
    elif file == "stale":
        broken.state_file.write_text(stale)
    broken.start().settle()
    assert not broken.tainted
    broken.log(driver.xid(48))
    broken.wait_isolated()


def test_a_taint_with_no_record_at_all_stays_until_it_is_cleared(broken):
    broken.agent.terminate()
    broken.state_file.unlink()
    broken.machine.boot()
    broken.annotate("gpuwarden/state", "{damaged")
    assert broken.start().tainted
    assert "record of why is lost" in broken.condition("NodeAnomaly")["message"]
    broken.clear()
    assert not broken.tainted


def test_a_fault_logged_while_the_agent_was_down_is_no_history(node):
    node.start().agent.terminate()
    node.log(driver.xid(48), ago=5 * HOURS)
    assert node.start().tainted


def test_a_waiting_clear_does_not_swallow_a_relapse(broken):
    broken.agent.terminate()
    broken.annotate("gpuwarden/clear")
    broken.log(driver.xid(79))
    assert broken.start().tainted
    assert "gpuwarden/clear" not in broken.get()["metadata"]["annotations"]


def test_a_reboot_keeps_the_fault_and_is_read_from_its_first_record(broken):
    broken.agent.terminate()
    broken.machine.boot()
    broken.log(driver.xid(48, driver.OTHER_GPU))
    assert [fault["code"] for fault in broken.start().status()["faults"]] == [79, 48]


def test_a_first_start_reports_old_xids_and_does_not_isolate_for_them(node):
    old = [driver.xid(code) for code in (13, 48, 63, 95, 119)] * 200
    node.log(*old, driver.advice(1), ago=30 * HOURS)
    node.start().settle()
    assert not node.tainted
    assert [fault["code"] for fault in node.status()["history"]] == [48]
    assert [event["reason"] for event in node.wait(node.events)] == ["GPUFaultHistory"]
    node.agent.terminate()
    node.state_file.unlink()
    node.start().settle()
    assert not node.tainted
    node.log(driver.xid(48))
    node.wait_isolated()


@pytest.mark.parametrize(("code", "ago"), [(79, 30 * HOURS), (48, 600)])
def test_a_first_start_isolates_for_a_recent_fault_or_one_that_needs_a_reboot(node, code, ago):
    node.log(driver.xid(code), ago=ago)
    assert node.start().tainted


@pytest.mark.real
def test_a_fault_that_left_the_ring_during_a_restart_is_found_in_the_journal(node):
    node.start().log("an ordinary line")
    node.settle()
    node.agent.terminate()
    write_journal(node.machine, driver.xid(79))
    node.machine.kmsg.write_text("")
    node.machine.sequence += 5000
    node.log("the oldest record left")
    node.start().wait(lambda: node.tainted, "the taint")
    assert node.wait(lambda: node.metric("kernel_records_recovered_total")) == 1
    assert node.metric("kernel_records_lost_total") == 5000


@pytest.mark.real
def test_a_state_disk_that_fails_does_not_stop_the_isolation(node):
    node.state_file.with_suffix(".new").mkdir(parents=True)
    node.start().log(driver.xid(79))
    node.wait_isolated()
    node.wait(lambda: node.metric("state_save_errors_total") > 1)
    assert node.wait_logged("Cannot save the state") == 1
