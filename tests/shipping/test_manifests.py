import json
import re
import shutil
from functools import partial
from importlib.metadata import version

import pytest
import yaml

from agent.commands import run
from agent.config.document import CHART_VALUES
from agent.config.load import load_config
from agent.config.sources import BUILT_IN
from tests.manifests import files
from tests.testbed import driver, kubelet
from tests.testbed.chart import CHART, HelmError, helm, render
from tests.testbed.cluster import AGENTS, Cluster
from tests.testbed.incidents import imported
from tests.testbed.node import GPUWARDEN, KEY
from tests.testbed.processes import wait_until
from tests.testbed.programs import ROOT

DAEMON_SET = "/apis/apps/v1/namespaces/gpuwarden/daemonsets/gpuwarden"
_MARKS = {"nodes", "nodes/status", "pods/status", "events", "leases", "gpuincidents"}
WRITES = {"observe": set(), "isolate": _MARKS, "heal": _MARKS | {"pods/eviction"}}


class Kustomize:
    def __init__(self, cluster):
        self._cluster, self._folder = cluster, cluster.directory / "manifests"

    def install(self, mode="isolate", config=None):
        """With the two edits that a user makes."""
        rights = "observe-publish" if mode == "observe" and config else mode
        shutil.copytree(CHART.parent, self._folder, dirs_exist_ok=True)
        for name, old, new in (
            ("kustomization.yaml", "generated/rights-isolate", f"generated/rights-{rights}"),
            ("config.yaml", "mode: isolate", yaml.safe_dump({"mode": mode, **(config or {})})),
        ):
            (self._folder / name).write_text((self._folder / name).read_text().replace(old, new))
        self._cluster.kubectl("apply", "--validate=strict", "-k", self._folder)

    def uninstall(self):
        documented = re.search(
            r"delete -k manifests/ -l '(.*)'", (ROOT / "docs/install.md").read_text()
        )
        self._cluster.kubectl("delete", "-k", self._folder, "-l", documented[1])


@pytest.fixture(scope="module", params=["helm", "kustomize"])
def cluster(request, tmp_path_factory):
    """One of its own, with the DaemonSet controller and a kubelet."""
    with Cluster(tmp_path_factory.mktemp("managed"), None) as running, kubelet.Kubelet(running):
        running.spawn_controller("kube-controller-manager", "--controllers=daemonset")
        running.deploy = running.install if request.param == "helm" else Kustomize(running).install
        with_helm = partial(running.helm, "uninstall", "gpuwarden")
        running.undeploy = with_helm if request.param == "helm" else Kustomize(running).uninstall
        running.deploy(mode="isolate")
        running.wait_for_policy()
        yield running


def agent_pods(cluster):
    pods = cluster.get(f"{AGENTS}/pods", labelSelector="app.kubernetes.io/name=gpuwarden")["items"]
    return {p["spec"].get("nodeName"): p for p in pods if p["status"]["phase"] == "Running"}


def run_as_the_kubelet_would(node, pod):
    """With no container to mount things in, flags point the paths at the simulated machine."""
    cluster, (container,) = node.cluster, pod["spec"]["containers"]
    volume = next(v["configMap"]["name"] for v in pod["spec"]["volumes"] if "configMap" in v)
    config = cluster.get(f"{AGENTS}/configmaps/{volume}")["data"]["config.yaml"]
    cluster.write_kubeconfig(node.kubeconfig, token=cluster.token_of(pod["metadata"]["name"]))
    paths = [flag for flag in node.command(config=config)[2:] if "--node-name" not in flag]
    node.launch([GPUWARDEN, *container["args"], *paths], env={"NODE_NAME": node.name})
    routes = [probe["httpGet"]["path"] for key, probe in container.items() if key.endswith("Probe")]
    node.wait(lambda: [node.http(route).status for route in routes] == [200] * 3)


def test_the_agent_is_scheduled_to_gpu_nodes_whatever_their_taints(cluster, node):
    kubelet.register_node(cluster, "cpu", **{"nvidia.com/gpu.present": "false"})
    taints = [{"key": KEY, "effect": "NoSchedule"}, {"key": "any", "effect": "NoExecute"}]
    kubelet.register_node(cluster, "tainted", **{"nvidia.com/gpu.present": "later"})
    labels = {"nvidia.com/gpu.present": "true"}
    cluster.patch(
        "/api/v1/nodes/tainted", {"spec": {"taints": taints}, "metadata": {"labels": labels}}
    )
    wait_until(lambda: agent_pods(cluster).keys() >= {node.name, "tainted"}, "both have a pod")
    # The controller writes its status after it has made the pods.
    wait_until(lambda: cluster.get(DAEMON_SET)["status"]["desiredNumberScheduled"] == 2)
    assert "cpu" not in agent_pods(cluster)


def test_a_config_change_rolls_the_pods_and_an_open_fault_stays_isolated(cluster, node):
    old = wait_until(lambda: agent_pods(cluster).get(node.name), "the first pod")
    run_as_the_kubelet_would(node, old)
    node.log(driver.xid(79))
    node.wait_isolated()
    isolated = node.get()

    def new_pod():
        pod = agent_pods(cluster).get(node.name, old)
        return pod["metadata"]["uid"] != old["metadata"]["uid"] and pod

    cluster.deploy(mode="isolate", config={"xids": {"43": {"tier": "isolate"}}})
    new = wait_until(new_pod, "the second pod", timeout=90)
    assert node.agent.terminate() == 0
    run_as_the_kubelet_would(node, new)
    assert node.get()["spec"] == isolated["spec"]
    assert node.get()["metadata"]["annotations"] == isolated["metadata"]["annotations"]
    node.log(driver.xid(43, driver.OTHER_GPU))
    node.wait(lambda: len(node.status()["faults"]) == 2, "the new config is in force")


def test_each_mode_has_its_own_rights_and_a_step_down_takes_them_away(cluster, node):
    def writable():
        review = {"spec": {"namespace": "gpuwarden"}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
        rules = cluster.open("POST", path, review, token=node.token).json()["status"][
            "resourceRules"
        ]
        writing = [rule for rule in rules if set(rule["verbs"]) - {"get", "list", "watch"}]
        return {r for rule in writing for r in rule["resources"] if not r.startswith("selfsubject")}

    for mode in ("heal", "observe", "isolate"):
        cluster.deploy(mode=mode)
        wait_until(lambda mode=mode: writable() == WRITES[mode], f"the rights of {mode}")
        assert node.start(f"--mode={mode}").agent.terminate() == 0
        assert "forbidden" not in node.agent.output

    cluster.deploy(mode="observe", config={"incidents": {"publish": True}})
    wait_until(lambda: writable() == {"gpuincidents"}, "the rights of a trial")
    node.start(config="{mode: observe, incidents.publish: true}").log(driver.xid(79))
    node.wait_incident(mode="observe")
    assert "forbidden" not in node.agent.output


def test_the_api_server_accepts_every_option_strictly(cluster, tmp_path):
    objects = render(
        "other",
        mode="heal",
        config={
            "drain": {"force": True, "annotate_pods": True},
            "validate": {"startup_taint": "a"},
        },
        imagePullSecrets=[{"name": "registry"}],
        nodeSelector={"pool": "gpu"},
        affinity={"podAntiAffinity": {}},
        startupProbe={"initialDelaySeconds": 1, "failureThreshold": 9},
        readinessProbe={"successThreshold": 2, "periodSeconds": 9, "timeoutSeconds": 9},
        maxUnavailable=5,
        priorityQuota=True,
        podLabels={"team": "sre"},
        podAnnotations={"note": "x"},
        extraEnv=[{"name": "A", "value": "b"}],
        extraVolumes=[{"name": "checks", "emptyDir": {}}],
        extraVolumeMounts=[{"name": "checks", "mountPath": "/checks"}],
        dashboard={"enabled": True},
    )
    cluster.create_namespace("other")
    # The cluster has it already, and took it as strictly.
    objects = [thing for thing in objects if thing["kind"] != "CustomResourceDefinition"]
    (tmp_path / "all").write_text(yaml.safe_dump_all(objects))
    made = cluster.kubectl(
        "create", "--validate=strict", "--dry-run=server", "-f", tmp_path / "all"
    )
    assert made.count("created") == len(objects)


def test_an_uninstall_keeps_the_incidents(cluster):
    record = imported(cluster, "gpu-a", 2, 1)
    cluster.undeploy()
    try:
        assert (
            cluster.kubectl("get", "daemonsets,clusterroles", "-A", "-o", "name").count("gpuwarden")
            == 0
        )
        for path in (record, AGENTS):
            assert "deletionTimestamp" not in cluster.get(path)["metadata"]
    finally:
        cluster.deploy(mode="isolate")


def rendered(kind, **values):
    return next(thing for thing in render(**values) if thing["kind"] == kind)


def test_the_pod_is_privileged_and_critical_and_has_all_that_the_agent_will_use(monkeypatch):
    pod = rendered("DaemonSet")["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert container["securityContext"]["privileged"]
    assert pod["spec"]["priorityClassName"] == "system-node-critical"
    assert "runtimeClassName" not in pod["spec"]
    assert "nvidia" not in str(container["resources"])
    for variable in container["env"]:
        monkeypatch.setenv(variable["name"], variable.get("value", ""))
    command, *arguments = container["args"]
    assert command == "run"
    given = run.main.make_context(command, arguments).params
    used = {given["config"].parent, given["kmsg"], given["host_root"], given["state_dir"]}
    assert set(map(str, used)) == {mount["mountPath"] for mount in container["volumeMounts"]}
    assert given["listen"] == f":{container['ports'][0]['containerPort']}"
    assert rendered("Service")["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_the_fleet_follows_the_release_and_the_node_selector(tmp_path):
    values = {"nodeSelector": {"a": "1", "b": "2"}, "config": {"nvml": {"enabled": False}}}
    (tmp_path / "config").write_text(
        rendered("ConfigMap", release="gpus", **values)["data"]["config.yaml"]
    )
    config = load_config(tmp_path / "config", {})
    assert (config.fleet.namespace, config.fleet.selector) == ("gpus", "a=1,b=2")
    assert (config.mode, config.nvml.enabled) == ("isolate", False)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"mode": "repair"}, "mode"),
        ({"config": {"xids": {"43": {"tier": "isolated"}}}}, "tier"),
        ({"config": {"xids": {"43.tier": "isolated"}}}, "tier"),
        ({"config": {"kernel_log": {"messages": {"hung": {"tier": "isolate"}}}}}, "hung"),
        ({"config": {"drain": {"notice": "10min"}}}, "notice"),
        ({"config": {"drain": {"notice": 600}}}, "notice"),
        ({"config": {"incidents": {"keep": "400d"}}}, "keep"),
        ({"config": {"dcgm": {"address": "http://dcgm:5555"}}}, "address"),
        ({"config": {"nvml": {"interval": "0s"}}}, "interval"),
        ({"config": {"restart": {"evict_xids": ["all"]}}}, "evict_xids"),
        ({"config": {"fleet": {"max_repairs": "110%"}}}, "max_repairs"),
        ({"config": {"validate": {"diag_level": 5}}}, "diag_level"),
        ({"config": {"plugins": [{"name": "a", "command": "a --b"}]}}, "command"),
        ({"config": {"plugins": [{"name": "a"}]}}, "command"),
        ({"imgae": {}}, "imgae"),
        ({"config": {"drain": {"notise": "5m"}}}, "notise"),
        ({"config": {"drain": {"force": "no"}}}, "force"),
        ({"config": {"drain.force": True}}, "drain.force"),
        ({"config": {"mode": "heal"}}, "mode"),
        ({"livenessProbe": {"timeout": 9}}, "timeout"),
        ({"config": {"checks": {"port_dwn": {"tier": "isolate"}}}}, "port_dwn"),
        ({"config": {"checks": {"port_dwn.tier": "isolate"}}}, "port_dwn"),
        ({"config": {"checks": {"port_down": {"teir": "isolate"}}}}, "teir"),
        ({"config": {"checks": {"port_down.teir": "isolate"}}}, "teir"),
        ({"config": {"xids": {"43": {"cuont": 3}}}}, "cuont"),
        ({"config": {"xids": {"xid43": {"count": 3}}}}, "xid43"),
        ({"config": {"sxids": {"22013": {"polls": 3}}}}, "polls"),
        ({"config": {"dcgm": {"codes": {"12": {"count": 3}}}}}, "count"),
        ({"config": {"plugins": [{"name": "a", "comand": ["a"]}]}}, "comand"),
        ({"config": {"kernel_log": {"rules": [{"patern": "a", "reason": "a"}]}}}, "patern"),
        ({"config": {"validate": {"checks": [{"name": "a", "polls": 1}]}}}, "polls"),
    ],
)
def test_the_schema_refuses_a_mistake_by_name(values, named):
    with pytest.raises(HelmError, match=named):
        render(**values)


def test_the_schema_accepts_each_way_of_writing_an_entry_that_the_agent_does(tmp_path):
    rule = {"pattern": "a", "reason": "b", "tier": "isolate", "count": "2", "window": "1m"}
    config = {
        "checks": {key: {"polls": 7} for key in BUILT_IN}
        | {"port_down.tier": "isolate", "x": None},
        "xids": {"43": {"tier": "isolate", "x": None}, "+13.tier": "ignore", "31": None},
        "sxids": None,
        "drain": {"notice": 0, "timeout": "1h30m"},
        "fleet": {"max_repairs": 3, "max_isolated": "100%"},
        "expect": {"models": {"H100 80GB": {"gpus": 8}}},
        "dcgm": {"address": "tcp://[::1]:5555", "codes": {"12": {"boot_grace": "1m"}}},
        "incidents": {"keep": "365d"},
        "plugins": [{"name": "a", "command": ["a"], "polls": "3", "timeout": None}],
        "kernel_log": {"rules": [rule]},
        "validate": {"checks": [{"name": "a", "command": ["a"], "timeout": "1m"}]},
    }
    (tmp_path / "config").write_text(rendered("ConfigMap", config=config)["data"]["config.yaml"])
    loaded = load_config(tmp_path / "config", {})
    assert (loaded.checks["port_down"].tier, loaded.checks["port_down"].polls) == ("isolate", 7)
    assert (loaded.xids.keys(), loaded.plugins[0].polls) == ({13, 43}, 3)


@pytest.mark.parametrize(
    "file", ["chart/values.yaml", "values-training.yaml", "values-inference.yaml"]
)
def test_a_values_file_is_the_same_config_to_the_agent_as_through_helm(tmp_path, file):
    values = yaml.safe_load((CHART.parent / file).read_text())
    (tmp_path / "config").write_text(rendered("ConfigMap", **values)["data"]["config.yaml"])
    assert load_config(CHART.parent / file, {}) == load_config(tmp_path / "config", {})


def test_a_probe_s_timing_can_be_set_and_the_rest_of_it_stays():
    def probes(**values):
        (container,) = rendered("DaemonSet", **values)["spec"]["template"]["spec"]["containers"]
        return {key: value for key, value in container.items() if key.endswith("Probe")}

    usual = probes()
    changes = {
        "startupProbe": {"failureThreshold": 300},
        "livenessProbe": {"timeoutSeconds": 20, "initialDelaySeconds": 0},
        "readinessProbe": {"periodSeconds": 30},
    }
    assert probes(**changes) == {name: usual[name] | changes[name] for name in changes}
    # As after `helm upgrade --reuse-values` from a release that lacked them.
    assert probes(**dict.fromkeys(changes)) == usual


def test_what_derives_from_the_chart_is_current_and_one_version_is_named_throughout():
    assert [path.name for path, text in files() if path.read_text() != text] == [], "make generate"
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART)
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    kustomization = yaml.safe_load((CHART.parent / "kustomization.yaml").read_text())
    named = {chart["version"], chart["appVersion"], kustomization["images"][0]["newTag"]}
    assert named == {version("gpuwarden")}
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert schema["properties"].keys() == CHART_VALUES | {"mode"}
    assert (
        schema["properties"].keys() - {"global"}
        == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    )
