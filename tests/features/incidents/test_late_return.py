"""A node is out until its taint has gone, however early the agent has passed it."""

import pytest

from agent.config.schema import Config
from agent.features.incidents.account import HOUR, Charge, account_of
from agent.runtime.times import rfc3339
from agent.state.node_view import NodeView
from agent.state.transitions import Steering
from detectors.finding import Position
from detectors.kernel.cursor import Progress
from tests.testbed.clock import SimulatedClock
from tests.testbed.core import Core


@pytest.mark.parametrize(
    ("delay", "then", "seconds"),
    [(3, "lifted", 600), (900, "lifted", 1500), (900, "made anew", 600), (900, "out again", 1500)],
)
def test_the_time_until_the_taint_is_lifted_is_charged(delay, then, seconds):
    clock = SimulatedClock(uptime=86400.0)
    core, created = Core("boot", None, Config(mode="isolate"), clock), rfc3339(clock.now() - HOUR)

    def show(maintenance, tainted, summary):
        view = NodeView(created=created, gpus_offered=8)
        core.orders.take(Steering(maintenance, False, tainted, summary), view)

    show(None, False, None)
    core.judge.take(Progress(Position("boot"), True, 0, 0, 0, True))
    show("cables", False, core.state)
    isolated = core.state
    show("cables", True, isolated)
    clock.sleep(600)
    show(None, True, isolated)
    assert not core.state.isolation
    clock.sleep(delay)
    if then == "out again":
        show("more cables", True, isolated)
        show(None, True, isolated)
    show(None, False, None if then == "made anew" else core.state)
    clock.sleep(HOUR)
    show(None, False, core.state)
    accounts = [account_of(record.spec, None, clock.now()) for record in core.state.incidents]
    hours = sum(account.gpu_hours(Charge.MAINTENANCE, 0, clock.now()) for account in accounts)
    assert hours == pytest.approx(8 * seconds / HOUR, abs=0.01)
