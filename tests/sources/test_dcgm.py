"""These also run on NVIDIA's own bindings, where DCGM_BINDINGS names their folder."""

from unittest.mock import patch

import pytest

from agent.monitoring.telemetry import watch_results
from agent.policy.checks import dcgm_checks
from agent.runtime.errors import UserError
from detectors.dcgm.reader import Reader
from detectors.probe.parent import Probe
from tests.testbed import dcgm
from tests.testbed.dcgm import ALL, FAIL, MEM, NVLINK, WARN
from tests.testbed.driver import GPU, OTHER_GPU, UUID, xid
from tests.testbed.gpus import LOST
from tests.testbed.processes import wait_until

NO_NVML = "nvml: {enabled: false}\n"


@pytest.fixture
def start(bench, engine):
    def started(config=NO_NVML, **options):
        return bench.start(config, engine.environment, **options)

    return started


@pytest.mark.parametrize(
    ("watch", "health", "code", "repair"),
    [
        (MEM, FAIL, 4, "reset"),
        (MEM, FAIL, 80, "manual"),
        (NVLINK, FAIL, 70, "reset"),
        (dcgm.DRIVER, FAIL, 126, "reboot"),
        (dcgm.DRIVER, FAIL, 128, "reset"),
    ],
)
def test_a_listed_code_isolates_its_gpu_until_it_passes(start, engine, watch, health, code, repair):
    engine.report(watch, health, code)
    bench, check = start(), dcgm_checks()[code]
    assert bench.polls_until(isolated=True) == check.polls
    (fault,) = bench.state.ledger.faults
    assert (bench.faults, fault.uuid, fault.repair) == ({GPU: [code]}, UUID, repair)
    engine.calm()
    # An idle GPU has no error rate, mended or not.
    assert start().polls_until(isolated=False) == (None if code == 70 else check.good_polls)


def test_a_verdict_of_fail_does_not_isolate_by_itself(start, engine):
    engine.report(NVLINK, FAIL, 14)
    engine.report(NVLINK, FAIL, 71)
    engine.report(NVLINK, FAIL, 122, group=dcgm.NO_ENTITY)
    engine.report(MEM, FAIL, 999, index=1)
    engine.report(dcgm.POWER, WARN, 12)
    engine.report(MEM, WARN, 101, "Detected XID 31 for GPU 7")
    bench = start()
    assert bench.polls_until(isolated=True) is None
    assert bench.failing == {(14, GPU), (71, GPU), (122, None), (999, OTHER_GPU)}


@pytest.mark.parametrize(("watch", "health", "code"), [(dcgm.PCIE, WARN, 3), (MEM, FAIL, 8)])
def test_a_limit_that_dcgm_applies_to_sound_cards_too_only_reports(
    start, engine, watch, health, code
):
    engine.report(watch, health, code)
    bench = start()
    assert (bench.polls_until(isolated=True), bench.failing) == (None, {(code, GPU)})


def test_a_code_can_be_promoted_and_the_rest_recorded_only(start, engine):
    engine.report(NVLINK, FAIL, 14)
    promoted = f"{NO_NVML}dcgm.codes: {{14: {{tier: isolate, polls: 1}}}}\n"
    assert start(promoted).poll().faults == {GPU: [14]}
    engine.report(MEM, FAIL, 80)
    assert start(f"{promoted}dcgm.record_only: true").poll(3).faults == {GPU: [14]}


def test_a_switch_is_not_taken_for_the_gpu_of_the_same_number(start, engine):
    engine.report(dcgm.SWITCH_FATAL, FAIL, 15, index=2, group=dcgm.SWITCH)
    bench = start().poll()
    assert (bench.faults, bench.state.reason) == ({None: [15]}, "NodeBroken")
    assert watch_results(bench.telemetry.dcgm)[None, "nvswitch_fatal"] == (FAIL, 15)
    engine.calm()
    assert bench.poll(5).isolated


def test_each_watch_shows_its_worst_incident(start, engine):
    engine.set(switches=None)
    for watch in (dcgm.PCIE, NVLINK, dcgm.INFOROM, dcgm.THERMAL, dcgm.POWER, dcgm.DRIVER):
        engine.report(watch, WARN, 999)
    engine.report(MEM, FAIL, 7)
    engine.report(MEM, WARN, 6)
    results = watch_results(start().poll().telemetry.dcgm)
    warned = dict.fromkeys(("pcie", "nvlink", "inforom", "thermal", "power", "driver"), WARN)
    assert {watch: health for (pci, watch), (health, _) in results.items() if pci == GPU} == {
        **warned,
        "mem": FAIL,
        "all": 0,
    }
    assert {health for (pci, _), (health, _) in results.items() if pci != GPU} == {0}


@pytest.mark.parametrize(
    ("watch", "code", "message", "number"),
    [
        (ALL, 120, "GPU 7 has fallen off the bus", 79),
        (MEM, 81, "GPU had an uncontained error (XID 95)", 95),
        (ALL, 101, "Detected XID 119 for GPU 7", 119),
        (MEM, 80, "Remapping failed. (triggered by XID 64: remap failure)", 64),
    ],
)
@pytest.mark.parametrize("logged", [True, False])
def test_an_xid_that_dcgm_never_forgets_isolates_once(
    start, engine, watch, code, message, number, logged
):
    bench = start().poll()
    if logged:
        bench.log(xid(number))
    engine.report(watch, FAIL, code, message)
    assert bench.poll().faults == {GPU: [number]}
    bench.clear()
    assert not bench.poll(5).isolated
    for outage in ({"down": 1}, {f"{engine.number(0)}/skipped": 1}):
        engine.set(**outage)
        bench.poll()
        engine.set(**dict.fromkeys(outage))
        assert not bench.poll(3).isolated
    assert not start().poll(3).isolated
    bench.machine.boot()
    assert not start().poll(3).isolated


def test_an_xid_that_was_cleared_before_dcgm_told_of_it_stays_cleared(start, engine):
    bench = start().poll()
    bench.log(xid(48))
    bench.clear()
    engine.report(ALL, FAIL, 101, "Detected XID 48 for GPU 7")
    assert not start().poll(3).isolated


def test_the_same_xid_counts_again_once_the_engine_has_forgotten_it(start, engine):
    bench = start().poll()
    for _ in range(2):
        engine.report(ALL, FAIL, 101, "Detected XID 48 for GPU 7")
        assert bench.poll().isolated
        bench.clear()
        engine.restart()
        bench.poll(2)


def test_xids_that_dcgm_held_before_it_was_first_asked_are_history(start, engine):
    engine.report(ALL, FAIL, 101, "Detected XID 48 for GPU 7")
    engine.report(ALL, FAIL, 120, "GPU 6 has fallen off the bus", index=1)
    bench = start().poll(3)
    assert bench.faults == {OTHER_GPU: [79]}
    assert [fault.pci for fault in bench.state.ledger.history] == [GPU]


def test_a_contained_error_raises_nothing_through_dcgm_either(start, engine, gpus):
    bench = start("").poll()
    bench.log(xid(94))
    gpus.set(0, uncorrected=1)
    engine.report(ALL, WARN, 131, "GPU had a contained error.")
    engine.report(MEM, FAIL, 4)
    assert bench.poll(10).failing == set()


def test_one_fault_seen_by_three_sources_is_one_fault(start, engine, gpus):
    bench = start("").poll()
    bench.log(xid(79))
    gpus.set(0, error=LOST)
    engine.report(ALL, FAIL, 120, "GPU 7 has fallen off the bus")
    engine.report(dcgm.DRIVER, FAIL, 126)
    assert bench.poll(5).faults == {GPU: [79, 126, "gpu_lost"]}
    assert bench.state.describe().startswith(f"GPU {GPU} ({UUID}): Xid 79")


@pytest.mark.parametrize("how", ["skipped", "refused"])
def test_a_gpu_that_the_engine_has_lost_does_not_pass(start, engine, how):
    engine.report(MEM, FAIL, 80)
    start().poll()
    engine.calm()
    engine.set(**{f"{engine.number(0)}/{how}": 1})
    bench = start().poll(5)
    assert (bench.faults, bench.blind) == ({GPU: [80]}, {})
    engine.set(**{f"{engine.number(0)}/{how}": None})
    assert not bench.poll(3).isolated


def test_the_fabric_does_not_pass_while_the_engine_leaves_a_gpu_out(start, engine):
    engine.report(NVLINK, FAIL, 123)
    bench = start().poll(15)
    engine.calm()
    engine.set(**{f"{engine.number(0)}/skipped": 1})
    assert bench.poll(15).failing == {(123, None)}
    engine.set(**{f"{engine.number(0)}/skipped": None})
    assert bench.poll(15).failing == set()


def test_a_gpu_that_the_engine_cannot_name_does_not_hide_the_others(start, engine):
    engine.set(**{f"{engine.number(1)}/pci": "<<<NULL>>>"})
    engine.report(MEM, FAIL, 80)
    bench = start().poll()
    assert (bench.faults, bench.blind) == ({GPU: [80]}, {})


def patiently():
    """A healthy probe can be slower to start than a deadline that is meant for a hang."""
    ask = Probe.ask
    return patch.object(Probe, "ask", lambda probe, arguments, _: ask(probe, arguments, 30))


@pytest.mark.parametrize("trouble", ["down", "hang", "crash"])
def test_an_engine_in_trouble_neither_isolates_nor_clears_and_is_reconnected(
    start, engine, trouble
):
    engine.report(MEM, FAIL, 80)
    with patiently():
        bench = start(NO_NVML + "dcgm.timeout: 1500ms" * (trouble == "hang")).poll()
    engine.set(**{trouble: 1})
    engine.restart()
    engine.set(run=1)
    assert (bench.poll(4).faults, list(bench.blind)) == ({GPU: [80]}, ["dcgm"])
    assert bench.telemetry.dcgm is None
    engine.set(**{trouble: None})
    with patiently():
        wait_until(lambda: not bench.poll().blind, "the killed probe has ended")
        assert (bench.poll(2).faults, bench.blind) == ({}, {})
    assert set(engine.calls) == {f"connect {dcgm.ADDRESS}"}


def test_a_restarted_engine_gets_its_group_and_watches_again(start, engine):
    bench = start().poll()
    engine.restart()
    engine.report(MEM, FAIL, 80)
    assert bench.poll(2).faults == {GPU: [80]}


def test_an_engine_that_sees_no_gpu_is_no_all_clear(start, engine):
    engine.set(**{f"{number}/skipped": 1 for number in range(8)})
    assert "sees no GPU" in start().poll().blind["dcgm"]


def test_a_socket_path_is_an_address_too(bench, engine):
    environ = engine.environment | {"GPUWARDEN_DCGM_ADDRESS": f"unix://{engine.folder}/socket"}
    assert bench.start(NO_NVML, environ).poll().blind == {}
    assert engine.calls == [f"connect {engine.folder}/socket"]


def test_bindings_and_library_are_found_on_the_host(bench, engine, machine, monkeypatch):
    monkeypatch.delenv("LD_LIBRARY_PATH")
    bench.start(f"{NO_NVML}dcgm.address: {dcgm.ADDRESS}")
    assert "dcgm.bindings" in bench.poll().blind["dcgm"]
    (machine.root / "usr/local/dcgm/bindings").mkdir(parents=True)
    (machine.root / "usr/local/dcgm/bindings/python3").symlink_to(dcgm.BINDINGS)
    assert dcgm.ADDRESS in bench.poll().blind["dcgm"]
    (machine.root / "usr/lib64").symlink_to(engine.folder)
    assert bench.poll().blind == {}


def test_no_address_never_reaches_pydcgm(bench):
    assert bench.start("dcgm: {address: ' '}").state.live.views["dcgm"].vision == "off"
    with pytest.raises(UserError, match="host:port"):
        bench.start("dcgm: {address: 'http://dcgm:5555'}")
    with pytest.raises(ValueError, match="no address"):
        Reader("", "/", "")


def test_another_nodes_engine_is_blindness(start, engine, gpus):
    engine.set(**{f"{number}/uuid": f"GPU-other-{number}" for number in range(8)})
    engine.report(MEM, FAIL, 80)
    bench = start("").poll(3)
    assert (bench.faults, "another node" in bench.blind["dcgm"]) == ({}, True)


def test_a_group_that_was_never_fully_set_up_passes_nothing(start, engine):
    engine.report(MEM, FAIL, 80)
    start().poll()
    engine.set(**{"3/pci": "no address"})
    bench = start().poll(6)
    assert (bench.faults, list(bench.blind)) == ({GPU: [80]}, ["dcgm"])
