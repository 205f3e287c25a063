"""`make demo`: the real agent and control plane, with two simulated GPU nodes."""

import shlex
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

from tests.testbed import driver, kubelet, workloads
from tests.testbed.cluster import Cluster
from tests.testbed.node import GPUWARDEN, GpuNode, environment
from tests.testbed.processes import wait_until
from tests.testbed.programs import program

PODS = "kubectl get pods -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName"
EVENTS = "kubectl get events -o custom-columns=TYPE:.type,REASON:.reason,MESSAGE:.message"
# Minutes, by default.
CONFIG = "{mode: heal, drain.notice: 8s, validate.settle: 2s, repair.interval: 500ms}"
INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text):
    if sys.stdout.isatty():
        time.sleep(1.5)  # Time to read.
        text = f"\x1b[1m{text}\x1b[0m"
    print(f"\n{text}", flush=True)


def show(cluster, command):
    name, *arguments = shlex.split(command)
    if name == "kubectl":
        output = cluster.kubectl(*arguments)
    else:
        env = environment(KUBECONFIG=str(cluster.kubeconfig))
        output = subprocess.check_output([GPUWARDEN, *arguments], env=env, text=True)
    # The columns are a detail.
    print(f"  $ {command.partition(' -o ')[0]}")
    for line in output.splitlines():
        print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="      "), flush=True)


def show_events(cluster, name):
    show(cluster, f"{EVENTS} --field-selector source=gpuwarden,involvedObject.name={name}")


def play(node, *messages):
    for message in messages:
        print(f"  {node.name} kernel: {message}", flush=True)
    node.log(*messages)
    node.settle()


def deploy(cluster, name):
    workloads.deploy(cluster, name, "gpu-a", "gpu-b")
    (pod,) = wait_until(lambda: workloads.running(cluster, name), "the pod to run", timeout=90)
    show(cluster, PODS)
    return pod


def story(cluster, node):
    say("Two healthy GPU nodes in mode heal. Every pod here would rather run on gpu-a.")
    show(cluster, "gpuwarden fleet")
    training = deploy(cluster, "training")

    say("A memory row is remapped, and a job touches memory that it has not mapped.")
    node.machine.start_process(4242, kubelet.cgroup_of(training))
    play(node, driver.identity(), driver.xid(63), driver.xid(31, pid=4242))
    node.wait(lambda: len(node.events()) >= 2, "both Events")
    say("Neither breaks the GPU. They are recorded, and the node stays in service.")
    show_events(cluster, "gpu-a")

    say("Now the GPU falls off the bus.")
    play(node, driver.xid(79), driver.advice(2))
    latency = node.metric("isolation_latency_seconds_sum") * 1000
    say(f"gpu-a was tainted {latency:.0f} ms after its agent read the line.")
    show(cluster, "gpuwarden fleet")

    node.wait(lambda: len(cluster.events_of(training)) >= 2, "the pod's Events")
    say("The pod on it has been warned.")
    show_events(cluster, training["metadata"]["name"])

    node.wait(lambda: node.tools.reboots, "the request to reboot")
    node.wait(lambda: workloads.running(cluster, "training"), "the pod runs again")
    say("At that time the agent evicts it, and the Deployment moves to the healthy node.")
    show(cluster, PODS)

    say("The node is empty, so the agent asks for a reboot. The simulated machine obliges.")
    node.reboot().wait_healed()
    node.wait(lambda: node.events("NodeHealthy"), "the last Event")
    say("In the new boot it validates the node and gives it back.")
    show(cluster, "gpuwarden status gpu-a")

    say("gpu-a takes pods again.")
    deploy(cluster, "after-repair")

    node.wait_incident(outcome="healed")
    say("The fleet remembers. The node is on probation, and the incident has a record.")
    show(cluster, "gpuwarden fleet")
    show(cluster, "kubectl -n gpuwarden get gpuincidents")
    show(cluster, "gpuwarden report")


def interrupt(*_):
    # A second Ctrl-C must not cut the clean-up short.
    for number in INTERRUPTIONS:
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main():
    for number in INTERRUPTIONS:
        signal.signal(number, interrupt)
    try:
        program("etcd")
        with ExitStack() as stack:
            here = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpuwarden-demo-")))
            print("Starting a Kubernetes control plane on loopback", flush=True)
            cluster = stack.enter_context(Cluster(here))
            cluster.spawn_controller("kube-controller-manager", workloads.CONTROLLERS)
            stack.enter_context(kubelet.Kubelet(cluster))
            nodes = [
                stack.enter_context(GpuNode(cluster, name, here / name)).start(config=CONFIG)
                for name in ("gpu-a", "gpu-b")
            ]
            story(cluster, nodes[0])
    except KeyboardInterrupt:
        print("\nInterrupted. Everything is stopped and removed.")
        return 130
    say("Done. Everything is stopped and removed.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
