"""A pod whose GPUs spin is told so. One that rests, loads or saves is not."""

import itertools
import os
import shutil
import sys
from contextlib import suppress

import pytest

from agent.features.jobs.stall_marks import facts_of
from agent.kube.workloads.pod_view import PodView
from tests.simulation.scenario.node import SimulatedNode
from tests.testbed import driver, kubelet, ras
from tests.testbed.gpus import SPINNING, UUIDS, WORKING
from tests.testbed.healing import quick
from tests.testbed.ports import set_port
from tests.testbed.processes import AS_ROOT, Process
from tests.testbed.programs import ROOT

IDLE = {"utilization": 0, "memory_utilization": 0, "milliwatts": 70_000}
# Each is 100 ms at least, so this is well over stall.after.
POLLS = 15
# For pods that the test itself keeps busy, since a loaded machine can hold it up for a second.
PATIENT = "3s"


def holder(node, name, *indices, **annotations):
    """Its process has the pid 700 plus its first GPU's index."""
    metadata = {
        "annotations": {f"gpuwarden/{k.replace('_', '-')}": v for k, v in annotations.items()}
    }
    pod = kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name, metadata=metadata)
    node.devices.give(pod, *(UUIDS[index] for index in indices))
    node.machine.start_process(pid := 700 + indices[0], kubelet.cgroup_of(pod))
    for index in indices:
        node.gpus.set(index, pid=pid)
    return pod


def start(node, prefix=(), **config):
    config = quick(**{"stall__after": "500ms", "network__interval": "100ms"} | config)
    node.launch([*prefix, *node.command(config=config)])
    node.wait(lambda: node.metric("gpu_holder"), "NVML and the kubelet have answered")


def wait_sampled(node):
    """Until the stall watch has seen the GPUs as they are now. It can miss any number of polls."""
    node.wait_polls(3)
    if isinstance(node, SimulatedNode):
        return
    # Each of its looks reads this file, and a pipe shows when.
    pipe = node.machine.root / "proc/700/io"

    def is_read():
        with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb"):
            pipe.unlink()
            return True

    # The first look may have begun earlier.
    for _ in range(2):
        os.mkfifo(pipe)
        node.wait(is_read, "the stall watch looks")


def work_then_spin(node, *indices):
    node.wait_polls(3)
    for index in indices:
        node.gpus.set(index, **WORKING)
    wait_sampled(node)
    for index in indices:
        node.gpus.set(index, **SPINNING)


def stall(node, pod):
    return kubelet.pod_condition(node.cluster, pod, "GPUStalled")


def wait_stall(node, pod, reason, words=""):
    def is_so():
        shown = stall(node, pod)
        return shown.get("reason") == reason and words in shown["message"] and shown

    return node.wait(is_so, lambda: f"{reason}, {words}: {stall(node, pod)}")


def stalled(node):
    return [pod.removesuffix(f"-{node.name}").split("/")[1] for pod in node.status()["stalled"]]


@pytest.mark.real
def test_a_hang_is_told_outlasts_a_restart_and_ends_when_work_resumes(node, cluster):
    pod = holder(node, "train", 0, 1, 2)  # It never uses the third.
    start(node)
    work_then_spin(node, 0, 1)
    shown = wait_stall(node, pod, "GPUsSpin", "waiting for another rank")
    (event,) = node.wait(lambda: cluster.events_of(pod))
    assert (shown["status"], event["reason"], event["message"]) == (
        "True",
        "GPUStalled",
        shown["message"],
    )
    assert node.metric("pod_stalled", namespace="default", pod=pod["metadata"]["name"]) == 1

    node.wait(lambda: node.saved().get("stalls"))
    node.restart().wait_seeing()
    node.wait_polls(POLLS)
    assert (stall(node, pod), stalled(node)) == (shown, ["train"])
    node.gpus.set(0, **IDLE)
    wait_stall(node, pod, "GPUStandsStill", f"GPU {driver.GPU} stands still")

    node.gpus.set_all(**WORKING)
    assert wait_stall(node, pod, "WorkResumed")["status"] == "False"
    node.wait(lambda: not node.exports("pod_stalled"))
    assert (node.tainted, kubelet.is_there(cluster, pod), node.incidents()) == (False, True, [])


def test_a_job_that_is_killed_in_its_hang_still_says_so(node):
    pod = holder(node, "train", 0)
    start(node, mode="isolate")
    work_then_spin(node, 0)
    hung = wait_stall(node, pod, "GPUsSpin")
    node.gpus.set(0, pid=0, **IDLE)
    assert wait_stall(node, pod, "GPUsStopped", hung["message"])["status"] == "False"


def test_none_of_these_is_a_stall(node, cluster):
    """Each is one step away from the pod that does stall."""
    names = "hung", "notebook", "server", "starting", "to-disk", "by-nvlink", "mig", "opted-out"
    wishes = {"opted-out": {"stall_after": "off"}}
    pods = [holder(node, name, n, **wishes.get(name, {})) for n, name in enumerate(names)]
    node.gpus.set_all(**WORKING)
    node.gpus.set(3, **SPINNING)  # It waits for the other ranks to start, and has yet to work.
    start(node, stall__after=PATIENT)
    node.wait_polls(3)
    node.gpus.slice(6, 0)
    steps = itertools.count(1)

    def step():
        n = next(steps)
        # The server answers a request now and then, which is too short to draw power.
        node.gpus.set(2, **(SPINNING if n % 2 else IDLE))
        (node.machine.root / "proc/704/io").write_text(f"rchar: 9\nwchar: {n << 30}\n")
        node.gpus.set(5, link_sent_kib=n << 20)
        node.wait_polls(0)
        return n

    step()
    node.gpus.set(1, **IDLE)
    for index in (0, 4, 5, 6, 7):
        node.gpus.set(index, **SPINNING)
    while not stall(node, pods[0]):
        step()
        assert stalled(node) in ([], ["hung"])
    for _ in range(POLLS // 3):
        step()
        assert stalled(node) == ["hung"]
    assert [bool(stall(node, pod) or cluster.events_of(pod)) for pod in pods] == [True] + [
        False
    ] * 7


def test_a_checkpoint_over_the_network_is_no_stall_until_the_port_falls_still(node):
    pod = holder(node, "train", 0)
    set_port(node.machine.root, "mlx5_0")
    start(node, stall__after=PATIENT)
    node.gpus.set(0, **WORKING)
    node.wait_polls(3)
    for n in range(3 * POLLS):
        set_port(node.machine.root, "mlx5_0", words=n << 30)
        node.wait_polls(0)
        node.gpus.set(0, **SPINNING)
        assert stalled(node) == []
    wait_stall(node, pod, "GPUsSpin")


def test_a_pod_sets_its_own_time_and_hears_of_one_that_is_no_time(node, cluster):
    soon, late = holder(node, "soon", 0, stall_after="1s"), holder(node, "late", 1)
    wrong = holder(node, "wrong", 2, stall_after="soon")
    start(node, stall__after="1h")
    work_then_spin(node, 0, 1, 2)
    wait_stall(node, soon, "GPUsSpin")
    (event,) = node.wait(lambda: cluster.events_of(wrong))
    assert (event["reason"], stall(node, late), stalled(node)) == ("BadAnnotation", {}, ["soon"])


def test_observe_shows_a_stall_and_writes_nothing(node, cluster):
    pod = holder(node, "train", 0, nccl_ras="true")
    start(node, mode="observe")
    work_then_spin(node, 0)
    node.wait(lambda: node.exports("pod_stalled"))
    node.wait_polls(3)
    assert (stall(node, pod), cluster.events_of(pod)) == ({}, [])


@pytest.fixture
def nccl(node, request):
    """Starts RAS in a network namespace of its own, as that of the process 700."""

    def listen(address="127.0.0.1", port=28028):
        serve = sys.executable, "-m", "tests.testbed.ras", node.directory, address, port
        server = Process((*AS_ROOT, "--net", *serve), node.directory / "ras.log", cwd=ROOT)
        request.addfinalizer(server.kill)
        server.wait_until(lambda: "listening" in server.output, "RAS listens")
        (node.machine.root / "proc/700/ns").symlink_to(f"/proc/{server.pid}/ns")
        # Without root, the agent may enter that namespace only from the same user namespace.
        join = shutil.which("nsenter"), f"--target={server.pid}", "--user", "--preserve-credentials"
        server.prefix = join if os.geteuid() else ()
        return server

    return listen


@pytest.mark.real
def test_nccl_is_asked_once_for_each_stall_and_no_reply_does_harm(node, cluster, nccl):
    pod, server = holder(node, "train", 0, nccl_ras="true"), nccl()
    start(node, server.prefix)
    replies = {
        ras.json_reply([641, 641, 640, 641]): "rank 2 is behind (GPU 2, process 102 on 10.0.0.3)",
        f"stopped {ras.json_reply([9] * 4, stopped=[1])}": "rank 1 does not answer",
        ras.json_reply([9] * 4, dead=[3], host=driver.xid(79)): "not one that NCCL gives",
        "OK\n" + "[" * 100_000: "not one that NCCL gives",
        "endless": "over 16 MiB",
        "trickle": "did not answer in time",
        "silent": "did not answer in time",
    }
    for reply, words in replies.items():
        (node.directory / "reply").write_text(reply)
        asked = server.output.count("asked")
        node.wait_polls(3)
        assert server.output.count("asked") == asked
        work_then_spin(node, 0)
        wait_stall(node, pod, "GPUsSpin", words)
        asked = server.output.count("asked")
        node.wait_polls(3)
        assert server.output.count("asked") == asked
        node.gpus.set(0, **WORKING)
        wait_stall(node, pod, "WorkResumed")
    assert any("rank 2 is behind" in event["message"] for event in cluster.events_of(pod))
    assert (node.tainted, node.status()["faults"], len(node.children())) == (False, [], 1)


@pytest.mark.real
def test_nccl_is_asked_only_if_the_pod_wishes_and_where_it_says(node, cluster, nccl):
    pod, server = holder(node, "train", 0), nccl("::1", 29000)
    (node.directory / "reply").write_text(ras.json_reply([9] * 4, dead=[3]))
    start(node, server.prefix)
    for wish, words in {"false": "", "true": "nothing listens", "29000": "rank 3 is dead"}.items():
        assert "asked" not in server.output
        cluster.patch(
            kubelet.pod_path(pod), {"metadata": {"annotations": {"gpuwarden/nccl-ras": wish}}}
        )
        work_then_spin(node, 0)
        node.wait_polls(POLLS)
        assert ("NCCL" in wait_stall(node, pod, "GPUsSpin", words)["message"]) == bool(words)
        named = facts_of(PodView.from_json(cluster.get(kubelet.pod_path(pod)))).stragglers
        assert [rank.host for rank in named] == (["10.0.0.4"] if wish == "29000" else [])
        node.gpus.set(0, **WORKING)
        wait_stall(node, pod, "WorkResumed")
