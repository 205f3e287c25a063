"""What `gpuwarden job` tells someone who has only the role `edit` in her namespace."""

import json
import sys
import time

import pytest

from agent.runtime.times import from_rfc3339, rfc3339
from tests.features.jobs.test_job_command import owned_by, ranks, suspects
from tests.testbed import driver, kubelet
from tests.testbed.cluster import STRATEGIC
from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.healing import quick
from tests.testbed.ports import set_port
from tests.testbed.processes import wait_until

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def editors_kubeconfig(full_cluster):
    cluster = full_cluster
    # The role is empty until a controller has gathered its rules.
    gatherer = cluster.spawn_controller(
        "kube-controller-manager", "--controllers=clusterrole-aggregation"
    )
    role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/edit"
    wait_until(lambda: "pods/log" in str(cluster.get(role)))
    gatherer.kill()
    cluster.kubectl("create", "serviceaccount", "editor")
    cluster.kubectl(
        "create", "rolebinding", "editor", "--clusterrole=edit", "--serviceaccount=default:editor"
    )
    token = cluster.kubectl("create", "token", "editor").strip()
    return cluster.write_kubeconfig(cluster.directory / "editor", token=token)


@pytest.fixture
def editor(editors_kubeconfig, gpuwarden):
    return lambda *arguments: gpuwarden(*arguments, env={"KUBECONFIG": str(editors_kubeconfig)})


def verdict(result):
    return result.json()["verdict"], result.json()["could_see"]


def wait_health(node, pod, status):
    def is_so():
        return kubelet.pod_condition(node.cluster, pod, "GPUNodeHealthy").get("status") == status

    node.wait(is_so, f"GPUNodeHealthy is {status}")


def health_of(cluster, pod):
    return kubelet.pod_condition(cluster, pod, "GPUNodeHealthy")


def set_status(cluster, pod, **status):
    cluster.patch(f"{kubelet.pod_path(pod)}/status", {"status": status}, STRATEGIC)


def age(cluster, pod, seconds):
    """As if the agent had last written to it that long ago."""
    then = rfc3339(time.time() - seconds)
    set_status(cluster, pod, conditions=[{"type": "GPUNodeHealthy", "lastProbeTime": then}])
    return then


def test_she_hears_of_a_dead_port_even_after_it_is_back_and_of_no_other_tenant(
    node, cluster, editor
):
    job = f"pytorchjob/{node.name}"
    pod = kubelet.run_pod(cluster, node.name, node.name, metadata=owned_by("PyTorchJob", node.name))
    assert verdict(editor("job", job, "--json")) == ("unknown", False)
    unwatched = editor("job", job).stdout
    assert ("cannot tell" in unwatched, "no sign" in unwatched) == (True, False)

    cluster.create_namespace("rival")
    node.devices.give(kubelet.run_pod(cluster, "moonshot", node.name, namespace="rival"), UUIDS[1])
    node.devices.give(pod, UUIDS[0])
    set_port(node.machine.root, "mlx5_0")
    node.start(config=quick(mode="isolate", network__interval="100ms"))
    wait_health(node, pod, "True")
    well = editor("job", job, "--json")
    assert (verdict(well), "the Nodes" in well.json()["unseen"]) == (("none", True), True)

    set_port(node.machine.root, "mlx5_0", active=False)
    wait_health(node, pod, "False")
    kubelet.fail_pod(cluster, pod)
    set_port(node.machine.root, "mlx5_0")
    node.wait(lambda: node.verdict("GPUDegraded")[0] == "False")
    hurt = editor("job", job, "--json")
    assert (verdict(hurt)[0], suspects(hurt)) == ("suspect", [(node.name, "degraded")])
    assert "mlx5_0" in hurt.json()["suspects"][0]["evidence"][0]
    hers = hurt.stdout + json.dumps(cluster.get(kubelet.pod_path(pod)))
    assert ("rival" in hers, "moonshot" in hers) == (False, False)


@pytest.mark.parametrize("gates", [[], [{"conditionType": "example.com/gate"}]])
def test_she_hears_of_a_dead_node(node, cluster, editor, request, gates):
    job, metadata = f"pytorchjob/{node.name}", owned_by("PyTorchJob", node.name)
    pod = kubelet.run_pod(cluster, node.name, node.name, metadata=metadata, readinessGates=gates)
    node.devices.give(pod, UUIDS[0])
    node.start(config=quick(mode="isolate"))
    wait_health(node, pod, "True")
    ready = [{"type": name, "status": "True"} for name in ("Ready", "ContainersReady")]
    cluster.patch(f"{kubelet.pod_path(pod)}/status", {"status": {"conditions": ready}}, STRATEGIC)
    node.agent.kill()
    # No kubelet renews the Node's Lease, so Kubernetes' own controller finds it dead.
    impatient = "--node-monitor-period=500ms", "--node-monitor-grace-period=2s"
    controller = cluster.spawn_controller(
        "kube-controller-manager", "--controllers=nodelifecycle", *impatient
    )
    request.addfinalizer(controller.kill)
    selector = f"reason=NodeNotReady,involvedObject.uid={pod['metadata']['uid']}"
    wait_until(lambda: cluster.get("/api/v1/events", fieldSelector=selector)["items"])
    dead = editor("job", job, "--json")
    assert (verdict(dead)[0], suspects(dead)) == ("suspect", [(node.name, "node_fault")])

    # Its replacement is well, but that does not clear the job.
    cluster.delete(kubelet.pod_path(pod), gracePeriodSeconds="0")
    kubelet.run_pod(cluster, pod["metadata"]["name"], "elsewhere", metadata=metadata)
    assert "stopped being Ready" in " ".join(editor("job", job, "--json").json()["doubts"])


def test_she_hears_that_an_xid_31_is_her_own_and_that_an_xid_48_is_not(node, cluster, editor):
    job, (pod,) = ranks([node])
    node.log(driver.xid(31))
    node.wait(lambda: cluster.events_of(pod))
    own = editor("job", job, "--json")
    assert (verdict(own)[0], suspects(own)) == ("own_error", [])
    assert "Xid 31" in own.json()["notes"][0]
    assert "own error" in editor("job", job).stdout

    node.log(driver.xid(48))
    node.wait(lambda: kubelet.pod_condition(cluster, pod, "GPUFailure"))
    assert verdict(editor("job", job, "--json"))[0] == "hardware"


def test_a_pod_that_ends_is_cleared_only_by_an_agent_that_saw_it_end(gpu_node, cluster, editor):
    watched, unwatched = gpu_node(), gpu_node()
    (seen_job, (seen,)), (unseen_job, (unseen,)) = ranks([watched]), ranks([unwatched])
    wait_health(watched, seen, "True")
    wait_health(unwatched, unseen, "True")
    unwatched.agent.kill()
    age(cluster, unseen, 120)
    kubelet.fail_pod(cluster, unseen, ago=60)
    assert verdict(editor("job", unseen_job, "--json")) == ("unknown", False)

    # Nor does the next agent vouch for it, though it tells a new pod.
    later = kubelet.run_pod(cluster, f"then-{unwatched.name}", unwatched.name)
    unwatched.devices.give(later, UUIDS[3])
    unwatched.start(config=quick(mode="isolate"))
    wait_health(unwatched, later, "True")
    assert verdict(editor("job", unseen_job, "--json")) == ("unknown", False)

    before = age(cluster, seen, 120)
    kubelet.fail_pod(cluster, seen)
    watched.devices.take_back(seen)
    watched.wait(lambda: health_of(cluster, seen)["lastProbeTime"] != before)
    watched.agent.kill()
    assert verdict(editor("job", seen_job, "--json")) == ("none", True)


def test_she_hears_of_a_fault_that_killed_her_pod_before_it_could_be_told(node, cluster, editor):
    job, (pod,) = ranks([node])
    wait_health(node, pod, "True")
    kubelet.fail_pod(cluster, pod)
    # It holds another GPU, so it gets no GPUFailure.
    node.log(driver.xid(79, ADDRESSES[5]))
    wait_health(node, pod, "False")
    assert suspects(editor("job", job, "--json")) == [(node.name, "node_fault")]


def test_one_heartbeat_speaks_for_all_her_pods_on_a_node_until_it_is_overdue(node, cluster, editor):
    def run(number):
        name = f"{node.name}-{number}"
        pod = kubelet.run_pod(cluster, name, node.name, metadata=owned_by("Sweep", name))
        node.devices.give(pod, f"{UUIDS[0]}::{number}")
        return pod

    def writes_since(offset):
        requests = cluster.requests_since(offset, node.name)
        return [r for r in requests if r["verb"] == "patch" and "/pods/" in r["requestURI"]]

    pods = [run(number) for number in range(12)]
    node.start(config=quick(mode="isolate"))
    for pod in pods:
        wait_health(node, pod, "True")
    node.agent.kill()
    for pod in pods:
        age(cluster, pod, 3600)
    last = "-l", f"run={pods[-1]['metadata']['name']}", "--json"
    assert "last heard from" in editor("job", *last).json()["doubts"][0]

    offset = cluster.audit_log.stat().st_size
    node.start(config=quick(mode="isolate"))
    node.wait(lambda: writes_since(offset))
    # A round that comes after the heartbeat's shows that it is over.
    wait_health(node, run(12), "True")
    probes = [from_rfc3339(health_of(cluster, pod)["lastProbeTime"]) for pod in pods]
    assert sum(at > time.time() - 1800 for at in probes) == 1
    answer = editor("job", *last)
    assert (verdict(answer), "as of" in answer.json()["notes"][0]) == (("none", True), True)


@pytest.mark.parametrize(
    ("tier", "code", "status"),
    [("ignore", 1, "False"), ("isolate", 1, "False"), ("ignore", 2, "Unknown")],
)
def test_what_a_plugin_prints_is_kept_off_her_pod(node, cluster, tier, code, status):
    pod = kubelet.run_pod(cluster, node.name, node.name)
    node.devices.give(pod, UUIDS[0])
    script = f"echo rival/moonshot leaks | tee /dev/stderr; exit {code}"
    plugin = {
        "name": "site",
        "command": ["/bin/sh", "-c", script],
        "tier": tier,
        "interval": "100ms",
    }
    node.start(config=quick(mode="isolate", plugins=[plugin]))
    wait_health(node, pod, status)
    assert "moonshot" not in health_of(cluster, pod)["message"]


def test_harm_that_is_long_over_stays_only_on_a_pod_that_crashed_in_it(node, cluster):
    crashed, spared = pods = [kubelet.run_pod(cluster, f"{node.name}-{n}", node.name) for n in "ab"]
    for pod, uuid in zip(pods, UUIDS, strict=False):
        node.devices.give(pod, uuid)
    set_port(node.machine.root, "mlx5_0")
    # Nobody can wait a quarter of an hour here.
    forgetful = (
        "from agent.features.jobs import health_teller;health_teller._LINGER_SECONDS = 0;"
        "from agent.cli import main; main()"
    )
    _, *arguments = node.command(config=quick(mode="isolate", network__interval="100ms"))
    node.launch([sys.executable, "-c", forgetful, *arguments])
    wait_health(node, spared, "True")
    set_port(node.machine.root, "mlx5_0", active=False)
    for pod in pods:
        wait_health(node, pod, "False")
    ended = {"terminated": {"exitCode": 1, "finishedAt": rfc3339(time.time())}}
    container = {"name": "job", "image": "job", "imageID": "", "ready": True, "restartCount": 1}
    set_status(cluster, crashed, containerStatuses=[container | {"lastState": ended}])
    set_port(node.machine.root, "mlx5_0")
    wait_health(node, spared, "True")
    assert health_of(cluster, crashed)["reason"] == "CheckFailing"
