"""The CUDA test makes its real calls, on a stand-in that is compiled against NVIDIA's header."""

from dataclasses import replace

import pytest

from detectors.cuda.results import Host, Measured, excuse, verdict_on
from tests.testbed import driver, kubelet
from tests.testbed.cluster import STARTUP_TAINT
from tests.testbed.gpus import ADDRESSES, UUIDS, Gpus
from tests.testbed.healing import quick
from tests.testbed.pod_resources import PodResources
from tests.testbed.scripted import Fails, Rising

EXIT_CODES = {"pass": 0, "degraded": 0, "fail": 1, "could not run": 2}


@pytest.fixture
def gpus(machine):
    return Gpus(machine.root, count=5).with_cuda()


@pytest.fixture
def diag(machine, gpuwarden):
    """With no agent and no DCGM."""

    def run(**env):
        flags = f"--host-root={machine.root}", f"--state-dir={machine.directory}", "--json"
        env = {"GPUWARDEN_NVML_INTERVAL": "10ms"} | env
        done = gpuwarden("diag", *flags, "--listen=127.0.0.1:1", env=env)
        result = done.json()
        assert done.returncode == EXIT_CODES[result["result"]]
        return (
            result["result"],
            [ADDRESSES.index(pci) for pci in result["failed_gpus"] + result["degraded_gpus"]],
            result["message"],
        )

    return run


def test_each_gpu_is_tested_and_copies_to_the_next(gpus, diag):
    assert diag() == ("pass", [], "the CUDA test passed on 5 GPUs")
    assert (gpus.cuda_calls(), gpus.cuda_calls("peer")) == ([0, 1, 2, 3, 4], [1, 2, 3, 4, 0])


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        (
            {"cuDevicePrimaryCtxRetain": Fails(999)},
            "cuDevicePrimaryCtxRetain gave an unknown error",
        ),
        ({"cuMemcpyDtoH_v2": Fails(214)}, "cuMemcpyDtoH gave CUDA_ERROR_ECC_UNCORRECTABLE (214)"),
        ({"cuDevicePrimaryCtxRetain": Fails(46)}, "(46)"),
        ({"cuDevicePrimaryCtxRetain": "crash"}, "libcuda crashed"),
        ({"stuck_bit": 1}, "a pattern did not survive"),
        ({"aliased": 1}, "a pattern did not survive"),
        ({"bad_links": 1}, "arrived changed"),
        ({"cuInit": Fails(999)}, "cuInit gave"),
        ({"cuMemsetD32_v2": "crash"}, "libcuda crashed with SIGABRT"),
    ],
)
def test_the_one_bad_gpu_is_named(gpus, diag, flaw, words):
    gpus.set_cuda(2, **flaw)
    result, failed, message = diag()
    assert (result, failed, words in message) == ("fail", [2], True), message


@pytest.mark.parametrize(
    ("call", "blamed"), [("cuDevicePrimaryCtxRetain", [1]), ("cuMemcpyPeer", [1, 2])]
)
def test_a_hang_ends_at_the_deadline_and_is_not_blamed_on_a_neighbour(gpus, diag, call, blamed):
    for index in (3, 4):
        gpus.slice(index, 0)
    gpus.set_cuda(1, **{call: "hang"})
    # Each healthy GPU's test has the same time, which includes the start of a process.
    result, failed, message = diag(GPUWARDEN_VALIDATE_DIAG_TIMEOUT="8s")
    assert (result, failed, "it hung" in message) == ("fail", blamed, True)


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ({"host_speed": 12}, "host copies run at 12 GB/s, not 50"),
        ({"link_speed": 120}, "peer copies run at 120 GB/s, not 370"),
    ],
)
def test_a_slow_copy_only_degrades(gpus, diag, flaw, words):
    gpus.set_cuda(2, **flaw)
    result, slow, message = diag()
    assert (result, slow, words in message) == ("degraded", [2], True), message


def test_only_new_ecc_errors_count_and_a_corrected_one_only_degrades(gpus, diag):
    gpus.set(1, corrected=500, uncorrected=2)
    gpus.set(3, corrected=Rising(100))
    assert diag()[:2] == ("degraded", [3])
    gpus.set(2, uncorrected=Rising(100))
    assert diag()[:2] == ("fail", [2])


def test_a_healthy_server_of_two_sockets_with_bridged_pairs_and_narrow_slots_passes(gpus, diag):
    """The driver gives its slow paths the best rank too, and its IOMMU garbles them."""
    for index in range(5):
        gpus.set(index, nvlink_group=index // 2)
    for index in (1, 3):
        gpus.set_cuda(index, path_speed=22, host_speed=25, garbles=1)
    assert diag()[0] == "pass"


def test_a_busy_host_or_a_first_start_that_fails_is_not_held_against_a_gpu(gpus, diag):
    gpus.set_cuda(1, descheduled_ms=80)
    gpus.set_cuda(3, fails_once=1)
    assert diag()[0] == "pass"
    assert gpus.cuda_calls() == [0, 1, 2, 3, 3, 4]


def fail_to_start(gpus, code, count=5):
    for index in range(count):
        gpus.set_cuda(index, cuInit=Fails(code))


def test_what_fails_on_all_alike_is_the_nodes_and_a_wrong_library_is_no_verdict(gpus, diag):
    for code, result in {802: "fail", 803: "could not run", 801: "could not run"}.items():
        fail_to_start(gpus, code)
        assert diag()[:2] == (result, [])


def test_it_is_the_nodes_failure_also_while_one_gpu_is_in_use(gpus, diag):
    fail_to_start(gpus, 802)
    gpus.set(0, pid=4242)
    assert diag()[:2] == ("fail", [])


def test_the_gpus_are_not_blamed_for_what_the_pod_lacks(machine, gpus, diag):
    fail_to_start(gpus, 999)
    gpus.load_module()
    result, _, message = diag()
    assert (result, "nvidia_uvm" in message) == ("could not run", True)
    (machine.root / "sys/module/nvidia_uvm").mkdir()
    assert diag()[0] == "fail"


@pytest.mark.parametrize("mode", ["confidential", "protected_pcie"])
def test_gpus_under_confidential_computing_are_left_out(gpus, diag, mode):
    fail_to_start(gpus, 999)
    gpus.misbehave(**{mode: 1})
    result, _, message = diag()
    assert (result, "5 in confidential computing mode" in message) == ("could not run", True)


@pytest.mark.parametrize(
    ("failure", "circumstance"),
    [
        ({"start_error": 802}, "partitioned"),
        ({"start_error": 100}, "has_mig"),
        ({"hung": True}, "has_tenants"),
    ],
)
def test_a_failure_that_a_healthy_machine_can_give_is_no_verdict(failure, circumstance):
    plain = Host(lacks_uvm=False, partitioned=False, has_mig=False, has_tenants=False)
    results = {"gpu": Measured(failure="it failed", **failure)}
    hosts = plain, replace(plain, **{circumstance: True})
    outcomes = [verdict_on(excuse(results, host), {}, {}).outcome for host in hosts]
    assert outcomes == ["fail", "could not run"]


def test_a_library_that_crashes_on_every_gpu_is_no_verdict(gpus, diag):
    for index in range(5):
        gpus.set_cuda(index, cuInit="crash")
    assert diag()[0] == "could not run"


def test_it_keeps_off_a_gpu_that_is_held_split_or_closed(machine, gpus, diag):
    gpus.slice(0, 0)
    gpus.set(1, pid=4242)
    gpus.set_cuda(3, taken=1)
    with PodResources(machine.root) as devices:
        devices.give({"metadata": {"uid": "u", "name": "idle", "namespace": "lab"}}, UUIDS[2])
        result, _, message = diag()
        assert (result, "1 under MIG, 2 in use, 1 held in exclusive mode" in message) == (
            "pass",
            True,
        )
        assert {*gpus.cuda_calls(), *gpus.cuda_calls("peer")} == {3, 4}
        gpus.set_cuda(3, integrated=1)
        gpus.set_cuda(4, prohibited=1)
        result, _, message = diag()
        assert (result, "1 sharing the host's memory, 1 closed to compute" in message) == (
            "could not run",
            True,
        )


def test_it_says_why_it_cannot_run(gpus, diag):
    assert "memory limit of 2Gi" in diag(POD_MEMORY_LIMIT=str(256 << 20))[2]
    assert "memory limit of 2Gi" in diag(KUBERNETES_SERVICE_HOST="10.0.0.1")[2]
    assert gpus.cuda_calls() == []
    gpus.set_cuda(0, crowded=1)
    assert "something else holds most" in diag()[2]
    (gpus.folder / "libcuda.so.1").write_text("not a library")
    assert diag()[0] == "could not run"
    (gpus.folder / "libcuda.so.1").unlink()
    assert "no libcuda.so.1" in diag()[2]


@pytest.fixture
def node(new_node):
    node = new_node().with_gpus(count=2)
    node.gpus.with_cuda()
    with PodResources(node.machine.root) as node.devices:
        yield node


def verdict_of(node, operator):
    return operator("status", node.name, "--json").json()["verdict"]


def test_a_failure_that_is_only_recorded_leaves_the_node_degraded(node, in_pod, operator):
    node.gpus.set_cuda(0, stuck_bit=1)
    node.start(config=quick(validate__cuda="record")).wait_seeing()
    assert "in service" in in_pod("diag").stderr
    assert "A failure only degrades" in in_pod("doctor").stdout
    node.log(driver.xid(48))
    node.wait_healed()
    message = node.condition("FaultHealing")["message"]
    assert ("did not survive 0 MiB in" in message, "validated" in message) == (True, False)
    assert "did not survive" in node.wait_incident(outcome="healed")["validation"]
    assert driver.GPU in node.wait(lambda: node.events("CudaTestFailed"))[0]["message"]
    assert (node.metric("cuda_test_failed"), len(node.status()["attempts"])) == (1, 1)
    assert (node.metric("node_verdict", verdict="degraded"), node.metric("node_verdict")) == (1, 1)
    assert "test failed" in in_pod("status").stdout
    node.agent.kill()
    node.state_file.unlink()
    node.restart().wait_seeing()
    assert (node.status()["verdict"], verdict_of(node, operator)) == ("degraded", "degraded")
    node.annotate("gpuwarden/clear")
    node.wait(lambda: node.metric("cuda_test_failed") == node.metric("node_degraded") == 0)


def test_a_slow_gpu_returns_degraded_until_a_validation_finds_it_well(node, operator):
    def validate():
        operator("maintenance", node.name)
        operator("maintenance", node.name, "--end", "--validate")
        node.wait_healed()

    node.gpus.set_cuda(0, host_speed=12)
    node.start(config=quick(mode="isolate")).wait_seeing()
    validate()
    assert "degraded. The CUDA test found" in node.condition("FaultHealing")["message"]
    assert verdict_of(node, operator) == "degraded"
    node.gpus.set_cuda(0)
    node.gpus.set(1, pid=4242)
    validate()
    assert verdict_of(node, operator) == "degraded"
    node.gpus.set(1, pid=0)
    validate()
    assert verdict_of(node, operator) == "ok"


def test_a_test_that_cannot_run_is_named_but_does_not_clear_a_failure(node):
    library = node.gpus.folder / "libcuda.so.1"
    library.unlink()
    node.start(config=quick(mode="isolate")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_isolated()
    node.annotate("gpuwarden/repaired")
    node.wait_healed()
    (event,) = node.wait(lambda: node.events("NodeHealthy"))
    record, condition = node.wait_incident(outcome="repaired"), node.condition("FaultHealing")
    for text in (event["message"], record["validation"], condition["message"]):
        assert "the CUDA test could not run: the driver has no libcuda" in text

    fail_to_start(node.gpus.with_cuda(), 999, count=2)
    node.log(driver.xid(48))
    node.wait_isolated()
    node.annotate("gpuwarden/repaired")
    node.wait_failed("the CUDA test failed")
    library.unlink()
    node.annotate("gpuwarden/repaired")
    node.wait_failed("gave no verdict")
    assert node.tainted

    node.gpus.with_cuda()
    for index in range(2):
        node.gpus.slice(index, 0)
    node.wait_polls(2)
    node.annotate("gpuwarden/repaired")
    node.wait_failed("has left out a GPU that failed it before")
    assert node.tainted


def test_a_new_node_on_which_cuda_fails_does_not_pass_its_burn_in(node, cluster):
    taint = {"key": STARTUP_TAINT, "effect": "NoSchedule"}
    cluster.patch(node.path, {"spec": {"taints": [taint]}})
    fail_to_start(node.gpus, 999, count=2)
    burn_in = {"validate__startup_taint": STARTUP_TAINT, "validate__burn_in": True}
    node.start(config=quick(mode="isolate", **burn_in)).wait_isolated("NodeBroken")
    assert "cuInit gave" in node.condition("NodeAnomaly")["message"]
    assert (taint in node.taints, node.events("BurnInPassed")) == (True, [])


@pytest.mark.real("full_cluster")
def test_by_default_it_climbs_the_ladder_and_never_touches_a_pods_gpu(node, cluster):
    pod = kubelet.run_pod(cluster, f"serve-{node.name}", node.name)
    node.devices.give(pod, UUIDS[1])
    node.gpus.set_cuda(0, stuck_bit=1)
    node.start(config=quick(drain__scope="gpu")).wait_seeing()
    node.log(driver.xid(48))
    node.wait(lambda: node.tools.reboots)
    assert (node.gpus.cuda_calls(), node.gpus.cuda_calls("peer")) == ([0], [])
    node.devices.take_back(pod)
    node.gpus.set_cuda(0)
    node.reboot().wait_healed()
    assert "the CUDA test passed on 2 GPUs" in node.condition("FaultHealing")["message"]
    record = node.wait_incident(outcome="healed")
    assert ["did not survive" in text for text in record["failedTests"]] == [True]
    assert "the CUDA test passed on 2 GPUs" in record["validation"]
    node.wait(lambda: node.status()["verdict"] == "ok")


def test_its_load_brings_out_a_fault_that_an_idle_gpu_hides_even_just_after_a_boot(node):
    node.start(config=quick(mode="isolate", boot_grace="1h")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_isolated()
    node.gpus.set_cuda(0, cuCtxSynchronize="hang")
    node.machine.boot(uptime=30)
    node.restart().wait(node.gpus.cuda_calls)
    node.gpus.set(0, utilization=100, pcie_width=4)
    node.wait_failed("pcie_width")
    node.wait(lambda: len(node.children()) == 1, "the test has been stopped")


def test_enforced_it_waits_while_every_gpu_is_in_use(node, operator):
    node.gpus.set_all(pid=4242)
    node.start(config=quick(mode="isolate", validate__cuda="enforce")).wait_seeing()
    operator("maintenance", node.name)
    operator("maintenance", node.name, "--end", "--validate")
    node.wait_healing("2 in use")
    node.gpus.set_all(pid=0)
    node.wait_healed()
    assert node.gpus.cuda_calls() == [0, 1]


def test_with_skip_no_cuda_runs(node):
    node.start(config=quick(validate__cuda="skip")).wait_seeing()
    node.log(driver.xid(48))
    node.wait_healed()
    assert node.gpus.cuda_calls() == []
