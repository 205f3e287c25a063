"""Reads the records and the Nodes that a report is made from."""

from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.console import remote
from agent.features.incidents.account import Account, NodeNow, Nodes, account_of
from agent.features.incidents.availability import kept_from
from agent.features.incidents.nodes import read_nodes
from agent.features.incidents.observations import verdict_in
from agent.features.incidents.outages import Outage, of_dead_nodes, outage_of, with_suspects_named
from agent.features.incidents.records import (
    IncidentApi,
    MalformedRecord,
    is_observation,
    labels_of,
    spec_of,
)
from agent.features.incidents.report_figures import Books, Window
from agent.features.incidents.report_words import some
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError, Forbidden
from agent.kube.api.node_fields import name_of
from agent.kube.api.trouble import explain
from agent.runtime.errors import UserError
from agent.runtime.times import from_rfc3339
from agent.state.incident import Incident

_MOST_OBSERVATIONS = 10
_NAMES_ONLY = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"


class BookReader:
    def __init__(self, api: Api, namespace: str, config: Config, selector: str, label: str) -> None:
        self._api = api
        self._namespace = namespace
        self._records = IncidentApi(api, namespace)
        self._selector = selector
        self._label = label
        self._agents = remote.agents(api)
        # It is the agents that delete the records.
        keeps = [agent.config.incidents.keep for agent in self._agents if agent.config.publishes]
        self._keep = min(filter(None, keeps or [config.incidents.keep]), default=0.0)
        self.notes: list[str] = []
        self._nodes = self._read_nodes(config)

    def read(self, window: Window, now: float) -> Books:
        pool = self._pool()
        try:
            outages, degraded = self._read_records(pool, window, now)
        except ApiError as error:
            right = f"list gpuincidents.gpuwarden.io in the namespace {self._namespace}"
            cure = f"Ask for the right to {right}."
            raise UserError(explain(error, "list the incidents", self._api.host, cure)) from None
        for dead in list(of_dead_nodes(pool, outages, now)):
            outages.append(replace(dead, label=pool[dead.node].labels.get(self._label, "")))
        kept = kept_from(self._keep, outages, now)
        return Books(with_suspects_named(outages), degraded, pool, self._label, kept)

    def _read_nodes(self, config: Config) -> Nodes:
        with remote.trying_to("list the Nodes", self._api):
            try:
                return read_nodes(self._api, config, self._agents)
            except Forbidden:
                if self._selector:
                    raise
        self.notes.append(
            "You may not list the Nodes, so this lacks the availability and any dead nodes."
        )
        return None

    def _pool(self) -> dict[str, NodeNow]:
        nodes = dict(self._nodes or {})
        if not self._selector:
            return nodes
        with remote.trying_to("list the Nodes", self._api):
            names = self._names(remote.NODES)
        return {name: node for name, node in nodes.items() if name in names}

    def _names(self, path: str) -> set[str]:
        query = {"labelSelector": self._selector, "resourceVersion": "0"}
        found = self._api.call("list", "GET", path, query=query, accept=_NAMES_ONLY)["items"]
        return set(map(name_of, found or ()))

    def _read_records(
        self, pool: dict[str, NodeNow], window: Window, now: float
    ) -> tuple[list[Outage], dict[str, Account]]:
        """A node that has gone is known by the labels that its records have kept."""
        nodes, outages, degraded = self._nodes or {}, [], {}
        malformed, observed, selected = [], [], None
        for record in self._records.every():
            name = name_of(record)
            try:
                spec = spec_of(record)
            except MalformedRecord as error:
                malformed.append(f"{name} ({error})")
                continue
            if self._selector and spec.node not in pool:
                if selected is None and spec.node not in nodes:
                    selected = self._names(self._records.path)
                if spec.node in nodes or name not in (selected or ()):
                    continue
            if is_observation(record):
                degraded[spec.node] = account_of(spec, self._nodes, now, is_observation=True)
                if spec.mode == Mode.OBSERVE and _overlaps(spec, window):
                    observed.append(spec)
                continue
            outage = outage_of(name, spec, self._nodes, now)
            if self._label:
                labels = nodes[spec.node].labels if spec.node in nodes else labels_of(record)
                outage = replace(outage, label=labels.get(self._label, ""))
            outages.append(outage)
        if malformed:
            self.notes.append(f"Malformed records, which are left out: {some(malformed)}.")
        self.notes += _about_observations(observed)
        return outages, degraded


def _overlaps(spec: Incident, window: Window) -> bool:
    has_ended = spec.ended and from_rfc3339(spec.ended) < window.since
    return from_rfc3339(spec.started) <= window.until and not has_ended


def _about_observations(observed: list[Incident]) -> list[str]:
    notes = []
    for spec in sorted(observed, key=lambda spec: spec.node)[:_MOST_OBSERVATIONS]:
        until, verdict = f" until {spec.ended}" if spec.ended else "", verdict_in(spec)
        notes.append(
            f"In mode observe, the health of {spec.node} was {verdict.fitness} from "
            f"{spec.started}{until}. {verdict.why}"
        )
    if (more := len(observed) - _MOST_OBSERVATIONS) > 0:
        notes.append(f"So was that of {more:,} more nodes. See 'gpuwarden fleet'.")
    return notes
