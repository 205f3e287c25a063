"""A simulated GPU node with the real agent on it, and what the cluster shows of it."""

import json
import os
import random
import re
import sys
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.testbed import kubelet
from tests.testbed.gpus import Gpus
from tests.testbed.machine import Machine
from tests.testbed.processes import Process
from tests.testbed.programs import ROOT
from tests.testbed.tools import Tools

KEY = "alibabacloud.com/node-anomaly"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/gpuwarden/leases"
INCIDENTS = "/apis/gpuwarden.io/v1alpha1/namespaces/gpuwarden/gpuincidents"
GPUWARDEN = Path(sys.executable).with_name("gpuwarden")
_LAGGING_AGENT = Path(__file__).with_name("lagging_agent.py")
_SERIES_ENDINGS = {"counter": ["_total"], "histogram": ["_bucket", "_count", "_sum"]}


def environment(**extra):
    """Nothing of the developer's own cluster, settings or journal."""
    ours = ("GPUWARDEN_", "KUBE", "NODE_NAME")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    return {**inherited, "GPUWARDEN_LOG_JOURNAL": "false", **extra}


@cache
def _require_documented(name):
    """Or a test that expects no such condition or Event would pass on a misspelt name."""
    if not any(f"`{name}`" in page.read_text() for page in ROOT.glob("docs/**/*.md")):
        raise LookupError(f"docs/ names no condition or Event reason {name}")


def _causes_in(state):
    faults = (state or {}).get("ledger", {}).get("faults", ())
    return [cause["name"] for fault in faults for cause in fault["causes"]]


class GpuNode:
    lags = False

    def __init__(self, cluster, name, directory, fifo=False, **labels):
        self.cluster, self.name, self.directory = cluster, name, directory
        self.path = f"/api/v1/nodes/{name}"
        self.machine = Machine(directory, fifo)
        self.tools = Tools(self.machine)
        self.state_file = directory / "state" / "state.json"
        self.agent = self.gpus = None
        self._starts = 0
        kubelet.register_node(cluster, name, **labels)
        self.token = cluster.agent_token(name)
        self.kubeconfig = cluster.write_kubeconfig(directory / "kubeconfig", token=self.token)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        if self.agent:
            self.agent.kill()
        self.machine.close()

    def with_gpus(self, **options):
        """Without them, the agent is started with NVML off."""
        self.gpus = Gpus(self.machine.root, **options)
        return self

    def command(self, *flags, config=None, program=GPUWARDEN):
        if config is not None:
            (self.directory / "config.yaml").write_text(config)
            flags = f"--config={self.directory / 'config.yaml'}", *flags
        return [
            program,
            "run",
            f"--node-name={self.name}",
            f"--kubeconfig={self.kubeconfig}",
            f"--kmsg={self.machine.kmsg}",
            f"--host-root={self.machine.root}",
            f"--state-dir={self.state_file.parent}",
            "--listen=127.0.0.1:0",
            *flags,
        ]

    def start(self, *flags, ready=True, env=None, **options):
        self.launch(self.command(*flags, **options), env)
        if ready:
            self.wait(lambda: self.http("/readyz").status == 200, "the agent is ready")
        return self

    def launch(self, command, env=None):
        self._starts += 1
        self._launched = command, env
        self.machine.refresh_uptime()
        self._spawn(command, environment(**self._environment(env)))

    def _spawn(self, command, env):
        if self.lags and command[0] == GPUWARDEN:
            command = [sys.executable, "-P", _LAGGING_AGENT, *command[1:]]
        log = self.directory / f"agent-{self._starts}.log"
        self.agent = Process(command, log, env=env, cwd=self.directory)
        serving = self.wait(lambda: re.search(r"on port (\d+)", self.agent.output), "it serves")
        self.port = int(serving[1])

    def pod_environment(self):
        """What a command under `kubectl exec` would inherit."""
        command, env = self._launched
        flags = dict(str(word)[2:].split("=", 1) for word in command[2:])
        flags["listen"] = f"127.0.0.1:{self.port}"
        names = {f"GPUWARDEN_{flag.upper().replace('-', '_')}": v for flag, v in flags.items()}
        return self._environment(env) | names

    def _environment(self, env):
        nvml = {} if self.gpus else {"GPUWARDEN_NVML_ENABLED": "false"}
        return {**nvml, **(env or {}), "PATH": f"{self.tools.folder}:{os.environ['PATH']}"}

    def restart(self):
        self.agent.kill()
        self.launch(*self._launched)
        return self

    def reboot(self, *first_lines):
        """Of the simulated machine. Unless the agent has been killed, it is an orderly one."""
        if self.agent.exit_code is None:
            self.agent.terminate()
        self.machine.boot()
        self.log(*first_lines)
        for leftover in (*self.tools.persistence_off, self.tools.folder / "reboots"):
            leftover.unlink(missing_ok=True)
        return self.restart()

    def crash(self):
        self.agent.kill()
        return self.reboot()

    def wait(self, check, what="the condition"):
        found = self.agent.wait_until(check, what)
        # The test can fall behind too, and miss a state that passes.
        if self.lags and isinstance(self.agent, Process) and random.random() < 0.1:
            time.sleep(random.uniform(0, 2))
        return found

    def wait_logged(self, text):
        """Returns how often the agent has logged it. The log is written by a thread of its own."""
        return self.wait(lambda: self.agent.output.count(text), f"it logs {text}")

    def log(self, *messages, **options):
        self.machine.log(*messages, **options)

    def settle(self):
        """Waits until the agent has read all that was logged, and the Node shows the result."""
        last = self.machine.sequence - 1
        if last >= 0:
            self.wait(lambda: self.status()["kernel_log"]["sequence"] == last, "the log is read")

        def shown():
            status, anomaly = self.status(), self.condition("NodeAnomaly")
            # An order covers only the faults that the summary lists.
            if not set(_causes_in(self.saved())) <= set(self._causes_on_node()):
                return False
            is_said = anomaly.get("message") == status["message"]
            return is_said and self.tainted == status["isolated"]

        self.wait(shown, "the Node shows the agent's state")

    def _causes_on_node(self):
        annotations = self.get()["metadata"].get("annotations", {})
        return _causes_in(json.loads(annotations.get("gpuwarden/state", "{}")))

    def run_for(self, seconds):
        """Before asserting that nothing happened, in a test that runs simulated or both ways.

        Simulated time gives each loop all its turns, however slow the machine is.
        """
        time.sleep(seconds)

    def wait_requests(self, operation, count):
        """Waits until the agent has made that many more requests of a kind."""
        wanted = self.metric("api_requests_total", operation=operation) + count
        self.wait(lambda: self.metric("api_requests_total", operation=operation) >= wanted)

    def polls(self, source="nvml"):
        return self.metric("polls_total", source=source)

    def wait_polls(self, count, source="nvml"):
        """Waits for that many polls which began after now."""
        wanted = self.polls(source) + count + 1

        def is_reached():
            time.sleep(0.08)  # Or the agent spends more on the metrics than on its polls.
            return self.polls(source) >= wanted

        self.wait(is_reached, f"{count} polls of {source}")

    def wait_blind(self, text=""):
        def is_blind():
            condition = self.condition("GPUMonitorBlind")
            return condition.get("status") == "True" and text in condition["message"]

        self.wait(is_blind, f"it is blind: {text}")

    def wait_seeing(self):
        """The Node keeps the condition of an earlier run, so the running agent is asked too."""
        self.wait(lambda: self.verdict("GPUMonitorBlind")[0] == "False" and self._sees(), "it sees")

    def _sees(self):
        sources = self.status()["sources"]
        del sources["kubelet"]  # It does not count for the condition.
        return all(source["state"] in ("watching", "held", "off") for source in sources.values())

    def children(self):
        """The pids of the agent's child processes."""

        def parent(stat):
            with suppress(OSError):
                return int(stat.read_text().rpartition(")")[2].split()[1])

        stats = Path("/proc").glob("[0-9]*/stat")
        return [int(stat.parent.name) for stat in stats if parent(stat) == self.agent.pid]

    def wait_isolated(self, reason="GPUCardBroken"):
        self.wait(lambda: self.verdict("NodeAnomaly") == ("True", reason), f"it is {reason}")

    def wait_in_service(self):
        self.wait(lambda: self.verdict("NodeAnomaly") == ("False", "NodeHealthy"), "it is healthy")

    def wait_healing(self, text, reason="InProgress"):
        def is_so():
            condition = self.condition("FaultHealing")
            return condition.get("reason") == reason and text in condition["message"]

        self.wait(is_so, f"healing is {reason}: {text}")

    def wait_failed(self, text):
        self.wait_healing(text, "Failed")

    def wait_healed(self):
        self.wait_healing("", "Success")
        assert not self.tainted

    def slots(self):
        leases = self.cluster.get(LEASES)["items"]
        return [lease for lease in leases if lease["spec"]["holderIdentity"] == self.name]

    def incidents(self, selector="!gpuwarden.io/observation"):
        """The specs of its records in the cluster, the oldest first."""
        records = self.cluster.get(INCIDENTS, labelSelector=selector)["items"]
        return [record["spec"] for record in records if record["spec"]["node"] == self.name]

    def observation(self):
        """The record of when it was degraded. Empty if it has none."""
        return next(iter(self.incidents("gpuwarden.io/observation")), {})

    def wait_incident(self, count=1, **fields):
        """Waits until it has that many records, and the last has these fields. Returns that."""

        def last():
            found = self.incidents()
            return len(found) == count and fields.items() <= found[-1].items() and found[-1]

        return self.wait(last, lambda: f"{count} incidents with {fields}: {self.incidents()}")

    @property
    def on_probation(self):
        return "gpuwarden/probation" in self.get()["metadata"]["labels"]

    def http(self, route):
        return urllib3.request("GET", f"http://127.0.0.1:{self.port}{route}", retries=False)

    def status(self):
        return self.http("/status").json()

    def metric(self, name, /, **labels):
        """The sum of the matching series. A name or a label that does not exist is an error."""
        series = self._series(name)
        if series and not any(labels.keys() <= sample.labels.keys() for sample in series):
            raise LookupError(f"{name} lacks one of the labels {list(labels)}")
        return sum(sample.value for sample in series if labels.items() <= sample.labels.items())

    def exports(self, name):
        return bool(self._series(name))

    def _series(self, name):
        names = {name, f"gpuwarden_{name}"}
        # Parsing the whole page costs more than the agent spends on making it.
        stem = re.sub(r"_(total|bucket|count|sum)$", "", name)
        lines = [line for line in self.http("/metrics").data.decode().split("\n") if stem in line]
        for family in text_string_to_metric_families("\n".join(lines)):
            endings = _SERIES_ENDINGS.get(family.type, [""])
            if names & {family.name + ending for ending in endings}:
                return [sample for sample in family.samples if sample.name in names]
        raise LookupError(f"the agent has no metric {name}")

    def resident_mib(self):
        return self.metric("process_resident_memory_bytes") / 2**20

    def saved(self):
        return json.loads(self.state_file.read_text()) if self.state_file.exists() else None

    def get(self):
        return self.cluster.get(self.path)

    def annotate(self, key, value=""):
        self.cluster.patch(self.path, {"metadata": {"annotations": {key: value}}})

    def clear(self):
        self.annotate("gpuwarden/clear")
        self.wait_in_service()

    @property
    def taints(self):
        return self.get()["spec"].get("taints", [])

    @property
    def tainted(self):
        return any(taint["key"] == KEY for taint in self.taints)

    def condition(self, name):
        if name != "Ready":
            _require_documented(name)
        return next(
            (c for c in self.get()["status"].get("conditions", ()) if c["type"] == name), {}
        )

    def verdict(self, name):
        condition = self.condition(name)
        return condition.get("status"), condition.get("reason")

    def events(self, reason=None):
        events = self.cluster.events_of(self.get())
        if reason is None:
            return events
        _require_documented(reason)
        return [event for event in events if event["reason"] == reason]
