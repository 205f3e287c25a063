"""`gpuwarden pause`: holds back whatever is disruptive, on some nodes or on all."""

import sys
from argparse import Namespace
from contextlib import suppress

from agent.cluster.api import Api, ApiError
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
            _check_for_agents(api, namespace, is_named=bool(options.namespace))
        paths[f"the fleet in {namespace}"] = f"/api/v1/namespaces/{namespace}"
    for name, path in paths.items():
        with remote.trying_to(f"annotate {name}", api):
            remote.annotate(api, path, PAUSE, None if options.end else "")
        if not options.json:
            say(f"Ended the pause of {name}." if options.end else f"Paused {name}.")
    if options.json:
        show_json({"paused": not options.end, "fleet": options.fleet, "nodes": names})
    return 0


def _agents_namespaces(api: Api) -> list[str]:
    return sorted({pod["metadata"]["namespace"] for pod in remote.agent_pods(api)})


def _check_for_agents(api: Api, namespace: str, is_named: bool) -> None:
    """A pause that no agent reads would look like one that holds."""
    if is_named:
        # Only a warning, since fleet.namespace need not be where the agents run.
        with suppress(ApiError):
            if (found := _agents_namespaces(api)) and namespace not in found:
                print(
                    f"gpuwarden: No agent runs in {namespace}, so this holds only if that is their "
                    f"fleet.namespace. They run in: {', '.join(found)}.",
                    file=sys.stderr,
                )
        return
    with remote.trying_to("find the agents", api):
        found = _agents_namespaces(api)
    if found and found != [namespace]:
        raise UserError(
            f"Agents run in: {', '.join(found)}. Name the fleet's namespace with --namespace."
        )
