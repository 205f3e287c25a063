"""What polling costs an idle 8-GPU node, and whether a hung driver delays the taint.

Exits 1 if a target is missed.
"""

import argparse
import re
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from benchmarks.isolation import WARM_UP_ROUNDS, gpu_node, seconds_until_tainted
from tests.testbed import driver
from tests.testbed.cluster import Cluster
from tests.testbed.dcgm import Engine
from tests.testbed.ports import set_port

MOST_MIB = 80
MOST_MILLICORES = 3
# Two agents that are alike differ by up to a tenth.
MOST_TIMES_HEALTHY = 1.2
# The hung driver must not isolate the node by itself. Probes still time out and are replaced.
HUNG = "nvml: {timeout: 2s, interval: 2s, record_only: true}"


def proportional_mib(pid):
    maps = Path(f"/proc/{pid}/smaps").read_text()
    return sum(map(int, re.findall(r"^Pss: +(\d+)", maps, re.MULTILINE))) / 1024


def cpu_seconds(pids):
    # The process's CPU-time clock, as clock_getcpuclockid names it. /proc counts in 10 ms ticks.
    return sum(time.clock_gettime(~pid << 3 | 2) for pid in pids)


def idle(cluster, directory, seconds, with_dcgm):
    """The MiB of the agent and of each probe, and the millicores of all."""
    with gpu_node(cluster, f"idle-{with_dcgm:d}", directory) as node:
        for number in range(8):
            set_port(node.machine.root, f"mlx5_{number}")
        node.start(env=Engine(node.directory).environment if with_dcgm else {}).wait_seeing()
        node.wait(lambda: node.metric("gpu_holder") == 8, "the kubelet has answered")
        pids = [node.agent.pid, *node.children()]
        before = cpu_seconds(pids)
        time.sleep(seconds)
        millicores = (cpu_seconds(pids) - before) / seconds * 1000
        return [proportional_mib(pid) for pid in pids], millicores


def medians_to_taint(cluster, directory, rounds):
    with gpu_node(cluster, "well", directory) as well, gpu_node(cluster, "hung", directory) as hung:
        times = {well: [], hung: []}
        for node in times:
            node.start(config=HUNG).wait_seeing()
        hung.gpus.misbehave(hang=1)
        hung.wait_blind("no answer")
        for _ in range(WARM_UP_ROUNDS + rounds):
            for node, taken in times.items():
                cause = partial(node.log, driver.xid(79))
                taken.append(seconds_until_tainted(cluster, node.name, cause))
                node.wait_isolated()
                node.clear()
    return [statistics.median(taken[WARM_UP_ROUNDS:]) * 1000 for taken in times.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=120, help="how long to stay idle")
    parser.add_argument("--rounds", type=int, default=50)
    options = parser.parse_args()
    missed = False
    with tempfile.TemporaryDirectory(prefix="gpuwarden-") as name, Cluster(Path(name)) as cluster:
        for with_dcgm in (False, True):
            mib, millicores = idle(cluster, Path(name), options.seconds, with_dcgm)
            parts = " + ".join(f"{part:.1f}" for part in mib)
            sources = "NVML and DCGM" if with_dcgm else "NVML"
            print(
                f"idle, {sources:<13} {parts} = {sum(mib):.1f} MiB "
                f"(at most {MOST_MIB}), {millicores:.2f} millicores (at most {MOST_MILLICORES})"
            )
            missed |= sum(mib) > MOST_MIB or millicores > MOST_MILLICORES
        well, hung = medians_to_taint(cluster, Path(name), options.rounds)
    print(
        f"line to taint: median {well:.1f} ms, and {hung:.1f} ms while NVML hangs, "
        f"ratio {hung / well:.2f} (at most {MOST_TIMES_HEALTHY})"
    )
    return int(missed or hung / well > MOST_TIMES_HEALTHY)


if __name__ == "__main__":
    sys.exit(main())
