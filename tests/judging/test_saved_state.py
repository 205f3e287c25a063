import json
from dataclasses import replace
from pathlib import Path

import pytest

from agent.config.schema import Mode
from agent.policy.rules import Policy
from agent.state import codec, transitions
from agent.state.model import MarkNames, State
from agent.state.store import Store
from agent.state.transitions import Steering
from detectors.finding import Position, Sighting
from detectors.kernel.messages import MessageParser
from tests.testbed.driver import GPU, OTHER_GPU, UUID, advice, xid

FORMAT_1 = Path(__file__).with_name("state-format-1.json")


def step(before, after):
    return transitions.settled(before, after, now=1000.0, notice=300.0, why="test")


def boot(state, boot_id="boot-1"):
    return step(state, transitions.started(state, boot_id, Policy(), MarkNames("key", "Problem")))


def fresh(origin="a", boot_id="boot-1"):
    return boot(State("gpu", origin), boot_id)


def read(state, sequence, line, age=0):
    position = Position(state.position.boot_id, sequence, sequence)
    sighting = Sighting(MessageParser({}).parse(line), sequence, sequence, age, position)
    return step(state, transitions.saw(state, Policy(), sighting)[0])


def caught_up(state):
    return step(state, transitions.read_up_to(state, state.position, caught_up=True))


def shown(state):
    summary = codec.decode(codec.encode_summary(state))
    return Steering(None, clear=False, tainted=bool(state.isolation), summary=summary)


def cleared(state, on_node=None):
    return step(state, transitions.cleared(state, shown(on_node or state)))


def devices(state):
    return [fault.pci for fault in state.ledger.faults]


def test_format_1_opens_whole():
    """The file was written by the first version. It must never be edited to make this pass."""
    state = codec.decode(FORMAT_1.read_text())
    assert (devices(state), state.gpus, state.maintenance) == ([GPU], {GPU: UUID}, "cabling")
    saved, again = json.loads(FORMAT_1.read_text()), json.loads(codec.encode(state))
    assert {key: again[key] for key in saved} == saved


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda _: "",
        lambda _: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"evict_at": 1300.0', '"evict_at": 1e99'),
        lambda text: text.replace('"node": "gpu"', '"node": "another"'),
    ],
)
def test_a_file_that_cannot_be_used_is_set_aside_not_overwritten(tmp_path, damage):
    damaged = damage(FORMAT_1.read_text())
    (tmp_path / "state.json").write_text(damaged)
    assert Store(tmp_path, Mode.ISOLATE).load("gpu") is None
    assert (tmp_path / "state.unreadable").read_text() == damaged


def test_a_repeat_is_no_new_revision():
    state = read(fresh(), 1, xid(95))
    assert read(read(state, 2, xid(95)), 3, xid(45)).revision == state.revision
    assert read(state, 2, xid(79)).revision > state.revision


def test_counts_survive_a_restart_but_not_a_reboot():
    state = read(read(fresh(), 1, xid(109, pid=1)), 2, xid(109, pid=2))
    restarted = codec.decode(codec.encode(state))
    assert devices(read(boot(restarted), 3, xid(109, pid=3))) == [GPU]
    assert devices(read(boot(restarted, "boot-2"), 3, xid(109, pid=3))) == []


def test_clear_spares_a_fault_that_the_node_had_not_shown():
    seen = read(fresh(), 1, xid(79))
    assert devices(cleared(read(seen, 2, xid(48, OTHER_GPU)), on_node=seen)) == [OTHER_GPU]


def test_a_file_ahead_of_the_node_wins():
    on_node = read(fresh(), 1, advice(3))
    withdrawn = read(on_node, 2, advice(0))
    assert transitions.reconciled(withdrawn, shown(on_node), False) == withdrawn


def test_a_file_behind_the_node_does_not_bring_back_a_cleared_fault():
    stale = read(fresh(), 1, xid(79))
    on_node = cleared(boot(stale, "boot-2"))
    assert devices(transitions.reconciled(boot(stale, "boot-2"), shown(on_node), False)) == []


def test_a_log_read_before_the_node_was_seen_keeps_only_what_came_after_the_summary():
    on_node = cleared(caught_up(read(fresh(), 1, xid(79))))
    reread = read(read(fresh("b"), 1, xid(79)), 2, xid(48, OTHER_GPU), age=7200)
    joined = transitions.reconciled(caught_up(reread), shown(on_node), True)
    assert (devices(joined), joined.position.sequence) == ([OTHER_GPU], 2)
