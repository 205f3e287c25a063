"""Reads the incidents of this node and of its cards, and deletes those that are too old."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from agent.config.schema import Config
from agent.features.incidents import labels, recall
from agent.features.incidents.records import IncidentApi, is_observation, labels_of, readable
from agent.kube.api.client import Api, Json
from agent.kube.api.errors import BadRequest, Forbidden, Invalid, NotFound
from agent.policy.probation import DAY
from agent.runtime.sight import Vision
from agent.runtime.times import from_rfc3339
from agent.state import past
from agent.state.incident import Incident
from agent.state.model import State
from agent.state.store import StateStore

# Small, because a page is held in memory, and the agent does not give that back.
_PAGE = 100
# Soon, since an autoscaled node may not live for a day. Not at once, since a rack starts together.
_FIRST_SWEEP_SECONDS = 600.0


class IncidentArchive:
    def __init__(self, api: Api, store: StateStore, config: Config) -> None:
        self._clock = store.clock
        self._api = api
        self._store = store
        self._node = store.get().node
        self._keep = config.incidents.keep
        self._records = IncidentApi(api, config.fleet.namespace)
        self._period = max(1.0, min(DAY, self._keep / 2)) if self._keep else DAY
        self._has_read_own = self._has_recalled = False
        # Until they have been taken into the state.
        self._found: dict[str, Incident] = {}
        self._to_label: dict[str, Incident] = {}
        self._expired: dict[str, str] = {}
        # The names of this node's records that the cluster is known to have.
        self.existing: set[str] = set()
        self.observation: Incident | None = None

    def recall_own(self) -> None:
        """Before the first write of a run, which could otherwise make a second record."""
        if self._has_read_own:
            return
        records = self._records.of_node(self._node)
        seen = (spec for record, spec in readable(records) if is_observation(record))
        self.observation = next(seen, None)
        self._take(records)
        self.existing = set(self._found)
        self._store.update(lambda s: recall.with_own_records(s, self._found, self._store.now()))
        self._has_read_own = True

    def tend(self) -> float:
        """Returns how long it may be left alone, unless a new card arrives."""
        if is_waiting_for_cards(self._store.get()):
            return self._period
        self._recall()
        now = self._store.cluster_time()
        self._store.update(lambda state: past.with_past_faults(state, [], now))
        seconds = self._sweep_if_due()
        self._label()
        self._delete()
        return min(seconds, past.seconds_until_recount(self._store.get(), now))

    def _recall(self) -> None:
        state = self._store.get()
        cards = recall.new_cards(state)
        if self._has_recalled and not cards:
            return
        if self._has_recalled:
            self._take(self._records.of_node(self._node))
        if cards:
            self._take(self._records.of_cards(cards, _PAGE))
        if cards or not state.sweep_due:
            self._take(self._records.first(_PAGE, labels.UNLABELLED)[0])
        found, now = self._found, self._store.now()
        self._store.update(lambda present: recall.with_history(present, found, cards, now))
        self._found = {}
        self._has_recalled = True

    def _sweep_if_due(self) -> float:
        """Returns the seconds until the next."""
        now, due = self._clock.now(), self._store.get().sweep_due
        if not due:
            delay = min(self._period, _FIRST_SWEEP_SECONDS)
        # A date that is out of reach was set by a wrong clock, or under another config.
        elif 0 < due - now <= self._period:
            return due - now
        else:
            delay = self._period
            if self._keep:
                oldest = labels.hour(self._store.cluster_time() - self._keep) + 1
                self._take(self._records.first(_PAGE, f"{labels.HOUR}<{max(0, oldest)}")[0])
                self._take(self._records.of_node(self._node))
            self._take(self._records.first(_PAGE, labels.UNLABELLED)[0])
            self._found = {}
        delay *= self._clock.random.uniform(0.5, 1.0)
        self._store.update(lambda state: replace(state, sweep_due=now + delay))
        return delay

    def _take(self, records: Iterable[Json]) -> None:
        state, now = self._store.get(), self._store.cluster_time()
        for record, spec in readable(records):
            name, is_own = record["metadata"]["name"], spec.node == self._node
            age = now - from_rfc3339(spec.ended or spec.last_seen or spec.started)
            if self._keep and age > self._keep and (spec.ended or not is_own):
                self._expired[name] = spec.node
                continue
            if is_observation(record):
                continue
            if is_own and labels.CARD not in labels_of(record):
                self._to_label[name] = spec
            if recall.concerns(state, spec):
                self._found[name] = replace(spec, pods=(), excerpt="") if spec.ended else spec

    def _label(self) -> None:
        """So that another node can find a card that has come from this one."""
        while self._to_label:
            name, spec = self._to_label.popitem()
            # The incident writer gives those the labels that are right by now.
            if all(
                record.name != name or record.published for record in self._store.get().incidents
            ):
                with suppress(Forbidden, Invalid, NotFound):
                    self._records.label(name, spec)

    def _delete(self) -> None:
        """Each agent deletes its own node's. Those of a node that has gone are anyone's."""
        may_delete = {self._node: True}
        expired = self._expired
        self._expired = {}
        # In an order of its own, so that agents that start together do not all do the same work.
        for name in self._clock.random.sample(list(expired), len(expired)):
            if (node := expired[name]) not in may_delete:
                may_delete[node] = self._has_gone(node)
            if may_delete[node]:
                self._records.delete(name)

    def _has_gone(self, node: str) -> bool:
        query = {"fieldSelector": f"metadata.name={node}", "resourceVersion": "0"}
        try:
            return not self._api.call("list_node", "GET", "/api/v1/nodes", query=query)["items"]
        except BadRequest:
            return True  # No Node can have that name.


def is_waiting_for_cards(state: State) -> bool:
    """The first poll names the cards, and one reading of the list can then serve for all."""
    nvml = state.live.views.get("nvml")
    return bool(nvml and nvml.vision is Vision.STARTING)
