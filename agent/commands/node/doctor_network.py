"""The check of `doctor` on who may reach the agent's port."""

import os

from agent.config.schema import Config
from agent.console.checklist import OK, WARN, ChecklistRow
from agent.kube.api.client import Api, Json
from agent.kube.api.errors import ApiError
from agent.kube.workloads.pods import INSTANCE

_NAME = "app.kubernetes.io/name"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_LEAK = "Any pod can read the names of the pods that hold GPUs from /metrics."


def port_check(api: Api, config: Config) -> ChecklistRow:
    namespace = os.environ.get("POD_NAMESPACE") or config.fleet.namespace
    path = f"/apis/networking.k8s.io/v1/namespaces/{namespace}/networkpolicies"
    try:
        policies = api.call("list_network_policies", "GET", path)["items"]
    except ApiError as error:
        problem = (
            f"Cannot list the NetworkPolicies in {namespace}, so the port may be open: {error}"
        )
        return ChecklistRow("port", WARN, problem, "Install the rights that come with the chart.")
    return judge_policies(policies, os.environ.get("POD_INSTANCE") or "gpuwarden")


def judge_policies(policies: list[Json], instance: str) -> ChecklistRow:
    """`instance` names this release, since another one may share its namespace."""
    guards = [policy for policy in policies if _guards_the_agents(policy["spec"], instance)]
    if not guards:
        problem = f"No NetworkPolicy guards the agent's port. {_LEAK}"
        return ChecklistRow("port", WARN, problem, "Set networkPolicy.enabled in the chart.")
    admitted: list[str] = []
    for policy in guards:
        for rule in policy["spec"].get("ingress", ()):
            if not rule.get("from") or {"namespaceSelector": {}} in rule["from"]:
                problem = f"The NetworkPolicy {policy['metadata']['name']} admits everyone. {_LEAK}"
                return ChecklistRow("port", WARN, problem, "Narrow it to Prometheus's namespace.")
            for peer in rule["from"]:
                admitted += _describe(peer, policy["metadata"]["namespace"])
    others = ", ".join(dict.fromkeys(admitted)) or "nobody else"
    message = (
        f"A NetworkPolicy admits only this node and: {others}."
        " It holds if your network plugin enforces it. If Prometheus runs in another namespace,"
        " add that to the chart's networkPolicy.extraNamespaces."
    )
    return ChecklistRow("port", OK, message)


def _guards_the_agents(spec: Json, instance: str) -> bool:
    selector = spec.get("podSelector", {})
    labels = selector.get("matchLabels", {})
    return (
        "Ingress" in spec["policyTypes"]
        and not selector.get("matchExpressions")
        and labels.items() <= {_NAME: "gpuwarden", INSTANCE: instance}.items()
    )


def _describe(peer: Json, own_namespace: str) -> list[str]:
    if "ipBlock" in peer:
        return [peer["ipBlock"]["cidr"]]
    if "namespaceSelector" not in peer:
        return [own_namespace]
    selector = peer["namespaceSelector"]
    if name := selector.get("matchLabels", {}).get(_NAMESPACE_NAME):
        return [name]
    for expression in selector.get("matchExpressions", ()):
        if (expression["key"], expression["operator"]) == (_NAMESPACE_NAME, "In"):
            return list(expression["values"])
    return ["pods chosen by their labels or their namespace's"]
