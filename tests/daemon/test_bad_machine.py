import json
import os
import signal
import socket
from contextlib import ExitStack
from pathlib import Path

import pytest

from agent.runtime.times import from_rfc3339
from detectors.host import open_files
from tests.testbed import afflicted, driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.node import LEASES, environment
from tests.testbed.processes import OWN_MOUNTS, Process, wait_until

pytestmark = pytest.mark.real

DAY = 86400
DISKS = {
    "No space left": 'mount -t tmpfs -o size=4k none "$0" && head -c 4096 /dev/zero > "$0/junk"',
    "Read-only file system": 'mount -t tmpfs -o ro none "$0"',
}


@pytest.mark.parametrize("error", DISKS)
def test_with_a_useless_disk_it_heals_through_a_reboot_on_the_nodes_summary_alone(node, error):
    node.state_file.parent.mkdir()
    mounted = [*OWN_MOUNTS, "sh", "-c", f'{DISKS[error]} && exec "$@"']
    node.with_gpus().launch([*mounted, node.state_file.parent, *node.command(config=quick())])
    node.wait_seeing()
    node.log(driver.xid(79))
    node.wait(lambda: node.tools.reboots, "the request to reboot")
    node.wait_logged("Asking the host to reboot")
    complaints = [line for line in node.agent.output.splitlines() if error in line]
    assert sorted("evidence" in line for line in complaints) == [False, True]
    node.reboot().wait_healed()
    assert (len(node.status()["attempts"]), node.tools.reboots) == (1, [])


def test_a_state_file_cut_short_anywhere_frees_no_node_and_is_kept(node):
    node.start().log(driver.xid(79))
    node.wait(lambda: (node.saved() or {}).get("isolation"))
    node.wait_isolated()
    node.machine.kmsg.write_text("")
    for share in (0.1, 0.99):
        node.agent.terminate()
        whole = node.state_file.read_bytes()
        node.state_file.write_bytes(cut := whole[: int(len(whole) * share)])
        assert (node.start().tainted, node.status()["faults"][0]["code"]) == (True, 79)
        assert node.state_file.with_suffix(".unreadable").read_bytes() == cut


@pytest.mark.parametrize("cleared", [False, True])
def test_a_rollback_neither_frees_a_node_nor_replays_a_cleared_fault(node, cleared):
    def as_a_later_release_writes_it(text):
        return json.dumps(json.loads(text) | {"version": 99, "ledger": "in some other form"})

    node.start().log(driver.xid(79))
    node.wait_isolated()
    if cleared:
        node.clear()
    node.agent.terminate()
    node.state_file.write_text(as_a_later_release_writes_it(node.state_file.read_text()))
    summary = node.get()["metadata"]["annotations"]["gpuwarden/state"]
    node.annotate("gpuwarden/state", as_a_later_release_writes_it(summary))
    node.start().settle()
    node.wait_logged("it has format 99")
    assert node.tainted == (not cleared)
    node.log(driver.xid(48, driver.OTHER_GPU))
    node.wait(lambda: "Xid 48" in node.condition("NodeAnomaly")["message"])


def stepped(node, seconds):
    afflicted.step_clock(node, seconds)
    node.wait_logged("The clock was stepped")


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_stepped_clock_neither_shortens_nor_prolongs_a_notice(node, cluster, step):
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    node.launch(afflicted.command(node, config=quick(drain__notice="1h")))
    node.log(driver.xid(48))
    node.wait(lambda: cluster.events_of(pod), "the pod is told")
    evict_at = from_rfc3339(node.status()["evict_at"])
    stepped(node, step)
    node.wait(lambda: len(cluster.events_of(pod)) == 2, "the pod is told the new time")
    status = node.status()
    assert from_rfc3339(status["evict_at"]) - evict_at == pytest.approx(step, abs=10)
    assert status["healing"]["step"] == "notice"
    assert "deletionTimestamp" not in cluster.get(kubelet.pod_path(pod))["metadata"]
    assert 0 < node.metric("api_requests_total", operation="patch_status") < 10


@pytest.mark.parametrize("step", [DAY, -DAY])
def test_a_stepped_clock_neither_fails_nor_stalls_a_validation(node, step):
    node.launch(afflicted.command(node, config=quick(mode="isolate", validate__settle="6s")))
    node.log(driver.xid(48))
    node.wait_isolated()
    node.annotate("gpuwarden/repaired")
    node.wait_healing("Settle")
    stepped(node, step)
    node.wait_healed()


def test_a_wrong_clock_does_not_take_anothers_slot(new_node, cluster):
    first, second = new_node(), new_node()
    afflicted.step_clock(second, DAY)
    for lease in cluster.get(LEASES)["items"]:
        cluster.delete(f"{LEASES}/{lease['metadata']['name']}")
    for node in (first, second):
        node.launch(afflicted.command(node, config=quick(fleet__max_repairs=1)))
    first.log(driver.xid(79))
    first.wait(lambda: first.tools.reboots, "the first request to reboot")
    second.log(driver.xid(79))
    second.wait_healing("All 1 are taken")
    assert (len(first.slots()), second.metric("waiting_for_slot")) == (1, 1)


def test_in_a_rollout_the_new_agent_waits_for_the_old_and_loses_nothing(node):
    node.start().log(driver.xid(48))
    node.wait_isolated()
    old, taints = node.agent, node.taints
    old.signal(signal.SIGSTOP)
    env = environment(GPUWARDEN_NVML_ENABLED="false")
    node.agent = new = Process(node.command(), node.directory / "new.log", env=env)
    try:
        node.log(driver.xid(79, driver.OTHER_GPU))
        folder = os.path.realpath(node.state_file.parent)
        new.wait_until(lambda: folder in open_files(Path(f"/proc/{new.pid}")), "it waits")
        assert new.output == ""
    finally:
        old.kill()
    node.wait(lambda: "Xid 79" in node.condition("NodeAnomaly")["message"])
    assert "Xid 48" in node.condition("NodeAnomaly")["message"]
    assert node.taints == taints


def test_it_stops_whichever_thread_takes_the_signal(node):
    threads = {int(task.name) for task in Path(f"/proc/{node.start().agent.pid}/task").iterdir()}
    # The kernel prefers the thread whose id is given. The first after the main one never ends.
    os.kill(min(threads - {node.agent.pid}), signal.SIGTERM)
    wait_until(lambda: node.agent.exit_code is not None, "it stops")
    assert node.agent.exit_code == 0


def test_a_task_that_dies_fails_healthz_and_says_why(node):
    node.launch(afflicted.command(node))
    assert node.http("/healthz").status == 200
    (node.directory / "bug").touch()
    node.log(driver.xid(79))
    node.wait(lambda: node.http("/healthz").status == 503)
    assert node.http("/healthz").data == b"Stopped: state saver.\n"
    node.wait_logged("ZeroDivisionError")
    node.wait_isolated()


def test_clients_that_trickle_or_never_read_hold_up_neither_probe_nor_taint(node):
    node.with_gpus().start().wait_seeing()
    with ExitStack() as stack:
        for number in range(200):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
            client.connect(("127.0.0.1", node.port))
            client.sendall(b"GET /metrics HTTP/1.1\r\n" + (b"\r\n" if number % 2 else b"X-Slow: "))
        node.log(driver.xid(79))
        node.wait_isolated()
        assert node.http("/healthz").status == 200
        node.wait(lambda: len(list(Path(f"/proc/{node.agent.pid}/task").iterdir())) < 50)
