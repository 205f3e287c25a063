"""The DeviceTaintRules that keep new pods off a node's DRA devices."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from agent.kube.api.client import Api, Json
from agent.kube.api.errors import NotFound
from agent.kube.api.labels import NODE_LABEL, node_label
from agent.kube.workloads.devices import (
    DRIVER,
    GROUP,
    SLICES,
    Device,
    devices_on,
    slices_query,
    versions_served,
)

RULES = "devicetaintrules"
_TAINT = {"key": "gpuwarden/fault", "value": "true", "effect": "NoSchedule"}


class DeviceApi:
    """With no node, it sees the rules of all the agents."""

    def __init__(self, api: Api, node: str = "") -> None:
        self._api = api
        self._node = node
        self._versions: dict[str, str] = {}
        self._selectors = {
            RULES: {"labelSelector": f"{NODE_LABEL}={node_label(node)}" if node else NODE_LABEL},
            SLICES: slices_query(node),
        }

    def is_served(self) -> bool:
        if not {RULES, SLICES} <= self._versions.keys():
            self._versions = versions_served(self._api)
        return {RULES, SLICES} <= self._versions.keys()

    def devices(self) -> list[Device]:
        return devices_on(self._api, self._node, self._versions[SLICES])

    def rules(self) -> dict[str, Json]:
        path, query = self._path(RULES), self._selectors[RULES]
        answer = self._api.call("list_devices", "GET", path, query=query)
        return {rule["metadata"]["name"]: rule for rule in answer["items"]}

    def name_for(self, device: str) -> str:
        return f"gpuwarden.{self._node}.{device}"

    def is_intact(self, rule: Json, device: str) -> bool:
        spec = rule["spec"]
        is_aimed = spec.get("deviceSelector") == self._selector_for(device)
        return bool(is_aimed and _TAINT.items() <= spec["taint"].items())

    def create(self, device: str, node_uid: str, dry_run: bool = False) -> None:
        # The rule goes with its Node, since a machine that takes over the name has other GPUs.
        owner = {"apiVersion": "v1", "kind": "Node", "name": self._node, "uid": node_uid}
        metadata = {"name": self.name_for(device), "ownerReferences": [owner]}
        body = {
            "apiVersion": f"{GROUP}/{self._versions[RULES]}",
            "kind": "DeviceTaintRule",
            "metadata": metadata | {"labels": {NODE_LABEL: node_label(self._node)}},
            "spec": {"deviceSelector": self._selector_for(device), "taint": _TAINT},
        }
        query = {"dryRun": "All"} if dry_run else None
        self._api.call("create_rule", "POST", self._path(RULES), body, query=query)

    def delete(self, name: str) -> None:
        with suppress(NotFound):
            self._api.call("delete_rule", "DELETE", f"{self._path(RULES)}/{name}")

    def watch(self, resource: str, seconds: int, on_open: Callable[[], None]) -> Iterator[Json]:
        # With no version, the server may hold back every change until its cache has caught up.
        query = self._selectors[resource] | {"resourceVersion": "0"}
        return self._api.watch("watch_devices", self._path(resource), query, seconds, on_open)

    def forget_versions(self) -> None:
        """An upgrade of the cluster can withdraw one."""
        self._versions = {}

    def _selector_for(self, device: str) -> Json:
        return {"driver": DRIVER, "pool": self._node, "device": device}

    def _path(self, resource: str) -> str:
        return f"/apis/{GROUP}/{self._versions[resource]}/{resource}"
