import shutil

import pytest

from tests.testbed import dcgm, kubelet
from tests.testbed.gpus import LOST
from tests.testbed.journal import write_journal
from tests.testbed.node import KEY
from tests.testbed.pod_resources import PodResources


@pytest.fixture
def well(node, cluster):
    """A node with everything in place."""
    write_journal(node.with_gpus().machine, "Linux version 6.8")
    node.gpus.with_cuda()
    node.engine = dcgm.Engine(node.directory)
    neighbour(node, "plugin", [{"key": KEY, "operator": "Exists"}])
    with PodResources(node.machine.root):
        yield node.start("--mode=heal", env=node.engine.environment)


def neighbour(node, name, tolerations):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": f"nvidia-{name}", "uid": "any"}
    options = {"metadata": {"ownerReferences": [owner]}, "tolerations": tolerations}
    kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name, **options)


def troubles(done):
    found = {check["name"]: check for check in done.json()["checks"] if check["result"] != "ok"}
    # This cluster has no Prometheus Operator.
    found.pop("alerts", None)
    assert all(check["cure"] for check in found.values() if check["result"] != "skip")
    return {name: f"{check['result']}: {check['message']}" for name, check in found.items()}


@pytest.mark.real
def test_a_well_node_passes_each_check_and_is_left_as_it_was(well, in_pod):
    well.wait_seeing()
    # The condition can be written before the summary has what the first poll has learnt.
    well.wait(lambda: '"makeup"' in well.get()["metadata"]["annotations"]["gpuwarden/state"])
    before = well.get()
    done = in_pod("doctor", "--json")
    assert (done.returncode, troubles(done)) == (0, {})
    assert [check["name"] for check in done.json()["checks"]] == [
        *("agent", "kernel log", "journal", "state", "driver", "dcgm", "expect", "cuda"),
        "kubelet",
        *(
            "reset",
            "reboot",
            "cluster",
            "rbac",
            "policy",
            "port",
            "alerts",
            "incidents",
            "tolerations",
        ),
    ]
    assert "{gpus: 8, nvlinks: 18, pcie_width: 16}" in done.stdout
    assert (well.get(), well.tools.smi_calls, well.metric("monitor_blind")) == (before, [], 0)
    (asked,) = well.tools.reboots
    assert asked.endswith("systemctl show reboot.target --property=LoadState")


@pytest.mark.real
def test_each_thing_that_is_wrong_on_the_host_is_named(well, in_pod):
    well.agent.terminate()
    well.machine.kmsg.unlink()
    well.gpus.set(3, error=LOST)
    well.engine.set(down=1)
    neighbour(well, "exporter", [])
    for gone in ("var/log/journal", "var/lib/kubelet", "run/systemd/system", "usr/bin"):
        shutil.rmtree(well.machine.root / gone)
    (well.gpus.folder / "libcuda.so.1").unlink()
    done = in_pod("doctor", "--json", "--state-dir=/etc/passwd")
    found = troubles(done)
    expected = {
        "agent": "warn: No agent answers",
        "kernel log": "fail: Cannot read",
        "journal": "warn: If the kernel overwrites",
        "state": "fail: Cannot write",
        "driver": "fail: Version 580.65.06. 7 of 8",
        "dcgm": f"fail: {dcgm.ADDRESS}",
        "cuda": "warn: The CUDA test cannot run: the driver has no libcuda",
        "kubelet": "warn: Cannot ask",
        "reset": "warn: There is no nvidia-smi",
        "reboot": "fail: A reboot would fail: the host does not run systemd",
        "tolerations": "fail: These pods could not start on an isolated node: default/exporter-",
    }
    assert {name: text[: len(expected.get(name, ""))] for name, text in found.items()} == expected
    assert done.returncode == 1
    assert "no newer than the engine" in done.stdout
    assert "Cure: Mount the host's /dev/kmsg" in in_pod("doctor").stdout


@pytest.mark.real
def test_persistence_mode_that_is_off_is_a_warning_and_an_excluded_gpu_is_none(well, in_pod):
    well.gpus.set(2, persistence_mode=0)
    well.gpus.exclude(7)
    done = in_pod("doctor", "--json")
    (found,) = troubles(done).values()
    assert found.startswith("warn: Version 580.65.06. 7 of 7 GPUs answer NVML. Persistence mode")
    assert (done.returncode, "nvidia-persistenced" in done.stdout) == (0, True)


@pytest.mark.real
def test_each_thing_that_is_wrong_in_the_cluster_is_named(well, cluster, in_pod, tmp_path):
    def found(*flags, config=""):
        (tmp_path / "config").write_text(config)
        return troubles(in_pod("doctor", "--json", f"--config={tmp_path / 'config'}", *flags))

    assert "no Node named" in found("--node-name=nobody")["cluster"]
    assert "list leases in elsewhere" in found(config="fleet.namespace: elsewhere")["rbac"]
    assert "may not mark" in found(config="node.anomaly_key: example.com/other")["policy"]
    assert "may cordon" in found(f"--kubeconfig={cluster.kubeconfig}")["policy"]
    assert "no program" in found(config="repair.reboot_command: [/no/such]")["reboot"]
    assert "unschedulable" not in well.get()["spec"]


@pytest.mark.real
def test_it_keeps_off_the_gpus_during_a_driver_upgrade(well, cluster, in_pod):
    labels = {"nvidia.com/gpu-driver-upgrade-state": "pod-deletion-required"}
    cluster.patch(well.path, {"metadata": {"labels": labels}})
    well.wait(lambda: well.status()["sources"]["nvml"]["state"] == "held")
    assert {n: text[:4] for n, text in troubles(in_pod("doctor", "--json")).items()} == {
        "driver": "skip",
        "dcgm": "skip",
    }
    assert "Try again afterwards" in in_pod("diag").stderr
