"""Kernel line to taint, beside a bare PATCH, and the agent's resident memory.

Both are timed from just before the write until the taint is seen on a watch. They alternate, on
twin Nodes, with the same client library and credentials. Exits 1 if a target is missed.
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from kubernetes.config import new_client_from_config

from tests.testbed import driver, kubelet
from tests.testbed.cluster import STRATEGIC, Cluster
from tests.testbed.gpus import UUIDS
from tests.testbed.node import KEY, GpuNode
from tests.testbed.pod_resources import PodResources

MOST_TIMES_BARE = 2.0
MOST_MIB = 60
WARM_UP_ROUNDS = 3
# Lets the last round's Events and saves finish, and keeps within the agent's write allowance.
PAUSE_SECONDS = 0.8


def seconds_until_tainted(cluster, name, cause):
    version = cluster.get(f"/api/v1/nodes/{name}")["metadata"]["resourceVersion"]
    selector = f"metadata.name={name}"
    watch = cluster.open(
        "GET", "/api/v1/nodes", watch="true", fieldSelector=selector, resourceVersion=version
    )

    def seen_at():
        for line in watch:
            now = time.perf_counter()
            if json.loads(line)["object"]["spec"].get("taints"):
                return now
        raise RuntimeError("the watch ended with no taint")

    with ThreadPoolExecutor(1) as watcher:
        seen = watcher.submit(seen_at)
        time.sleep(PAUSE_SECONDS)
        began = time.perf_counter()
        cause()
        elapsed = seen.result() - began
    watch.close()
    return elapsed


@contextmanager
def gpu_node(cluster, name, directory, pods=8):
    """With eight GPUs, the first eight pods holding one each."""
    with GpuNode(cluster, name, directory / name, fifo=True) as node:
        node.with_gpus()
        with PodResources(node.machine.root) as devices:
            running = [kubelet.run_pod(cluster, f"{name}-{n}", name) for n in range(pods)]
            for pod, uuid in zip(running, UUIDS, strict=False):
                devices.give(pod, uuid)
            yield node


def measure(directory, rounds, pods):
    with Cluster(directory) as cluster, gpu_node(cluster, "gpu", directory, pods) as node:
        node.start().wait_seeing()
        idle_mib = node.resident_mib()
        kubelet.register_node(cluster, "bare")
        client = new_client_from_config(str(cluster.kubeconfig))

        def bare_patch(taints):
            request = client.param_serialize(
                "PATCH",
                "/api/v1/nodes/bare",
                header_params={"Content-Type": STRATEGIC},
                body={"spec": {"taints": taints}},
                auth_settings=["BearerToken"],
            )
            client.call_api(*request, _request_timeout=10).read()

        taint = {"key": KEY, "effect": "NoSchedule"}
        # A real Node has conditions. Without them the twin would be smaller and so faster.
        cluster.patch("/api/v1/nodes/bare/status", {"status": node.get()["status"]})
        agent, bare = [], []
        for _ in range(WARM_UP_ROUNDS + rounds):
            agent.append(seconds_until_tainted(cluster, "gpu", lambda: node.log(driver.xid(79))))
            node.wait_isolated()
            node.clear()
            bare.append(seconds_until_tainted(cluster, "bare", lambda: bare_patch([taint])))
            bare_patch(None)
        status = Path(f"/proc/{node.agent.pid}/status").read_text()
        peak_mib = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    return agent[WARM_UP_ROUNDS:], bare[WARM_UP_ROUNDS:], idle_mib, peak_mib


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=50)
    parser.add_argument("--pods", type=int, default=8, help="running pods on the node")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="gpuwarden-bench-") as directory:
        agent, bare, idle_mib, peak_mib = measure(Path(directory), options.rounds, options.pods)
    for name, times in (("line to taint", agent), ("bare PATCH", bare)):
        median, worst = statistics.median(times) * 1000, max(times) * 1000
        print(f"{name:<14} median {median:5.1f} ms, worst {worst:5.1f} ms, {len(times)} rounds")
    ratio = statistics.median(agent) / statistics.median(bare)
    print(f"{'ratio':<14} {ratio:.2f} (target: at most {MOST_TIMES_BARE:g})")
    print(f"{'resident':<14} {idle_mib:.1f} MiB idle, {peak_mib:.1f} MiB peak (at most {MOST_MIB})")
    return int(ratio > MOST_TIMES_BARE or peak_mib > MOST_MIB)


if __name__ == "__main__":
    sys.exit(main())
