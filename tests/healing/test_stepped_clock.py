import time

import pytest

from tests.testbed import afflicted, driver
from tests.testbed.healing import quick


@pytest.mark.real
def test_a_stepped_clock_does_not_restart_a_running_diagnostic(node):
    hold, runs = node.directory / "hold", node.directory / "runs"
    hold.touch()
    script = f"echo >> {runs}; while [ -e {hold} ]; do sleep 0.05; done"
    check = {"name": "site", "command": ["sh", "-c", script]}
    node.launch(afflicted.command(node, config=quick(mode="isolate", validate__checks=[check])))
    node.log(driver.xid(48))
    node.wait_isolated()
    node.wait(lambda: node.events("GPUCardBroken"))
    node.annotate("gpuwarden/repaired")
    node.wait(runs.exists)
    afflicted.step_clock(node, 86400)
    node.wait_logged("The clock was stepped")
    hold.unlink()
    node.wait_healed()
    assert (len(runs.read_text()), len(node.events("GPUCardBroken"))) == (1, 1)


@pytest.mark.real
@pytest.mark.parametrize(("step", "loses_file"), [(86400, False), (-86400, True)])
def test_a_step_while_no_agent_runs_leaves_a_notice_and_a_probation_their_time(
    node, step, loses_file
):
    def seconds_left():
        now = time.time() + offset
        saved = node.saved()
        return saved["isolation"]["evict_at"] - now, saved["returned_at"] - now

    offset = 0
    node.launch(afflicted.command(node, config=quick(mode="isolate", drain__notice="1h")))
    node.log(driver.xid(48))
    node.wait_isolated()
    node.annotate("gpuwarden/repaired")
    node.wait_healed()
    node.annotate("gpuwarden/maintenance")
    node.wait_isolated("NodeMaintenance")
    node.agent.terminate()
    before, offset = seconds_left(), step
    afflicted.step_clock(node, step)
    if loses_file:
        node.state_file.unlink()
    node.restart().wait_seeing()
    node.agent.terminate()
    assert seconds_left() == pytest.approx(before, abs=300)
