"""Takes a node that is queued for maintenance out of service, when its roll has room for it."""

import logging
from dataclasses import replace
from functools import partial

from agent.config.schema import Config, Mode
from agent.healing.ports import Admission
from agent.kube.api.client import JSON_PATCH, MERGE_PATCH, Api, Json
from agent.kube.api.errors import Forbidden, Invalid
from agent.kube.api.node_fields import annotations_of, labels_of, name_of, uid_of
from agent.kube.fleet.budget import Budget
from agent.kube.fleet.places import Place, Places, machine_of, parse_roll
from agent.kube.neighbours.holds import is_paused
from agent.kube.node import marks
from agent.kube.node.marks import QUEUED
from agent.kube.node.view import node_of
from agent.kube.node.watch import NodeCopy
from agent.runtime.loop import UNTIL_WOKEN
from agent.state.healing import Step
from agent.state.model import State
from agent.state.store import StateStore

log = logging.getLogger(__name__)


def wanted_place(place: Place | None, node: Json, state: State) -> Place | None:
    """Pure. The place that the node should have now, given the one that it has."""
    uid, machine = uid_of(node), machine_of(node)
    has_label = marks.ROLLING in labels_of(node)
    is_out = bool(state.isolation or state.burn_in or state.live.shown_as_out)
    if place and is_out and (place.has_turn or has_label):
        has_failed = place.has_failed or _has_failed(state)
        return replace(place, node_uid=uid, has_turn=True, has_failed=has_failed)
    if (why := marks.wish(node, QUEUED)) is not None:
        roll = parse_roll(marks.wish(node, marks.ROLL) or "")
        return Place(state.node, roll, why, uid, machine, lease=place.lease if place else None)
    if not place or place.has_turn or QUEUED in annotations_of(node):
        return None
    # On the same Node an operator has removed the annotation. A new one lacks it by no one's wish.
    is_made_again = place.node_uid != uid and place.machine == machine
    return place if is_made_again else None


def _has_failed(state: State) -> bool:
    if state.maintenance is not None:
        return False
    return bool(state.faults or (state.healing and state.healing.step is Step.FAILED))


class RollingMaintenance:
    def __init__(
        self, api: Api, copy: NodeCopy, store: StateStore, config: Config, budget: Budget
    ) -> None:
        self._clock = store.clock
        self._api = api
        self._copy = copy
        self._store = store
        self._config = config
        self._budget = budget
        self._places = Places(api, config.fleet.namespace)
        self._path = f"/api/v1/nodes/{store.get().node}"
        self._place: Place | None = None
        # The Node for which the place was read. None if it has to be read again.
        self._read_for: str | None = None
        self._ask_at = 0.0

    def reconcile(self) -> float:
        state = self._store.get()
        if not (node := node_of(state)):
            return UNTIL_WOKEN
        if not self._keep_place(node, state):
            return self._config.repair.interval
        place = self._place
        if place and self._restore_marks(place, node, state):
            return self._config.repair.interval
        # A node with a fault is healed first.
        if not place or place.has_turn or state.isolation or is_paused(node, state):
            self._ask_at = 0.0
            return UNTIL_WOKEN
        if self._clock.monotonic() >= self._ask_at:
            repair = self._config.repair
            is_busy = self._seek_turn(place, node) is Admission.ASK_AGAIN
            seconds = repair.interval if is_busy else repair.long_interval
            self._ask_at = self._clock.monotonic() + self._clock.jittered(seconds)
        return self._ask_at - self._clock.monotonic()

    def _keep_place(self, node: Json, state: State) -> bool:
        """Brings the Lease up to date. False if someone else has changed it meanwhile."""
        if self._read_for != uid_of(node):
            self._place = self._read_place(node)
            self._read_for = uid_of(node)
        old = self._place
        wanted = wanted_place(old, node, state)
        if wanted == old:
            return True
        if wanted:
            is_written = self._write_place(wanted, node)
            if is_written and wanted.has_failed and not (old and old.has_failed):
                log.warning("This node has failed after its maintenance, which stops the roll.")
            return is_written
        if old:
            self._read_for = None
            self._places.give_up(old)
        return False

    def _read_place(self, node: Json) -> Place | None:
        try:
            return self._places.of(name_of(node))
        except Forbidden:
            # Outside a roll, mode isolate works without the right to Leases.
            if marks.wish(node, QUEUED) is not None:
                raise
            return None

    def _write_place(self, place: Place, node: Json) -> bool:
        self._read_for = None  # The answer may get lost.
        self._place = self._places.write(place, node)
        if self._place:
            self._read_for = uid_of(node)
        return self._place is not None

    def _restore_marks(self, place: Place, node: Json, state: State) -> bool:
        """On a Node that was made again. Returns whether it has written any."""
        metadata: Json = {"uid": uid_of(node)}
        has_label = marks.ROLLING in labels_of(node)
        if place.has_turn and state.isolation and not has_label:
            metadata["labels"] = {marks.ROLLING: "true"}
        elif not place.has_turn and marks.wish(node, QUEUED) is None:
            metadata["annotations"] = {QUEUED: place.why, marks.ROLL: str(place.roll)}
        else:
            return False
        body = {"metadata": metadata}
        self._copy.offer(self._api.call("restore_place", "PATCH", self._path, body, MERGE_PATCH))
        return True

    def _seek_turn(self, place: Place, node: Json) -> Admission:
        # Only mode heal has the right to ask whether the fleet is paused.
        if self._config.mode is Mode.HEAL and self._budget.is_paused():
            return Admission.REFUSED
        return self._budget.seek_turn(place.roll, partial(self._begin, place, node))

    def _begin(self, place: Place, node: Json) -> None:
        """The Lease comes first, so that no node is out without being counted."""
        if not self._write_place(replace(place, has_turn=True), node):
            return
        operations = marks.turn_patch(node)
        try:
            self._copy.offer(
                self._api.call("take_turn", "PATCH", self._path, operations, JSON_PATCH)
            )
            log.info("It is this node's turn for maintenance.")
        except Invalid:
            pass  # It has just been called off.
