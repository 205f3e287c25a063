import pytest

from agent.features.incidents.account import NodeNow
from agent.features.incidents.availability import kept_from
from agent.features.incidents.outages import outage_of
from agent.features.incidents.report_figures import Books, Window, report_on
from agent.features.incidents.report_words import caveats, headlines
from agent.runtime.times import rfc3339
from agent.state.incident import Incident, Period
from tests.testbed.healing import quick
from tests.testbed.incidents import DAY, run_agents_pod

NOW = 1_800_000_000
NODE_DAY = 8 * 24


def joined(days, watched=None, until=0):
    """The times are in days ago."""
    return NodeNow(
        NOW - days * DAY, 8, watched=((NOW - (watched or days) * DAY, NOW - until * DAY),)
    )


def report(nodes, *faults, keep=90, days=30):
    outages = []
    for name, started, ended, mode in faults:
        times = rfc3339(NOW - started * DAY), rfc3339(NOW - ended * DAY)
        spec = Incident(name, "Xid 79", *times, gpus_out=8, mode=mode)
        outages.append(outage_of(f"{name}-{started}", spec, nodes, NOW))
    books = Books(outages, nodes=nodes, kept_from=kept_from(keep * DAY, outages, NOW))
    return report_on(books, Window(NOW - days * DAY, NOW))


OLD, BARE = joined(400), NodeNow(NOW - 400 * DAY, 8)


@pytest.mark.parametrize(
    ("nodes", "faults", "days_lost", "days_owned"),
    [
        pytest.param({"a": OLD, "b": OLD}, [("a", 9, 6, "heal")], 3, 60, id="steady"),
        pytest.param({"a": OLD, "b": joined(2)}, [("a", 9, 6, "heal")], 3, 32, id="grew"),
        pytest.param({"a": OLD}, [("gone", 9, 6, "heal")], 3, 33, id="shrank"),
        pytest.param({"a": OLD, "b": joined(5)}, [("b", 9, 6, "heal")], 3, 38, id="name reused"),
        pytest.param(
            {"a": joined(4)}, [("gone", 20, 3, "heal")], 1, 5, id="every Node was made anew"
        ),
        pytest.param({"a": joined(400, 3)}, [("a", 2, 1, "heal")], 1, 3, id="installed lately"),
        pytest.param({"a": OLD, "b": BARE}, [("a", 9, 6, "heal")], 3, 30, id="one has no agent"),
        pytest.param(
            {"a": OLD, "b": BARE},
            [("a", 81, 80, "observe")],
            0,
            30,
            id="an old trial, and no agent",
        ),
        pytest.param(
            {"a": joined(400, 5), "b": BARE},
            [("a", 9, 8, "observe"), ("a", 3, 2, "observe")],
            1,
            5,
            id="a trial on one Node, with a new pod",
        ),
        pytest.param(
            {"a": joined(400, 1), "b": joined(400, 1), "c": BARE},
            [("a", 40, 29, ""), ("c", 12, 10, "")],
            3,
            20 + 1 + 1 + 2,
            id="an import of some Nodes",
        ),
        pytest.param(
            {"a": OLD, "b": joined(400, until=20)}, [("a", 9, 6, "heal")], 3, 40, id="silent"
        ),
    ],
)
def test_a_node_counts_for_the_time_that_it_was_there_and_watched(
    nodes, faults, days_lost, days_owned
):
    total = report(nodes, *faults).total
    assert total.gpu_hours_owned == days_owned * NODE_DAY
    assert total.availability == pytest.approx(1 - days_lost / days_owned, abs=1e-6)


def test_each_row_and_the_period_before_have_the_size_of_their_own_time():
    faults = ("a", 50, 47, "heal"), ("b", 2, 1, "heal"), ("gone", 2, 1, "heal")
    made = report({"a": OLD, "b": joined(4)}, *faults)
    assert (made.before.gpu_hours_owned, made.before.availability) == (30 * NODE_DAY, 0.9)
    rows = made.rankings["node"]
    assert (rows["b"].availability, rows["gone"].availability) == (0.75, None)


@pytest.mark.parametrize(
    ("keep", "ended", "days_owned"),
    [(10, 5, 10), (10, 20, 10), (90, 200, 90), (365, 5, 90), (365, 200, 201), (0, 200, 201)],
)
def test_time_whose_records_may_have_expired_is_not_counted_as_available(keep, ended, days_owned):
    total = report({"a": OLD}, ("a", ended + 1, ended, "heal"), keep=keep, days=300).total
    assert total.gpu_hours_owned == days_owned * NODE_DAY


def test_time_that_nobody_saw_is_neither_lost_nor_available():
    start, seen, end = (rfc3339(NOW - days * DAY) for days in (9, 8, 4))
    spec = Incident("a", "Xid 79", start, end, mode="heal", periods=(Period(start, seen, 8),))
    books = Books([outage_of("a-1", spec, {"a": OLD}, NOW)], nodes={"a": OLD})
    total = report_on(books, Window(NOW - 30 * DAY, NOW)).total
    assert (total.gpu_hours_lost, total.gpu_hours_owned) == (NODE_DAY, 26 * NODE_DAY)


def test_the_headline_says_from_when_the_fleet_is_known():
    assert headlines(report({"a": joined(400, 3)}, ("a", 2, 1, "heal")))[0][1:] == (
        "66.66%",
        f"at least, of 576 GPU-hours known to be owned since {rfc3339(NOW - 3 * DAY)}",
    )
    assert headlines(report({"a": BARE}, ("a", 2, 1, "observe")))[0][1] == "-"
    (note,) = caveats(report({"a": joined(1)}, ("gone", 9, 6, "heal")))
    assert f"leaves out the time before {rfc3339(NOW - DAY)}" in note


def test_a_node_that_has_never_failed_counts_from_its_agents_start(node, operator):
    node.run_for(3600)
    node.start(config=quick(mode="isolate", nvml__interval="10s")).wait_seeing()
    node.run_for(900)
    result = operator("report", "--json").json()
    assert (result["gpu_hours_owned"], result["availability"]) == (pytest.approx(2, abs=0.1), 1)


@pytest.mark.parametrize(
    ("settings", "hours_owned"),
    [
        ("{mode: isolate, incidents: {keep: 10m}}", 8 / 6),
        ("{mode: isolate, incidents.publish: false}", None),
    ],
)
def test_the_agents_own_config_says_what_is_recorded(node, operator, settings, hours_owned):
    node.start(config=quick(mode="isolate", nvml__interval="10s")).wait_seeing()
    node.run_for(1800)
    run_agents_pod(node, settings)
    assert operator("report", "--json").json()["gpu_hours_owned"] == pytest.approx(
        hours_owned, abs=0.01
    )


def test_a_node_whose_agent_has_gone_stops_counting(node, operator):
    node.start(config=quick(mode="isolate", nvml__interval="10s")).wait_seeing()
    node.run_for(10)
    node.agent.terminate()
    node.run_for(36000)
    assert operator("report", "--json").json()["gpu_hours_owned"] == pytest.approx(1.5, abs=0.1)


def test_a_trial_counts_only_the_nodes_that_have_its_agent(new_node, operator):
    watched, _ = new_node(), new_node()
    run_agents_pod(watched)
    watched.run_for(3600)
    assert operator("report", "--json").json()["gpu_hours_owned"] == pytest.approx(8, abs=0.1)
