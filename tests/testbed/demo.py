"""`make demo`: the real agent, API server and scheduler, with two simulated GPU nodes."""

import shlex
import signal
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack
from pathlib import Path

from tests.testbed import driver, kubelet
from tests.testbed.cluster import Cluster
from tests.testbed.node import GpuNode
from tests.testbed.processes import wait_until
from tests.testbed.programs import program

NODES = (
    "get nodes -o custom-columns=NAME:.metadata.name,TAINT:.spec.taints[*].key,"
    "ANOMALY:'.status.conditions[?(@.type==\"NodeAnomaly\")].reason'"
)
CONDITIONS = (
    "get node gpu-a -o jsonpath="
    "'{range .status.conditions[*]}{.type}={.status} {.reason}: {.message}{\"\\n\"}{end}'"
)
PODS = "get pods -o custom-columns=NAME:.metadata.name,NODE:.spec.nodeName"
EVENTS = "get events -o custom-columns=TYPE:.type,REASON:.reason,MESSAGE:.message"
INTERRUPTIONS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def say(text):
    if sys.stdout.isatty():
        time.sleep(1.5)  # Time to read.
        text = f"\x1b[1m{text}\x1b[0m"
    print(f"\n{text}", flush=True)


def show(cluster, command):
    print(f"  $ kubectl {command}")
    for line in cluster.kubectl(*shlex.split(command)).splitlines():
        print(textwrap.fill(line, 110, initial_indent="  ", subsequent_indent="      "), flush=True)


def show_events(cluster, name):
    show(cluster, f"{EVENTS} --field-selector source=gpuwarden,involvedObject.name={name}")


def play(node, *messages):
    for message in messages:
        print(f"  {node.name} kernel: {message}", flush=True)
    node.log(*messages)
    node.settle()


def place(cluster, name):
    """Asks for gpu-a by preference, so that only the taint can send the pod elsewhere."""
    term = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["gpu-a"]}
    preference = {"weight": 100, "preference": {"matchExpressions": [term]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [preference]}}
    pod = kubelet.create_pod(cluster, name, affinity=affinity)
    wait_until(lambda: cluster.get(kubelet.pod_path(pod))["spec"].get("nodeName"), "scheduling")
    cluster.patch(f"{kubelet.pod_path(pod)}/status", {"status": {"phase": "Running"}})
    show(cluster, PODS)
    return pod


def story(cluster, node):
    say("Two healthy GPU nodes, each with its agent. Every pod here would rather run on gpu-a.")
    show(cluster, NODES)
    training = place(cluster, "training")

    say("A memory row is remapped, and a job touches memory that it has not mapped.")
    play(node, driver.identity(), driver.xid(63), driver.xid(31, pid=4242))
    node.wait(lambda: len(node.events()) == 2, "both Events")
    say("Neither breaks the GPU. They are recorded, and the node stays in service.")
    show_events(cluster, "gpu-a")
    show(cluster, NODES)

    say("Now the GPU falls off the bus.")
    play(node, driver.xid(79), driver.fallen(), driver.advice(2))
    latency = node.metric("isolation_latency_seconds_sum") * 1000
    say(f"gpu-a was tainted {latency:.0f} ms after its agent read the line.")
    show(cluster, NODES)
    show(cluster, CONDITIONS)

    node.wait(lambda: cluster.events_of(training), "the pod's Event")
    say("The pod on it has been warned.")
    show_events(cluster, "training")

    say("The scheduler puts the next pod on the healthy node.")
    place(cluster, "while-broken")

    say("Someone repairs gpu-a and says so. It takes pods again.")
    show(cluster, "annotate node gpu-a gpuwarden/clear=")
    node.wait_in_service()
    show(cluster, NODES)
    place(cluster, "after-repair")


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
            print("Starting etcd, kube-apiserver and kube-scheduler on loopback", flush=True)
            cluster = stack.enter_context(Cluster(here))
            nodes = [
                stack.enter_context(GpuNode(cluster, name, here / name)).start()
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
