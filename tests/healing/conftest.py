import pytest

from tests.testbed.cluster import Cluster
from tests.testbed.kubelet import Kubelet
from tests.testbed.workloads import CONTROLLERS


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    """One of its own, with the controller manager, and a kubelet that runs the pods."""
    with Cluster(tmp_path_factory.mktemp("healing")) as running, Kubelet(running):
        running.spawn_controller("kube-controller-manager", CONTROLLERS)
        yield running


@pytest.fixture
def node(new_node):
    return new_node().with_gpus()
