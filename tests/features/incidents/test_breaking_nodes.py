"""A workload that carries a fault from node to node is named, and is not moved on."""

import time

import pytest

from agent.runtime.times import rfc3339
from tests.testbed import driver, incidents, kubelet, workloads
from tests.testbed.gpus import UUIDS
from tests.testbed.healing import quick
from tests.testbed.processes import wait_until


@pytest.fixture
def nodes(gpu_node, cluster):
    """Three that drain at once, and do not return."""
    made = [gpu_node() for _ in range(3)]
    for node in made:
        node.start(config=quick(validate__settle="1h"), ready=False)
    for node in made:
        node.wait_seeing()
    yield made
    cluster.delete(f"{workloads.DEPLOYMENTS}/{made[0].name}")


def crash(node, pod, code=79):
    node.devices.give(pod, *UUIDS)
    node.wait(lambda: node.metric("gpu_holder") == 8, "the kubelet has answered")
    # A pod's creation is known to the second.
    wait_until(lambda: time.time() > kubelet.created_at(pod) + 1)
    node.log(driver.xid(code))
    node.wait_isolated()

    def names_the_workload():
        pods = (each for record in node.incidents() for each in record.get("pods", ()))
        owners = [each.get("owner", "") for each in pods if each.get("heldFaultyGpu")]
        return owners and not owners[0].startswith("ReplicaSet/")

    # The next node reads the records only once.
    node.wait(names_the_workload, "its record names the workload")


def follow(nodes, codes):
    """Each node fails under the one pod of a Deployment. Returns that, and its visits."""
    cluster, left, visits = nodes[0].cluster, {node.name: node for node in nodes}, []
    deployment = workloads.deploy(cluster, nodes[0].name, *left)
    for code in codes:

        def arrived():
            pods = workloads.running(cluster, nodes[0].name)
            return next((pod for pod in pods if pod["spec"]["nodeName"] in left), None)

        pod = wait_until(arrived, "the pod has moved on")
        visits.append((node := left.pop(pod["spec"]["nodeName"]), pod))
        crash(node, pod, code)
    return deployment, visits


@pytest.mark.real
def test_on_the_third_node_it_is_named_and_left_and_no_card_is_blamed(nodes, cluster, operator):
    deployment, visits = follow(nodes, [79] * 3)
    (last, pod), owner = visits[-1], f"Deployment/{nodes[0].name}"
    last.wait_healing("its workload is suspected of breaking nodes")
    assert (kubelet.is_there(cluster, pod), last.metric("evictions_total")) == (True, 0)
    for node in nodes:
        node.wait_incident(suspectedWorkload=f"default/{owner}")
    assert last.metric("workload_suspected", workload=f"default/{owner}") == 1
    last.wait(
        lambda: "GPUWorkloadSuspected" in [e["reason"] for e in cluster.events_of(deployment)]
    )
    # Or a podFailurePolicy would move it on.
    assert kubelet.pod_condition(cluster, pod, "GPUFailure")["status"] == "False"

    names = [node.name for node, _ in visits]
    named = [{"workload": f"default/{owner}", "cause": "Xid 79", "nodes": names}]
    fleet, report = operator("fleet", "--json").json(), operator("report", "--json").json()
    assert fleet["suspected_workloads"] == report["suspected_workloads"] == named
    assert (report["incidents"], report["cards"]) == (3, [])
    assert [each["recent_incidents"] for each in fleet["nodes"]] == [0] * 3
    for command in ("fleet", "report"):
        assert f"{owner} in the namespace default is suspected" in operator(command).stdout
    assert operator("job", owner, "--json").json()["verdict"] == "workload"

    last.restart().wait_seeing()
    last.wait_requests("list_pods", 5)
    assert kubelet.is_there(cluster, pod)
    cluster.patch(f"{workloads.DEPLOYMENTS}/{nodes[0].name}", {"spec": {"replicas": 0}})
    last.wait(lambda: last.tools.reboots)
    last.annotate("gpuwarden/clear")
    last.wait_in_service()
    assert not last.on_probation


@pytest.mark.real
def test_three_different_faults_are_bad_luck(nodes, cluster):
    _, visits = follow(nodes, [79, 119, 79])
    last, pod = visits[-1]
    last.wait(lambda: not kubelet.is_there(cluster, pod))
    assert ["suspectedWorkload" in node.wait_incident() for node in nodes] == [False] * 3


@pytest.mark.real
def test_a_gang_whose_nodes_fail_one_after_another_is_not_named(nodes, cluster):
    selector = {"labelSelector": {"matchLabels": {"app": nodes[0].name}}}
    spread = selector | {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1}
    workloads.deploy(
        cluster,
        nodes[0].name,
        *(node.name for node in nodes),
        replicas=3,
        topologySpreadConstraints=[spread | {"whenUnsatisfiable": "DoNotSchedule"}],
    )
    wait_until(lambda: len(workloads.running(cluster, nodes[0].name)) == 3)
    gang = {pod["spec"]["nodeName"]: pod for pod in workloads.running(cluster, nodes[0].name)}
    for node in nodes:
        crash(node, gang[node.name])
        node.wait(lambda node=node: not kubelet.is_there(cluster, gang[node.name]))
    assert ["suspectedWorkload" in node.wait_incident() for node in nodes] == [False] * 3


def test_a_gang_that_fills_the_fleet_is_not_named_for_the_fleets_faults(gpu_node, cluster):
    """It has restarted whole after each of two earlier faults, and now meets a third."""
    node, *others = (gpu_node() for _ in range(3))
    owner = {"apiVersion": "example.com/v1", "kind": "Gang", "name": "train", "uid": "1"}
    for each in (*others, node):
        cluster.patch(each.path, {"metadata": {"labels": {"pool": node.name}}})
        metadata = {"ownerReferences": [owner | {"controller": True}]}
        pod = kubelet.run_pod(cluster, f"train-{each.name}", each.name, metadata=metadata)
    for minutes_ago, other in zip((20, 10), others, strict=True):
        at = time.time() - 60 * minutes_ago
        held = {"namespace": "default", "name": "earlier", "owner": "Gang/train"}
        held |= {"created": rfc3339(at - 60), "heldFaultyGpu": True, "usesGpu": True}
        record = incidents.record(other.name, 1 / incidents.DAY, now=at, pods=[held])
        record["metadata"]["labels"] = {"gpuwarden.io/hour": str(int(at // 3600))}
        cluster.create(incidents.path_in("gpuwarden"), record)
    node.start(config=quick(fleet__selector=f"pool={node.name}")).wait_seeing()
    crash(node, pod)
    node.wait(lambda: node.tools.reboots or "suspectedWorkload" in node.wait_incident())
    assert "suspectedWorkload" not in node.wait_incident()
