"""The README's commands, in its order, on a cluster that has nothing of ours."""

import gzip
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.testbed import driver, kubelet
from tests.testbed.cluster import Cluster
from tests.testbed.node import GpuNode, environment
from tests.testbed.programs import ROOT, program
from tests.testbed.scanning import tar_of


def commands():
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


class Newcomer:
    def __init__(self, cluster, directory):
        self.cluster, self.directory, self.node = cluster, directory, None
        self.clone = directory / "clone"
        shutil.copytree(ROOT, self.clone, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        log = f"[ 12.000000] {driver.xid(63)}\n"
        (self.clone / "nvidia-bug-report.log.gz").write_bytes(gzip.compress(log.encode()))
        (self.clone / "fleet-logs.tar").write_bytes(tar_of({"gpu-b.log": log, "gpu-c.log": log}))
        subprocess.run([sys.executable, "-m", "venv", directory / "venv"], check=True)
        path = f"{directory / 'venv/bin'}:{Path(program('helm')).parent}:{os.environ['PATH']}"
        self.env = environment(PATH=path, KUBECONFIG=str(cluster.kubeconfig))
        self.env["KUBECACHEDIR"] = str(directory / "cache")
        # The commands import a small part of what pip would compile.
        self.env["PIP_COMPILE"] = "false"

    def run(self, words):
        env = self.env
        if words[0] == "make":
            # Each target has a test of its own, but for `test`, which this is part of.
            words = [*words, "--dry-run"]
        elif "exec" in words:
            # There is no kubelet to start the container or to exec in it.
            self.node = self.node or self._start_agent()
            inside = words[words.index("--") + 1 :]
            words = [Path(sys.executable).with_name(inside[0]), *inside[1:]]
            env = environment(**self.node.pod_environment())
        elif words[:2] == ["gpuwarden", "fleet"]:
            job = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "train"}
            metadata = {"ownerReferences": [job]}
            kubelet.run_pod(self.cluster, "train-0", "gpu-a", metadata=metadata, gpus=8)
            self.node.log(driver.xid(79))
            self.node.wait_isolated()
            self.node.wait_incident()
            self.node.wait(lambda: self.cluster.events_of({"metadata": job}))
        done = subprocess.run(
            words, cwd=self.clone, env=env, capture_output=True, text=True, check=False, timeout=200
        )
        assert done.returncode == 0, done
        return done.stdout

    def _start_agent(self):
        self.cluster.wait_for_policy()
        self.cluster.delete("/api/v1/nodes/gpu-a")
        return GpuNode(self.cluster, "gpu-a", self.directory / "n").with_gpus().start()


def test_each_command_works(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("readme"), None) as cluster, kubelet.Kubelet(cluster):
        cluster.spawn_controller("kube-controller-manager", "--controllers=daemonset")
        kubelet.register_node(cluster, "gpu-a")
        newcomer = Newcomer(cluster, tmp_path_factory.mktemp("r"))
        try:
            shown = "".join(map(newcomer.run, commands()))
        finally:
            if newcomer.node:
                newcomer.node.agent.kill()
        image = cluster.kubectl("get", "daemonset", "-n", "gpuwarden", "-o", "wide")
    pushed = next(w for words in commands() for w in words if w.startswith("IMAGE="))
    assert pushed.removeprefix("IMAGE=") in image
    story = (
        r"successfully rolled out.*ok +rbac.*ok +policy.*ok +return.*1 isolated"
        r".*gpu-a: isolated.*Look first at gpu-a.*Xid 79: .*Xid 63.*2 of 2 hosts"
    )
    assert re.search(story, shown, re.DOTALL), shown
