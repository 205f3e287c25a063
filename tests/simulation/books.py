"""The GPU time that the simulation knows to be lost, for the report to be held against.

Once a second it counts each node's GPUs that could not serve. An agent dates a change by when it
learns of it, so the seconds around each change, and those of which it cannot know, count both ways.
"""

from collections import defaultdict

from agent.features.incidents.account import Charge, NodeNow, account_of
from agent.features.incidents.records import HEARTBEAT_SECONDS, is_observation, spec_of
from tests.simulation import nodes
from tests.simulation.clock import EPOCH
from tests.simulation.faults import GPUS

# For a write to land, and for the whole seconds of a record's times.
_SECONDS_TO_LAND = 6
# The longest back-off after an outage.
_SECONDS_TO_RETRY = 32
# How old the time in the state file can be.
_SECONDS_UNSAVED = 62


def _service_of(node):
    return nodes.is_out(node), nodes.MAINTENANCE in nodes.annotations(node)


class Books:
    def __init__(self, fleet):
        self._fleet = fleet
        # By node and second: how many GPUs were out, and whether that is in doubt.
        self._out, self._doubted = defaultdict(dict), defaultdict(set)
        self._warned, self._running = defaultdict(set), {}
        self._unrecorded_crashes = set()
        self._agent_seen_at = defaultdict(float)
        fleet.server.listeners.append(self._on_write)
        fleet.every(0.5, self._count)

    def note_crash(self, host):
        self._unrecorded_crashes.add(host.name)
        self.doubt(host.name, _SECONDS_UNSAVED, _SECONDS_TO_LAND)

    def doubt(self, name, before, after):
        now = int(self._fleet.scheduler.now)
        self._doubted[name].update(range(now - int(before), now + int(after) + 1))

    def _on_write(self, write):
        if write.resource == "events" and write.after:
            if "proposed to be evicted" in write.after["message"]:
                node = write.after["source"]["host"]
                self._warned[node].add(write.after["involvedObject"]["name"])
        elif write.resource == "gpuincidents" and write.after:
            self._unrecorded_crashes.discard(write.after["spec"]["node"])
        elif write.resource == "nodes" and write.before:
            name = write.before["metadata"]["name"]
            if write.after is None:
                is_gone = self._fleet.hosts[name].is_destroyed
                # An agent that is dead cannot know when its Node went.
                dead_for = self._fleet.scheduler.now - self._agent_seen_at[name]
                self.doubt(name, HEARTBEAT_SECONDS if is_gone else dead_for + _SECONDS_UNSAVED, 0)
            elif not nodes.is_out(write.after):
                self._warned[name].clear()
            if write.after and _service_of(write.before) != _service_of(write.after):
                self.doubt(name, _SECONDS_TO_LAND, _SECONDS_TO_LAND)

    def _count(self):
        fleet, second = self._fleet, int(self._fleet.scheduler.now)
        for name, host in fleet.hosts.items():
            count, last = self._gpus_out(host), self._out[name].get(second - 1, 0)
            self._out[name][second] = count
            if host.agent.is_alive:
                self._agent_seen_at[name] = fleet.scheduler.now
            if count != last:
                self.doubt(name, _SECONDS_TO_LAND, _SECONDS_TO_LAND)
            if self._is_unsure_of_pods(host):
                # It learns which GPUs have pods when it next asks the kubelet.
                self.doubt(name, _SECONDS_TO_LAND, fleet.config.kubelet.interval + _SECONDS_TO_LAND)
            if host.is_destroyed and fleet.node(name):
                # Its Node may pass to the next machine, whose agent cannot vouch for that time.
                self.doubt(name, HEARTBEAT_SECONDS, _SECONDS_TO_LAND)
            if not (count or host.agent.is_alive) and fleet.invariants.story_of(name).grounds:
                # A broken machine that went down before its taint landed did not serve either.
                self.doubt(name, 1, _SECONDS_TO_LAND)
            if name in self._unrecorded_crashes and not host.has_crashed:
                # Only an agent that lives to record the crash can say when the node was back.
                self.doubt(name, 1, _SECONDS_TO_LAND)
            if host.is_unsure or (host.agent.is_alive and (host.is_cut_off or fleet.loss)):
                self.doubt(name, _SECONDS_TO_LAND, _SECONDS_TO_RETRY)

    def _is_unsure_of_pods(self, host):
        running = set(self._fleet.kubelets.running[host.name].values())
        has_changed = running != self._running.get(host.name)
        self._running[host.name] = running
        is_away = host.kubelet_is_down or not (host.agent.is_alive or host.has_crashed)
        # A pod that has been warned may yet be spared, as when a maintenance ends.
        pods = self._fleet.kubelets.running[host.name]
        others = {pod for pci, pod in pods.items() if pci != host.faulty_gpu}
        node = self._fleet.node(host.name)
        is_warned = others & self._warned[host.name] and node and nodes.is_tainted(node)
        may_stay = is_warned and nodes.MAINTENANCE not in nodes.annotations(node)
        return self._fleet.config.may_spare_gpus and (has_changed or is_away or may_stay)

    def _gpus_out(self, host):
        node, kubelets = self._fleet.node(host.name), self._fleet.kubelets
        if host.has_crashed:
            return len(GPUS)
        if not node or not nodes.is_out(node):
            return 0
        if not nodes.is_tainted(node):
            return len(kubelets.fenced_gpus(host.name))
        if not self._fleet.config.may_spare_gpus:
            return len(GPUS)
        serving = set(kubelets.running[host.name].values()) - self._warned[host.name]
        return len(GPUS) - len(serving)

    def differences(self):
        """At the end, when every record is closed."""
        now, charged = self._fleet.server.now(), defaultdict(lambda: defaultdict(float))
        present = {name: NodeNow() for name in self._fleet.hosts}
        for record in self._fleet.server.objects["gpuincidents"].values():
            if not is_observation(record):
                spec = spec_of(record)
                for span in account_of(spec, present, now).spans:
                    for second in range(int(span.start - EPOCH), int(span.end - EPOCH)):
                        charged[spec.node][second] += span.gpus * (span.charge is not Charge.UNSEEN)
        for name, out in self._out.items():
            for second in sorted((out.keys() | charged[name].keys()) - self._doubted[name]):
                if charged[name][second] != out.get(second, 0):
                    truth = f"{out.get(second, 0)} GPUs were out at {second} s"
                    yield name, f"{truth}, and the report charges {charged[name][second]:g}"
                    break

    def share_checked(self):
        """Of the lost GPU time, how much was in no doubt."""
        lost = [
            (n, s in self._doubted[name]) for name, o in self._out.items() for s, n in o.items()
        ]
        return sum(n for n, doubted in lost if not doubted), sum(n for n, _ in lost)
