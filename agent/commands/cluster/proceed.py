"""`gpuwarden proceed`: lets healing continue after a breaker has stopped it."""

from dataclasses import dataclass

import click

from agent.config.schema import Config
from agent.console import flags, remote, steering
from agent.console.steering import is_taken, steer, time_of_order
from agent.console.terminal import say, show_json
from agent.kube.api.client import Api, Json
from agent.kube.api.node_fields import labels_of
from agent.kube.fleet.breakers import CLIQUE
from agent.kube.fleet.streaks import FailureStreaks
from agent.kube.node.marks import PROCEED, summary_of
from agent.runtime.errors import UserError
from agent.state.healing import Step
from agent.state.orders import ONLY_THE_CLIQUE


@dataclass(frozen=True)
class Options(steering.Options):
    fleet: bool


@flags.command(
    Options,
    epilog="A breaker trips when several nodes seem to share a cause. Try your fix on one node "
    f"first.\n\n{steering.EXIT_CODES}",
)
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@click.option("--fleet", is_flag=True, help="reset every breaker")
@steering.wait
@flags.json
@flags.namespace()
@flags.kubeconfig
@flags.context
def main(options: Options, config: Config) -> int:
    """Let drains and repairs continue after a breaker has stopped them."""
    if bool(options.nodes) == options.fleet:
        raise UserError("Give either node names or --fleet. See 'gpuwarden proceed --help'.")
    if options.nodes:
        order = PROCEED, time_of_order
        return steer(options, config, order, is_taken(PROCEED), _refuse_unless_waiting)
    api, namespace = remote.connect(options), remote.fleet_namespace(options, config)
    with remote.trying_to("reset the breakers", api):
        causes = FailureStreaks(api, namespace).reset()
        nodes = _in_tripped_cliques(api)
        value = f"{ONLY_THE_CLIQUE} {time_of_order(api)}"
        for name in nodes:
            remote.annotate(api, f"{remote.NODES}/{name}", PROCEED, value)
    if options.json:
        show_json({"causes": causes, "nodes": nodes})
        return 0
    for cause in causes:
        say(f"Reset the breaker for {cause}. The waiting nodes continue within a minute.")
    if causes:
        say("If a node's repair has failed, reboot it or run: gpuwarden repaired NODE")
    if names := ", ".join(nodes):
        say(f"These nodes continue although half of their NVLink clique is out: {names}.")
    if not (causes or nodes):
        say(f"No breaker has tripped in {namespace}. If the agents use another namespace, give -n.")
    return 0


def _refuse_unless_waiting(node: Json) -> None:
    summary = summary_of(node)
    if summary and not summary.heeds_breakers:
        name = summary.node
        if summary.healing and summary.healing.step is Step.FAILED:
            cure = f"Fix the cause. Then reboot it, or run: gpuwarden repaired {name}"
            raise UserError(f"{name} is not waiting for a breaker: its repair has failed. {cure}")
        raise UserError(f"{name} is not waiting for a breaker. See 'gpuwarden status {name}'.")


def _in_tripped_cliques(api: Api) -> list[str]:
    """Includes the nodes still queued for a slot, since each would trip the breaker again."""
    waiting, tripped = {}, set()
    for node in remote.listed(api, remote.NODES, labelSelector=CLIQUE):
        if (summary := summary_of(node)) and summary.healing and summary.heeds_breakers:
            waiting[summary.node] = labels_of(node)[CLIQUE]
            if summary.healing.breaker:
                tripped.add(summary.healing.breaker.clique)
    return [name for name, clique in waiting.items() if clique and clique in tripped]
