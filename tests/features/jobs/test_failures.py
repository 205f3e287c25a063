"""Hardware's failures do not count against the job."""

import re
import time
from datetime import datetime

import pytest
import yaml

from tests.testbed import driver, kubelet, workloads
from tests.testbed.cluster import STRATEGIC
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.programs import ROOT

JOBS = "/apis/batch/v1/namespaces/default/jobs"


def holder(node, name, *indices, **options):
    pod = kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name, **options)
    node.devices.give(pod, *(UUIDS[index] for index in indices))
    return pod


def started(node, holders, **config):
    node.start(config=quick(**{"mode": "isolate"} | config)).wait_seeing()
    node.wait(lambda: node.metric("gpu_holder") == holders, "the kubelet has answered")


def failure(node, pod):
    return kubelet.pod_condition(node.cluster, pod, "GPUFailure")


def notices(node, pod):
    """The times at which it was told that it would be evicted."""
    found = (re.search(r"evicted at (.*) UTC", e["message"]) for e in node.cluster.events_of(pod))
    return [
        datetime.strptime(when[1], "%Y-%m-%d %H:%M:%S %z").timestamp() for when in found if when
    ]


@pytest.mark.real
@pytest.mark.parametrize(("code", "survives"), [(48, True), (94, True), (31, False)])
def test_with_the_documented_policy_a_job_survives_only_hardware(
    node, gpu_node, cluster, code, survives
):
    guide = (ROOT / "docs/jobs.md").read_text()
    job = yaml.safe_load(re.search(r"```yaml\n(.*?)```", guide, re.DOTALL)[1])
    assert job["spec"]["backoffLimit"] == 0
    job["metadata"]["name"] = node.name
    job["spec"]["template"]["metadata"] = {"labels": {"app": node.name}}
    job["spec"]["template"]["spec"]["nodeSelector"] = {"pool": node.name}
    cluster.patch(node.path, {"metadata": {"labels": {"pool": node.name}}})
    job = cluster.create(JOBS, job)
    started(node, 0)
    (pod,) = node.wait(lambda: workloads.running(cluster, node.name))
    cluster.patch(gpu_node().path, {"metadata": {"labels": {"pool": node.name}}})
    node.devices.give(pod, *UUIDS)
    node.machine.start_process(77, kubelet.cgroup_of(pod))
    node.log(driver.xid(code, pid=77))
    node.wait(lambda: cluster.events_of(job if survives else pod), "the agent has told of it")
    kubelet.fail_pod(cluster, pod)

    def has_failed():
        conditions = cluster.get(f"{JOBS}/{node.name}")["status"].get("conditions", ())
        return any(condition["type"] == "Failed" for condition in conditions)

    node.wait(lambda: has_failed() or workloads.running(cluster, node.name))
    assert (has_failed(), bool(failure(node, pod))) == (not survives, survives)
    assert [event["reason"] for event in cluster.events_of(job)] == ["GPUFailure"] * survives


@pytest.mark.real
def test_it_is_on_the_gpus_pod_alone_in_plain_words_and_outlasts_the_repair(node, cluster):
    hit, other, done = (
        holder(node, "hit", 0),
        holder(node, "other", 1),
        holder(node, "done", 0, phase="Succeeded"),
    )
    started(node, 3)
    node.log(driver.xid(48), driver.xid(63), driver.advice(1))
    shown = node.wait(lambda: failure(node, hit))
    assert (shown["status"], shown["reason"]) == ("True", "GPUCardBroken")
    for words in (driver.GPU, node.name, "Xid 48", "memory error", "not a bug in your code"):
        assert words in shown["message"]
    kubelet.fail_pod(cluster, hit)

    def writes():
        return node.metric("api_requests_total", operation="patch_pod_status")

    node.wait(writes)
    node.settle()
    node.restart().wait_seeing()
    node.annotate("gpuwarden/repaired")
    node.wait_healed()
    assert (failure(node, hit), failure(node, other), failure(node, done)) == (shown, {}, {})
    assert writes() == 0


@pytest.mark.real
def test_a_switch_hits_every_pod_with_a_gpu_and_each_owner_hears_of_it(node, cluster):
    containers = [{"name": "job", "image": "job", "resources": {"limits": {"nvidia.com/gpu": "1"}}}]
    deployment = workloads.deploy(cluster, node.name, node.name, replicas=2, containers=containers)
    plain = kubelet.run_pod(
        cluster, f"cpu-{node.name}", node.name, containers=[{"name": "job", "image": "job"}]
    )
    started(node, 0)
    node.wait(lambda: len(workloads.running(cluster, node.name)) == 2)
    node.log(driver.sxid(22013))
    (event,) = node.wait(lambda: cluster.events_of(deployment))
    assert "SXid 22013" in event["message"]
    assert event["message"] in cluster.kubectl("describe", "deployment", node.name)
    assert [failure(node, pod)["reason"] for pod in workloads.running(cluster, node.name)] == [
        "NodeBroken"
    ] * 2
    assert failure(node, plain) == {}


def test_with_no_kubelet_a_pod_that_has_all_the_gpus_is_still_known(node, cluster):
    whole = kubelet.run_pod(cluster, f"whole-{node.name}", node.name, gpus=8)
    unknown = kubelet.run_pod(cluster, f"part-{node.name}", node.name, gpus=1)
    started(node, 0, kubelet__socket="/nowhere")
    node.log(driver.xid(79))
    node.wait(lambda: failure(node, whole) and cluster.events_of(unknown))
    assert failure(node, unknown) == {}


@pytest.mark.parametrize(
    "config", [{"xids__31__tier": "isolate"}, {"pods__conditions": False}], ids=str
)
def test_no_condition_for_a_workloads_own_error_that_isolates_or_where_it_is_off(node, config):
    pod = holder(node, "hit", 0)
    started(node, 1, **config)
    node.log(driver.xid(31 if "xids__31__tier" in config else 48))
    node.wait(lambda: notices(node, pod) and node.incidents())
    assert failure(node, pod) == {}


@pytest.mark.real
def test_without_the_right_the_agent_only_warns(node, cluster, request):
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/gpuwarden"
    rules = cluster.get(role)["rules"]
    cluster.patch(role, {"rules": [rule for rule in rules if rule["resources"] != ["pods/status"]]})
    request.addfinalizer(lambda: cluster.patch(role, {"rules": rules}))
    pod = holder(node, "hit", 0)
    # Or the fault could be healed before the agent has tried to mark the pod.
    node.annotate("gpuwarden/pause")
    started(node, 1, mode="heal")
    node.wait_logged("patch pods/status")
    node.log(driver.xid(48))
    node.wait_logged("Cannot set GPUFailure on pods")
    node.annotate("gpuwarden/pause", None)
    node.wait_healed()
    assert node.agent.output.count("Cannot set GPUFailure on pods") == 1
    assert not kubelet.is_there(cluster, pod)


def test_a_pod_that_was_put_on_the_isolated_node_on_purpose_is_not_told_that_it_was_hit(node):
    started(node, 0)
    node.log(driver.xid(48))
    node.wait_isolated()
    node.run_for(10)
    probe = holder(node, "probe", 0, tolerations=[{"operator": "Exists"}])
    # This one's scheduler had not heard of the taint yet.
    late = holder(node, "late", 0)
    node.restart().wait(lambda: failure(node, late))
    node.run_for(1)
    assert failure(node, probe) == {}


def test_a_pod_that_stays_through_a_reset_hears_of_no_eviction(node):
    hit, spared = holder(node, "hit", 0), holder(node, "spared", 1)
    started(node, 2, mode="heal", drain__scope="gpu", drain__notice="1s", drain__annotate_pods=True)
    node.log(driver.xid(48))
    node.wait_healed()
    assert (len(notices(node, hit)), node.cluster.events_of(spared)) == (1, [])
    assert "annotations" not in node.cluster.get(kubelet.pod_path(spared))["metadata"]


@pytest.mark.parametrize("mode", ["isolate", "heal"])
def test_a_fault_during_a_restart_of_the_kubelet_reaches_its_pod_and_no_other(node, mode):
    hit, spared = holder(node, "hit", 0), holder(node, "spared", 1)
    started(node, 2, mode=mode, drain__scope="gpu", drain__notice="1h", repair__interval="2s")
    node.devices.__exit__()
    node.wait_logged("Which pod holds which GPU is unknown")
    node.log(driver.xid(48))
    node.wait(lambda: node.events("GPUCardBroken") and node.incidents())
    node.devices.__enter__()
    node.wait(lambda: failure(node, hit) and notices(node, hit), "its own pod has heard")
    node.wait(lambda: node.incidents()[0]["pods"][0].get("heldFaultyGpu"))
    assert not failure(node, spared)
    assert node.cluster.events_of(spared) == []


def test_every_pod_is_warned_if_the_kubelet_does_not_come_back(node):
    pods = holder(node, "hit", 0), holder(node, "other", 1)
    started(node, 2, drain__scope="gpu")
    node.devices.__exit__()
    node.log(driver.xid(48))
    node.wait(lambda: all(notices(node, pod) for pod in pods))


@pytest.mark.parametrize("why", ["the reset does not help", "the GPU is then lost"])
def test_it_gets_its_full_notice_if_it_comes_to_a_reboot(node, why):
    hit, spared = holder(node, "hit", 0), holder(node, "spared", 1)
    started(node, 2, mode="heal", drain__scope="gpu", drain__notice="3s", validate__settle="1h")
    node.log(driver.xid(48))
    node.wait_healing("every check must pass")
    assert (kubelet.is_there(node.cluster, hit), notices(node, spared)) == (False, [])
    relapsed_at = time.time()
    node.log(driver.xid(48 if why == "the reset does not help" else 79))
    node.wait(lambda: not kubelet.is_there(node.cluster, spared))
    assert time.time() >= max(notices(node, spared)) >= min(notices(node, spared)) > relapsed_at + 2
    node.wait(lambda: node.tools.reboots)


def test_a_fault_that_no_repair_cures_evicts_only_its_gpus_pods_and_so_does_the_next(node):
    pods = [holder(node, f"serve-{index}", index) for index in range(3)]
    started(node, 3, mode="heal", drain__scope="gpu")

    def left():
        return [kubelet.is_there(node.cluster, pod) for pod in pods]

    node.gpus.set(0, remap_failed=1)
    node.wait_failed("No reset or reboot cures")
    assert (left(), node.tainted, notices(node, pods[1])) == ([False, True, True], True, [])
    node.log(driver.xid(48, driver.OTHER_GPU))
    node.wait(lambda: left() == [False, False, True])
    node.wait_failed("No reset or reboot cures")
    node.annotate("gpuwarden/maintenance", "new card")
    node.wait_healing("empty, for maintenance")
    assert notices(node, pods[2])


@pytest.mark.real
def test_the_policy_allows_only_our_two_conditions_on_its_own_pods(node, cluster):
    own, foreign = (
        holder(node, "own", 0),
        kubelet.run_pod(cluster, f"foreign-{node.name}", "elsewhere"),
    )

    def refusal(pod, body):
        return cluster.refusal(
            "PATCH", f"{kubelet.pod_path(pod)}/status", body, STRATEGIC, node.token
        )

    def condition(name):
        return {"status": {"conditions": [{"type": name, "status": "True"}]}}

    assert [refusal(own, condition(name)) for name in ("GPUFailure", "GPUStalled")] == [None] * 2
    assert "on its own node" in refusal(foreign, condition("GPUFailure"))
    for body in (
        *map(condition, ("Ready", "PodScheduled")),
        *({"status": {"phase": "Failed"}}, {"status": {"podIP": "10.0.0.9"}}),
        {"metadata": {"labels": {"app": "db"}}},
    ):
        assert "only the conditions" in refusal(own, body)

    def event(reason, **subject):
        source = {"component": "gpuwarden", "host": node.name}
        body = {
            "metadata": {"name": "e"},
            "involvedObject": subject,
            "source": source,
            "reason": reason,
        }
        return cluster.refusal("POST", "/api/v1/namespaces/default/events", body, token=node.token)

    assert event("GPUFailure", kind="Job", name="j", namespace="default") is None
    assert "only about" in event("Other", kind="Job", name="j", namespace="default")
    assert "only about" in event("GPUFailure", kind="Node", name="other", namespace="default")


def test_a_pod_that_failed_long_ago_with_no_finish_time_is_not_charged(node, cluster, operator):
    kubelet.run_pod(cluster, f"old-{node.name}", node.name, phase="Failed", gpus=8)
    hit = holder(node, "hit", 0)
    started(node, 1)
    node.log(driver.xid(79))
    node.wait(lambda: failure(node, hit) and node.incidents() and node.incidents()[0].get("pods"))
    charged = [row["workload"] for row in operator("report", "--json").json()["workloads"]]
    assert charged == [f"default/Pod/hit-{node.name}"]
