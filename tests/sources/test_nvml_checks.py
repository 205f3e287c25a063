"""Each check, through the real pynvml and a real probe process."""

import pytest

from agent.policy.checks import NVML_CHECKS
from tests.testbed.driver import GPU, OTHER_GPU, UUID, advice, xid
from tests.testbed.gpus import LOST, UNKNOWN, link_states, links
from tests.testbed.scripted import Fails, Rising

BUSY = {"utilization": 95}
PAST_MARGIN = {"slowdown_temperature": 0, "margin": -3, "slowdown_margin": -2}
NO_HOPPER_COUNTERS = links(161, None) | links(162, None) | links(163, None)

# Built when needed, because a rising counter starts from when it is made.
FAULTS = [
    ("gpu_lost", "reboot", lambda: {"error": LOST}),
    ("gpu_lost", "reboot", lambda: {"pcie_replays": LOST}),
    ("gpu_lost", "reboot", lambda: {"recovery_action": LOST}),
    ("gpu_lost", "reboot", lambda: {"error": Fails(8)}),
    ("gpu_unresponsive", "reboot", lambda: {"error": UNKNOWN}),
    ("gpu_unresponsive", "reboot", lambda: {"temperature": UNKNOWN}),
    ("recovery_action", "reset", lambda: {"recovery_action": 1}),
    ("recovery_action", "reboot", lambda: {"recovery_action": 2}),
    ("recovery_action", "reboot", lambda: {"recovery_action": 77}),
    ("recovery_action", "reset", lambda: {"milliwatts": Fails(16)}),
    ("recovery_action", "reset", lambda: {"error": Fails(16)}),
    ("uncorrectable_ecc", "reset", lambda: {"uncorrected": 1}),
    ("correctable_ecc", "reset", lambda: {"corrected": Rising(50000)}),
    ("sram_threshold", "manual", lambda: {"sram_threshold": 1}),
    ("unrepairable_memory", "manual", lambda: {"unrepairable_memory": 1}),
    ("row_remap_failed", "manual", lambda: {"remap_failed": 1}),
    ("retired_pages", "manual", lambda: {"retired_single_bit": 60, "retired_double_bit": 3}),
    ("nvlink_down", "reset", lambda: link_states(0, [3, 17])),
    ("nvlink_errors", "reset", lambda: links(163, Rising(50000), [11])),
    ("nvlink_errors", "reset", lambda: {"field.59.0": 0, "field.38.0": Rising(50000)}),
    (
        "nvlink_errors",
        "reset",
        lambda: NO_HOPPER_COUNTERS | links(215, 0) | links(221, Rising(50000), [2]),
    ),
    ("nvlink_recoveries", "reset", lambda: links(162, Rising(50000), [5])),
    ("pcie_width", "reboot", lambda: {"pcie_width": 8, **BUSY}),
    ("pcie_replays", "reboot", lambda: {"pcie_replays": Rising(50000)}),
    ("temperature", "manual", lambda: {"temperature": 89}),
    ("temperature", "manual", lambda: {"temperature": 90, "clock_events": 0x20, **PAST_MARGIN}),
    ("temperature", "manual", lambda: {"temperature": Fails(13), "old_temperature": 95}),
    ("hardware_slowdown", "manual", lambda: {"clock_events": 0x48}),
    ("hardware_slowdown", "manual", lambda: {"clock_events": Fails(13), "old_clock_events": 0x80}),
    ("hardware_slowdown", "manual", lambda: {"clock_events": 0x8, **BUSY}),
]


@pytest.mark.parametrize(("check", "repair", "values"), FAULTS, ids=[fault[0] for fault in FAULTS])
def test_a_fault_isolates_at_its_debounce_and_ends_on_good_readings(
    bench, gpus, check, repair, values
):
    bench.start().poll(2)
    gpus.set(0, **values())
    assert bench.polls_until(isolated=True) == NVML_CHECKS[check].polls
    (fault,) = bench.state.ledger.faults
    assert (bench.faults, fault.uuid, fault.repair) == ({GPU: [check]}, UUID, repair)
    assert (bench.state.reason, bench.blind) == ("GPUCardBroken", {})
    gpus.mend(0, retired_single_bit=0, retired_double_bit=0, **BUSY)
    # A counter that has just been reset gives no rate.
    assert bench.polls_until_cured() - NVML_CHECKS[check].good_polls in (0, 1)
    # Only a reset zeroes that count, and a repaired node has to be validated.
    assert bench.isolated == (check == "uncorrectable_ecc")


@pytest.mark.parametrize(
    ("check", "device", "values"),
    [
        ("row_remap_pending", GPU, {"remap_pending": 1}),
        ("page_retirement_pending", GPU, {"retirement_pending": 1}),
        ("repair_pending", GPU, {"channel_repair_pending": 1}),
        ("repair_pending", GPU, {"channel_repair_pending": 0, "tpc_repair_pending": 1}),
        ("inforom", GPU, {"corrected_lifetime": Fails(14)}),
        ("thermal_throttling", GPU, {"clock_events": 0x20}),
        ("fabric_degraded", None, {"fabric_mask": 0x1A9}),
    ],
)
def test_what_does_not_endanger_new_work_is_only_recorded(bench, gpus, check, device, values):
    gpus.set(0, **values)
    assert bench.start().polls_until(isolated=True) is None
    assert bench.failing == {(check, device)}
    assert bench.notices.next_unsent().count == 1


def test_gpus_that_the_device_plugin_has_written_off_are_recorded(bench, gpus):
    assert bench.start().offer(8, 7).poll(12).failing == {("gpus_not_allocatable", None)}
    assert bench.offer(8, 8).poll(12).failing == set()


def test_a_healthy_node_with_every_harmless_oddity_raises_nothing(bench, gpus):
    gpus.set_all(fabric_state=1, **link_states(0))
    bench.reboot(uptime=20).poll(20)
    gpus.set_all(fabric_state=2, **link_states(1))
    bench.poll(2)
    gpus.set_all(**link_states(0))
    bench.poll(20)
    gpus.set_all(fabric_state=3, **link_states(1))
    bench.uptime = 400
    bench.poll()
    # Idle, with its PCIe link narrowed and its NVLinks asleep.
    gpus.set(0, pcie_width=1, **link_states(2))
    gpus.set(1, clock_events=0x4 | 0x2 | 0x10 | 0x100, temperature=83, **BUSY)
    gpus.set(2, corrected_lifetime=10**6, uncorrected_lifetime=40, remapped_uncorrected=9)
    gpus.set(3, pcie_replays=5000, corrected=900, **links(162, 7), **links(163, 10**7))
    gpus.slice(4, 1, 2)
    gpus.set(5, retired_single_bit=50, retired_double_bit=12, milliwatts=UNKNOWN)
    unsupported = ("recovery_action", "uncorrected", "sram_threshold", "fabric_state", "mig_slots")
    gpus.set(6, **dict.fromkeys(unsupported, Fails(3)), slowdown_temperature=Fails(26))
    bench.log(xid(94, "0000:a6:00", pid=7))
    gpus.set(7, uncorrected=1)
    for poll in range(40):
        # This bit also shows during an ordinary change of clocks.
        gpus.set(7, clock_events=0x8 * (poll % 4 > 0))
        assert (bench.poll().faults, bench.failing, bench.blind) == ({}, set(), {})


def test_a_card_without_a_bridge_and_a_board_that_is_always_narrow_raise_nothing(bench, gpus):
    gpus.set_all(model="NVIDIA H100 PCIe", pcie_width=1, fabric_state=0, **BUSY, **link_states(0))
    assert bench.start().poll(20).failing == set()


def test_an_older_driver_tells_its_links_one_by_one(bench, gpus):
    gpus.set(0, link_count=None, **link_states(None), **{"old_link.0": 1, "old_link.1": 0})
    bench.start().poll()
    gpus.set(0, **{"old_link.0": 0})
    assert bench.poll(6).faults == {GPU: ["nvlink_down"]}
    assert "NVLink 0 went" in bench.state.describe()


def test_a_link_that_does_not_come_back_after_a_reboot_is_down(bench, gpus):
    bench.start().poll()
    gpus.set(0, **link_states(0, [4]))
    assert bench.reboot().poll(6).faults == {GPU: ["nvlink_down"]}


def test_the_links_to_a_lost_gpu_are_not_its_peers_fault(bench, gpus):
    bench.start().poll()
    gpus.set(0, error=LOST)
    gpus.set(1, **link_states(0, [0, 1]))
    assert bench.poll(10).faults == {GPU: ["gpu_lost"]}


def test_replays_just_over_what_pcie_allows_are_only_reported(bench, gpus, wait):
    bench.start().poll()
    for minute in range(1, 9):
        gpus.set(0, pcie_replays=100 * minute, **BUSY)
        wait(1).poll()
    assert (bench.faults, bench.failing) == ({}, {("pcie_replays_elevated", GPU)})


def test_a_slowdown_with_no_cause_on_an_idle_gpu_raises_nothing(bench, gpus):
    gpus.set(0, clock_events=0x8 | 0x1)
    assert bench.start().polls_raise_nothing(7)


def test_one_burst_of_errors_is_no_rate(bench, gpus):
    bench.start().poll()
    for burst in range(1, 8):
        gpus.set(0, corrected=burst * 10**6, pcie_replays=burst * 10**6)
        assert not bench.poll(2).isolated


def test_a_gpu_that_cooled_because_it_is_idle_stays_isolated(bench, gpus):
    gpus.set(0, temperature=95, **BUSY)
    bench.start().poll(6)
    gpus.mend()
    assert bench.poll(20).isolated


def test_a_reading_that_cannot_tell_clears_nothing(bench, gpus):
    gpus.set(0, recovery_action=1)
    bench.start().poll()
    gpus.set(0, recovery_action=Fails(3))
    assert bench.poll(10).isolated


@pytest.mark.parametrize("line_comes", ["before", "after", "before a restart"])
def test_a_contained_error_is_excused_and_the_next_one_is_not(bench, gpus, line_comes):
    bench.start().poll()
    if line_comes != "after":
        bench.log(xid(94))
        bench.poll(regular=False)
    if line_comes == "before a restart":
        bench.start(whole_log=False)
    gpus.set(0, uncorrected=2, remap_pending=1)
    if line_comes == "after":
        bench.poll().log(xid(94))
    assert not bench.poll(10).start(whole_log=False).poll(10).isolated
    gpus.set(0, uncorrected=3)
    assert bench.poll(2).faults == {GPU: ["uncorrectable_ecc"]}


def test_a_contained_error_excuses_nothing_on_another_gpu_or_after_a_reboot(bench, gpus):
    bench.start().log(xid(94))
    gpus.set(0, uncorrected=1)
    gpus.set(1, uncorrected=1)
    assert list(bench.poll(5).faults) == [OTHER_GPU]
    assert GPU in bench.reboot().poll(2).faults


@pytest.mark.parametrize("whole_log", [True, False])
def test_errors_from_before_the_install_count_only_if_no_xid_94_can_have_been_missed(
    bench, gpus, whole_log
):
    gpus.set(0, uncorrected=2)
    assert bench.start(whole_log=whole_log).poll(5).isolated == whole_log


@pytest.mark.parametrize(("errors", "faults"), [(0, {}), (1, {GPU: [48, "uncorrectable_ecc"]})])
def test_an_old_fault_in_the_log_isolates_only_if_nvml_confirms_it(bench, gpus, errors, faults):
    gpus.set(0, uncorrected=errors)
    bench.start(backlog=[xid(48), xid(94)], age=7200, whole_log=False)
    assert bench.poll(6).faults == faults
    assert len(bench.state.ledger.history) == 1 - errors


def test_no_recovery_action_withdraws_an_xid_154_and_nothing_else(bench, gpus):
    bench.start().poll(5).log(advice(1), xid(48, OTHER_GPU), advice(1, OTHER_GPU))
    assert bench.poll(2).faults == {GPU: [154], OTHER_GPU: [48, 154]}
    bench.log(advice(1))
    assert bench.poll(2).faults == {GPU: [154], OTHER_GPU: [48]}
    assert bench.poll().faults == {OTHER_GPU: [48]}


def test_a_fault_is_named_by_its_xid_though_the_drivers_advice_came_first(bench, gpus):
    gpus.set(0, recovery_action=1)
    bench.start().poll().log(xid(119))
    assert bench.state.ledger.faults[0].cause.code == 119


def test_a_contained_error_neither_revives_an_old_fault_nor_cures_a_present_one(bench, gpus):
    gpus.set(1, uncorrected=5)
    bench.start(backlog=[xid(48)], age=7200).poll(2).log(xid(94), xid(94, OTHER_GPU))
    bench.poll(10, regular=False)
    gpus.set(0, uncorrected=1)
    gpus.set(1, uncorrected=6)
    assert bench.poll(10).faults == {OTHER_GPU: ["uncorrectable_ecc"]}


def test_a_lost_gpu_that_keeps_nvml_from_starting_is_a_fault(bench, gpus):
    gpus.misbehave(init=LOST)
    assert bench.start().poll(2).faults == {None: ["gpu_lost"]}
