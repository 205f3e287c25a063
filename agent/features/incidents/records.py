"""The GPUIncidents in the cluster.

The agents ask only by label, and from the API server's cache, so that what they are sent does not
grow with the fleet's history.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pydantic import TypeAdapter, ValidationError

from agent.features.incidents import labels
from agent.kube.api.client import JSON_PATCH, MERGE_PATCH, Api, Json
from agent.kube.api.errors import ApiError, NotFound
from agent.kube.api.labels import GROUP, NODE_LABEL, node_label
from agent.runtime.times import from_rfc3339, rfc3339
from agent.state.incident import CardIdentity, Incident

API_VERSION = f"{GROUP}/v1alpha1"
# How often an agent confirms an incident that still lasts, and a node that is still degraded.
HEARTBEAT_SECONDS, OBSERVATION_HEARTBEAT_SECONDS = 300.0, 3600.0
_NO_CRD = "the cluster has no GPUIncident CRD"
_INSTALL_CRD = "Upgrade the Helm release, or apply the manifests, to install it."
_YEAR_9999 = from_rfc3339("9999-01-01T00:00:00Z")
# Any version will do, but 0 would turn paging off.
_FROM_THE_CACHE = {"resourceVersion": "1", "resourceVersionMatch": "NotOlderThan"}
_PAGE = 2000

_ADAPTER = TypeAdapter(Incident)


class MalformedRecord(Exception):
    pass


def spec_of(record: Json) -> Incident:
    """Anyone with the right can write a record, and an older CRD checks less."""
    try:
        spec = _ADAPTER.validate_python(record.get("spec"))
    except ValidationError as error:
        first = error.errors()[0]
        raise MalformedRecord(
            f"{'.'.join(map(str, ('spec', *first['loc'])))}: {first['msg']}"
        ) from None
    started = _moment("started", spec.started)
    if spec.ended and _moment("ended", spec.ended) < started:
        raise MalformedRecord("it ended before it started")
    for name, text in _other_times(spec):
        _moment(name, text)
    if min([spec.gpus_out or 0, *(period.gpus_out or 0 for period in spec.periods)]) < 0:
        raise MalformedRecord("spec.gpusOut is negative")
    return spec


def _other_times(spec: Incident) -> set[tuple[str, str]]:
    optional = {("handedOff", spec.handed_off), ("lastSeen", spec.last_seen)}
    optional.update(("pods[].created", pod.created) for pod in spec.pods)
    optional.update(("periods[].ended", period.ended or "") for period in spec.periods)
    times = {(name, text) for name, text in optional if text}
    times.update(("periods[].started", period.started) for period in spec.periods)
    times.update(("failures[].at", failure.at) for failure in spec.failures)
    times.update(("repairs[].at", repair.at) for repair in spec.repairs)
    return times


def _moment(name: str, text: str) -> float:
    try:
        has_zone = re.search(r"(Z|[+-]\d\d:\d\d)$", text)
        if has_zone and 0 < (moment := from_rfc3339(text)) < _YEAR_9999:
            return moment
    except (ValueError, OverflowError, OSError):
        pass
    raise MalformedRecord(f"spec.{name} is not a time such as 2026-01-31T09:00:00Z")


def labels_of(record: Json) -> Mapping[str, str]:
    return dict(record["metadata"].get("labels", {}))


def is_observation(record: Json) -> bool:
    return labels.OBSERVATION in record["metadata"].get("labels", {})


def readable(records: Iterable[Json]) -> Iterator[tuple[Json, Incident]]:
    """Leaves out the malformed ones."""
    for record in records:
        with suppress(MalformedRecord):
            yield record, spec_of(record)


def as_json(spec: Incident) -> Json:
    return dict(_ADAPTER.dump_python(spec, mode="json", by_alias=True, exclude_defaults=True))


class IncidentApi:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api = api
        self.path = f"/apis/{API_VERSION}/namespaces/{namespace}/gpuincidents"

    def every(self, selector: str = "", cached: bool = True, page: int = _PAGE) -> Iterator[Json]:
        query = {"labelSelector": selector, "limit": str(page)}
        start = _FROM_THE_CACHE if cached else {}
        while True:
            answer = self._list(query | start)
            yield from answer["items"]
            if not (more := answer["metadata"].get("continue")):
                return
            start = {"continue": more}

    def first(self, count: int, selector: str = "") -> tuple[list[Json], bool]:
        """Also returns whether those are all."""
        answer = self._list({"labelSelector": selector, "limit": str(count)} | _FROM_THE_CACHE)
        return answer["items"], not answer["metadata"].get("continue")

    def few(self, selector: str) -> list[Json]:
        """For a narrow selector. With a limit, a server before 1.31 would read all of etcd."""
        return list(self._list({"labelSelector": selector, "resourceVersion": "0"})["items"])

    def of_node(self, node: str) -> list[Json]:
        return self.few(f"{NODE_LABEL}={node_label(node)}")

    def of_cards(self, cards: list[CardIdentity], most_others: int) -> Iterator[Json]:
        """And at most that many others, which name three cards or more."""
        values = sorted(labels.values_for(cards))
        names = ",".join(values)
        yield from self.few(f"{labels.CARD} in ({names})")
        found, is_whole = self.first(
            most_others, f"{labels.OTHER_CARD} in ({names},{labels.SEVERAL})"
        )
        yield from found
        # Only where there are that many is it worth a request for each name.
        if not is_whole:
            yield from self.few(f"{labels.OTHER_CARD} in ({names})")
            for value in values:
                yield from self.few(labels.among_several(value))

    def started_between(
        self, page: int, since: float, until: float, suspected: bool
    ) -> Iterator[Json]:
        """By the whole hour. With `suspected`, only those that name a workload."""
        hours = ",".join(map(str, range(labels.hour(since), labels.hour(until) + 1)))
        selector = f"{labels.HOUR} in ({hours}),!{labels.OBSERVATION}"
        if suspected:
            selector += f",{labels.SUSPECTED}"
        return self.every(selector, page=page)

    def write(self, name: str, spec: Incident, exists: bool, more: Mapping[str, str]) -> None:
        """`exists` may be wrong: an answer can get lost, and anyone may delete a record.

        A new record also gets the labels in `more`.
        """
        create = partial(self._create, more=more)
        first, second = (self._update, create) if exists else (create, self._update)
        try:
            first(name, spec)
        except ApiError as error:
            if error.reason != ("NotFound" if exists else "AlreadyExists"):
                raise
            second(name, spec)

    def confirmed(self, spec: Incident) -> Incident:
        return spec if spec.ended else replace(spec, last_seen=rfc3339(self._api.server_time()))

    def label(self, name: str, spec: Incident) -> None:
        """For one that was imported, or written by an earlier release."""
        body = {"metadata": {"labels": labels.of_record(spec)}}
        self._api.call("patch_incident", "PATCH", f"{self.path}/{name}", body, MERGE_PATCH)

    def delete(self, name: str) -> None:
        with suppress(NotFound):
            self._api.call("delete_incident", "DELETE", f"{self.path}/{name}")

    def _list(self, query: dict[str, str]) -> Json:
        try:
            return self._api.call("list_incidents", "GET", self.path, query=query)
        except NotFound:
            raise NotFound(_NO_CRD, cure=_INSTALL_CRD) from None

    def _create(self, name: str, spec: Incident, more: Mapping[str, str]) -> None:
        # No owner reference, since the record must outlive its Node.
        metadata = {"name": name, "labels": {**more, **labels.of_record(spec)}}
        body = {"apiVersion": API_VERSION, "kind": "GPUIncident", "metadata": metadata}
        self._api.call("create_incident", "POST", self.path, body | {"spec": as_json(spec)})

    def _update(self, name: str, spec: Incident) -> None:
        patch: list[Json] = [{"op": "replace", "path": "/spec", "value": as_json(spec)}]
        for key, value in labels.of_record(spec).items():
            path = f"/metadata/labels/{key.replace('/', '~1')}"
            patch.append({"op": "add", "path": path, "value": value})
        self._api.call("patch_incident", "PATCH", f"{self.path}/{name}", patch, JSON_PATCH)
