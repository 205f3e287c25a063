import json
import signal
import time

import pytest

from detectors.kernel.drill import Drill
from tests.testbed import driver, kubelet
from tests.testbed.healing import quick
from tests.testbed.node import KEY


def results(done):
    return {check["name"]: check["result"] for check in done.json()["checks"]}


def begin(node, seconds=200):
    node.log(Drill(79, time.time() + seconds).line(), priority=12)
    node.wait(lambda: [taint["value"] for taint in node.taints] == ["drill"], "the drill's taint")


def has_started_up(node):
    """The summary has all that the first polls and the records have given."""
    saved, summary = node.saved(), node.get()["metadata"]["annotations"]["gpuwarden/state"]
    is_whole = saved and saved["recalled_cards"] and saved["makeup"]
    return is_whole and saved["revision"] == json.loads(summary)["revision"]


@pytest.mark.real
def test_in_mode_heal_it_taints_and_returns_and_harms_nothing(node, cluster, in_pod, gpuwarden):
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    node.start(config=quick(drain__annotate_pods=True)).wait_seeing()
    node.wait(lambda: has_started_up(node))
    before = node.get()
    done = in_pod("drill", "--json")
    assert results(done) == dict.fromkeys(("read", "taint", "event", "return"), "ok")
    after = node.get()
    assert (after["spec"], after["status"]) == (before["spec"], before["status"])
    for part in ("labels", "annotations"):
        assert after["metadata"][part] == before["metadata"][part]
    (event,) = node.events()
    assert (event["reason"], event["message"][:15]) == ("GPUDrill", "This is a drill")
    assert (cluster.get(kubelet.pod_path(pod)), cluster.events_of(pod)) == (pod, [])
    assert (node.tools.reboots, node.tools.smi_calls, node.slots()) == ([], [], [])
    assert (node.metric("xid_errors_total"), node.metric("drill_time_seconds") > 0) == (0, True)
    logged = node.machine.kmsg.read_text()
    assert ("rehearsal" in logged, "NVRM" in logged, "Xid" in logged) == (True, False, False)
    live = f"--kmsg={node.machine.kmsg}", f"--host-root={node.machine.root}"
    assert gpuwarden("scan", "--json", *live).json()["verdict"]["tier"] == "none"


@pytest.mark.parametrize(
    ("mode", "code", "expected"),
    [
        ("observe", 79, {"read": "ok", "taint": "skip"}),
        ("isolate", 94, {"read": "ok", "taint": "skip", "event": "ok"}),
    ],
)
def test_it_taints_only_where_the_real_xid_would(node, in_pod, mode, code, expected):
    node.start(f"--mode={mode}")
    assert (results(in_pod("drill", "--json", f"--xid={code}")), node.taints) == (expected, [])


def test_a_real_fault_during_a_drill_takes_over_the_taint(node):
    begin(node.start())
    assert node.get()["metadata"]["labels"][KEY] == "drill"
    assert node.taints[0]["effect"] == "PreferNoSchedule"
    node.log(driver.xid(79))
    node.wait_isolated()
    assert [(taint["value"], taint["effect"]) for taint in node.taints] == [("true", "NoSchedule")]
    assert node.get()["metadata"]["labels"][KEY] == "true"


@pytest.mark.real
def test_a_taint_left_by_a_killed_agent_is_no_fault_even_with_all_state_lost(node):
    begin(node.start())
    node.agent.kill()
    node.machine.boot()
    node.state_file.unlink(missing_ok=True)
    node.annotate("gpuwarden/state", None)
    node.start()
    assert (node.taints, node.status()["isolated"]) == ([], False)


@pytest.mark.parametrize("seconds", [-1, 3600])
def test_an_old_or_endless_line_starts_nothing(node, seconds):
    node.log(Drill(79, time.time() + seconds).line())
    node.start().settle()
    assert (node.status()["drill"], node.taints) == (None, [])


@pytest.mark.real
def test_it_fails_where_the_agent_cannot_taint(node, cluster, gpuwarden):
    node.start()
    cluster.kubectl("delete", "pod", f"agent-{node.name}", "-n", "gpuwarden", "--force")
    node.wait(lambda: not cluster.accepts(node.token), "the agent's token is void")
    admin = f"--kubeconfig={cluster.kubeconfig}"
    done = gpuwarden("drill", "--json", admin, env=node.pod_environment())
    assert (done.returncode, results(done)["taint"], results(done)["event"]) == (1, "fail", "fail")


@pytest.mark.real
def test_it_writes_nothing_unless_an_agent_in_service_reads_that_very_log(node, in_pod, tmp_path):
    node.start().log(driver.xid(79))
    node.wait_isolated()
    logged, other = node.machine.kmsg.read_bytes(), tmp_path / "other"
    other.touch()
    assert "isolated already" in in_pod("drill").stderr
    assert "The agent reads" in in_pod("drill", f"--kmsg={other}").stderr
    node.agent.signal(signal.SIGKILL)
    assert "No agent answers" in in_pod("drill").stderr
    assert (node.machine.kmsg.read_bytes(), other.read_bytes()) == (logged, b"")
