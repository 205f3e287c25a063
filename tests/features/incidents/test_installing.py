"""The CRD through an upgrade, a second release and an uninstall, and agents that cannot write."""

import shutil

import pytest

from tests.testbed import driver, kubelet
from tests.testbed.chart import CHART
from tests.testbed.cluster import EVERY_RIGHT, Cluster, Refused
from tests.testbed.gpus import UUIDS
from tests.testbed.incidents import imported
from tests.testbed.node import INCIDENTS
from tests.testbed.processes import wait_until

CRD = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuincidents.gpuwarden.io"


@pytest.fixture
def cluster(tmp_path):
    """With the chart as it was before it had the CRD."""
    shutil.copytree(CHART, earlier := tmp_path / "chart")
    for name in ("crd.yaml", "incident-policy.yaml"):
        (earlier / "templates" / name).unlink()
    with Cluster(tmp_path, values=None) as running:
        running.helm("install", "--create-namespace", "gpuwarden", earlier, values=EVERY_RIGHT)
        running.wait_for_policy()
        yield running


def test_records_wait_for_the_crd_and_for_the_server_and_outlive_every_release(
    node, operator, in_pod
):
    cluster = node.cluster
    done = operator("report")
    assert (done.returncode, "no GPUIncident CRD" in done.stderr) == (2, True)
    node.start().log(driver.xid(79))
    node.wait_isolated()
    node.clear()
    node.wait(lambda: "no GPUIncident CRD" in (node.status()["incident_problem"] or ""))
    assert (node.http("/readyz").status, node.metric("incidents_unpublished")) == (200, 1)
    assert node.wait_logged("no GPUIncident CRD") == 1
    assert "no GPUIncident CRD" in in_pod("doctor").stdout
    assert [operator(*command).returncode for command in (["fleet"], ["status", node.name])] == [
        0,
        0,
    ]

    node.wait(lambda: "cleared" in str(node.saved()["incidents"]), "it is saved")
    node.agent.kill()
    cluster.install(**EVERY_RIGHT)
    cluster.kubectl("wait", "--for=condition=Established", "crd/gpuincidents.gpuwarden.io")
    node.restart().wait_incident(outcome="cleared")

    node.devices.give(kubelet.create_pod(cluster, "held", nodeName=node.name), UUIDS[0])
    node.wait(lambda: node.metric("gpu_holder") == 1)
    cluster.api_server.kill()
    node.log(driver.xid(48))
    node.wait(lambda: node.status()["incident_problem"])
    node.wait(lambda: node.metric("incident_info", workloads="default/Pod/held") == 1)
    node.wait(lambda: "Xid 48" in str(node.saved()))
    node.restart()
    cluster.start_api_server()
    node.wait_incident(2, cause="Xid 48")
    node.agent.kill()

    cluster.helm("install", "second", CHART, values={})
    cluster.helm("upgrade", "second", CHART, values={"mode": "heal"})
    cluster.helm("uninstall", "gpuwarden")
    cluster.helm("upgrade", "second", CHART, values={})
    cluster.helm("uninstall", "second")
    assert len(node.incidents()) == 2
    cluster.install()
    assert (len(node.incidents()), operator("report", "--json").json()["incidents"]) == (2, 2)

    # A laxer CRD, or a later release's, lets through what this one refuses.
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    relax = [
        {"op": "replace", "path": "/spec/versions/0/schema/openAPIV3Schema", "value": anything}
    ]
    cluster.patch(CRD, relax, "application/json-patch+json")

    def accepts(spec):
        body = {"apiVersion": "gpuwarden.io/v1alpha1", "kind": "GPUIncident", **spec}
        try:
            return cluster.create(INCIDENTS, body | {"metadata": {"generateName": "bad-"}})
        except Refused:
            return None

    base = {"node": node.name, "cause": "x", "started": "2026-01-01T00:00:00Z"}
    for change in (
        {"started": "soon"},
        {"started": "0999-01-01T00:00:00Z"},
        {"pods": 3},
        {"node": []},
    ):
        wait_until(lambda change=change: accepts({"spec": base | change}))
    assert accepts({})
    imported(cluster, "fine", 2, 1, laterField=1, outcome="replaced")
    result = operator("report", "--json").json()
    assert (result["incidents"], result["notes"][-1].count("bad-")) == (3, 5)
    assert operator("fleet").returncode == 0


def test_a_refused_delete_and_a_refused_record_hold_up_nothing_and_lose_nothing(node):
    cluster = node.cluster
    cluster.install(**EVERY_RIGHT)
    cluster.kubectl("wait", "--for=condition=Established", "crd/gpuincidents.gpuwarden.io")
    old = imported(cluster, node.name, 100, 99, cause="old")
    cluster.patch(old, {"metadata": {"labels": {"gpuwarden.io/node": node.name}}})
    admission = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic"
    rule = {"apiGroups": ["gpuwarden.io"], "apiVersions": ["*"], "resources": ["gpuincidents"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE", "DELETE"]}]},
        "validations": [{"expression": "object != null && object.spec.cause != 'Xid 48'"}],
    }
    binding = {"policyName": "site", "validationActions": ["Deny"]}
    cluster.create(f"{admission}ies", {"metadata": {"name": "site"}, "spec": policy})
    cluster.create(f"{admission}ybindings", {"metadata": {"name": "site"}, "spec": binding})

    def may_delete():
        try:
            return bool(cluster.delete(old, dryRun="All") or True)
        except Refused:
            return False

    def causes():
        return [record["cause"] for record in node.incidents()]

    wait_until(lambda: not may_delete())
    node.start().log(driver.xid(48))
    node.wait_isolated()
    node.clear()
    node.log(driver.xid(79))
    node.wait(lambda: causes() == ["Xid 79", "old"], causes)
    node.wait(lambda: node.metric("incidents_unpublished") == 1)
    cluster.delete(f"{admission}ybindings/site")
    wait_until(may_delete)
    node.wait(lambda: len(node.saved()["incidents"]) == 2)
    node.restart()
    node.wait(lambda: causes() == ["Xid 48", "Xid 79"], causes)
