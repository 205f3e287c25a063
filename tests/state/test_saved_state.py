import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from agent.config.schema import Config, Mode
from agent.state import codec
from agent.state.file import StateFile
from agent.state.model import Isolation, State
from agent.state.notice import NoticeKeeper
from agent.state.salvage import how_far_it_read
from agent.state.transitions import Steering, differs
from detectors.finding import Position, Sighting
from detectors.kernel.cursor import Progress
from detectors.kernel.messages import MessageParser
from tests.testbed.core import Core
from tests.testbed.driver import GPU, OTHER_GPU, UUID, advice, xid

FORMAT_1 = Path(__file__).with_name("state-format-1.json")


class Run(Core):
    """One run of the agent's deciding part, with no thread, disk or cluster."""

    def __init__(self, file=None, boot_id="boot-1"):
        saved = file and codec.decode(file)
        super().__init__(boot_id, saved, Config())

    def read(self, sequence, line, age=0):
        position = Position(self.state.position.boot_id, sequence, sequence)
        self.judge.take(Sighting(MessageParser({}).parse(line), sequence, sequence, age, position))
        return self

    def catch_up(self):
        self.judge.take(Progress(self.state.position, True, 0, 0, 0))
        return self

    def see(self, summary=None, clear=False, tainted=False):
        self.orders.take(Steering(None, clear, tainted, summary and codec.decode(summary)))
        return self

    def clear(self):
        return self.see(self.summary, clear=True)

    @property
    def file(self):
        return codec.encode(self.state)

    @property
    def summary(self):
        return codec.encode_summary(self.state)

    @property
    def codes(self):
        return [cause.code for fault in self.state.ledger.faults for cause in fault.causes]


def healthy():
    return Run().see().catch_up()


def only_keys_of(old, new):
    """The new JSON without the fields that have been added since."""
    if isinstance(old, dict):
        return {key: only_keys_of(value, new[key]) for key, value in old.items()}
    if isinstance(old, list):
        return [only_keys_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_format_1_opens_whole():
    """The file was written by the first version. It must never be edited to make this pass."""
    state = codec.decode(FORMAT_1.read_text())
    assert ([fault.pci for fault in state.ledger.faults], state.gpus, state.maintenance) == (
        [GPU],
        {GPU: UUID},
        "cabling",
    )
    saved, again = json.loads(FORMAT_1.read_text()), json.loads(codec.encode(state))
    assert only_keys_of(saved, again) == saved


def changed(text, **fields):
    return json.dumps(json.loads(text) | fields)


def test_a_cuda_note_of_0_1_only_degrades_and_its_ports_are_the_ones_to_validate():
    note, ports = {"at": 1.0, "text": "the CUDA test failed"}, {"mlx5_0/1": 400.0}
    old = changed(FORMAT_1.read_text(), cuda_failure=note, baseline={"ports": ports})
    state = codec.decode(old)
    assert (state.cuda_failure, state.cuda_weakness.text) == (None, note["text"])
    assert state.baseline.serving_ports == ports
    assert state.baseline.known_ports["mlx5_0/1"].gigabits == 400
    today = replace(state, cuda_failure=state.cuda_weakness, cuda_weakness=None)
    assert codec.decode(codec.encode(today)) == today
    assert codec.decode(codec.encode_summary(today)).cuda_failure == today.cuda_failure


def test_an_impossible_position_is_not_salvaged():
    later = changed(FORMAT_1.read_text(), version=2)
    assert how_far_it_read(later)
    assert how_far_it_read(changed(later, position={"offset": -1})) is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:200],
        lambda _: "",
        lambda _: "[]",
        lambda text: text.replace('"version": 1', '"version": 2'),
        lambda text: text.replace('"evict_at": ', '"evict_at": 9999999'),
        lambda text: text.replace('"node": "gpu"', '"node": "another"'),
        lambda text: text.replace("cabling", "\\ud800"),
        lambda text: changed(text, position={"offset": -1}),
        lambda text: changed(text, position={"offset": 2**63}),
        lambda text: changed(text, position={"sequence": -(2**70)}),
        lambda text: changed(text, attempts=[1e18]),
        lambda text: changed(text, isolation={"since": -6e10, "evict_at": 0}),
        lambda text: changed(text, baseline={"driver_since": float("nan")}),
        lambda text: text + " " * (16 << 20),
    ],
)
def test_a_file_that_cannot_be_used_is_set_aside_not_overwritten(tmp_path, damage):
    damaged = damage(FORMAT_1.read_text())
    (tmp_path / "state.json").write_text(damaged)
    assert StateFile(tmp_path, Mode.ISOLATE).load("gpu") is None
    assert (tmp_path / "state.unreadable").read_text() == damaged


def test_a_repeat_is_not_worth_a_write():
    run = healthy().read(1, xid(95))
    before = run.state
    assert not differs(before, run.read(2, xid(95)).read(3, xid(45)).state)
    assert differs(before, run.read(4, xid(79)).state)


def test_counts_survive_a_restart_but_not_a_reboot():
    file = healthy().read(1, xid(109, pid=1)).read(2, xid(109, pid=2)).file
    assert Run(file).read(3, xid(109, pid=3)).codes == [109]
    assert Run(file, "boot-2").read(3, xid(109, pid=3)).codes == []


@pytest.mark.parametrize("gpu", [GPU, OTHER_GPU])
def test_clear_spares_what_the_node_had_not_shown(gpu):
    run = healthy().read(1, xid(48))
    on_node = run.summary
    assert run.read(2, xid(79, gpu)).see(on_node, clear=True).codes == [79]


def test_an_order_acts_once_though_the_agent_dies_before_it_is_removed():
    run = healthy().read(1, xid(79)).read(2, xid(48, OTHER_GPU))
    order = Steering(None, False, True, codec.decode(run.summary), repaired=True)
    assert not run.orders.take(order).untreated
    restarted = Run(run.read(3, xid(79)).file)
    assert [fault.pci for fault in restarted.orders.take(order).untreated] == [GPU]


@pytest.mark.parametrize("boot_id", ["boot-1", "boot-2"])
def test_a_waiting_order_does_not_cover_what_was_read_before_the_node_could_be(boot_id):
    run = healthy().read(1, xid(79)).read(2, xid(48, OTHER_GPU))
    restarted = Run(run.file, boot_id).read(3, xid(79))
    assert restarted.see(run.summary, clear=True, tainted=True).codes == [79]


def test_a_waiting_order_covers_the_advice_that_was_read_before_the_node_could_be():
    run = healthy().read(1, xid(119))
    restarted = Run(run.file).read(2, advice(1))
    assert restarted.see(run.summary, clear=True, tainted=True).codes == []


def test_the_maintenance_of_an_earlier_release_is_not_put_back_after_a_cleanup():
    run = Run(FORMAT_1.read_text())
    assert run.orders.take(Steering(None, False, False, None, uid="any")).maintenance is None


def test_clear_covers_a_fault_whose_summary_never_reached_the_node():
    run = healthy()
    on_node = run.summary
    assert run.read(1, xid(79)).see(on_node, clear=True, tainted=True).codes == []


@pytest.mark.parametrize(("missing_for", "is_renewed"), [(5, False), (70, True)])
def test_the_notice_starts_again_only_if_the_taint_was_long_missing(missing_for, is_renewed):
    state, keeper = State("gpu", "", isolation=Isolation(0, 300)), NoticeKeeper(300)
    for now, tainted in ((1, True), (200, False), (200 + missing_for, False)):
        state = keeper.renewed(state, Steering(None, False, tainted, None), now)
    assert state.isolation.evict_at == (570 if is_renewed else 300)


def test_a_file_ahead_of_the_node_wins():
    run = healthy().read(1, xid(48))
    on_node = run.summary
    assert Run(run.clear().file).see(on_node).codes == []


@pytest.mark.parametrize("boot_id", ["boot-1", "boot-2"])
@pytest.mark.parametrize("restarts_in_an_outage", [0, 1])
def test_a_file_that_missed_one_save_neither_frees_nor_isolates(boot_id, restarts_in_an_outage):
    def after_restart(file, summary):
        for _ in range(restarts_in_an_outage):
            file = Run(file, boot_id).catch_up().file
        return Run(file, boot_id).see(summary).codes

    run = healthy()
    assert after_restart(run.file, run.read(1, xid(79)).summary) == [79]
    assert after_restart(run.file, run.clear().summary) == []


def test_a_file_from_an_earlier_boot_does_not_bring_back_a_cleared_fault():
    run = healthy().read(1, xid(79))
    on_node = Run(run.file, "boot-2").see(run.summary).clear().summary
    assert Run(run.file, "boot-2").see(on_node).codes == []


def test_a_log_read_before_the_node_was_seen_keeps_only_what_came_after_the_summary():
    on_node = healthy().read(1, xid(79)).clear().summary
    run = Run().read(1, xid(79)).read(2, xid(48, OTHER_GPU), age=7200).catch_up().see(on_node)
    assert (run.codes, run.state.position.sequence) == ([48], 2)


def test_a_withdrawal_read_before_the_node_was_seen_counts_if_it_came_after_the_summary():
    on_node = healthy().read(2, advice(3)).summary
    assert Run().read(3, advice(0)).see(on_node).codes == []
    assert Run().read(1, advice(0)).see(on_node).codes == [154]


def test_a_state_that_never_met_the_node_does_not_lift_its_taint():
    assert Run(Run().catch_up().file).see(tainted=True).state.isolation
    assert not Run(healthy().file).see(tainted=True).state.isolation


@pytest.mark.parametrize("field", ["kind", "repair", "reason", "step", "rung"])
def test_a_value_of_a_later_release_does_not_cost_the_rest_of_the_state(field):
    run = healthy().read(1, xid(79))
    text, count = re.subn(rf'"{field}":("\w+"|null)', f'"{field}":"new"', run.file)
    assert count
    text = text.replace('"by_config":false', '"by_config":true') if field == "kind" else text
    later = Run(text).see(run.summary, tainted=True)
    state = later.state
    assert (later.codes, state.position.sequence) == ([79], 1)
    assert state.isolation == run.state.isolation
    assert "Xid 79" in state.describe()


def test_only_the_file_keeps_what_the_taint_does_not_need():
    local = {"told": frozenset({"an Event"}), "pause": "why", "totals": {"repairs reset": 1.0}}
    state = replace(healthy().read(1, xid(79)).state, **local)
    file, summary = json.loads(codec.encode(state)), json.loads(codec.encode_summary(state))
    assert local.keys() <= file.keys() - summary.keys()
    assert "live" not in file.keys() | summary.keys()


def test_what_a_summary_leaves_out_keeps_its_meaning():
    sample = json.loads(Path(__file__).with_name("summary-format-1.json").read_text())
    read = json.loads(codec.encode(codec.decode(json.dumps(sample["written"]))))
    assert only_keys_of(sample["means"], read) == sample["means"]
