"""A plugin as a source."""

from functools import partial
from pathlib import Path

from agent.config.checks import PluginSettings
from agent.sight import View, Vision
from agent.state.polls import Examined
from agent.warden import Warden
from detectors.finding import Kind
from detectors.plugin import plugin_variables, run_plugin
from detectors.program import Program, ProgramError
from detectors.sweep import Sweep


class PluginSource:
    def __init__(self, settings: PluginSettings, host_root: Path, warden: Warden) -> None:
        self.name = f"plugin/{settings.name}"
        self.interval = settings.interval
        self._check = settings.name
        variables = plugin_variables(host_root, warden.state.node)
        self._program = Program()
        self._run = partial(
            run_plugin, self._program, settings.command, settings.timeout, variables
        )
        self._warden = warden
        self._problem = ""

    def poll(self, regular: bool) -> View:
        sweep = Sweep()
        try:
            sweep.note(Kind.PLUGIN, self._check, self._run())
        except ProgramError as error:
            # Output with a time in it must not make a new problem of each run.
            if not self._problem.startswith(str(error).partition(":")[0]):
                self._problem = f"{str(error).rstrip('.')}."
            return View(Vision.BLIND, self._problem)
        self._problem = ""
        self._warden.take_poll(self.name, lambda state: Examined(sweep, state.baseline), regular)
        return View(Vision.WATCHING)

    def release(self) -> None:
        self._program.cancel()
