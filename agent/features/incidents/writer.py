"""Publishes this node's incidents, on a connection of its own. Nothing else waits for it."""

import math
from dataclasses import replace

from agent.config.schema import Config, Mode
from agent.features.incidents import labels
from agent.features.incidents.archive import IncidentArchive
from agent.features.incidents.observations import observation_name, observed
from agent.features.incidents.other_release import OtherRelease
from agent.features.incidents.pods import TopOwners, note_pods
from agent.features.incidents.records import (
    HEARTBEAT_SECONDS,
    OBSERVATION_HEARTBEAT_SECONDS,
    IncidentApi,
)
from agent.features.incidents.suspect_finder import SuspectFinder
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError, BadRequest, Forbidden, Invalid, TooLarge
from agent.kube.api.node_fields import labels_of
from agent.kube.api.trouble import Trouble
from agent.kube.events.pod_notices import PodNotices
from agent.kube.node.view import node_of
from agent.kube.workloads import pods
from agent.runtime.loop import UNTIL_WOKEN, Loop, Wait
from agent.runtime.pacing import Allowance
from agent.state.incident import IncidentRecord
from agent.state.model import State
from agent.state.news import Signal
from agent.state.store import (
    Change,
    StateStore,
    hold_for_backlog,
    set_live,
    wake_on,
)

# Lets a cascade arrive, so that one write tells of all of it.
_GATHER_SECONDS = 0.25
_BACKLOG_SECONDS = 60.0
# A node with nothing to publish must not keep asking a cluster that refuses it.
_IDLE_RETRY_SECONDS = 600.0
# Only a change to the CRD or the policy would get this very record accepted.
_INVALID = (BadRequest, TooLarge, Invalid)


def _concerns_records(change: Change) -> bool:
    def grounds(state: State) -> object:
        live = state.live
        return state.incidents, state.cards, state.degraded, live.reconciled, live.views

    if change.is_visible or Signal.DEVICES_NAMED in change.news:
        return True
    return grounds(change.before) != grounds(change.after)


def _with_all_published(state: State) -> State:
    """Or they would be written after all, once the other release has gone."""
    if all(record.published for record in state.incidents):
        return state
    return replace(state, incidents=tuple(replace(r, published=True) for r in state.incidents))


class IncidentWriter:
    def __init__(self, api: Api, store: StateStore, config: Config, notices: PodNotices) -> None:
        self._clock = store.clock
        self._api = api
        self._store = store
        self._config = config
        self._notices = notices
        self._records = IncidentApi(api, config.fleet.namespace)
        self._archive = IncidentArchive(api, store, config)
        self._owners = TopOwners(api, store)
        self._suspects = SuspectFinder(api, store, config, self._owners)
        # In mode observe, the right to list pods comes with incidents.publish.
        self._may_list_pods = config.publishes or config.mode is not Mode.OBSERVE
        self._other_release = OtherRelease(api, store) if config.mode is Mode.OBSERVE else None
        self._pods_noted_for: object = None
        # Bounds the writes for a fault that flaps.
        self._allowance = Allowance(burst=30, interval=10.0)
        self._trouble = Trouble("record incidents", api, longest_delay=30.0)
        # On the monotonic clock: when the open incident, and the observation, were last written.
        self._confirmed_at = self._observed_at = -math.inf
        self.loop = Loop(
            "incident writer",
            self.reconcile,
            store.clock,
            first_after=_GATHER_SECONDS,
            gather=_GATHER_SECONDS,
            rest=_GATHER_SECONDS,
        )
        wake_on(store, self.loop, _concerns_records)
        hold_for_backlog(store, self.loop, _BACKLOG_SECONDS)

    def reconcile(self) -> Wait:
        if not self._store.get().live.reconciled:
            return Wait(UNTIL_WOKEN)
        try:
            wait = Wait(self._pass())
            self._trouble.over()
        except ApiError as error:
            wait = self._back_off(error)
        set_live(self._store, incident_problem=self._trouble.problem)
        return wait

    def _back_off(self, error: ApiError) -> Wait:
        delay = self._trouble.failed(error)
        # A stream of changes must not cut the wait short each time.
        at_least = min(delay, 5.0)
        is_idle = all(record.published for record in self._store.get().incidents)
        if isinstance(error, _INVALID) or (is_idle and self._trouble.refused):
            delay = _IDLE_RETRY_SECONDS
        return Wait(delay, at_least)

    def _pass(self) -> float:
        again = self._note_pods()
        if not self._config.publishes:
            return again
        if self._other_release and self._other_release.keeps_the_records():
            self._store.update(_with_all_published)
            return min(again, _IDLE_RETRY_SECONDS)
        self._archive.recall_own()
        self._suspects.look()
        refusal = None
        for record in reversed(self._store.get().incidents):
            if not record.published or self._seconds_to_confirm(record) <= 0:
                if not self._allowance.take(self._clock.monotonic()):
                    return self._allowance.delay(self._clock.monotonic())
                try:
                    self._publish(record)
                except _INVALID as error:
                    refusal = error  # It must not hold up the others.
        delay = min(
            again, self._archive.tend(), self._suspects.recheck(), self._publish_observation()
        )
        if refusal:
            raise refusal
        return min([delay, *map(self._seconds_to_confirm, self._store.get().incidents)])

    def _seconds_to_confirm(self, record: IncidentRecord) -> float:
        """If the Node is deleted, the report counts an incident until it was last confirmed."""
        if record.spec.ended:
            return math.inf
        return self._confirmed_at + HEARTBEAT_SECONDS - self._clock.monotonic()

    def _publish_observation(self) -> float:
        """Returns how soon to look again."""
        last, now = self._archive.observation, self._clock.monotonic()
        spec = observed(last, self._store.get(), self._store.cluster_time(), self._config)
        if spec is None or (spec == last and spec.ended):
            return math.inf
        if spec == last and now < self._observed_at + OBSERVATION_HEARTBEAT_SECONDS:
            return self._observed_at + OBSERVATION_HEARTBEAT_SECONDS - now
        if not self._allowance.take(now):
            return self._allowance.delay(now)
        spec, more = self._records.confirmed(spec), {labels.OBSERVATION: "true"}
        self._records.write(observation_name(spec.node), spec, bool(last), self._labels() | more)
        self._archive.observation = spec
        self._observed_at = now
        return OBSERVATION_HEARTBEAT_SECONDS

    def _labels(self) -> dict[str, str]:
        node = node_of(self._store.get())
        return labels.copied_from(labels_of(node), self._config.node.anomaly_key) if node else {}

    def _note_pods(self) -> float:
        """Returns how soon to ask again, if the kubelet is restarting."""
        state = self._store.get()
        if not (record := state.open_incident):
            return math.inf
        fault_ids = [fault.id for fault in state.faults]
        grounds = record.name, record.spec.repair_needed, fault_ids, self._notices.owners.claimable
        if grounds != self._pods_noted_for:
            listed = []
            try:
                listed = pods.pods_on(self._api, state.node) if self._may_list_pods else []
            except Forbidden:
                pass
            finally:  # The kubelet still tells who held the GPU.
                holding = self._notices.holding(state)
                note_pods(self._store, self._config, listed, self._notices.owners, holding)
            self._pods_noted_for = None if holding.is_awaited else grounds
        if self._may_list_pods and (record := self._store.get().open_incident):
            self._owners.look_up(record)
        return math.inf if self._pods_noted_for else self._config.repair.interval

    def _publish(self, record: IncidentRecord) -> None:
        self._owners.look_up(record)
        name = record.name
        spec = next((r.spec for r in self._store.get().incidents if r.name == name), record.spec)

        def marked(state: State) -> State:
            records = (replace(r, published=True) if r.spec == spec else r for r in state.incidents)
            return replace(state, incidents=tuple(records))

        exists = name in self._archive.existing
        self._records.write(name, self._records.confirmed(spec), exists, self._labels())
        if not spec.ended:
            self._confirmed_at = self._clock.monotonic()
        self._archive.existing = {name}
        self._store.update(marked)
