"""The testbed's cluster, in memory. It has no scheduler, rights or admission."""

import gc
import io
import json
import os
from contextlib import redirect_stderr, redirect_stdout
from subprocess import CompletedProcess
from types import SimpleNamespace
from unittest import mock
from urllib.parse import urlencode

from agent import cli
from tests.simulation.api_server import Refusal, resource_of
from tests.simulation.scenario.controllers import run_controllers
from tests.simulation.scenario.world import NEEDS_REAL, Program, World
from tests.testbed.cluster import Cluster, Refused

_SIMULATED = {
    *("configmaps", "daemonsets", "events", "gpuincidents", "leases"),
    *("namespaces", "nodes", "resourceslices", "serviceaccounts"),
}


class SimulatedCluster(Cluster):
    def __init__(self, directory):
        super().__init__(directory)
        self.world = World()

    def _start(self):
        self._cleanup.enter_context(self.world)
        self.kubeconfig = self.write_kubeconfig(self.directory / "admin.kubeconfig")
        for name in ("default", "gpuwarden"):
            self.create("/api/v1/namespaces", {"metadata": {"name": name}})
        Program(self.world, "controllers", os.environ).start("main", lambda: run_controllers(self))

    def open(self, method, path, body=None, content_type="application/json", **query):
        if "token" in query or (method == "POST" and _needs_a_controller(path, body)):
            raise NotImplementedError(NEEDS_REAL)
        target = f"{path}?{urlencode(query)}" if query else path
        try:
            text = json.dumps(self.world.server.answer(method, target, body, content_type))
        except Refusal as refusal:
            raise Refused(refusal.status, refusal.reason) from None
        return SimpleNamespace(json=lambda: json.loads(text))

    def wait_cached(self, path, written):
        """It has no cache."""

    def follow(self, path, take, **query):
        server, resource = self.world.server, resource_of(path)

        def listen(write):
            if event := write.as_event(resource, query):
                take(event)

        for subject in self.get(path, **query)["items"]:
            take({"type": "ADDED", "object": subject})
        server.listeners.append(listen)

    def kubectl(self, *arguments):
        raise NotImplementedError(NEEDS_REAL)

    def helm(self, *arguments, **options):
        raise NotImplementedError(NEEDS_REAL)

    def token_of(self, pod, account="gpuwarden"):
        return "none"

    def run_gpuwarden(self, arguments, environ):
        if arguments[0] == "run":
            raise NotImplementedError(NEEDS_REAL)
        stdout, stderr = io.StringIO(), io.StringIO()
        command = ["gpuwarden", *arguments]
        with (
            mock.patch("sys.argv", command),
            mock.patch("agent.console.local_agent.HTTPConnection", self._connect_to_agent),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            program = Program(self.world, "gpuwarden", environ)
            code = program.run("main", cli.main)
            program.kill()
        gc.enable()  # A command may turn that off for what it takes to be its own process.
        return CompletedProcess(command, code, stdout.getvalue(), stderr.getvalue())

    def _connect_to_agent(self, host, port, timeout):
        def request(method, route):
            if port not in self.world.routes:
                raise ConnectionRefusedError("Connection refused")
            _, _, body = self.world.routes[port].answer(route, "", local=True)
            connection.getresponse = lambda: io.BytesIO(body)

        connection = SimpleNamespace(request=request, close=lambda: None)
        return connection


def _needs_a_controller(path, body):
    """Without one, a test that expects nothing to happen would pass for the wrong reason."""
    resource = resource_of(path)
    if resource == "pods":
        return "nodeName" not in body["spec"]
    return resource not in _SIMULATED
