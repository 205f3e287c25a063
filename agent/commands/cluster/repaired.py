"""`gpuwarden repaired`: asks the agents to validate nodes that a person has repaired."""

import click

from agent.config.schema import Config
from agent.console import flags, steering
from agent.console.node_report import report_of
from agent.console.steering import is_taken, steer, time_of_order
from agent.kube.api.client import Json
from agent.kube.node.marks import REPAIRED
from agent.policy.terms import Reason
from agent.runtime.errors import UserError


@flags.command(
    steering.Options,
    epilog="Each agent tests its node, and returns it to service if it "
    f"passes.\n\n{steering.EXIT_CODES}",
)
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...")
@steering.wait
@flags.json
@flags.kubeconfig
@flags.context
def main(options: steering.Options, config: Config) -> int:
    """Tell the agents that you have repaired these nodes."""

    def refuse_maintenance(node: Json) -> None:
        report = report_of(node, config)
        if report.reason == Reason.MAINTENANCE and report.maintenance is not None:
            raise UserError(
                f"{report.node} has no fault. It is isolated for maintenance. "
                f"To end the maintenance: gpuwarden maintenance {report.node} --end"
            )

    return steer(options, config, (REPAIRED, time_of_order), is_taken(REPAIRED), refuse_maintenance)
