"""`gpuwarden clear`: returns nodes to service without testing them."""

import click

from agent.config.schema import Config
from agent.console import flags, steering
from agent.console.steering import is_taken, steer, time_of_order
from agent.kube.node.marks import CLEAR


@flags.command(
    steering.Options,
    epilog="The agent forgets the faults and repair attempts, and accepts the GPUs as they are "
    f"now. On a node that is in service, it ends the probation.\n\n{steering.EXIT_CODES}",
)
@click.argument("nodes", nargs=-1, required=True, metavar="NODE...")
@steering.wait
@flags.json
@flags.kubeconfig
@flags.context
def main(options: steering.Options, config: Config) -> int:
    """Return nodes to service without a test, as after a false alarm."""
    return steer(options, config, (CLEAR, time_of_order), is_taken(CLEAR))
