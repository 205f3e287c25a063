"""Simulated time for a whole test, and simulated processes, each with its own environment.

Time passes only while the test sleeps or waits, and then as fast as the tasks can run. Child
processes are real. A probe answers in no time, and any other child takes as long as it really does.
"""

import logging
import os
import selectors
import subprocess
import threading
import time
from contextlib import ExitStack
from random import Random
from types import SimpleNamespace
from unittest import mock

import greenlet

from agent.kube.api.client import Api
from tests.simulation.api_server import ApiServer
from tests.simulation.network import Link
from tests.simulation.scheduler import Process, Scheduler

NEEDS_REAL = "The simulation lacks this. Mark the test with pytest.mark.real."
_REAL_TIME = SimpleNamespace(time=time.time, monotonic=time.monotonic, sleep=time.sleep)
_LOOK_AT_LOG_SECONDS = 0.02


class Program(Process):
    """As in a container, its children die with it."""

    def __init__(self, world, name, environ):
        super().__init__(world.scheduler, name)
        self.environ, self.children, self.log = environ, [], []
        world.programs.append(self)

    def resume(self, task):
        outside, os.environ = os.environ, self.environ
        try:
            super().resume(task)
        finally:
            os.environ = outside  # noqa: B003

    def kill(self):
        super().kill()
        for child in self.children:
            if child.returncode is None:
                os.killpg(child.pid, 9)
                child.wait()

    def run(self, name, work):
        """From the test: runs that as a task, and returns its result."""
        results = []
        self.start(name, lambda: results.append(work()))
        while not results:
            time.sleep(0.01)
        return results[0]


class World:
    def __init__(self):
        self.scheduler = Scheduler(Random(0), share_late=0)
        self.server = ApiServer(self._time)
        self.programs = []
        # By port, the routes of each agent that is running.
        self.routes = {}
        # Records count whole seconds, so where in a second a test begins could change its result.
        self._began_at = int(_REAL_TIME.time()), _REAL_TIME.monotonic()
        self._patches = ExitStack()

    def __enter__(self):
        replacements = {
            "time.time": self._time,
            "time.monotonic": self._monotonic,
            "time.sleep": self._sleep,
            "subprocess.time": _REAL_TIME,
            "grpc._cython.cygrpc.time": _REAL_TIME,
            "subprocess.Popen": self._popen_class(),
            "detectors.program.selectors": SimpleNamespace(
                DefaultSelector=_TimedSelector, EVENT_READ=selectors.EVENT_READ
            ),
            "detectors.kernel.streams._File.wait": _wait_for_lines,
            # The stand-in libraries read the real clock.
            "tests.testbed.scripted.Rising.__init__": _refuse,
            "agent.machine.examiner.threading": SimpleNamespace(Thread=self._thread),
        }
        for target, replacement in replacements.items():
            self._patches.enter_context(mock.patch(target, replacement))
        link = Link(self.server, self.scheduler)
        self._patches.enter_context(mock.patch.object(Api, "_new_link", lambda _: link))
        self._capture_log()
        return self

    def __exit__(self, *_):
        with self._patches:
            for program in self.programs:
                program.kill()
            # Unwinds every task, which frees its stack.
            self.scheduler.run(lambda: False, lambda: None)

    @property
    def running(self):
        """The program whose turn it is, or None if it is the test's."""
        if greenlet.getcurrent() is self.scheduler.main:
            return None
        return self.scheduler.current.process

    def _time(self):
        return self._began_at[0] + self.scheduler.now

    def _monotonic(self):
        return self._began_at[1] + self.scheduler.now

    def _sleep(self, seconds):
        if threading.current_thread() is not threading.main_thread():
            _REAL_TIME.sleep(seconds)
        elif self.running:
            self.scheduler.sleep(seconds)
        else:
            self.scheduler.run_for(seconds)

    def _popen_class(self):
        world = self

        class Popen(subprocess.Popen):
            def __init__(self, command, **options):
                program = world.running
                if program:
                    program.check_alive()
                    options = {"env": program.environ, "start_new_session": True} | options
                super().__init__(command, **options)
                if program:
                    program.children.append(self)

        return Popen

    def _thread(self, target, name, daemon):
        program, ended = self.running, []

        def work():
            target()
            ended.append(True)

        return SimpleNamespace(start=lambda: program.start(name, work), is_alive=lambda: not ended)

    def _capture_log(self):
        world = self

        class ToProgram(logging.Handler):
            def emit(self, record):
                if world.running:
                    moment = f"{world.scheduler.now:.3f}"
                    world.running.log.append(f"{moment} {record.levelname} {self.format(record)}")

        log = logging.getLogger("agent")
        patch = mock.patch.multiple(log, handlers=[ToProgram()], propagate=False)
        self._patches.enter_context(patch)
        self._patches.callback(log.setLevel, log.level)
        log.setLevel(logging.INFO)


class _TimedSelector(selectors.DefaultSelector):
    """The other tasks get the time that was spent on waiting for a child."""

    def select(self, timeout):
        began = _REAL_TIME.monotonic()
        ready = super().select(timeout)
        time.sleep(min(_REAL_TIME.monotonic() - began, timeout))
        return ready


def _refuse(*_, **__):
    raise NotImplementedError(NEEDS_REAL)


def _wait_for_lines(stream):
    while not stream._rewritten():
        if os.fstat(stream._descriptor).st_size > stream._bytes_read:
            return True
        if stream._replaced():
            return False
        time.sleep(_LOOK_AT_LOG_SECONDS)
    return False
