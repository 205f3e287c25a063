"""Requests to the API server that the operator's commands share."""

import os
import re
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from agent.config.schema import Config, Mode
from agent.config.values import DNS_NAME
from agent.kube.api.client import MERGE_PATCH, Api, Json
from agent.kube.api.client_library import list_kube_config_contexts
from agent.kube.api.errors import ApiError, NotFound
from agent.kube.api.node_fields import name_of
from agent.kube.api.trouble import explain
from agent.kube.workloads.pod_view import PodView
from agent.kube.workloads.pods import AGENTS, pods_on
from agent.runtime.errors import UserError
from detectors.host import attribute

_NEEDED_KEYS = (
    ("incidents", "publish"),
    ("incidents", "keep"),
    ("fleet", "max_repairs"),
    ("fleet", "selector"),
)
NODES = "/api/v1/nodes"
_POD_NAMESPACE = "/var/run/secrets/kubernetes.io/serviceaccount/namespace"
_PAGE = 500


@dataclass(frozen=True, kw_only=True)
class ClusterOptions:
    """Which cluster, and which namespace. Not every command takes the last two flags."""

    kubeconfig: Path | None
    context: str | None = None
    namespace: str | None = None


def connect(options: ClusterOptions) -> Api:
    return Api(_kubeconfig(options), context=options.context, shares_strings=True)


def own_namespace(options: ClusterOptions) -> str:
    """As kubectl chooses it. Call it after `connect`, which reports a bad kubeconfig."""
    if options.namespace:
        return checked(options.namespace, "namespace")
    if not (file := _kubeconfig(options)):
        return attribute(_POD_NAMESPACE) or "default"
    contexts, current = list_kube_config_contexts(str(file))  # type: ignore[no-untyped-call]
    chosen = next((context for context in contexts if context["name"] == options.context), current)
    return checked(chosen["context"].get("namespace") or "default", "namespace")


def _kubeconfig(options: ClusterOptions) -> Path | None:
    """Looks for credentials in kubectl's order, so the pod's ServiceAccount comes last."""
    at_home = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 - Path raises with no home.
    file = options.kubeconfig or os.environ.get("KUBECONFIG") or (at_home.exists() and at_home)
    return Path(file) if file else None


@contextmanager
def trying_to(doing: str, api: Api) -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        cure = "Use an operator's credentials. The agent's ServiceAccount may not do this."
        raise UserError(explain(error, doing, api.host, cure)) from None


def checked(name: str, kind: str) -> str:
    if not re.fullmatch(DNS_NAME, name):
        raise UserError(f"'{name}' cannot be the name of a {kind}.")
    return name


def fleet_namespace(options: ClusterOptions, config: Config) -> str:
    return checked(options.namespace or config.fleet.namespace, "namespace")


def read_node(api: Api, name: str) -> Json:
    path = f"{NODES}/{checked(name.removeprefix('node/'), 'Node')}"
    with trying_to(f"read Node {name}", api):
        try:
            return api.call("get_node", "GET", path)
        except NotFound:
            pass
    raise UserError(f"There is no Node named '{name}' at {api.host}. See 'gpuwarden fleet'.")


def annotate(
    api: Api, path: str, key: str, value: str | None, others: Mapping[str, str | None] | None = None
) -> Json:
    body = {"metadata": {"annotations": {key: value, **(others or {})}}}
    return api.call("annotate", "PATCH", path, body, MERGE_PATCH)


def listed(api: Api, path: str, **selectors: str) -> Iterator[Json]:
    """Lists a page at a time, since a large fleet's Nodes are hundreds of megabytes once parsed."""
    query = {**selectors, "limit": str(_PAGE)}
    page = api.call("list", "GET", path, query=query)
    with ThreadPoolExecutor(1) as ahead:
        while more := page["metadata"].get("continue"):
            # The server makes the next page while the caller works through this one.
            following = ahead.submit(
                api.call, "list", "GET", path, query=query | {"continue": more}
            )
            yield from page["items"]
            page = following.result()
    yield from page["items"]


def agent_pods(api: Api, **selectors: str) -> list[PodView]:
    pods = map(PodView.from_json, listed(api, "/api/v1/pods", labelSelector=AGENTS, **selectors))
    return [pod for pod in pods if not pod.has_ended]


def is_empty(api: Api, node: Json) -> bool:
    """Whether the node is drained. In mode isolate the agent does not keep track of that."""
    with suppress(ApiError):
        return not any(pod.is_workload for pod in pods_on(api, name_of(node)))
    return False


def only_observes(api: Api, node_name: str) -> bool:
    """Reads the agent's ConfigMap, since the Node may still show what an earlier mode wrote."""
    with suppress(ApiError):
        pods = agent_pods(api, fieldSelector=f"spec.nodeName={node_name}")
        return {_config_of(api, pod, {}).mode for pod in pods} == {Mode.OBSERVE}
    return False


@dataclass(frozen=True, slots=True)
class Agent:
    pod: PodView
    config: Config

    @property
    def is_ready(self) -> bool:
        return self.pod.condition("Ready").status == "True"


def agents(api: Api, **selectors: str) -> list[Agent]:
    """Empty if their pods or their ConfigMaps may not be read."""
    configs: dict[str, Config] = {}
    with suppress(ApiError):
        return [Agent(pod, _config_of(api, pod, configs)) for pod in agent_pods(api, **selectors)]
    return []


def observed_nodes(api: Api, **selectors: str) -> dict[str, bool]:
    """Those whose agent runs in mode observe, each with whether it would publish an incident."""
    found: dict[str, bool] = {}
    for agent in agents(api, **selectors):
        if agent.is_ready and agent.config.mode is Mode.OBSERVE:
            node = agent.pod.node_name
            found[node] = agent.config.publishes or found.get(node, False)
    return found


def repairs_allowed(api: Api, node_name: str) -> int | None:
    """What fleet.max_repairs comes to for that node's agent. None if that cannot be read."""
    with suppress(ApiError):
        for pod in agent_pods(api, fieldSelector=f"spec.nodeName={node_name}"):
            config = _config_of(api, pod, {})
            if config.mode is Mode.OBSERVE:
                continue  # It may be a second release's.
            fleet = config.fleet
            names = set()
            for selector in fleet.selectors:
                for node in listed(api, NODES, labelSelector=selector):
                    names.add(name_of(node))
            return fleet.repairs_allowed(len(names))
    return None


def _config_of(api: Api, pod: PodView, known: dict[str, Config]) -> Config:
    """Only the few keys that commands need: a later release may have keys that this one lacks."""
    with suppress(LookupError, TypeError, ValueError, AttributeError, yaml.YAMLError):
        path = f"/api/v1/namespaces/{pod.namespace}/configmaps/{pod.config_maps['config']}"
        if path not in known:
            keys = yaml.safe_load(api.call("get_config", "GET", path)["data"]["config.yaml"])
            wanted = {"mode": keys["mode"]}
            for section, key in _NEEDED_KEYS:
                value = keys.get(f"{section}.{key}", keys.get(section, {}).get(key))
                if value is not None:
                    wanted.setdefault(section, {})[key] = value
            known[path] = Config.model_validate(wanted)
        return known[path]
    return Config()
