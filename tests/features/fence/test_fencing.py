"""One GPU is fenced while the others serve, on the real scheduler and controller manager."""

import json
import threading
import time
from contextlib import contextmanager

import pytest

from tests.testbed import dcgm, dra, driver, kubelet, workloads
from tests.testbed.cluster import MERGE, Refused
from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.healing import quick
from tests.testbed.node import KEY
from tests.testbed.processes import free_port, wait_until
from tests.testbed.relay import Relay
from tests.testbed.tools import diag_output

# DRA's name for the GPU that driver.xid names.
FAULTY = "gpu-3"
GUARD = (
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"
    "/gpuwarden-standing-fences"
)
DAEMON_SETS = "/apis/apps/v1/namespaces/default/daemonsets"


@pytest.fixture
def node(gpu_node):
    node = gpu_node()
    with dra.Dra(node, node.devices) as node.dra:
        yield node


def start(node, env=None, **config):
    node.start(config=quick(fence__enabled=True, **config), env=env).wait_seeing()


def serve(node, replicas=8):
    """Until the agent knows the devices' names, any pod may hold the faulty GPU."""
    pods = node.dra.serve(replicas)
    node.wait(lambda: node.metric("gpu_holder") == replicas, "each name is known")
    return pods


def wait_fenced(node, *devices):
    def is_so():
        shown = node.verdict("GPUFenced"), node.verdict("NodeAnomaly")[0], node.tainted
        return shown == (("True", "GPUCardBroken"), "False", False) and node.dra.rules() == list(
            devices
        )

    node.wait(is_so, f"{devices} alone are fenced")
    assert KEY not in node.get()["metadata"]["labels"]


def refusal_to_delete(cluster, path):
    return cluster.refusal("DELETE", path, {"dryRun": ["All"]})


@contextmanager
def without_guard(cluster, path):
    """As with admissionPolicy.enabled off, where anyone with the right may remove that rule."""
    wait_until(lambda: refusal_to_delete(cluster, path), "the policy has seen the Node")
    cluster.patch(GUARD, {"spec": {"validationActions": ["Audit"]}})
    try:
        wait_until(lambda: not refusal_to_delete(cluster, path), "the policy is off")
        yield
    finally:
        cluster.patch(GUARD, {"spec": {"validationActions": ["Deny"]}})


def history_of(node):
    """A list that grows by the Node's taint and healing's step at each change."""
    seen = []

    def take(change):
        shown = change["object"]
        summary = shown["metadata"].get("annotations", {}).get("gpuwarden/state", "{}")
        step = json.loads(summary).get("healing", {}).get("step")
        seen.append((bool(shown["spec"].get("taints")), step))

    node.cluster.follow("/api/v1/nodes", take, fieldSelector=f"metadata.name={node.name}")
    return seen


@pytest.mark.real
def test_seven_serve_on_while_one_is_reset_and_tested_alone(node, cluster, operator):
    engine = dcgm.Engine(node.directory)
    node.tools.diag_says(diag_output(gpus=[7]))
    (node.tools.folder / "hang-diag").touch()
    start(node, engine.environment, drain__notice="1s")
    before, history = serve(node), history_of(node)
    hit = before.pop(FAULTY)
    node.log(driver.xid(48))
    node.wait(lambda: kubelet.pod_condition(cluster, hit, "GPUFailure"))
    node.wait(lambda: node.tools.diags)
    wait_fenced(node, FAULTY)
    assert node.tools.resets == [driver.UUID]
    assert " -i 7 " in f"{node.tools.diags[0]} ", "DCGM's number for that GPU"
    assert node.dra.serving().keys() == before.keys()
    assert node.wait_incident(gpusOut=1, fenced=True)["pods"][0]["name"] == hit["metadata"]["name"]
    assert (node.metric("gpu_fenced", gpu=driver.GPU), node.metric("node_isolated")) == (1, 0)

    # The other GPUs take new pods.
    cluster.delete(kubelet.pod_path(before.pop("gpu-5")))
    node.wait(lambda: node.dra.given.count("gpu-5") == 2)
    assert node.dra.given.count(FAULTY) == 1
    (node.tools.folder / "hang-diag").unlink()
    node.wait_healed()
    node.wait(lambda: len(node.dra.serving()) == 8, "the eighth pod is back")
    assert (node.dra.rules(), node.verdict("GPUFenced")[0]) == ([], "False")
    assert all(
        kubelet.is_there(cluster, pod) and not cluster.events_of(pod) for pod in before.values()
    )
    assert {step for is_tainted, step in history if is_tainted} == {"reset"}
    assert node.metric("evictions_total") == 1
    # It is a mean by now, and all eight were out while the reset lasted.
    assert node.wait_incident(outcome="healed", fenced=True)["gpusOut"] < 8
    assert len(node.events("GPUFenced")) == 1
    node.wait_logged(f"GPUFenced: GPU {driver.GPU} is fenced")


@pytest.mark.real
def test_a_card_stays_fenced_until_it_is_replaced_under_whatever_name(
    node, cluster, operator, in_pod
):
    start(node)
    serve(node)
    assert "Each of the 8 GPUs in DRA can be fenced" in in_pod("doctor").stdout
    node.gpus.set(0, remap_failed=1)
    node.wait_failed("No reset or reboot cures")
    wait_fenced(node, FAULTY)
    assert len(node.dra.serving()) == 7
    (listed,) = (
        each for each in operator("fleet", "--json").json()["nodes"] if each["node"] == node.name
    )
    assert (listed["state"], listed["isolated"], listed["fenced"]) == (
        "fenced",
        False,
        [driver.GPU],
    )
    for shown in (operator("status", node.name), in_pod("status")):
        assert driver.GPU in shown.stdout
        assert "fenced" in shown.stdout.splitlines()[0]
        assert f"gpuwarden repaired {node.name}" in shown.stdout

    cluster.delete(f"{workloads.DEPLOYMENTS}/{node.name}")
    node.dra.withdraw()
    wait_until(lambda: node.tainted, "the watch has told of it, and not the next minute's look")
    node.reboot()
    node.dra.publish(dra.whole_gpus([5, 2, 1, 0, 7, 6, 3, 4]))
    node.wait_failed("")
    wait_fenced(node, "gpu-5")
    assert node.tools.reboots == []

    node.gpus.mend(0, uuid="GPU-new", minor=5)
    node.wait_healed()
    node.wait(lambda: node.dra.rules() == [])


@pytest.mark.real
def test_no_pod_lands_on_it_whatever_step_the_agent_is_killed_at(node):
    # The pause and the long validation keep healing from running ahead of the kills.
    node.annotate("gpuwarden/pause")
    start(node, drain__notice="2s", validate__settle="1h")
    before = serve(node)
    del before[FAULTY]
    node.log(driver.xid(48))
    node.wait(node.dra.rules)
    node.restart()
    node.wait_healing("")
    node.agent.kill()
    node.state_file.unlink(missing_ok=True)
    node.annotate("gpuwarden/pause", None)
    node.restart()
    node.wait(lambda: FAULTY not in node.dra.serving())
    node.wait_healing("every check must pass")
    node.restart().wait_seeing()
    wait_fenced(node, FAULTY)
    assert node.dra.given.count(FAULTY) == 1
    node.agent.kill()
    start(node)
    node.wait(lambda: node.condition("FaultHealing")["reason"] == "Success")
    node.restart()
    node.wait(lambda: len(node.dra.serving()) == 8)
    assert all(kubelet.is_there(node.cluster, pod) for pod in before.values())


@pytest.mark.real
def test_a_kill_in_mid_reset_leads_to_a_reboot_with_the_gpu_still_fenced(node):
    (node.tools.smi / "hang-reset").touch()
    start(node, drain__notice="1s")
    before = serve(node)
    node.log(driver.xid(48))
    node.wait(lambda: node.tools.resets)
    assert (node.tainted, node.dra.rules()) == (True, [FAULTY])
    node.restart()
    (node.tools.smi / "hang-reset").unlink()
    node.wait(lambda: node.tools.reboots)
    assert (node.tainted, node.dra.serving(), len(node.dra.given)) == (True, {}, 8)
    assert all(node.cluster.events_of(pod) for pod in before.values())
    node.reboot().wait_healed()
    node.wait(lambda: len(node.dra.serving()) == 8)


def test_a_rule_that_is_all_a_kill_has_left_stays_until_the_gpus_have_been_read(node, cluster):
    start(node, mode="isolate")
    node.gpus.set(0, remap_failed=1)
    wait_fenced(node, FAULTY)
    (rule,) = cluster.get(dra.RULES)["items"]
    node.agent.kill()
    node.state_file.unlink(missing_ok=True)
    node.annotate("gpuwarden/state", None)
    node.restart().wait_seeing()
    node.wait(lambda: node.status()["fenced"])
    wait_fenced(node, FAULTY)
    assert [each["metadata"]["uid"] for each in cluster.get(dra.RULES)["items"]] == [
        rule["metadata"]["uid"]
    ]


@pytest.mark.real
def test_a_server_that_is_slower_than_the_notice_does_not_keep_the_fence_from_showing(node):
    with Relay(node) as relay:
        forward = relay.upstream.request

        def slowly(method, url, *body, **options):
            if dra.RULES in url:
                time.sleep(1.2)
            return forward(method, url, *body, **options)

        relay.upstream.request = slowly
        # Before the start, since a first look at a Node with no marks renews the notice.
        node.log(driver.identity(), driver.xid(48))
        node.start(config=quick(fence__enabled=True, mode="isolate"), ready=False)
        wait_fenced(node, FAULTY)


@pytest.mark.real
def test_a_rule_that_someone_removes_or_edits_comes_back(node, cluster, request):
    relay = Relay(node)
    request.addfinalizer(relay.server_close)
    forward, may_watch = relay.upstream.request, threading.Event()

    def hold_the_watch_of_rules(method, url, *body, **options):
        if dra.RULES in url and "watch=true" in url:
            may_watch.wait(60)
        return forward(method, url, *body, **options)

    relay.upstream.request = hold_the_watch_of_rules
    start(node, mode="isolate", repair__interval="1h")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    path = f"{dra.RULES}/gpuwarden.{node.name}.{FAULTY}"
    with without_guard(cluster, path):
        # A watch tells nothing of a rule that went before it opened.
        cluster.delete(path)
        may_watch.set()
        wait_until(node.dra.rules, "it is back before the writer's next periodic pass")
        wait_fenced(node, FAULTY)
        cluster.delete(path)
        wait_fenced(node, FAULTY)
        cluster.patch(path, {"spec": {"deviceSelector": {"device": "gpu-7"}}})
        wait_fenced(node, FAULTY)
    assert (
        cluster.get(path)["metadata"]["ownerReferences"][0]["uid"] == node.get()["metadata"]["uid"]
    )


@pytest.mark.real
def test_nobody_else_can_remove_a_rule_while_its_node_relies_on_it(node, cluster):
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    path = f"{dra.RULES}/gpuwarden.{node.name}.{FAULTY}"
    node.wait(lambda: refusal_to_delete(cluster, path), "the policy has seen the Node")
    with pytest.raises(Refused, match="gpuwarden clear"):
        cluster.delete(dra.RULES, labelSelector="gpuwarden.io/node")
    for change in (
        {"spec": {"deviceSelector": {"device": "gpu-7"}}},
        {"metadata": {"labels": {"gpuwarden.io/node": None}}},
    ):
        assert "faulty GPU" in cluster.refusal("PATCH", path, change, MERGE)
    assert not cluster.refusal("PATCH", path, {"metadata": {"annotations": {"a": "b"}}}, MERGE)

    # Then the garbage collector may have it.
    node.agent.kill()
    cluster.delete(node.path)
    wait_until(lambda: not refusal_to_delete(cluster, path), "the rule is free")
    cluster.delete(path)
    assert node.dra.rules() == []


@pytest.fixture
def dcgm_pod(node, cluster):
    """Runs the GPU Operator's DCGM, which claims every GPU. Gives its pod, while it runs."""
    name, selector = f"dcgm-{node.name}", {"nvidia.com/gpu.deploy.dcgm-dra": "true"}
    cluster.patch(node.path, {"metadata": {"labels": selector}})
    claims = [{"name": "gpus", "resourceClaimTemplateName": "all"}]
    workloads.run_daemon(
        cluster, name, selector, [{"key": KEY, "operator": "Exists"}], resourceClaims=claims
    )

    def running():
        return next(iter(workloads.running(cluster, name)), None)

    wait_until(running, "DCGM runs")
    yield running
    cluster.delete(f"{DAEMON_SETS}/{name}")


@pytest.mark.real
def test_dcgm_comes_back_after_the_reset_and_no_other_pod_gets_the_gpu(node, cluster, dcgm_pod):
    start(node, validate__settle="1h")
    others, first = serve(node), dcgm_pod()
    del others[FAULTY]
    node.log(driver.xid(48))
    node.wait_healing("every check must pass")
    assert node.wait(dcgm_pod, "DCGM is back")["metadata"]["uid"] != first["metadata"]["uid"]
    wait_fenced(node, FAULTY)
    assert node.dra.given.count(FAULTY) == 1
    assert all(
        kubelet.is_there(cluster, pod) and not cluster.events_of(pod) for pod in others.values()
    )


@pytest.mark.real
def test_dcgm_can_restart_beside_a_lasting_fence_and_on_a_node_that_is_isolated_after_one(
    node, cluster, dcgm_pod, in_pod
):
    def restart_dcgm():
        cluster.delete(kubelet.pod_path(dcgm_pod()))
        node.wait(dcgm_pod, "DCGM is back")

    start(node, mode="isolate")
    assert "taint stands in for the fence" in " ".join(in_pod("doctor").stdout.split())
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    (other,) = node.dra.serve(1).values()
    restart_dcgm()
    wait_fenced(node, FAULTY)
    assert not cluster.events_of(other)
    node.log(driver.xid(79))
    node.wait_isolated()
    restart_dcgm()


@pytest.mark.real
def test_a_scheduler_that_a_rule_would_crash_gets_none_and_loses_those_that_stand(node, in_pod):
    with Relay(node) as relay:
        start(node, mode="isolate")
        node.log(driver.xid(48))
        wait_fenced(node, FAULTY)
        relay.canned["/version"] = {"gitVersion": "v1.36.2-eks-1a2b3c"}
        node.wait(lambda: node.dra.rules() == [], "the rule is gone")
        assert node.tainted
        assert "1.36.3" in node.condition("GPUFenced")["message"]
        (row,) = (r for r in in_pod("doctor", "--json").json()["checks"] if r["name"] == "fence")
        assert (row["result"], "1.36.3" in row["message"]) == ("warn", True)
        node.clear()

        made = node.metric("api_requests_total", operation="create_rule")
        node.log(driver.xid(48))
        node.wait_isolated()
        assert node.metric("api_requests_total", operation="create_rule") == made


def test_each_mig_part_is_fenced_and_past_the_cap_the_node_is_isolated(node):
    parts = {
        f"gpu-3-mig-3g40gb-9-{n}": {"uuid": f"MIG-0-{n}", "parentUUID": UUIDS[0]} for n in (0, 4)
    }
    node.gpus.slice(0, 0, 4)
    node.dra.publish(
        {name: about for name, about in dra.whole_gpus().items() if name != FAULTY} | parts
    )
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, *parts)
    node.log(driver.xid(48, ADDRESSES[1]))
    wait_fenced(node, "gpu-2", *parts)
    node.log(driver.xid(48, ADDRESSES[2]))
    node.wait_isolated()
    assert (node.tainted, node.verdict("GPUFenced")[0]) == (True, "False")
    assert "gpuwarden/fenced" not in node.get()["metadata"]["labels"]
    node.clear()
    node.wait(lambda: node.dra.rules() == [])


@pytest.mark.real
def test_when_in_doubt_the_node_is_isolated_and_all_its_pods_are_told(node, cluster, in_pod):
    start(node, mode="isolate")
    other = serve(node, 2).popitem()[1]

    def isolates(*lines, doubt="", reason="GPUCardBroken"):
        told = len(cluster.events_of(other))
        node.log(*lines)
        node.wait_isolated(reason)
        node.wait(lambda: len(cluster.events_of(other)) > told, "the other pod is told")
        assert (node.tainted, node.dra.rules()) == (True, [])
        assert doubt in node.condition("GPUFenced")["message"]
        node.clear()

    def offer(**status):
        cluster.patch(f"{node.path}/status", {"status": status})
        # Once it has taken a later order, the agent has seen that too.
        node.annotate("gpuwarden/clear")
        node.wait(lambda: "gpuwarden/clear" not in node.get()["metadata"]["annotations"])

    unused = ADDRESSES[7]
    assert "gpu-4" not in node.dra.serving()
    isolates(driver.xid(79, unused))
    isolates(driver.xid(74, unused))
    isolates(driver.sxid(22013), reason="NodeBroken")
    offer(capacity={"nvidia.com/gpu": "8"})
    node.wait(lambda: "device plugin still offers" in in_pod("doctor").stdout)
    isolates(driver.xid(48, unused), doubt="A device plugin still offers nvidia.com/gpu")
    node.dra.withdraw()
    offer(capacity={"nvidia.com/gpu": "0"}, allocatable={"nvidia.com/gpu": "0"})
    isolates(driver.xid(48, unused), doubt="No ResourceSlice")
    assert not node.events("GPUFenced")
    assert " is fenced" not in node.agent.output


def test_a_scheduler_that_ignores_the_rule_is_found_out(node, cluster):
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    pod = kubelet.run_pod(cluster, f"late-{node.name}", node.name)
    bound = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "2999-01-01T00:00:00Z"}
    cluster.patch(f"{kubelet.pod_path(pod)}/status", {"status": {"conditions": [bound]}}, MERGE)
    node.devices.claim(pod, FAULTY)
    node.wait(lambda: node.annotate("poke", str(node.polls())) or node.tainted)
    node.wait(lambda: "in spite of its DeviceTaintRule" in node.condition("GPUFenced")["message"])
    node.devices.take_back(pod)
    node.restart().wait_seeing()
    node.run_for(5)
    assert node.tainted


@pytest.mark.real
def test_a_pod_that_slips_through_a_gap_is_evicted_and_a_gap_is_no_case_for_a_replacement(
    node, cluster
):
    start(node)
    others = serve(node)
    del others[FAULTY]
    node.gpus.set(0, remap_failed=1)
    node.wait_failed("No reset or reboot cures")
    node.agent.kill()
    path = f"{dra.RULES}/gpuwarden.{node.name}.{FAULTY}"
    with without_guard(cluster, path):
        cluster.delete(path)
    late = wait_until(lambda: node.dra.serving().get(FAULTY))
    node.restart().wait(lambda: not kubelet.is_there(cluster, late))
    # The Node may still show the first failure.
    node.wait(lambda: node.metric("healing_step", step="failed"), "the drain is over")
    node.wait_failed("No reset or reboot cures")
    wait_fenced(node, FAULTY)
    node.dra.withdraw()
    node.wait_isolated()
    assert node.verdict("GPUUnrepairable")[0] == "False"
    assert all(kubelet.is_there(cluster, pod) for pod in others.values())


@pytest.mark.real
def test_a_restart_of_the_kubelet_does_not_cost_the_other_pods(node, cluster):
    start(node, drain__notice="1h", repair__interval="1s")
    other = serve(node)["gpu-5"]
    node.log(driver.xid(48))
    node.wait(
        lambda: node.incidents() and node.metric("api_requests_total", operation="get_namespace")
    )
    node.devices.__exit__()
    node.wait_healing("Waiting for the kubelet")
    node.devices.__enter__()
    node.wait_healing("notice until")
    assert (node.tainted, cluster.events_of(other)) == (False, [])


@pytest.mark.real
def test_a_dra_pod_hears_of_its_gpus_failure_without_any_fence(node, cluster):
    node.start(config=quick(mode="isolate")).wait_seeing()
    pods = serve(node)
    node.log(driver.xid(79))
    node.wait(lambda: kubelet.pod_condition(cluster, pods[FAULTY], "GPUFailure"))
    assert [
        name for name, pod in pods.items() if kubelet.pod_condition(cluster, pod, "GPUFailure")
    ] == [FAULTY]


@pytest.mark.real
def test_a_dra_pod_hears_of_a_failure_that_was_found_before_the_devices_names(node, cluster):
    config = quick(mode="isolate", kubelet__interval="4s")
    node.start(config=config).wait_seeing()
    pods = node.dra.serve()
    node.agent.terminate()
    node.log(driver.xid(48))
    node.start(config=config)
    node.wait(lambda: kubelet.pod_condition(cluster, pods[FAULTY], "GPUFailure"))

    def holders_on_record():
        listed = (pod for record in node.incidents() for pod in record.get("pods", ()))
        return [pod["name"] for pod in listed if pod.get("heldFaultyGpu")]

    assert node.wait(holders_on_record) == [pods[FAULTY]["metadata"]["name"]]
    node.wait(lambda: "This pod holds GPU" in str(cluster.events_of(pods[FAULTY])), "its notice")


@pytest.mark.real
def test_an_error_of_dras_api_at_the_second_fault_isolates_the_node(node, cluster, in_pod, request):
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    node.clear()
    node.wait(lambda: node.dra.rules() == [])
    # No server answers for this webhook, so the API server fails with a 500.
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["devicetaintrules"]}
    hook = {"name": "down.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"]}
    hook |= {"clientConfig": {"url": f"https://127.0.0.1:{free_port()}"}}
    hook |= {"rules": [rule | {"operations": ["CREATE"]}]}
    cluster.create(hooks, {"metadata": {"name": "down"}, "webhooks": [hook]})
    request.addfinalizer(lambda: cluster.delete(f"{hooks}/down"))
    node.wait(lambda: "webhook" in in_pod("doctor").stdout)
    node.log(driver.xid(48))
    node.wait_isolated()


def test_fences_count_against_the_cap_on_soft_evidence(node, gpu_node):
    second = gpu_node()
    with dra.Dra(second, second.devices) as second.dra:
        for each in (node, second):
            start(each, mode="isolate", fleet__max_isolated=1)
        node.gpus.set(0, retired_double_bit=99, retired_single_bit=0)
        wait_fenced(node, FAULTY)
        second.gpus.set(0, retired_double_bit=99, retired_single_bit=0)
        second.wait(lambda: second.events("IsolationWithheld"))
        assert second.dra.rules() == []


def test_turned_off_it_isolates_the_node_and_lifts_its_rule_at_the_end(node):
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    node.agent.kill()
    node.start(config=quick(mode="isolate")).wait_isolated()
    node.clear()
    node.wait(lambda: node.dra.rules() == [])


@pytest.mark.real
def test_cleanup_keeps_a_fence_unless_forced(node, cluster, operator):
    start(node, mode="isolate")
    node.log(driver.xid(48))
    wait_fenced(node, FAULTY)
    node.agent.kill()
    assert (operator("cleanup", "--json").json()["kept"], node.dra.rules()) == (
        [node.name],
        [FAULTY],
    )
    assert "DeviceTaintRule" in operator("cleanup", "--force").stdout
    assert (node.dra.rules(), node.condition("GPUFenced")) == ([], {})
    assert "gpuwarden/fenced" not in node.get()["metadata"]["labels"]


@pytest.mark.real
def test_the_policy_binds_a_rule_to_the_writers_node(node, cluster):
    def rule(name=f"gpuwarden.{node.name}.gpu-1", effect="NoSchedule", metadata=None, **selector):
        selector = {"driver": dra.DRIVER, "pool": node.name, "device": "gpu-1"} | selector
        spec = {"deviceSelector": {key: text for key, text in selector.items() if text}}
        spec["taint"] = {"key": "gpuwarden/fault", "effect": effect}
        return {"metadata": {"name": name, **(metadata or {})}, "spec": spec}

    def refusal(body, token=node.token):
        return cluster.refusal("POST", dra.RULES, body, token=token)

    assert refusal(rule()) is None
    for body in (
        *(rule(pool="other"), rule(pool=None), rule(device=None), rule(driver=None)),
        *(rule(effect="NoExecute"), rule(metadata={"finalizers": ["a.b/c"]})),
    ):
        assert "one GPU of its own node" in refusal(body)
    assert "named after its node" in refusal(rule("gpuwarden.other.gpu-1"))
    assert "named after its node" in refusal(rule(), cluster.token())
    for name in ("gpuwarden.other.gpu-1", f"gpuwarden.{node.name}.example.gpu-1", "admins"):
        cluster.create(dra.RULES, rule(name, pool="other"))
        said = cluster.refusal(
            "DELETE", f"{dra.RULES}/{name}", {"dryRun": ["All"]}, token=node.token
        )
        cluster.delete(f"{dra.RULES}/{name}")
        assert "named after its node" in said
