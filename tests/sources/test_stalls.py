"""A driver that stops answering. A workload that pins much host memory can do that to it."""

import pytest

from tests.testbed.dcgm import MEM
from tests.testbed.driver import GPU, xid
from tests.testbed.gpus import links
from tests.testbed.processes import wait_until
from tests.testbed.scripted import Fails

IMPATIENT = "nvml: {timeout: 200ms}\n"


@pytest.fixture
def stall(bench, gpus):
    """Makes a driver stall that has answered. Calls that time out need no waiting for."""

    def begin(how="time out", config=""):
        bench.start().poll()
        if how == "time out":
            gpus.set_all(temperature=Fails(10))
        else:
            gpus.misbehave(**{how: 1})
        return bench.start(config or IMPATIENT * (how in ("hang", "stuck")))

    yield begin
    gpus.misbehave()


@pytest.mark.parametrize("how", ["hang", "stuck", "time out"])
def test_a_stall_is_blindness_until_it_has_lasted_twenty_minutes(stall, gpus, wait, how):
    bench = stall(how).poll(4)
    assert not wait(19).poll(4).isolated
    assert "pins much host memory" in bench.blind["nvml"]
    assert wait(1).polls_until(isolated=True) == 3
    assert (bench.faults, bench.state.reason) == ({None: ["driver_hung"]}, "NodeBroken")
    assert bench.start(IMPATIENT).poll(4).isolated
    gpus.misbehave()
    gpus.set_all(temperature=34)
    bench.start()
    wait_until(lambda: not bench.poll().isolated, "the stuck probe ends and the node returns")


@pytest.mark.parametrize(("how", "is_hung"), [("stuck", True), ("hang", False)])
def test_a_driver_that_has_never_answered_is_hung_only_if_it_holds_a_killed_probe(
    bench, gpus, wait, how, is_hung
):
    gpus.misbehave(**{how: 1})
    try:
        bench.start("nvml: {timeout: 2s}").poll(2)
        if is_hung:
            # A probe that is killed before it has reached the driver does not get stuck.
            wait_until(lambda: bench.poll().views["nvml"].is_stalled, "a probe is stuck")
        assert not wait(19).poll().failing
        assert wait(1).poll(3).faults == ({None: ["driver_hung"]} if is_hung else {})
    finally:
        gpus.misbehave()


@pytest.mark.parametrize("between", ["an answer", "a hold", "a restart"])
def test_two_stalls_do_not_add_up(stall, gpus, wait, between):
    bench = stall().poll()
    wait(12).poll()
    if between == "an answer":
        gpus.set_all(temperature=34)
        bench.poll()
        gpus.set_all(temperature=Fails(10))
    elif between == "a hold":
        bench.stop()
    else:
        bench.start()
    bench.poll()
    assert not wait(12).poll(4).isolated


def test_the_limit_can_be_set(stall, wait):
    bench = stall(config="checks: {driver_hung: {limit: 60}}")
    assert not bench.poll(4).isolated
    assert wait(1).poll(3).isolated


def test_a_library_that_crashes_is_no_stall(stall):
    bench = stall("crash")
    assert bench.polls_until(isolated=True) == 3
    assert bench.faults == {None: ["driver_hung"]}


@pytest.mark.parametrize(
    ("code", "faults"), [(119, {GPU: [119], None: ["driver_hung"]}), (31, {}), (94, {})]
)
def test_a_hard_fault_makes_a_stall_count_at_once_and_a_workloads_error_does_not(
    stall, code, faults
):
    bench = stall()
    bench.log(xid(code))
    assert bench.poll(3).faults == faults


def test_one_gpu_that_times_out_is_no_stall(bench, gpus):
    bench.start().poll()
    gpus.set(0, temperature=Fails(10))
    assert bench.poll(3).faults == {GPU: ["gpu_unresponsive"]}


def test_nothing_else_is_tripped_by_twelve_minutes_without_nvml_and_dcgm(bench, gpus, engine, wait):
    strict = "checks: {correctable_ecc: {polls: 1}, pcie_replays: {polls: 1}}"
    bench.start(strict, engine.environment).poll(2)
    gpus.set_all(temperature=Fails(10))
    engine.set(down=1)
    bench.poll(4)
    assert (list(wait(12).poll(4).blind), bench.failing) == (["nvml", "dcgm"], set())
    # Harmless over twelve minutes, and far over the limits for one interval.
    gpus.set_all(temperature=34, corrected=5000, pcie_replays=5000, **links(163, 500))
    engine.set(down=None)
    assert bench.polls_raise_nothing(8)
    engine.report(MEM, 20, 80)
    assert bench.poll().faults == {GPU: [80]}
