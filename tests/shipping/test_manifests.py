import pytest
import yaml

from agent.cli import build_parser
from agent.config.load import load_config
from tests.testbed import driver, kubelet
from tests.testbed.cluster import Cluster
from tests.testbed.node import GPUWARDEN, KEY
from tests.testbed.programs import ROOT

DAEMON_SET = "/apis/apps/v1/namespaces/gpuwarden/daemonsets/gpuwarden"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """One of its own, since the controller would put a pod on every other test's node."""
    with Cluster(tmp_path_factory.mktemp("managed")) as running:
        running.spawn_controller("kube-controller-manager", "--controllers=daemonset")
        yield running


@pytest.fixture
def pod_spec(cluster):
    return cluster.get(DAEMON_SET)["spec"]["template"]["spec"]


def test_the_agent_is_scheduled_to_gpu_nodes_whatever_their_taints(cluster, node):
    kubelet.register_node(cluster, "cpu", **{"nvidia.com/gpu.present": "false"})
    taints = [{"key": KEY, "effect": "NoSchedule"}, {"key": "any", "effect": "NoExecute"}]
    kubelet.register_node(cluster, "tainted", **{"nvidia.com/gpu.present": "later"})
    labels = {"nvidia.com/gpu.present": "true"}
    cluster.patch(
        "/api/v1/nodes/tainted", {"spec": {"taints": taints}, "metadata": {"labels": labels}}
    )

    def hosts():
        pods = cluster.get("/api/v1/namespaces/gpuwarden/pods")["items"]
        return {pod["spec"].get("nodeName") for pod in pods}

    node.start().wait(lambda: hosts() >= {node.name, "tainted"}, "both GPU nodes have a pod")
    assert "cpu" not in hosts()


def test_the_pod_is_privileged_and_critical_and_needs_no_gpu(pod_spec):
    (container,) = pod_spec["containers"]
    assert container["securityContext"]["privileged"]
    assert pod_spec["priorityClassName"] == "system-node-critical"
    assert "runtimeClassName" not in pod_spec
    assert "nvidia" not in str(container["resources"])


def test_every_path_and_port_that_the_agent_will_use_is_provided(pod_spec):
    (container,) = pod_spec["containers"]
    options = build_parser().parse_args(container["args"])
    used = {options.config.parent, options.kmsg, options.host_root, options.state_dir}
    assert {str(path) for path in used} == {
        mount["mountPath"] for mount in container["volumeMounts"]
    }
    assert options.listen == f":{container['ports'][0]['containerPort']}"


def test_the_agent_works_with_the_pods_arguments_config_and_probes(pod_spec, cluster, node):
    (container,) = pod_spec["containers"]
    volume = next(v["configMap"]["name"] for v in pod_spec["volumes"] if "configMap" in v)
    config = cluster.get(f"/api/v1/namespaces/gpuwarden/configmaps/{volume}")["data"]["config.yaml"]
    # With no container to mount things in, later flags point the paths at the simulated machine.
    paths = [flag for flag in node.command(config=config)[2:] if "--node-name" not in flag]
    node.launch([GPUWARDEN, *container["args"], *paths], env={"NODE_NAME": node.name})
    routes = [
        probe["httpGet"]["path"] for name, probe in container.items() if name.endswith("Probe")
    ]
    node.wait(lambda: [node.http(route).status for route in routes] == [200] * 3)
    node.log(driver.xid(79))
    node.wait_isolated()


def test_the_operators_values_tolerate_the_shipped_taint_and_keep_its_own():
    key = load_config(ROOT / "manifests/config.yaml", {}).node.anomaly_key
    values = yaml.safe_load((ROOT / "manifests/gpu-operator-values.yaml").read_text())
    assert [t["key"] for t in values["daemonsets"]["tolerations"]] == ["nvidia.com/gpu", key]
