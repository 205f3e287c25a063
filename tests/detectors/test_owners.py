"""From a pid or a GPU to a pod, on the host alone."""

import socket
import time
from contextlib import closing
from unittest.mock import patch

import grpc
import pytest
from grpclib.client import Channel

from agent.config.schema import Config
from agent.kube.events.pod_notices import PodNotices
from agent.kube.workloads.blame import blame, ran_at
from agent.kube.workloads.pod_view import PodView
from agent.runtime.times import rfc3339
from detectors.owners import cgroups, pod_resources
from detectors.owners.pod_resources import Kubelet
from detectors.owners.registry import Holder, Lead
from tests.testbed.driver import GPU, OTHER_GPU, UUID, xid
from tests.testbed.gpus import LOST, UUIDS
from tests.testbed.pod_resources import PodResources

UID = "0a1b2c3d-4e5f-6071-8293-a4b5c6d7e8f9"
UID_ = UID.replace("-", "_")
SLICE = f"kubepods-burstable-pod{UID_}.slice"
OTHER_UID = "f" + UID[1:]


@pytest.mark.parametrize(
    ("lines", "uid"),
    [
        (f"0::/kubepods/burstable/pod{UID}/c1", UID),
        (f"0::/kubepods.slice/kubepods-pod{UID_}.slice/crio-c1.scope", UID),
        (f"12:pids:/\n11:devices:/kubepods/besteffort/pod{UID}/c1\n0::/", UID),
        (f"4:cpu,cpuacct:/kubepods.slice/kubepods-burstable.slice/{SLICE}/docker-c1.scope", UID),
        (f"3:memory:/system.slice/containerd.service/{SLICE}:cri-containerd:c1", UID),
        (f"0::/kubelet.slice/kubelet-kubepods.slice/kubelet-{SLICE}/c1.scope", UID),
        (f"0::/../../pod{UID}/c1", UID),
        (f"0::/kubepods/pod{'ab' * 16}/c1", "ab" * 16),
        (f"0::/kubepods/pod{UID}/c1/kubepods/pod{OTHER_UID}/c2", UID),
        ("0::/system.slice/nvidia-persistenced.service", cgroups.OUTSIDE_PODS),
        ("4:cpu:/\n3:memory:/", None),
    ],
)
def test_a_pid_leads_to_its_pod(machine, lines, uid):
    machine.start_process(7, f"{lines}\n")
    assert (cgroups.pod_uid(machine.root, 7), cgroups.pod_uid(machine.root, 8)) == (uid, None)


def pod(name, started=0, **status):
    metadata = {"name": name, "namespace": "team", "uid": f"uid-{name}"}
    return {"metadata": metadata, "status": {"startTime": rfc3339(started), **status}}


@pytest.fixture
def kubelet(machine):
    with PodResources(machine.root) as serving:
        yield serving


def holders(bench, pci, instance=None, **options):
    bench.telemetry.owners.refresh()
    found = bench.telemetry.owners.holders(pci, instance, **options)
    if found is None:
        return None
    return [holder.pod + "?" * (not holder.certain) for holder in found]


@pytest.mark.parametrize(
    ("device", "resource"),
    [
        (UUID, "nvidia.com/gpu"),
        (f"{UUID}::3", "nvidia.com/gpu.shared"),
        (UUID, "example.com/accelerator"),
        ("nvidia0", "nvidia.com/gpu"),
        ("nvidia0/vgpu2", "nvidia.com/gpu"),
        ("gpu-0", None),
    ],
)
def test_each_way_to_be_given_a_gpu_leads_to_it_and_to_no_other(
    bench, gpus, kubelet, device, resource
):
    if resource:
        kubelet.give(pod("job"), device, resource=resource)
    else:
        kubelet.claim(pod("job"), device)
    kubelet.give(pod("storage"), "0", resource="example.com/disk")
    kubelet.claim(pod("other"), "gpu-0", driver="gpu.example.com")
    bench.start().poll()
    assert (holders(bench, GPU), holders(bench, OTHER_GPU)) == (["job"], [])


@pytest.mark.parametrize("name", ["MIG-0-{}", "MIG-0-{}::1", "nvidia0/gi{}", f"MIG-{UUID}/{{}}/0"])
def test_mig_devices_are_parts_of_one_gpu_and_told_apart_by_instance(bench, gpus, kubelet, name):
    gpus.slice(0, 1, 5)
    for instance in (1, 5):
        kubelet.give(pod(f"part{instance}"), name.format(instance), resource="nvidia.com/mig-3g")
    bench.start().poll()
    assert (holders(bench, GPU), holders(bench, GPU, 5)) == (["part1", "part5"], ["part5"])


def test_a_name_that_can_mean_two_things_is_not_trusted(bench, gpus, kubelet):
    gpus.set(0, minor=1)
    gpus.set(1, minor=0)
    gpus.slice(2, 1, 5)
    kubelet.claim(pod("whole"), "gpu-0")
    kubelet.claim(pod("part"), "gpu-2-mig-3g40gb-9-0")
    bench.start().poll()
    assert holders(bench, GPU) == holders(bench, OTHER_GPU) == ["whole?"]
    assert (holders(bench, "0000:a1:00"), holders(bench, "0000:a1:00", 5)) == (["part"], ["part?"])


def test_a_lost_gpu_keeps_its_holder_across_a_restart(bench, gpus, kubelet):
    kubelet.give(pod("job"), *UUIDS[:2])
    bench.start().poll()
    gpus.set(0, error=LOST)
    assert holders(bench.start().poll(), GPU) == ["job"]


def test_a_pod_that_has_gone_is_remembered_for_errors_from_its_time(bench, gpus, kubelet):
    kubelet.give(pod("old"), UUID)
    assert holders(bench.start().poll(), GPU) == ["old"]
    then = time.time()
    kubelet.take_back(pod("old"))
    kubelet.give(pod("new"), UUID)
    assert holders(bench, GPU, at=then) == ["new", "old"]
    assert holders(bench, GPU, at=time.time()) == ["new"]


def test_a_kubelet_that_hangs_is_given_up_on_and_asked_again(bench, gpus, kubelet):
    kubelet.give(pod("job"), UUID)
    assert holders(bench.start().poll(), GPU) == ["job"]
    kubelet.awake.clear()
    assert holders(bench, GPU) is None
    assert "no answer" in bench.telemetry.owners.problem
    kubelet.awake.set()
    assert holders(bench, GPU) == ["job"]


def test_it_reads_the_same_if_the_kubelet_is_first_to_notice_the_deadline(bench, gpus, kubelet):
    kubelet.error = grpc.StatusCode.DEADLINE_EXCEEDED
    assert holders(bench.start().poll(), GPU) is None
    assert "no answer" in bench.telemetry.owners.problem


def test_a_kubelet_that_has_restarted_answers_the_very_next_question(bench, gpus, machine):
    bench.start().poll()
    for name in ("before", "after"):
        with PodResources(machine.root) as kubelet:
            kubelet.give(pod(name), UUID)
            assert holders(bench, GPU) == [name]


def test_a_connection_to_the_kubelet_is_kept_but_not_for_ever(machine, kubelet):
    kubelet.give(pod("job"), *UUIDS)
    path = machine.root / "var/lib/kubelet/pod-resources/kubelet.sock"
    with (
        closing(Kubelet(path)) as asked,
        patch.object(pod_resources, "Channel", wraps=Channel) as new,
    ):
        answers = [asked.list_grants() for _ in range(250)]
    assert (new.call_count, kubelet.calls) == (3, 250)
    assert answers[-1] == answers[0]
    assert {grant.device for grant in answers[-1]} == set(UUIDS)


def test_a_socket_that_nothing_serves_is_a_problem_with_its_cure(bench, machine):
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(machine.root / "stale"))
    assert holders(bench.start("kubelet.socket: /stale"), GPU) is None
    assert "Check kubelet.socket" in bench.telemetry.owners.problem


def finished(at):
    ended = {"state": {"terminated": {"finishedAt": rfc3339(at)}}}
    return {"phase": "Succeeded", "containerStatuses": [ended]}


@pytest.mark.parametrize(
    ("pods", "blamed"),
    [
        ([pod("a"), pod("b")], None),
        ([pod("a"), pod("b", started=1100)], "a"),
        ([pod("a", **finished(900)), pod("b")], "b"),
        ([pod("a", **finished(1001)), pod("b", started=1100)], "a"),
        ([pod("a", started=1100), pod("b", started=1100)], None),
        ([pod("b")], None),
    ],
)
def test_of_two_holders_one_is_blamed_only_if_the_other_was_not_running(pods, blamed):
    listed = list(map(PodView.from_json, pods))
    found = blame(Lead(holders=(Holder("team", "a"), Holder("team", "b"))), listed, at=1000)
    assert (found.pod and found.pod.name) == blamed


def test_a_doubtful_holder_is_named_but_not_blamed():
    found = blame(
        Lead(holders=(Holder("team", "a", certain=False),)), [PodView.from_json(pod("a"))], at=1000
    )
    assert (found.pod, "unsure" in found.account, "team/a" in found.account) == (None, True, True)


def test_a_static_pod_is_found_by_its_hash_and_no_pod_can_pose_as_another():
    mirror, impostor = pod("mirror"), pod("impostor")
    for one in (mirror, impostor):
        one["metadata"]["annotations"] = {"kubernetes.io/config.mirror": "ab" * 16}
    mirror["metadata"]["ownerReferences"] = [{"kind": "Node"}]
    listed = [PodView.from_json(impostor), PodView.from_json(mirror)]
    assert blame(Lead("ab" * 16), listed, 0).pod.name == "mirror"


def test_who_shared_a_gpu_before_the_agent_started_is_not_known(bench, gpus, kubelet):
    kubelet.give(pod("survivor"), f"{UUID}::0")
    assert holders(bench.start().poll(), GPU, at=time.time() - 60) == ["survivor?"]


@pytest.mark.parametrize(
    ("status", "ran"),
    [
        ({}, False),
        ({"containerStatuses": [{"state": {"terminated": {"finishedAt": None}}}]}, False),
        ({"containerStatuses": [{"state": {"waiting": {}}}]}, False),
        ({"conditions": [{"type": "Ready", "lastTransitionTime": rfc3339(500)}]}, False),
        ({"conditions": [{"type": "GPUFailure", "lastTransitionTime": rfc3339(1001)}]}, False),
        ({"conditions": [{"type": "Ready", "lastTransitionTime": rfc3339(1001)}]}, True),
        ({"initContainerStatuses": finished(1001)["containerStatuses"]}, True),
    ],
)
def test_a_failed_pod_ran_at_a_time_only_if_its_status_shows_that(status, ran):
    assert ran_at(PodView.from_json(pod("a", phase="Failed", **status)), 1000) == ran


def claimant(name, bound, phase="Running"):
    scheduled = {"type": "PodScheduled", "lastTransitionTime": rfc3339(bound)}
    spec = {"resourceClaims": [{"name": "device"}]}
    return pod(name, phase=phase, conditions=[scheduled]) | {"spec": spec}


def test_a_pod_whose_claims_the_kubelet_does_not_list_may_hold_the_faulty_gpu(bench, gpus, kubelet):
    bench.start().poll().log(xid(48))
    before, after = 0, time.time() + 60
    listed = [
        *(claimant(name, before) for name in ("unlisted", "neighbour", "network", "plugin")),
        claimant("late", after),
        claimant("starting", after, "Pending"),
        pod("plain") | {"spec": {}},
    ]

    def possible_holders():
        holding = PodNotices(bench.telemetry.owners, Config()).holding(bench.state)
        views = map(PodView.from_json, listed)
        return [each.name for each in views if holding.may_hold_faulty_gpu(each)]

    kubelet.give(pod("plugin"), UUIDS[2])
    assert possible_holders() == ["unlisted", "neighbour", "network", "late"]
    kubelet.claim(pod("neighbour"), "gpu-1")
    kubelet.claim(pod("network"), "gpu-0", driver="net.example.com")
    assert possible_holders() == ["unlisted"]
