"""GPUs that spin for a good reason: a server waits for requests, or ranks for a checkpoint."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.features.jobs.test_hangs import (
    IDLE,
    POLLS,
    holder,
    stall,
    stalled,
    start,
    wait_sampled,
    wait_stall,
)
from tests.features.jobs.test_job_command import owned_by, suspects
from tests.testbed import kubelet
from tests.testbed.gpus import SPINNING, UUIDS, WORKING


def rank(node, name, index, metadata):
    pod = kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name, metadata=metadata)
    node.devices.give(pod, UUIDS[index])
    node.machine.start_process(700 + index, kubelet.cgroup_of(pod))
    node.gpus.set(index, pid=700 + index)
    return pod


def test_a_server_that_awaits_requests_has_not_stalled_unless_it_opts_in(node):
    server = rank(node, "server", 0, owned_by("ReplicaSet", "llm"))
    wish = {"annotations": {"gpuwarden/stall-after": "500ms"}}
    opted_in = rank(node, "opted-in", 1, owned_by("StatefulSet", "train") | wish)
    hung = holder(node, "hung", 2)
    node.gpus.set_all(**WORKING)
    start(node)
    node.wait_polls(3)
    node.gpus.set_all(**SPINNING)
    for pod in (opted_in, hung):
        wait_stall(node, pod, "GPUsSpin")
    node.wait_polls(POLLS)
    assert (stall(node, server), sorted(stalled(node))) == ({}, ["hung", "opted-in"])


@pytest.mark.real
def test_ranks_that_wait_for_a_checkpoint_have_not_stalled_and_its_writer_is_no_suspect(
    gpu_node, cluster, operator
):
    first, second = nodes = gpu_node(), gpu_node()
    job, label = owned_by("PyTorchJob", first.name), {"labels": {"run": first.name}}
    writer, waiter = rank(first, "rank", 0, job), rank(second, "rank", 0, job)
    # Nothing tells its agent that it waits for the writer, but its label tells `job`.
    stranger = rank(second, "stranger", 1, label)
    for node in nodes:
        node.gpus.set_all(**WORKING)
        start(node, stall__after="2s")
        wait_sampled(node)
    steps = itertools.count(1)

    def write_until(is_over):
        def step():
            (first.machine.root / "proc/700/io").write_text(f"wchar: {next(steps) << 30}\n")
            return is_over()

        first.wait(step)

    def writers_labels():
        return cluster.get(kubelet.pod_path(writer))["metadata"]["labels"]

    first.gpus.set(0, **IDLE)
    write_until(lambda: "gpuwarden/writing-until" in writers_labels())
    second.gpus.set_all(**SPINNING)
    write_until(lambda: stall(second, stranger))
    further = itertools.count()
    write_until(lambda: second.wait_polls(0) or next(further) >= POLLS // 3)
    assert (stall(second, waiter), stalled(second)) == ({}, ["stranger"])

    cluster.patch(kubelet.pod_path(waiter), {"metadata": {"labels": {"run": None}}})
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(operator, "job", "-l", f"run={first.name}", "--json")
        write_until(asking.done)
    answer = asking.result().json()
    assert (answer["pods"], answer["suspects"]) == (2, [])
    assert f"{writer['metadata']['name']}, which is writing" in " ".join(answer["notes"])

    # The writing ends, and work does not resume.
    wait_stall(second, waiter, "GPUsSpin")
    first.wait(lambda: writers_labels() == job["labels"])
    found = suspects(operator("job", f"pytorchjob/{first.name}", "--json"))
    assert found == [(first.name, "does_not_spin")]
