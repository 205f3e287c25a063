"""`gpuwarden check`: asks the agent on this machine, or else does its work once."""

import os
import socket
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import click
from click.core import ParameterSource

from agent.commands.check import report
from agent.commands.check.inspection import Inspection
from agent.commands.check.result import Result, Status, result_of
from agent.commands.node import load, readings
from agent.commands.slurm.health_check import HealthCheck
from agent.commands.slurm.stall import Stall
from agent.config.options import HostOptions
from agent.config.schema import Config
from agent.console import flags
from agent.monitoring.status import status_json
from agent.policy.fitness import Fitness
from agent.runtime.errors import UserError
from agent.runtime.version import VERSION
from agent.state.baseline import Baseline
from agent.state.model import State

_EXIT_CODES = {Fitness.OK: 0, Fitness.DEGRADED: 0, Fitness.OUT: 1, Fitness.UNKNOWN: 2}


@dataclass(frozen=True)
class Options(HostOptions):
    kmsg: Path
    load: bool
    force: bool
    slurm: bool
    node_name: str
    json: bool


def _name_in_slurm() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


@flags.command(
    Options,
    epilog="Run it as root. If an agent runs here, it asks that agent, unless you give --config or "
    "--load.\n\nExit code 0: fit for service, degraded included, 1: it should be out, 2: it "
    "cannot tell.",
)
@flags.no_node
@click.option("--load", is_flag=True, help="also test the idle GPUs and ports under load")
@click.option("--force", is_flag=True, help="allow --load while the agent's node is in service")
@click.option("--slurm", is_flag=True, help="drain or resume this node, as a HealthCheckProgram")
@click.option(
    "--node-name",
    default=_name_in_slurm,
    metavar="NAME",
    help="its name in Slurm (default: $SLURMD_NODENAME, else the short host name)",
)
@flags.json
@flags.kmsg
@flags.host_root
@flags.state_dir
@flags.listen
def main(options: Options, config: Config) -> int:
    """Judge this machine once, with every source and the agent's policy. It needs no cluster."""
    if options.slurm and options.load:
        raise UserError("Slurm ends a health check after 60 s, so --slurm cannot go with --load.")
    load.stop_with_the_terminal()
    agent = readings.status_if_running(options)
    if options.load:
        load.refuse_to_disturb(agent, is_long=True, force=options.force)
    slurm_did = None
    if options.slurm:
        health_check = HealthCheck(options.node_name, options.state_dir / "slurm", config.fleet)
        state, stall = health_check.begin(), Stall(health_check.folder)
        config = stall.judging_with(config)
        result, state = _judge(options, config, agent, state, health_check.folder)
        stall.note(state)
        slurm_did = health_check.finish(result, state)
    else:
        state = State(options.node_name, origin="check")
        if agent:
            state = replace(state, baseline=_what_the_agent_knows(options))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            result, _ = _judge(options, config, agent, state, Path(scratch))
    if options.json:
        report.show_as_json(result, slurm_did)
    else:
        report.show(result, slurm_did)
    return _EXIT_CODES[result.verdict.fitness]


def _judge(
    options: Options, config: Config, agent: Status | None, state: State, scratch: Path
) -> tuple[Result, State]:
    # Another version's /status may lack what the table shows.
    if agent and agent["version"] == VERSION and not _asks_for_more(options, agent):
        return result_of(agent, from_agent=True), state
    if why := readings.why_to_keep_off(agent):
        raise UserError(f"{why} Try again afterwards.")
    inspection = Inspection(config, options.host_root, options.kmsg, scratch, state, load.tell)
    try:
        inspection.look()
        test = inspection.test_under_load() if options.load else None
    finally:
        inspection.stop()
    state = inspection.store.get()
    status = status_json(state, inspection.telemetry, options.kmsg)
    result = result_of(status, False, inspection.doubts(), test)
    is_soft = not any(cause.hard for fault in state.faults for cause in fault.causes)
    return replace(result, is_soft=is_soft, has_lasted=inspection.has_lasted()), state


def _asks_for_more(options: Options, agent: Status) -> bool:
    """The agent's own settings reach a command in its pod through the environment."""
    source_of = click.get_current_context().get_parameter_source
    has_own_config = source_of("config") is ParameterSource.COMMANDLINE
    has_own_log = source_of("kmsg") is ParameterSource.COMMANDLINE
    is_other_log = has_own_log and str(options.kmsg.absolute()) != agent["kernel_log"]["path"]
    return options.load or has_own_config or is_other_log


def _what_the_agent_knows(options: Options) -> Baseline:
    """So that a link or a port which has gone is missed here too."""
    saved = readings.saved_state(options)
    return saved.baseline if saved else Baseline()
