"""The periods of a record follow what the Node shows, also where that lags behind the agent."""

from dataclasses import replace

import pytest

from agent.config.schema import Config
from agent.features.incidents.account import HOUR, Charge, account_of
from agent.runtime.times import rfc3339
from agent.state import periods
from agent.state.healing import Healing, Step
from agent.state.incident import Incident
from agent.state.model import Isolation, with_live
from agent.state.node_view import NodeView
from agent.state.transitions import Steering
from detectors.finding import Position
from detectors.kernel.cursor import Progress
from tests.testbed.clock import SimulatedClock
from tests.testbed.core import Core


class Node:
    def __init__(self):
        self.clock = SimulatedClock(uptime=86400.0)
        self.core = Core("boot", None, Config(mode="isolate"), self.clock)
        self.created = self.clock.now() - HOUR
        self.show(None, False, None)
        self.core.judge.take(Progress(Position("boot"), True, 0, 0, 0, True))

    def show(self, maintenance, tainted, summary):
        view = NodeView(created=rfc3339(self.created), gpus_offered=8)
        self.core.orders.take(Steering(maintenance, False, tainted, summary), view)

    def delete(self):
        self.core.store.update(lambda state: with_live(state, node=None))

    def take_out(self):
        """Returns the summary that the Node then has."""
        self.show("cables", False, self.core.state)
        self.show("cables", True, summary := self.core.state)
        return summary

    def seconds_charged(self):
        now, seconds = self.clock.now(), 0.0
        for record in self.core.state.incidents:
            account = account_of(record.spec, None, now)
            for charge in (Charge.MAINTENANCE, Charge.FAULT):
                seconds += account.gpu_hours(charge, 0, now) * HOUR / 8
        return pytest.approx(seconds, abs=2)


@pytest.fixture
def node():
    return Node()


@pytest.fixture
def still_tainted(node):
    """After ten minutes out, the agent has returned it, and cannot write to the Node."""
    summary = node.take_out()
    node.clock.sleep(600)
    node.show(None, True, summary)
    assert not node.core.state.isolation
    return summary


@pytest.mark.parametrize(
    ("delay", "then", "seconds"),
    [(1, "lifted", 600), (900, "lifted", 1500), (900, "made anew", 600), (900, "out again", 1500)],
)
def test_the_time_until_the_taint_is_lifted_is_charged(node, still_tainted, delay, then, seconds):
    node.clock.sleep(delay)
    if then == "out again":
        node.show("more cables", True, still_tainted)
        node.show(None, True, still_tainted)
    node.show(None, False, None if then == "made anew" else node.core.state)
    node.clock.sleep(HOUR)
    node.show(None, False, node.core.state)
    assert node.seconds_charged() == seconds


def test_time_with_no_node_is_not_charged_though_it_is_taken_out_meanwhile(node, still_tainted):
    node.delete()
    node.clock.sleep(900)
    node.core.store.update(lambda state: replace(state, maintenance="more cables"))
    node.clock.sleep(900)
    node.core.store.update(lambda state: replace(state, maintenance="yet more"))
    assert (len(node.core.state.incidents), node.seconds_charged()) == (2, 600)


def test_an_agent_that_is_killed_before_its_record_loses_none_of_the_time(node):
    summary = node.take_out()
    node.clock.sleep(600)
    node.core = Core("boot", None, Config(mode="isolate"), node.clock)
    node.show("cables", True, summary)
    node.clock.sleep(300)
    assert node.seconds_charged() == 900


def test_a_node_that_is_made_again_within_a_second_leaves_no_gap(node):
    summary = node.take_out()
    node.clock.sleep(600)
    node.delete()
    node.created = node.clock.now()
    for _ in range(2):
        node.show("cables", True, summary)
        node.clock.sleep(300)
    assert node.seconds_charged() == 1200


@pytest.mark.parametrize(("is_tainted", "gpus_out"), [(True, 8), (False, 1)])
def test_idle_gpus_are_out_until_a_fence_has_replaced_the_taint(node, is_tainted, gpus_out):
    state = node.core.state
    view = NodeView(taint_keys=frozenset([state.marks.key] if is_tainted else []))
    fence = Isolation(0, 0, gpus_only=True, fenced=True)
    state = replace(state, isolation=fence, healing=Healing(Step.SETTLE, 0, "", suspects=("a",)))
    state = with_live(state, node=view, held_gpus=frozenset())
    spec = Incident("gpu", "Xid 48", rfc3339(1), node_gpus=8)
    assert periods.present_period(state, spec, rfc3339(2)).gpus_out == gpus_out
