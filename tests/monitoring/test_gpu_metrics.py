import pytest
import urllib3
from prometheus_client import parser
from prometheus_client.openmetrics import parser as openmetrics

from tests.testbed import dcgm, kubelet
from tests.testbed.driver import GPU, OTHER_GPU, UUID, xid
from tests.testbed.gpus import LOST, UUIDS
from tests.testbed.pod_resources import PodResources
from tests.testbed.scripted import Fails, Rising

FAST = "nvml.interval: 50ms\ndcgm.interval: 50ms\nkubelet.interval: 50ms\n"


@pytest.fixture
def node(new_node):
    """One pod has the first GPU, and two share the second."""
    node = new_node().with_gpus()
    node.engine = dcgm.Engine(node.directory)
    node.gpus.set(0, utilization=87, temperature=66, milliwatts=512250, memory_used=3 << 30)
    node.gpus.set(0, link_sent_kib=1000, corrected=5, uncorrected_lifetime=2, minor=6)
    node.gpus.set(0, remapped_uncorrected=4, retired_single_bit=9)
    node.gpus.set(1, milliwatts=Fails(3))
    node.engine.report(dcgm.THERMAL, dcgm.WARN, 10)
    with PodResources(node.machine.root) as devices:
        for name, device in (("own", UUID), ("a", f"{UUIDS[1]}::0"), ("b", f"{UUIDS[1]}::1")):
            devices.give(kubelet.run_pod(node.cluster, f"{name}-{node.name}", node.name), device)
        yield node


def start(node, config=""):
    node.start(config=FAST + config, env=node.engine.environment).wait_seeing()
    node.wait(lambda: node.metric("gpu_holder") == 3)


def test_each_gpu_has_its_readings_and_its_pod(node):
    start(node)
    own = {"gpu": GPU, "uuid": UUID, "namespace": "default", "pod": f"own-{node.name}"}
    for name, labels, value in [
        ("gpu_utilization_ratio", {"container": "job"}, 0.87),
        ("gpu_temperature_celsius", {"sensor": "core"}, 66),
        ("gpu_power_watts", {}, 512.25),
        ("gpu_memory_used_bytes", {}, 3 << 30),
        ("gpu_memory_free_bytes", {}, 80 << 30),
        ("gpu_nvlink_bytes_total", {"direction": "sent"}, 1024000),
        ("gpu_nvlinks", {"state": "up"}, 18),
        ("gpu_ecc_errors_total", {"kind": "corrected", "period": "volatile"}, 5),
        ("gpu_ecc_errors_total", {"kind": "uncorrected", "period": "lifetime"}, 2),
        ("gpu_retired_pages", {"cause": "corrected"}, 9),
        ("gpu_remapped_rows", {"cause": "uncorrected"}, 4),
        ("dcgm_health", {"watch": "thermal"}, 10),
    ]:
        assert (name, node.metric(name, **own, **labels)) == (name, value)
    # A shared GPU is counted once, and what is unknown has no series.
    assert (node.metric("gpu_info"), node.metric("gpu_holder", gpu=OTHER_GPU)) == (8, 2)
    page = node.http("/metrics").data
    assert page.count(b"\ngpuwarden_gpu_power_watts{") == 7
    assert b"DCGM_FI" not in page
    series = [line.rpartition(b" ")[0] for line in page.splitlines() if line[:1] != b"#"]
    assert len(series) == len(set(series))


def series_in(families):
    samples = [sample for family in families for sample in family.samples]
    return {(sample.name, *sorted(sample.labels.items())) for sample in samples}


@pytest.mark.real
def test_a_scraper_that_asks_for_openmetrics_gets_the_same_series(node):
    start(node, "metrics.dcgm_exporter: true")
    url, accept = f"http://127.0.0.1:{node.port}/metrics", "application/openmetrics-text"
    plain = series_in(parser.text_string_to_metric_families(node.http("/metrics").data.decode()))
    answer = urllib3.request("GET", url, headers={"Accept": f"{accept};version=1.0.0"})
    assert answer.headers["Content-Type"].startswith(accept)
    assert plain <= series_in(openmetrics.text_string_to_metric_families(answer.data.decode()))


@pytest.mark.real
def test_dcgm_exporters_names_labels_and_units_are_an_option(node):
    node.gpus.set(0, link_received_kib=Rising(10**6))
    start(node, "metrics.dcgm_exporter: true")
    labels = {
        "gpu": "0",
        "UUID": UUID,
        "pci_bus_id": "00000000:3B:00.0",
        "device": "nvidia6",
        "modelName": "NVIDIA H100 80GB HBM3",
        "Hostname": node.name,
        "hostname": node.name,
        "pod": f"own-{node.name}",
    }
    assert [
        node.metric(f"DCGM_FI_DEV_{name}", **labels)
        for name in ("GPU_TEMP", "GPU_UTIL", "FB_USED", "POWER_USAGE", "ECC_DBE_AGG_TOTAL")
    ] == [66, 87, 3072, 512.25, 2]
    thermal = {"health_watch": "THERMAL", "health_error_code": "DCGM_FR_CLOCK_THROTTLE_THERMAL"}
    assert node.metric("DCGM_EXP_GPU_HEALTH_STATUS", **labels, **thermal) == 10
    node.wait(lambda: 900 < node.metric("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", **labels) < 1100)
    assert not node.exports("DCGM_FI_DEV_XID_ERRORS")
    node.gpus.set(0, error=LOST)
    node.log(xid(31), xid(79))
    node.wait(lambda: node.metric("gpu_info") == 7)
    assert node.wait(lambda: node.metric("DCGM_FI_DEV_XID_ERRORS", **labels, err_code="79")) == 79


def test_a_scrape_asks_no_driver_and_a_blind_source_exports_nothing_stale(node):
    start(node, "nvml.timeout: 1h")
    node.gpus.misbehave(hang=1)
    assert [node.metric("gpu_info") for _ in range(5)] == [8] * 5
    node.gpus.misbehave(init=Fails(9))
    node.engine.set(down=1)
    node.wait_blind("NVML")
    node.wait_blind("DCGM")
    assert not (node.exports("gpuwarden_gpu_power_watts") or node.exports("gpuwarden_dcgm_health"))
