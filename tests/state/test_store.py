import threading
from dataclasses import replace

import pytest

from agent.config.schema import Config
from agent.judging.findings import Judge
from agent.judging.orders import resumed
from agent.kube.node import marks
from agent.kube.node.order_reader import read_orders
from agent.kube.node.watch import NodeCopy
from agent.kube.node.writer import NodeWriter
from agent.runtime.clock import Clock
from agent.state import codec
from agent.state.file import StateFile
from agent.state.incident import Incident, IncidentPod, IncidentRecord
from agent.state.model import PendingEviction, State
from agent.state.news import NodeWritten, Signal
from agent.state.node_view import NodeView
from agent.state.polls import Examined
from agent.state.saver import Saver
from agent.state.store import StateStore, publish, set_live, wait_for_backlog
from detectors.finding import Position, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.messages import MessageParser
from detectors.owners.registry import Lead
from detectors.sweep import Sweep
from tests.testbed.clock import SimulatedClock
from tests.testbed.driver import GPU, xid


@pytest.fixture
def store():
    store = StateStore(State("gpu", "origin"), Config(), Clock())
    store.update(lambda state: resumed(state, "boot", Config()))
    return store


def log(store, line):
    Judge(store, Config()).take(Sighting(MessageParser({}).parse(line), 1.0, 1.0))


def test_nobody_hears_of_an_isolation_or_what_follows_it_before_the_first_subscriber_is_done(store):
    heard = []

    def first(change):
        if change.isolates:
            publish(store, Signal.NODE_CHANGED)
            heard.append("first is done")

    store.subscribe(lambda change: heard.append(change.isolates or change.news))
    store.subscribe(first, first=True)
    log(store, xid(79))
    assert heard == ["first is done", True, (Signal.NODE_CHANGED,)]


def test_waiting_for_the_backlog_leaves_no_listener_behind(store):
    assert not wait_for_backlog(store, 0)
    threading.Thread(target=lambda: set_live(store, caught_up=True)).start()
    assert wait_for_backlog(store, 60)
    assert store._listeners == []


@pytest.mark.parametrize("step", [86400, -86400])
def test_a_pods_time_to_end_and_a_bug_reports_deadline_follow_a_step_of_the_clock(step):
    clock = SimulatedClock()
    hit = PendingEviction(Lead("uid"), clock.now() - 5, 94, GPU)
    store = StateStore(State("gpu", "origin", pending_evictions=(hit,)), Config(), clock)
    set_live(store, bug_report_until=clock.now() + 60)
    clock.step(step)
    state, now = store.update(), clock.now()
    assert (state.pending_evictions[0].at, state.live.bug_report_until) == (now - 5, now + 60)


def test_no_other_thread_sees_half_of_an_update(store):
    seen = []
    store.update(
        lambda state: replace(state, maintenance="cables"),
        lambda state: seen.extend([state.maintenance, store.get().maintenance]) or state,
    )
    assert (seen, store.get().maintenance) == (["cables", None], "cables")


def test_the_line_behind_an_isolation_is_known_before_any_listener_has_run(store):
    taken = []

    def take(change):
        if change.isolates:
            taken.append((store.take_isolating_news(), change.news))

    store.subscribe(take, first=True)
    log(store, xid(79))
    ((news, of_the_change),) = taken
    assert (bool(news), news, store.take_isolating_news()) == (True, of_the_change, ())


def test_the_taint_is_sent_before_any_other_subscriber_runs(store, monkeypatch):
    monkeypatch.setattr("agent.kube.node.writer._HEAD_START_SECONDS", 60)
    node = {"metadata": {"name": "gpu", "uid": "uid", "resourceVersion": "1"}, "spec": {}}
    order = []

    class Api:
        host, clock = "host", store.clock

        def call(self, operation, method, path, body, *_):
            if marks.ISOLATED in (op["value"][0]["value"] for op in body if is_taints(op)):
                order.append("taint")
            elif order:
                threading.Event().wait()
            return node

    def is_taints(operation):
        return (
            isinstance(operation, dict)
            and operation["path"] == "/spec/taints"
            and operation["value"]
        )

    judge = Judge(store, Config())
    judge.take(Progress(Position("boot"), True, 0, 0, 0))
    read_orders(copy := NodeCopy(), store, Config())
    copy.offer(node)
    writer = NodeWriter(Api(), copy, store, Config())
    synced = threading.Event()
    store.subscribe(lambda change: NodeWritten in map(type, change.news) and synced.set())
    store.subscribe(lambda change: change.isolates and order.append("others"))
    threading.Thread(target=writer.loop.run, daemon=True).start()
    assert synced.wait(60)
    log(store, xid(79))
    assert order == ["taint", "others"]


def test_a_poll_that_is_being_examined_does_not_hold_up_a_fault_or_undo_what_it_recorded(store):
    def examine(state):
        if not state.faults:
            # With the store's lock held, this would never return.
            log(store, xid(79))
        return Examined(Sweep(), replace(state.baseline, serving_ports={"mlx5_0/1": 400}))

    Judge(store, Config()).take_poll("network", examine, regular=True)
    baseline = store.get().baseline
    assert (baseline.serving_ports, baseline.logged_xids) == ({"mlx5_0/1": 400}, {f"{GPU} 79"})


def test_a_node_that_first_answers_in_mid_backlog_does_not_bring_back_a_cleared_fault(store):
    state, judge = store.get(), Judge(store, Config())
    summary = replace(state, origin="old", first_start=False, position=Position("boot", 1000))
    metadata = {"name": "gpu", "annotations": {marks.SUMMARY: codec.encode_summary(summary)}}
    metadata["resourceVersion"] = "1"
    read_orders(copy := NodeCopy(), store, Config())
    (
        watch := threading.Thread(target=copy.offer, args=[{"metadata": metadata, "spec": {}}])
    ).start()
    watch.join(0.5)
    judge.take(Sighting(MessageParser({}).parse(xid(79)), 1.0, 1.0, position=Position("boot", 500)))
    judge.take(Progress(Position("boot", 1000), True, 0, 0, 0))
    watch.join()
    assert (store.get().live.reconciled, store.get().isolation) == (True, None)


def test_the_file_is_written_only_when_what_it_keeps_has_changed(store, tmp_path):
    saver = Saver(store, StateFile(tmp_path, Config().mode), dict, pytest.fail)
    saver.save()
    (file := tmp_path / "state.json").write_text("as it was")
    set_live(store, waiting_for_slot=True)
    saver.save()
    assert file.read_text() == "as it was"
    log(store, xid(79))
    saver.save()
    assert codec.decode(file.read_text()).isolation


def test_a_backlog_of_unpublished_incidents_keeps_all_pods_only_of_the_newest(store):
    pods = tuple(IncidentPod("team", f"job-{number}") for number in range(110))
    spec = Incident("gpu", "Xid 48", "2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z", pods=pods)
    backlog = tuple(IncidentRecord(f"old-{number}", spec) for number in range(8))
    store.update(lambda state: replace(state, incidents=backlog))
    set_live(store, reconciled=True)
    log(store, xid(79))
    set_live(store, node=NodeView())
    assert [len(r.spec.pods) for r in store.get().incidents] == [8] * 3 + [110] * 5 + [0]
