"""Stops a start that cannot work, so that it fails now and not when a GPU does."""

import logging

from agent.cluster.api import Api, ApiError, Json
from agent.cluster.trouble import RBAC_CURE, explain, unknown_node
from agent.config.schema import Config, Mode
from agent.errors import UserError

log = logging.getLogger(__name__)

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


def check_cluster(api: Api, node_name: str, config: Config) -> Json | None:
    """Returns the Node, or None if the API server is away: that is no reason to stop reading."""
    try:
        node = api.call("get_node", "GET", f"/api/v1/nodes/{node_name}")
    except ApiError as error:
        if error.status == 404:
            raise UserError(unknown_node(node_name, api.host)) from None
        if error.status in (400, 401, 403):
            raise UserError(explain(error, f"read Node {node_name}", api.host)) from None
        return None
    # Asking is a POST, and mode observe promises to send none.
    if config.mode is not Mode.OBSERVE:
        _check_rights(api, node_name, config)
        _check_selector(api, node_name, config.fleet.selector)
    return node


def _check_selector(api: Api, node_name: str, selector: str) -> None:
    query = {"labelSelector": selector, "fieldSelector": f"metadata.name={node_name}"}
    try:
        if not api.call("list_node", "GET", "/api/v1/nodes", query=query)["items"]:
            log.warning(
                "This Node does not match fleet.selector, so the fleet is counted too small."
            )
    except ApiError as error:
        if error.status == 400:
            raise UserError(f"Bad value for fleet.selector: {error}.") from None


def _check_rights(api: Api, node_name: str, config: Config) -> None:
    def denied(*rights: str, **scope: str) -> str:
        return ", ".join(right for right in rights if not _may(api, right, scope))

    if lacking := denied(
        "list nodes", "watch nodes", "patch nodes", "patch nodes/status", name=node_name
    ):
        raise UserError(f"These credentials are forbidden to: {lacking}. {RBAC_CURE}")
    if config.mode is Mode.HEAL:
        needed = ["list pods", "create events", "get namespaces"]
        needed += ["create pods/eviction"] * config.drain.evict + [
            "delete pods"
        ] * config.drain.force
        leases = (f"{verb} leases" for verb in ("list", "create", "update", "delete"))
        in_fleet = {"group": "coordination.k8s.io", "namespace": config.fleet.namespace}
        if lacking := denied(*leases, **in_fleet):
            raise UserError(
                f"Mode heal needs the right to: {lacking}, in the namespace "
                f"{config.fleet.namespace}. Check fleet.namespace, and the Role in "
                "manifests/rbac.yaml."
            )
        if lacking := denied(*needed):
            raise UserError(
                f"Mode heal needs the right to: {lacking}. Apply manifests/rbac-heal.yaml too, "
                "and see its comments."
            )
    optional = ["patch pods"] if config.drain.annotate_pods else []
    if lacking := denied("create events", "patch events", "list pods", *optional):
        log.warning(
            "These credentials are forbidden to: %s. The node will be isolated, but Events or "
            "notices to pods will be missing. Add the rights to the ClusterRole.",
            lacking,
        )


def _may(api: Api, right: str, scope: dict[str, str]) -> bool:
    verb, _, target = right.partition(" ")
    resource, _, subresource = target.partition("/")
    attributes = {"verb": verb, "resource": resource, "subresource": subresource, **scope}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    }
    try:
        return bool(api.call("review_access", "POST", _REVIEWS, review)["status"]["allowed"])
    except ApiError:
        return True  # Not known. The request itself will tell.
