"""`gpuwarden pause`: holds back whatever is disruptive, on some nodes or on all."""

from argparse import Namespace

from agent.cluster.api import Api
from agent.cluster.marks import PAUSE
from agent.commands import remote
from agent.commands.terminal import say, show_json
from agent.config.schema import Config
from agent.errors import UserError


def main(options: Namespace, config: Config) -> int:
    if bool(options.nodes) == options.fleet:
        raise UserError("Name the nodes, or else give --fleet. See 'gpuwarden pause --help'.")
    api = remote.connect(options)
    names = [remote.read_node(api, name)["metadata"]["name"] for name in options.nodes]
    paths = {name: f"{remote.NODES}/{name}" for name in names}
    if options.fleet:
        namespace = remote.fleet_namespace(options, config)
        if not options.end:
            _refuse_a_namespace_without_agents(api, namespace, options)
        paths[f"the fleet in {namespace}"] = f"/api/v1/namespaces/{namespace}"
    for name, path in paths.items():
        with remote.trying_to(f"annotate {name}", api):
            remote.annotate(api, path, PAUSE, None if options.end else "")
        if not options.json:
            say(f"Ended the pause of {name}." if options.end else f"Paused {name}.")
    if options.json:
        show_json({"paused": not options.end, "fleet": options.fleet, "nodes": names})
    return 0


def _refuse_a_namespace_without_agents(api: Api, namespace: str, options: Namespace) -> None:
    """A pause that no agent reads would look like one that holds."""
    if options.namespace:
        return
    with remote.trying_to("find the agents", api):
        found = sorted({pod["metadata"]["namespace"] for pod in remote.agent_pods(api)})
    if found and found != [namespace]:
        raise UserError(
            f"Agents run in: {', '.join(found)}. Name the fleet's namespace with --namespace."
        )
