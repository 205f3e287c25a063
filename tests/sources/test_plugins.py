import json

import pytest

from tests.testbed.processes import is_running, wait_until


@pytest.fixture
def plugin(bench, tmp_path):
    """Sets the script. The first time, or with settings, it starts the agent's sources."""
    script = tmp_path / "check.sh"

    def use(text, **settings):
        script.write_text(f"#!/bin/sh\ncd {tmp_path}\n{text}\n")
        script.chmod(0o755)
        entry = {"name": "site", "command": [str(script)], "tier": "isolate", **settings}
        config = json.dumps({"nvml": {"enabled": False}, "plugins": [entry]})
        return bench if bench.core and not settings else bench.start(config)

    return use


def test_exit_1_is_a_fault_in_the_plugins_words_and_exit_0_ends_it(plugin):
    bench = plugin("echo noise >&2; printf 'fan 3\\n\\033[31mstopped'; exit 1", repair="reboot")
    assert bench.polls_until(isolated=True) == 2
    assert bench.state.describe() == (
        "Node: Plugin site (fan 3 \\x1b[31mstopped). Next step: drain and reboot the node."
    )
    assert plugin("echo fine").polls_until(isolated=False) == 3


def test_tier_ignore_only_records(plugin):
    bench = plugin("exit 1", tier="ignore").poll(5)
    assert (bench.failing, bench.isolated) == ({("site", None)}, False)


@pytest.mark.parametrize(
    ("script", "problem"),
    [
        ("echo no such sensor >&2; exit 2", "exited with status 2: no such sensor"),
        ("kill -SEGV $$", "killed by signal 11"),
        ("sleep 600", "did not finish within 1 s"),
        ("yes", "printed more than 64 KiB"),
        ("rm check.sh; exit 3", "No such file"),
    ],
)
def test_a_plugin_with_no_verdict_is_blind_and_clears_nothing(plugin, script, problem):
    plugin("exit 1").poll(2)
    # Only the one that hangs gets a deadline that a slow machine could miss.
    settings = {"timeout": "1s"} if "sleep" in script else {}
    bench = plugin(script, **settings).poll(3)
    assert problem in bench.blind["plugin/site"]
    assert bench.faults == {None: ["site"]}


@pytest.mark.parametrize("ending", ["exit 0", "wait"])
def test_what_a_plugin_starts_ends_with_it(plugin, tmp_path, ending):
    bench = plugin(f"sleep 600 & echo $! > pid; {ending}", timeout="5s").poll()
    assert bool(bench.blind) == (ending == "wait")
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not is_running(pid), "it has ended")


def test_a_plugin_is_told_where_it_is(plugin, machine):
    bench = plugin('echo "$NODE_NAME $GPUWARDEN_HOST_ROOT"; exit 1').poll(2)
    assert f"gpu {machine.root}" in bench.state.describe()


def test_removing_a_plugin_drops_its_fault(plugin):
    bench = plugin("exit 1").poll(2)
    assert (bench.isolated, bench.start().isolated) == (True, False)
