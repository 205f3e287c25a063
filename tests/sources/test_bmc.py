"""Fans, power supplies and the event log."""

import os

import pytest

from agent.commands.cluster.oddities import oddities
from agent.state.fitness import flaws_of, slows_jobs
from tests.testbed.bmc import VENDORS, Bmc
from tests.testbed.processes import wait_until

NO_NVML = "nvml: {enabled: false}\n"


@pytest.fixture
def server(machine, monkeypatch):
    def of(vendor="dell"):
        bmc = Bmc(machine, vendor)
        monkeypatch.setenv("PATH", f"{bmc.programs}:{os.environ['PATH']}")
        return bmc

    return of


def test_a_machine_with_no_bmc_is_not_blind(bench):
    assert bench.start(NO_NVML).poll().views["bmc"].vision == "off"


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_healthy_server_with_empty_slots_and_an_old_log_is_well(bench, server, vendor):
    bmc = server(vendor)
    bmc.log("Memory DIMM_A1", "Uncorrectable ECC")
    assert bench.start(NO_NVML).polls_raise_nothing(3)
    # The list of sensors and the log are fetched once, and nothing is ever cleared.
    verbs = [call.split(" /")[0] for call in bmc.calls if " dump " in call or " elist " in call]
    assert (len(verbs), [call for call in bmc.calls if "clear" in call]) == (2, [])


@pytest.mark.parametrize(
    ("vendor", "old", "new", "words"),
    [
        ("dell", "ok  |  7.1 | 7080 RPM", "lcr |  7.1 | 0 RPM", "Fan3B: 0 RPM, which is critical"),
        ("dell", "Fully Redundant", "Redundancy Lost", "Fan Redundancy: Redundancy Lost"),
        (
            "dell",
            "10.2 | Presence detected",
            "10.2 | Presence detected, Power Supply AC lost",
            "Status 63h 10.2",
        ),
        ("supermicro", "detected\n", "detected, Failure detected\n", "PS1 Status: Presence"),
        (
            "supermicro",
            "ok  | 10.91 | Presence detected",
            "ns  | 10.91 | No Reading",
            "PS2 Status: it is no longer",
        ),
        (
            "hpe",
            "95 Watts, Presence detected",
            "0 Watts, Presence detected, Failure detected",
            "Power Supply 1: 0 W",
        ),
        (
            "hpe",
            "| Fully Redundant",
            "| Non-Redundant: Sufficient from Redundant",
            "Power Supplies",
        ),
        ("hpe", "to Running", "to Off Line", "Fan Block 1"),
    ],
)
def test_a_failed_part_degrades_and_is_named_until_it_is_mended(
    bench, server, vendor, old, new, words
):
    bmc = server(vendor)
    bench.start(NO_NVML).poll()
    bmc.change(old, new)
    assert words in flaws_of(bench.poll(2).state)
    assert not (bench.isolated or slows_jobs(bench.state))
    bmc.mend()
    assert not flaws_of(bench.poll(3).state)


@pytest.mark.parametrize(
    ("other_rear", "is_dead"), [("ok | 7.1 | 7080", True), ("lcr | 7.1 | 0", False)]
)
def test_a_rotor_that_died_before_the_install_is_told_from_a_module_with_one(
    bench, server, other_rear, is_dead
):
    bmc = server()
    bmc.change("ok  |  7.1 | 7080 RPM", "lcr |  7.1 | 0 RPM")
    bmc.add_fans("Fan4A | 36h | ok | 7.1 | 7320 RPM", f"Fan4B | 37h | {other_rear} RPM")
    state = bench.start(NO_NVML).poll(2).state
    assert ("Fan3B: 0 RPM" in (flaws_of(state) or "")) == is_dead
    assert state.baseline.bmc.unseen_fans == (() if is_dead else ("Fan3B", "Fan4B"))
    bench.clear()
    assert bench.polls_raise_nothing(3)


@pytest.mark.parametrize(
    ("logged", "sensors", "is_dead"),
    [
        (("SYS_FAN1", 300), [], True),
        (("SYS_FAN1", 0), [], False),
        (("FAN1", 300), [], False),
        (("FAN4", 300), [], False),
        (None, ["SYS_FAN1_Present | 50h | ok | 29.5 | Device Present"], True),
        (None, ["SYS_FAN1_Present | 50h | ok | 29.5 | Device Absent"], False),
        (None, ["SYS_FAN12_Present | 50h | ok | 29.5 | Device Present"], False),
    ],
)
def test_a_fan_that_died_before_the_install_is_told_from_an_empty_header(
    bench, server, logged, sensors, is_dead
):
    bmc = server("supermicro")
    bmc.add_fans(*sensors)
    if logged:
        bmc.log(f"Fan {logged[0]}", "Lower Critical going low ", "Asserted", logged[1])
    flaws = flaws_of(bench.start(NO_NVML).poll(2).state) or ""
    assert ("SYS_FAN1: 0 RPM" in flaws, bool(flaws)) == (is_dead, is_dead)
    bench.clear()
    assert bench.polls_raise_nothing(3)


def test_a_node_with_a_fan_that_never_turned_stands_out_among_its_like(bench, gpus, server):
    bmc = server("supermicro")
    lacking = bench.start().poll(2).state.makeup
    bmc.change("lnr | 29.5 | 0 RPM", "ok  | 29.5 | 3800 RPM")
    whole = bench.poll(2).state.makeup
    (odd,) = oddities({"a": whole, "b": lacking, "c": whole}, {})
    assert odd.describe().startswith("b: 3 fans and power supplies, where most nodes")


def test_a_second_part_that_fails_is_named_too(bench, server):
    bmc = server()
    bmc.change("ok  |  7.1 | 7080 RPM", "lcr |  7.1 | 200 RPM")
    bench.start(NO_NVML).poll(2)
    bmc.change("ok  |  7.1 | 7320 RPM", "lcr |  7.1 | 200 RPM")
    assert "Fan3A" in flaws_of(bench.poll().state)


def test_a_new_event_counts_until_the_log_withdraws_it_though_others_clear_the_log(bench, server):
    bmc = server()
    bmc.log("System Event #0x10", "Timestamp Clock Sync")
    bench.start(NO_NVML).poll()
    bmc.log("Memory #0x50", "Correctable ECC")
    assert bench.polls_raise_nothing(1)
    bmc.clear_log()
    bmc.log("Drive Slot / Bay Drive 4", "Drive Fault")
    assert "Drive 4: Drive Fault" in flaws_of(bench.reboot(config=NO_NVML).poll().state)
    bmc.log("Drive Slot / Bay Drive 4", "Drive Fault", "Deasserted")
    assert not flaws_of(bench.poll(3).state)


def test_a_bmc_that_hangs_is_no_fault_and_after_a_second_miss_is_blindness(bench, server):
    bmc = server()
    bench.start(f"{NO_NVML}bmc.timeout: 1s")
    wait_until(lambda: not bench.poll().blind, "a reading within that time")
    bmc.hang()
    assert bench.polls_raise_nothing(1)
    assert ("no answer within 1 s" in bench.poll().blind["bmc"], bench.failing) == (True, set())


def test_garbage_is_blindness_and_ends_no_failure(bench, server):
    bmc = server()
    bmc.change("Fully Redundant", "Redundancy Lost")
    bench.start(NO_NVML).poll(2)
    bmc.change("Fan3A ", "\x1b[2J\x00\nFan3A")
    assert "makes no sense" in bench.poll(4).blind["bmc"]
    assert bench.failing == {("fan", None)}


def test_sensors_that_all_lose_their_readings_are_blindness_and_no_missing_parts(bench, server):
    bmc = server()
    bench.start(NO_NVML).poll()
    for _ in range(6):
        bmc.change("| ok  |", "| ns  |")
    assert ("no sensor has a reading" in bench.poll(3).blind["bmc"], bench.failing) == (True, set())
