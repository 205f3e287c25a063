import pytest

from tests.testbed.driver import GPU, OTHER_GPU, UUID
from tests.testbed.gpus import ADDRESSES, LOST, link_states
from tests.testbed.scripted import Fails


def vanish(gpus, index=0):
    gpus.unlist(index)
    gpus.take_off_bus(ADDRESSES[index])


def test_a_gpu_that_vanishes_is_missed_by_name_until_it_answers(bench, gpus):
    bench.start().poll()
    vanish(gpus)
    assert bench.polls_until(isolated=True) == 3
    assert bench.faults == {GPU: ["gpu_missing"]}
    assert UUID in bench.warden.state.describe()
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
    gpus.mend(0, uuid="GPU-new", **link_states(0, range(12, 18)))
    assert (bench.reboot().poll(10).faults, bench.warden.state.gpus[GPU]) == ({}, "GPU-new")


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
