"""An upgrade in mid-repair. mid-repair-0.1.0.json is all that version 0.1.0 had stored when it was
stopped in `dcgmi diag`, after an Xid 48 and a reset, with the GPU fenced and the incident open.
"""

import json
import re
import time
from pathlib import Path

import pytest

from agent.runtime.times import from_rfc3339, rfc3339
from tests.testbed import dcgm, dra, kubelet
from tests.testbed.cluster import MERGE, STRATEGIC
from tests.testbed.healing import quick
from tests.testbed.node import INCIDENTS, LEASES
from tests.testbed.tools import diag_output

STORED = Path(__file__).with_name("mid-repair-0.1.0.json")


def stored_for(node):
    """As if this node had stored it a moment ago."""
    text = STORED.read_text()
    then = json.loads(text)
    shift = int(time.time() - then["at"])
    text = re.sub(rf"\b{str(then['at'])[:5]}\d{{5}}\b", lambda m: str(int(m[0]) + shift), text)
    date = r"\d{4}-\d\d-\d\dT[\d:]{8}"
    text = re.sub(date, lambda m: rfc3339(from_rfc3339(f"{m[0]}Z") + shift)[:-1], text)
    text = text.replace(then["boot"], node.machine.boot_id).replace(then["name"], node.name)
    return json.loads(text.replace(then["uid"], node.get()["metadata"]["uid"]))


@pytest.mark.real
def test_the_repair_goes_on_behind_the_same_fence_and_in_the_same_record(gpu_node, operator):
    node = gpu_node()
    cluster, stored = node.cluster, stored_for(node)
    node.state_file.parent.mkdir()
    node.state_file.write_text(json.dumps(stored["state"]))
    node.machine.write(stored["kmsg"].encode())
    cluster.patch(node.path, {"metadata": stored["marks"]}, MERGE)
    cluster.patch(
        f"{node.path}/status", {"status": {"conditions": stored["conditions"]}}, STRATEGIC
    )
    with dra.Dra(node, node.devices) as node.dra:
        rule = cluster.create(dra.RULES, stored["rule"])
        cluster.create(INCIDENTS, stored["incident"])
        cluster.create(LEASES, stored["lease"])
        node.tools.diag_says(diag_output(gpus=[7]))
        (node.tools.folder / "hang-diag").touch()

        config, engine = quick(fence__enabled=True), dcgm.Engine(node.directory)
        node.start(config=config, env=engine.environment).wait(lambda: node.tools.diags)
        serving = node.dra.serve(7)
        assert "gpu-3" not in serving
        # No garbage collector runs here, so the rules of earlier tests' nodes may be left.
        own = cluster.get(dra.RULES, labelSelector=f"gpuwarden.io/node={node.name}")["items"]
        assert [r["metadata"]["uid"] for r in own] == [rule["metadata"]["uid"]]
        assert (node.tainted, node.verdict("GPUFenced")[0]) == (False, "True")

        (node.tools.folder / "hang-diag").unlink()
        node.wait_healed()
        record, before = node.wait_incident(outcome="healed"), stored["incident"]["spec"]
        node.wait(lambda: not (node.dra.rules() or node.slots()), "the fence and the slot are gone")
        assert all(kubelet.is_there(cluster, pod) for pod in serving.values())
    for key in ("started", "cause", "pods"):
        assert record[key] == before[key]
    assert (node.tools.resets, node.tools.reboots) == ([], [])
    assert operator("report", "--json").json()["incidents"] == 1
