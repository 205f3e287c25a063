"""What a process, a pod or a plugin says reaches every output as text, and does nothing there."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed import driver, kubelet
from tests.testbed.gpus import UUIDS
from tests.testbed.journal import journal_entries, start_journald
from tests.testbed.pod_resources import PodResources

# It clears a terminal, reverses what follows, ends a line and a label, and is a format string.
# No longer than a process's name.
ODD = '\x1b[2J\u202e\n"}%s{0}'
SHOWN = r'\x1b[2J\u202e\n"}%s{0}'


def strings(value):
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        return [text for item in value for text in strings(item)]
    return [value] if isinstance(value, str) else []


def assert_shown(texts, shown=SHOWN):
    assert [text for text in texts if not text.isprintable()] == []
    assert any(shown in text for text in texts)


@pytest.mark.real
def test_a_process_and_its_pod(node, in_pod):
    pod = {"metadata": {"uid": "uid", "namespace": "default", "name": f"pod{ODD}"}}
    name = "".join(f"\\x{byte:02x}" for byte in ODD.encode())
    journald = start_journald(node.with_gpus().machine.root)
    try:
        with PodResources(node.machine.root) as devices:
            devices.give(pod, UUIDS[0])
            node.start(config="nvml.interval: 50ms", env={"GPUWARDEN_LOG_JOURNAL": "true"})
            node.wait(lambda: node.metric("gpu_holder"))
            node.log(driver.xid(94, pid=7, name=name))
            (event,) = node.wait(lambda: node.events("GPUWorkloadError"))
            node.wait(lambda: journal_entries(node.machine.root, "XID=94"))
            node.wait_logged("That workload may need a restart")
            page, status = node.http("/metrics").data.decode(), in_pod("status").stdout
        entries = journal_entries(node.machine.root)
    finally:
        journald.kill()
    assert_shown([event["message"]], f"pod{SHOWN}")
    samples = [s for family in text_string_to_metric_families(page) for s in family.samples]
    assert_shown(strings([sample.labels for sample in samples]), f"pod{SHOWN}")
    # journalctl gives a field that is not text as a list of bytes.
    assert all(isinstance(value, str) for entry in entries for value in entry.values())
    ours = [text for entry in entries for key, text in entry.items() if not key.startswith("_")]
    assert_shown(ours, f"pid 7 ({SHOWN})")
    assert_shown(node.agent.output.split("\n"), f"pid 7 ({SHOWN})")
    assert_shown(status.split("\n"), f"pod{SHOWN}")


def test_a_plugin_that_isolates(node, cluster, in_pod, operator, tmp_path):
    (tmp_path / "said").write_text(ODD, encoding="utf-8")
    pod = kubelet.run_pod(cluster, f"job-{node.name}", node.name)
    command = ["sh", "-c", 'cat "$0"; exit 1', str(tmp_path / "said")]
    plugin = {"name": "site", "command": command, "tier": "isolate", "polls": 1}
    config = {"plugins": [plugin], "boot_grace": "0s", "fleet.max_isolated": 1000}
    node.start(config=json.dumps(config)).wait_isolated("NodeBroken")
    on_one_line = SHOWN.replace(r"\n", " ")
    for objects in (
        node.wait(lambda: node.events("NodeBroken")),
        node.wait(lambda: cluster.events_of(pod)),
        node.get()["status"]["conditions"],
        node.status(),
    ):
        assert_shown(strings(objects), on_one_line)
    for done in (in_pod("status"), operator("status", node.name), operator("fleet")):
        assert_shown(done.stdout.split("\n"), on_one_line)
