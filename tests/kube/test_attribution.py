"""Only the pod that was hit is told."""

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.gpus import LOST, UUIDS
from tests.testbed.pod_resources import PodResources


@pytest.fixture
def node(new_node):
    """With the pods victim, on the first GPU, and neighbour, on the second."""
    node = new_node().with_gpus()
    with PodResources(node.machine.root) as node.devices:
        node.pods = {
            name: kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name)
            for name in ("victim", "neighbour")
        }
        for pod, uuid in zip(node.pods.values(), UUIDS, strict=False):
            node.devices.give(pod, uuid)
        yield node


def start(node, config=""):
    node.start(config=f"nvml.interval: 50ms\n{config}").wait_seeing()


def run_in(node, name, pid):
    node.machine.start_process(pid, kubelet.cgroup_of(node.pods[name]))


def outcome(node, line):
    """The Node's Event, and those of each pod that got any."""
    node.log(line)
    # It is logged after both Events have been sent.
    node.wait_logged("That workload may need a restart")
    told = {name: node.cluster.events_of(pod) for name, pod in node.pods.items()}
    assert not node.tainted
    (event,) = node.events("GPUWorkloadError")
    return event["message"], {name: events for name, events in told.items() if events}


@pytest.mark.real
def test_the_pod_of_the_process_is_told_though_others_share_the_gpu(node):
    node.devices.give(node.pods["neighbour"], f"{driver.UUID}::1")
    run_in(node, "victim", 4242)
    start(node)
    on_node, told = outcome(node, driver.xid(94, pid=4242))
    (event,) = told.pop("victim")
    assert "pid 4242 (python3)" in event["message"]
    assert (told, event["type"], event["reason"]) == ({}, "Warning", "GPUWorkloadError")
    for part in (driver.GPU, driver.UUID, "Xid 94", "contained to one workload"):
        assert part in event["message"]
    assert f"default/victim-{node.name}" in on_node


def test_a_process_that_has_died_is_remembered(node):
    node.devices.give(node.pods["neighbour"], f"{driver.UUID}::1")
    run_in(node, "victim", 4242)
    node.gpus.set(0, pid=4242)
    start(node)
    node.gpus.set(0, pid=0)
    node.machine.end_process(4242)
    node.wait_polls(2)
    assert list(outcome(node, driver.xid(31, pid=4242))[1]) == ["victim"]


@pytest.mark.parametrize("pid", [None, 4242])
def test_with_no_process_to_go_by_the_gpus_only_holder_is_told(node, pid):
    start(node)
    on_node, told = outcome(node, driver.xid(31, pid=pid, name="secret"))
    assert list(told) == ["victim"]
    # The process may be another tenant's.
    message = told["victim"][0]["message"]
    assert ("secret" in on_node, "secret" in message, ", pid" in message) == (
        bool(pid),
        False,
        False,
    )


def test_without_nvml_the_log_names_the_gpu_for_the_kubelet(node):
    node.start(config="nvml.enabled: false").log(driver.identity())
    assert list(outcome(node, driver.xid(31))[1]) == ["victim"]


def test_under_mig_the_instance_decides(node):
    node.gpus.slice(0, 1, 5)
    for name, instance in (("victim", 5), ("neighbour", 1)):
        node.devices.give(node.pods[name], f"MIG-0-{instance}", resource="nvidia.com/mig-3g.40gb")
    start(node)
    assert list(outcome(node, driver.xid(94, f"{driver.GPU} GPU-I:05"))[1]) == ["victim"]


def test_on_a_shared_gpu_no_pod_is_guessed(node):
    for replica, pod in enumerate(node.pods.values()):
        node.devices.give(pod, f"{driver.UUID}::{replica}")
    start(node)
    on_node, told = outcome(node, driver.xid(31, pid=4242))
    assert told == {}
    assert all(word in on_node for word in ("unsure", "victim", "neighbour"))


def test_a_process_of_the_host_is_not_laid_at_a_pods_door(node):
    node.machine.start_process(4242, "0::/user.slice/session-3.scope\n")
    start(node)
    on_node, told = outcome(node, driver.xid(31, pid=4242))
    assert (told, "belongs to no pod" in on_node) == ({}, True)


def test_a_process_name_cannot_blame_another_pod(node):
    run_in(node, "victim", 4242)
    run_in(node, "neighbour", 7)
    start(node)
    assert list(outcome(node, driver.xid(31, pid=4242, name="x, pid=7, name="))[1]) == ["victim"]


@pytest.mark.parametrize("code", [62, 79, 119])
def test_a_bystanders_pid_is_passed_over(node, code):
    run_in(node, "neighbour", 4242)
    start(node, f"xids: {{{code}: {{tier: restart}}}}")
    assert list(outcome(node, driver.xid(code, pid=4242))[1]) == ["victim"]


def test_on_isolation_all_are_warned_and_the_holder_is_told_that_the_gpu_is_its_own(node):
    run_in(node, "neighbour", 4242)
    start(node)
    node.log(driver.xid(79, pid=4242))
    node.gpus.set(0, error=LOST)
    said = {
        name: node.wait(lambda pod=pod: node.cluster.events_of(pod))[0]["message"]
        for name, pod in node.pods.items()
    }
    assert said["victim"].endswith(f"This pod holds GPU {driver.GPU}.")
    assert "This pod holds" not in said["neighbour"]


def test_a_flood_from_many_processes_of_one_pod_is_one_event(node):
    pids = range(5000, 5016)
    for pid in pids:
        run_in(node, "victim", pid)
    start(node)
    node.log(*[driver.xid(13, pid=pid) for pid in pids] * 20)

    def counts():
        return [event["count"] for event in node.cluster.events_of(node.pods["victim"])]

    assert node.wait(lambda: counts() == [320])


@pytest.mark.real
def test_a_kubelet_that_hangs_delays_no_taint(node):
    start(node)
    node.devices.awake.clear()
    node.log(driver.xid(31), driver.xid(79, driver.OTHER_GPU))
    node.wait_isolated()
    assert "unknown" in node.wait(lambda: node.events("GPUWorkloadError"))[0]["message"]
