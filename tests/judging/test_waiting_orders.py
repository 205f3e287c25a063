"""An order that is given while the agent is down meets the lines that it has yet to read."""

import pytest

from tests.testbed import driver
from tests.testbed.gpus import UUIDS

TIMEOUT, ADVICE = driver.xid(119), driver.advice(1)


@pytest.fixture
def broken(node):
    node.start().log(driver.identity(), TIMEOUT)
    node.wait_isolated()
    node.run_for(5)
    node.agent.kill()
    return node


def untreated(node):
    node.settle()
    faults = node.saved()["ledger"]["faults"]
    return [cause["code"] for f in faults for cause in f["causes"] if not cause.get("treated")]


@pytest.mark.parametrize("order", ["clear", "repaired"])
@pytest.mark.parametrize(
    ("before", "after", "left"),
    [
        ([TIMEOUT, ADVICE], [], []),
        ([TIMEOUT], [TIMEOUT], [119]),
        ([], [ADVICE], [154]),
        ([driver.xid(48)], [], [48]),
        ([driver.advice(2)], [], [154]),
        ([driver.xid(119, driver.OTHER_GPU)], [], [119]),
    ],
)
def test_it_covers_only_more_of_the_same_fault_from_before_it(
    broken, operator, order, before, after, left
):
    broken.run_for(600)
    broken.log(*before)
    broken.run_for(10)
    operator(order, broken.name, "--wait=0")
    broken.run_for(1)
    broken.log(*after)
    broken.run_for(10)
    broken.start().run_for(2)
    assert untreated(broken) == left
    assert len(broken.incidents()) == 1 + bool(left and order == "clear")


@pytest.mark.parametrize(("delay", "left"), [(1, []), (600, [154])])
def test_one_with_no_time_covers_the_advice_that_came_with_the_fault(broken, delay, left):
    broken.run_for(delay)
    broken.log(ADVICE)
    broken.annotate("gpuwarden/clear", "yes")
    broken.start().run_for(2)
    assert (untreated(broken), broken.tainted) == (left, bool(left))


@pytest.mark.parametrize(("seconds_after", "left"), [(-20, []), (20, [119])])
def test_a_log_whose_clock_is_behind_does_not_hide_a_relapse(node, operator, seconds_after, left):
    lag = 120
    node.start().settle()
    node.log(TIMEOUT, ago=lag)
    node.wait_isolated()
    node.run_for(5)
    node.agent.kill()
    node.run_for(600)
    operator("clear", node.name, "--wait=0")
    node.run_for(60)
    node.log(TIMEOUT, ago=lag + 60 - seconds_after)
    node.start().run_for(2)
    assert untreated(node) == left


def test_an_error_that_has_outlasted_a_reboot_is_not_covered(broken, operator):
    broken.machine.boot(uptime=60)
    broken.log(TIMEOUT)
    broken.run_for(60)
    operator("repaired", broken.name, "--wait=0")
    broken.start().run_for(2)
    assert untreated(broken) == [119]


def test_the_same_error_on_another_card_in_that_slot_is_not_covered(broken, operator):
    broken.log(driver.identity(driver.GPU, UUIDS[1]), TIMEOUT)
    broken.run_for(60)
    operator("clear", broken.name, "--wait=0")
    broken.start().run_for(2)
    assert untreated(broken) == [119]


def test_a_date_in_the_future_covers_no_relapse(broken):
    broken.annotate("gpuwarden/clear", "2999-01-01T00:00:00.000Z")
    broken.log(TIMEOUT)
    broken.start().run_for(2)
    assert untreated(broken) == [119]


def test_a_line_that_is_read_as_it_comes_is_never_covered(broken):
    broken.annotate("gpuwarden/clear")
    broken.start().wait_in_service()
    broken.log(ADVICE)
    broken.wait_isolated()
