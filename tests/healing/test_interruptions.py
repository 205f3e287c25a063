"""A kill or a reboot at every step."""

import pytest

from tests.testbed import dcgm, driver, kubelet, workloads
from tests.testbed.healing import quick
from tests.testbed.node import KEY
from tests.testbed.processes import wait_until

CLIENT = "nvidia.com/gpu.deploy.device-plugin"
WAIT = "gpuwarden/wait-for-completion"
STEPS = ["notice", "queued", "drain", "pm0", "reset", "pm1", "reboot", "driver", "settle", "diag"]
ON_A_REAL_CLUSTER = {("drain", "kill"), ("reset", "kill"), ("settle", "reboot")}


def stop_at(node, step, pod):
    """Makes the step last. Returns how to tell that it has been reached, and how to end it."""
    tools = node.tools

    def is_at_step():
        return (node.status()["healing"] or {}).get("step") == step

    def wait(value):
        node.cluster.patch(kubelet.pod_path(pod), {"metadata": {"annotations": {WAIT: value}}})

    if step == "queued":
        node.annotate("gpuwarden/pause")
        return is_at_step, lambda: node.annotate("gpuwarden/pause", None)
    if step == "drain":
        wait("true")
        return is_at_step, lambda: wait(None)
    if step == "reboot":
        (tools.smi / "busy").touch()
        return lambda: tools.reboots, lambda: None
    if step == "driver":
        library = node.gpus.folder / "libnvidia-ml.so.1"
        (tools.smi / "on-reset").write_text(f"mv {library} {library}.away\n")
        return is_at_step, lambda: node.gpus.install(version="590.1")
    if step == "settle":
        # The next start reads the config anew.
        return is_at_step, lambda: node.command(config=quick(repair__max_attempts=2))
    if step == "diag":
        (hang := tools.folder / "hang-diag").touch()
        return lambda: tools.diags, hang.unlink
    if step in ("pm0", "reset", "pm1"):
        (hang := tools.smi / f"hang-{step}").touch()
        call = {"pm0": "-pm 0", "reset": "--gpu-reset", "pm1": "-pm 1"}[step]
        return lambda: call in " ".join(tools.smi_calls) and tools.persistence_off, hang.unlink
    return is_at_step, lambda: None


def interruptions():
    for step in STEPS:
        for interruption in ("kill", "reboot"):
            is_real = (step, interruption) in ON_A_REAL_CLUSTER
            yield pytest.param(step, interruption, marks=[pytest.mark.real] if is_real else [])


@pytest.mark.parametrize(("step", "interruption"), list(interruptions()))
def test_it_ends_healed_within_the_cap_and_with_nothing_left_paused(node, step, interruption):
    node.cluster.patch(node.path, {"metadata": {"labels": {CLIENT: "true"}}})
    selector = {CLIENT: "true", "kubernetes.io/hostname": node.name}
    workloads.run_daemon(node.cluster, node.name, selector, [{"key": KEY, "operator": "Exists"}])
    pod = kubelet.run_pod(node.cluster, f"job-{node.name}", node.name)
    slow = {"notice": {"drain__notice": "2s"}, "settle": {"validate__settle": "1h"}}.get(step, {})
    config = quick(repair__max_attempts=2, **slow)
    node.start(config=config, env=dcgm.Engine(node.directory).environment).wait_seeing()
    node.wait(lambda: workloads.running(node.cluster, node.name))
    is_reached, go_on = stop_at(node, step, pod)
    node.log(driver.xid(48))
    node.wait(is_reached, f"the step {step}")
    node.wait(lambda: node.tainted)
    node.agent.kill()
    go_on()
    node.reboot() if interruption == "reboot" else node.restart()

    def healed_or_rebooted():
        if node.tools.reboots:
            node.reboot()
        return node.verdict("FaultHealing") == ("False", "Success")

    wait_until(healed_or_rebooted, lambda: f"it to be healed:\n{node.agent.output}", 60)
    node.wait(lambda: not node.slots() and workloads.running(node.cluster, node.name))
    assert len(node.status()["attempts"]) <= 2
    assert len(node.tools.resets) <= 1
    metadata = node.get()["metadata"]
    assert (node.tainted, node.tools.persistence_off, metadata["labels"][CLIENT]) == (
        False,
        [],
        "true",
    )
    assert not any("scale-down" in key for key in metadata["annotations"])
