import itertools
import json
import os
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest
import urllib3
from hypothesis import settings

from tests.simulation.scenario.cluster import SimulatedCluster
from tests.simulation.scenario.node import SimulatedNode
from tests.testbed import dra, kubelet
from tests.testbed.bench import Bench
from tests.testbed.cluster import Cluster, Refused
from tests.testbed.dcgm import Engine
from tests.testbed.gpus import Gpus
from tests.testbed.machine import Machine
from tests.testbed.node import GPUWARDEN, INCIDENTS, LEASES, GpuNode, environment

settings.register_profile("repeatable", derandomize=True, deadline=None, database=None)
settings.load_profile("repeatable")

# Without bytecode, most of each start of the agent or a probe is spent on compiling.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# The API server and the other Go programs then spend less time on collecting garbage.
os.environ.setdefault("GOGC", "400")
# No test cuts the power, so none need wait for the disk at each write.
os.environ.setdefault("ETCD_UNSAFE_NO_FSYNC", "true")

_numbers = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="give every test a real control plane")
    parser.addoption("--lag", action="store_true", help="slow random threads of each real agent")


def pytest_configure(config):
    GpuNode.lags = config.getoption("lag")


def pytest_generate_tests(metafunc):
    if metafunc.definition.get_closest_marker("both_ways"):
        ways = ["simulated", pytest.param("real", marks=pytest.mark.real)]
        metafunc.parametrize("cluster", ways, indirect=True)


def pytest_collection_modifyitems(items):
    """The slow folders go first, so that no worker is left alone with a long file at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("shipping", "simulation", "fence"))


@pytest.fixture(scope="session")
def bare_cluster(tmp_path_factory):
    """An API server and a scheduler, with the chart installed."""
    with Cluster(tmp_path_factory.mktemp("bare")) as running:
        yield running


@pytest.fixture(scope="session")
def full_cluster(tmp_path_factory):
    """Also with controllers, DRA, a kubelet that runs the pods, and the rights of every feature."""
    folder = tmp_path_factory.mktemp("full")
    with dra.fencing_cluster(folder) as running, kubelet.Kubelet(running):
        # The agents run outside the cluster, and `cleanup` would take these pods for them.
        running.delete("/apis/apps/v1/namespaces/gpuwarden/daemonsets/gpuwarden")
        running.spawn_controller("kube-controller-manager", dra.CONTROLLERS)
        dra.install_driver(running)
        yield running


@pytest.fixture
def real_cluster(bare_cluster):
    return bare_cluster


@pytest.fixture
def cluster(request, tmp_path_factory):
    """Simulated, unless the test is marked as real or pytest is given --real.

    The mark may name another fixture than the folder's `real_cluster`.
    """
    mark = request.node.get_closest_marker("real")
    if not (mark or request.config.getoption("real")):
        with SimulatedCluster(tmp_path_factory.mktemp("simulated")) as simulated:
            yield simulated
        return
    real = request.getfixturevalue(mark.args[0] if mark and mark.args else "real_cluster")
    yield real
    # Or the repairs that fail in three tests would trip the breaker for a fourth.
    real.delete(LEASES)
    real.delete(INCIDENTS)


def forget(node):
    with suppress(Refused, urllib3.exceptions.HTTPError):
        node.cluster.delete(node.path)
        node.cluster.delete(INCIDENTS, labelSelector=f"gpuwarden.io/node={node.name}")


@pytest.fixture
def new_node(cluster, tmp_path_factory):
    """Registers a GPU node. Its agent is not started."""
    kind = SimulatedNode if isinstance(cluster, SimulatedCluster) else GpuNode
    with ExitStack() as stack:

        def register(**options):
            name = f"gpu-{next(_numbers)}"
            # A short path, because a socket's under it must fit in 108 bytes.
            node = kind(cluster, name, tmp_path_factory.mktemp("n"), **options)
            # Or it would count against later tests' budget.
            stack.callback(forget, node)
            stack.callback(lambda: node.agent and print(node.agent.output))
            return stack.enter_context(node)

        yield register


@pytest.fixture
def node(new_node):
    return new_node()


@pytest.fixture
def machine(tmp_path_factory):
    return Machine(tmp_path_factory.mktemp("m"))


@pytest.fixture
def bench(machine):
    with ExitStack() as stack:
        stack.callback((running := Bench(machine)).stop)
        yield running


@pytest.fixture
def wait(bench):
    """Moves the uptime and the monotonic clock on."""

    def skip(minutes):
        bench.clock.skipped += minutes * 60
        bench.uptime += minutes * 60
        return bench

    return skip


@pytest.fixture
def gpus(machine):
    return Gpus(machine.root)


@pytest.fixture
def engine(machine, monkeypatch):
    running = Engine(machine.directory)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(running.folder))
    return running


@pytest.fixture
def gpuwarden(request):
    """Runs the installed command."""
    cluster = request.getfixturevalue("cluster") if "cluster" in request.fixturenames else None

    def run(*arguments, stdin=b"", env=None):
        words, environ = list(map(str, arguments)), environment(**(env or {}))
        if isinstance(cluster, SimulatedCluster) and not stdin:
            done = cluster.run_gpuwarden(words, environ)
        else:
            done = subprocess.run(
                [GPUWARDEN, *words],
                input=stdin.encode() if isinstance(stdin, str) else stdin,
                env=environ,
                capture_output=True,
                check=False,
                timeout=120,
            )
            done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        done.json = lambda: json.loads(done.stdout)
        assert "Traceback" not in done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def operator(cluster, gpuwarden):
    """Runs a command as from an administrator's laptop."""
    return lambda *arguments: gpuwarden(*arguments, env={"KUBECONFIG": str(cluster.kubeconfig)})


@pytest.fixture
def in_pod(node, gpuwarden):
    return lambda *arguments: gpuwarden(*arguments, env=node.pod_environment())
