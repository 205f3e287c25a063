import json

import pytest

from agent.state import codec
from tests.testbed.driver import GPU, OTHER_GPU, UUID
from tests.testbed.gpus import ADDRESSES, LOST, NVSWITCH, Gpus, link_states
from tests.testbed.scripted import Fails


def vanish(gpus, index=0):
    gpus.unlist(index)
    gpus.take_off_bus(ADDRESSES[index])


def test_a_gpu_that_vanishes_is_missed_by_name_until_it_answers(bench, gpus):
    bench.start().poll()
    vanish(gpus)
    assert bench.polls_until(isolated=True) == 3
    assert bench.faults == {GPU: ["gpu_missing"]}
    assert UUID in bench.state.describe()
    assert bench.reboot().poll(10).isolated
    gpus.put_on_bus(GPU)
    gpus.mend()
    assert bench.polls_until_cured() == 3


@pytest.mark.parametrize("bound_to", ["nvidia", None])
def test_a_gpu_that_never_came_up_is_found_on_the_bus(bench, gpus, bound_to):
    gpus.unlist(1)
    gpus.bind(OTHER_GPU, bound_to)
    assert bench.start().poll(3).faults == {OTHER_GPU: ["gpu_missing"]}


def test_a_gpu_that_is_lost_from_the_start_is_named_by_the_bus(bench, gpus):
    gpus.set(1, error=LOST)
    assert bench.start().poll(2).faults == {OTHER_GPU: ["gpu_lost"]}


def test_without_sysfs_the_inventory_still_tells(bench, gpus, machine):
    (machine.root / "sys").rename(machine.root / "hidden")
    bench.start().poll()
    gpus.unlist(0)
    assert bench.poll(3).faults == {GPU: ["gpu_missing"]}


def test_gpus_that_left_the_bus_are_missed_though_the_driver_went_with_them(bench, gpus):
    bench.start().poll()
    gpus.misbehave(init=Fails(9))
    assert bench.poll(5).faults == {}
    vanish(gpus)
    assert bench.poll(3).faults == {GPU: ["gpu_missing"]}


def test_a_gpu_lent_to_a_virtual_machine_is_not_missing_nor_its_links_down(bench, gpus):
    bench.start().poll()
    gpus.unlist(0)
    gpus.bind(GPU, None)
    bench.poll()
    gpus.bind(GPU, "vfio-pci")
    bench.poll()
    gpus.set(1, **link_states(0, [0, 1]))
    assert bench.poll(10).failing == set()


def test_a_display_card_that_the_driver_does_not_support_is_not_missing(bench, gpus):
    gpus.put_on_bus("0000:01:00", kind="0x030000", model="0x128b", bound_to=None)
    assert bench.start().poll(5).failing == set()
    vanish(gpus)
    assert bench.poll(3).faults == {GPU: ["gpu_missing"]}


def test_a_virtual_machine_may_come_back_with_its_gpus_at_other_addresses(bench, gpus):
    bench.start().poll()
    for index, pci in enumerate(ADDRESSES):
        gpus.take_off_bus(pci)
        gpus.put_on_bus(f"000{index + 1}:00:00")
        gpus.set(index, pci=f"0000000{index + 1}:00:00.0")
    assert bench.reboot().poll(5).failing == set()


def test_a_new_card_starts_with_a_clean_record(bench, gpus):
    gpus.set(0, remap_failed=1)
    bench.start().poll()
    gpus.mend(0, uuid="GPU-new", link_count=12)
    assert (bench.reboot().poll(10).faults, bench.state.gpus[GPU]) == ({}, "GPU-new")


def test_clear_accepts_the_node_as_it_is_now(bench, gpus):
    bench.start().poll()
    gpus.set(1, uncorrected=4, **link_states(0, [2]))
    bench.poll(6)
    vanish(gpus)
    assert bench.poll(3).faults == {
        OTHER_GPU: ["uncorrectable_ecc", "nvlink_down"],
        GPU: ["gpu_missing"],
    }
    bench.clear()
    assert bench.poll(10).failing == set()


def test_what_a_board_lacked_at_the_install_degrades_until_it_is_accepted(bench, gpus):
    gpus.set(1, **link_states(0, [2]))
    vanish(gpus)
    assert bench.start().poll(6).failing == {
        ("board_incomplete", None),
        ("nvlink_never_up", OTHER_GPU),
    }
    assert not bench.isolated
    bench.clear()
    assert bench.polls_raise_nothing(7)
    assert bench.reboot().polls_raise_nothing(7)
    gpus.set(1, uuid="GPU-another")
    assert ("nvlink_never_up", OTHER_GPU) in bench.poll(6).failing


@pytest.mark.parametrize(
    ("count", "values", "config"),
    [
        (4, link_states(0, range(6)), ""),
        (3, {"model": "NVIDIA L40S", **link_states(None)}, ""),
        (3, {}, "expect: {gpus: 3}"),
        (8, link_states(0, [17]), "expect: {nvlinks: 17}"),
    ],
)
def test_a_machine_that_is_meant_to_have_less_than_a_board_raises_nothing(
    bench, machine, count, values, config
):
    Gpus(machine.root, count).set_all(**values)
    assert bench.start(config).polls_raise_nothing(7)


def test_an_idle_card_that_has_all_its_own_lanes_is_not_narrow(bench, gpus):
    gpus.set(1, pcie_width=8, pcie_max_width=8)
    assert bench.start().polls_raise_nothing(4)


def test_clear_does_not_hide_what_the_driver_still_says(bench, gpus):
    gpus.set(0, remap_failed=1)
    bench.start().poll().clear()
    assert (bench.isolated, bench.poll().isolated) == (False, True)


def test_turning_mig_on_elsewhere_does_not_cure_a_link(bench, gpus):
    bench.start().poll()
    gpus.set(0, **link_states(0, [2]))
    bench.poll(6)
    gpus.slice(3, 1)
    assert bench.poll(10).faults == {GPU: ["nvlink_down"]}


def test_a_gpu_that_the_driver_was_told_to_exclude_is_not_missing(bench, gpus):
    gpus.exclude(1)
    assert bench.start().polls_raise_nothing(5)
    gpus.unlist(0)
    assert bench.poll(3).faults == {GPU: ["gpu_missing"]}


@pytest.mark.parametrize(
    ("platform", "values", "is_incomplete"),
    [
        ("guest", link_states(None), False),
        ("guest", link_states(0, range(6)), False),
        ("hidden guest", link_states(0, range(6)), False),
        ("arm", link_states(0, range(6)), False),
        ("guest", {}, True),
        ("arm", {}, True),
        ("metal", link_states(0, range(6)), True),
        ("metal", link_states(None), False),
    ],
)
def test_three_gpus_are_too_few_only_for_a_machine_that_has_their_whole_board(
    bench, machine, platform, values, is_incomplete
):
    machine.set_platform(platform)
    gpus = Gpus(machine.root, 3)
    gpus.set_all(**values)
    gpus.take_off_bus(NVSWITCH)
    assert bench.start().poll(7).failing == (
        {("board_incomplete", None)} if is_incomplete else set()
    )


@pytest.mark.parametrize("platform", ["guest", "metal"])
def test_a_board_that_lacks_a_gpu_is_known_by_its_switch_with_no_link_up(bench, machine, platform):
    machine.set_platform(platform)
    Gpus(machine.root, 7).set_all(**link_states(0, range(18)))
    assert ("board_incomplete", None) in bench.start().poll(7).failing


def test_a_lone_card_with_half_its_lanes_may_be_on_a_riser_that_wires_no_more(bench, machine):
    machine.set_platform("metal")
    Gpus(machine.root, 1).set_all(model="NVIDIA L40S", pcie_width=8, **link_states(None))
    assert bench.start().polls_raise_nothing(5)


def test_a_card_in_a_narrower_slot_than_its_twin_is_reported_and_a_fall_isolates(bench, gpus):
    gpus.set(0, pcie_width=8, utilization=60)
    assert (bench.start().poll(10).faults, bench.failing) == ({}, {("pcie_width_below_twins", GPU)})
    gpus.set(0, pcie_width=4)
    assert bench.reboot().poll(3).faults == {GPU: ["pcie_width"]}
    assert "x4 under load, not x8" in bench.state.describe()


@pytest.mark.parametrize(("count", "check"), [(2, "pcie_width_below_twins"), (1, "pcie_width")])
def test_a_width_saved_by_an_earlier_release_isolates_only_if_no_twin_can_have_taught_it(
    bench, machine, count, check
):
    gpus = Gpus(machine.root, count)
    bench.start().poll()
    gpus.set(0, pcie_width=8, utilization=60)
    assert bench.poll(3).isolated
    saved = json.loads(codec.encode(bench.state))
    for known in saved["baseline"]["inventory"]["gpus"].values():
        del known["own_width"]
    bench.saved = codec.decode(json.dumps(saved))
    assert (bench.start().poll(5).failing, bench.isolated) == ({(check, GPU)}, count == 1)
