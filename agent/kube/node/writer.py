"""The one writer of the Node. It compares the Node with the state, and has no queue to lose."""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from typing import Protocol

from agent.config.schema import Config, Mode
from agent.kube.api.client import JSON_PATCH, MERGE_PATCH, STRATEGIC_PATCH, Api, Json
from agent.kube.api.errors import (
    ApiError,
    BadRequest,
    Conflict,
    Forbidden,
    Invalid,
    NoAnswer,
    NotFound,
    TooLarge,
)
from agent.kube.api.node_fields import annotations_of
from agent.kube.api.trouble import Trouble, unknown_node
from agent.kube.neighbours.autoscalers import OptOuts
from agent.kube.node import conditions, marks
from agent.kube.node.startup_taint import StartupTaint
from agent.kube.node.view import node_of
from agent.kube.node.watch import NodeCopy
from agent.policy import probation
from agent.runtime.loop import Loop, Wait
from agent.runtime.pacing import Allowance
from agent.state import fitness
from agent.state.model import Isolation, State
from agent.state.news import Found, NodeWritten, Signal, Tainted
from agent.state.notice import NoticeKeeper
from agent.state.store import (
    Change,
    StateStore,
    hold_for_backlog,
    publish,
    set_live,
)
from agent.state.transitions import Steering

log = logging.getLogger(__name__)

# The server closes a connection idle for 90 s, and a new one more than doubles the time to taint.
_KEEP_ALIVE_SECONDS = 60.0
# Reading the backlog first keeps a fault that was withdrawn long ago from flashing up.
_BACKLOG_SECONDS = 2.0
# A JSON patch whose test fails is answered 422.
_STALE = (Conflict, Invalid)
_TRIES_WHEN_STALE = 5
# The server has read the patch, and objects to something in it.
_REFUSED = (BadRequest, Forbidden, TooLarge, Invalid)
_NO_ROOM = (
    f"The Node's annotations are at their limit of 256 KiB, so {marks.SUMMARY} does not fit. "
    "Faults still isolate, but only the state file remembers them. Remove others' annotations."
)
_NO_ROOM_FOR_FENCE = f"The Node's annotations leave no room for {marks.SUMMARY}."
_OLDER_POLICY = (
    f"The admission policy refuses the conditions {' and '.join(conditions.NEWER)}, so they are "
    "left out. Upgrade the chart, then restart the agents."
)
# By default the server decodes a patch once more, only to warn of unknown fields.
_UNCHECKED = "?fieldValidation=Ignore"
# The last is for the announcer, whose Events follow a pass of the writer.
_WAKING_SIGNALS = (Signal.NODE_CHANGED, Signal.FENCE_CHANGED, Signal.DEVICES_NAMED)
_URGENT_SECONDS = (2.5, 5.0)
# A slow API server holds up saving, logging and healing for no longer than this.
_HEAD_START_SECONDS = 0.05


class Fence(Protocol):
    """Keeps pods off single GPUs. The writer calls it, so that it and the marks leave no gap."""

    def put_up(self, state: State, node: Json) -> Isolation | None:
        """Before the Node is written. Returns the isolation, with whether the fence holds."""

    def tidy(self, state: State, node: Json) -> float:
        """After the Node is written. Returns how soon to look again."""


class NodeWriter:
    def __init__(
        self,
        api: Api,
        copy: NodeCopy,
        store: StateStore,
        config: Config,
    ) -> None:
        self._clock = store.clock
        self.fence: Fence | None = None
        self._fences = config.fences
        self.api = api
        self._copy = copy
        self._store = store
        self._key = config.node.anomaly_key
        self._probation = config.probation
        self._writes = config.mode is not Mode.OBSERVE
        self._path = f"/api/v1/nodes/{store.get().node}"
        self._notice_keeper = NoticeKeeper(config.drain.notice)
        self._opt_outs = OptOuts(config, store.clock)
        self._startup = StartupTaint(api, store, config.repair.long_interval)
        self._last_request = self._clock.monotonic()
        # Bounds a fight with another controller, or a flapping fault. A new taint never waits.
        self._allowance = Allowance(burst=30, interval=0.5)
        self._essentials_allowance = Allowance(burst=30, interval=0.5)
        # A flapping fault must not keep holding up the kernel log's reader.
        self._head_starts = Allowance(burst=3, interval=1.0)
        self._answered = store.clock.event()
        self._tainted_for: float | None = None
        self.trouble = Trouble("update the Node", api, longest_delay=30.0)
        self.has_synced = False
        self._lacks_room = self._has_older_policy = False
        self.loop = Loop("Node writer", self.reconcile, store.clock)
        hold_for_backlog(store, self.loop, _BACKLOG_SECONDS)
        store.subscribe(self._on_change, first=True)

    @property
    def problem(self) -> str | None:
        no_room = _NO_ROOM if self._lacks_room else None
        return self.trouble.problem or self._startup.problem or no_room

    def reconcile(self) -> float | Wait:
        try:
            return self._pass()
        except ApiError as error:
            if isinstance(error, _REFUSED):
                self._write_essentials()
            publish(self._store, NodeWritten(is_synced=False))
            return self._back_off(error)

    def _on_change(self, change: Change) -> None:
        """For a new fault it returns, and the other subscribers run, once the taint is written."""
        if change.isolates:
            self._answered.clear()
        old, new = change.before.live, change.after.live
        has_news = (old.views, old.drill) != (new.views, new.drill)
        has_news |= change.before.degraded != change.after.degraded
        has_news |= any(signal in change.news for signal in _WAKING_SIGNALS)
        if change.is_visible or has_news:
            self.loop.wake()
        is_urgent = change.isolates and change.after.faults and self._writes and self.has_synced
        if is_urgent and self._head_starts.take(self._clock.monotonic()):
            self._answered.wait(_HEAD_START_SECONDS)

    def _pass(self) -> float:
        """Returns how long it may sleep if nothing changes."""
        for _ in range(_TRIES_WHEN_STALE - 1):
            patched = node_of(self._store.get())
            try:
                return self._sync()
            except _STALE as error:
                node = self._read()
                self._copy.offer(node)
                # The copy was not stale after all: an admission policy answers 422 too.
                if isinstance(error, _REFUSED) and node == patched:
                    raise
        return self._sync()

    def _sync(self) -> float:
        if self._store.get().live.node is None:
            self._copy.take_read(self._read)
        state = self._store.get()
        if (node := node_of(state)) is None:
            return 0.0  # It has just been deleted.
        steering = marks.steering_of(node, self._key)
        drill_seconds, fence_seconds = self._drill_left(state), math.inf
        if self._writes:
            # The rules go up before the Node says so or loses its taint, and come down last.
            if self._has_changed_fence(state, node):
                return 0.0
            if self._has_renewed_notice(state, steering):
                # In this pass, or each slow look at the fence would use up the notice again.
                marks_checked = state.is_isolated, state.fenced_gpus
                state = self._store.get()
                node = node_of(state)
                if node is None or (state.is_isolated, state.fenced_gpus) != marks_checked:
                    return 0.0
                steering = marks.steering_of(node, self._key)
            if delay := self._write(node, state, steering.summary, drill_seconds > 0):
                return delay
            set_live(self._store, shown_as_fenced=state.fenced_gpus)
            self._keep_alive()
            fence_seconds = self.fence.tidy(state, node) if self.fence else math.inf
        self.has_synced = True
        self.trouble.over()
        publish(self._store, NodeWritten(is_synced=not self.problem))
        if not self._writes:
            return _KEEP_ALIVE_SECONDS
        heartbeat = conditions.seconds_to_heartbeat(self._copy.node or node, self._clock.now())
        keep_alive = self._last_request + _KEEP_ALIVE_SECONDS - self._clock.monotonic()
        marks_expire = filter(None, (drill_seconds, self._probation_left(state)))
        lift_seconds = self._startup.seconds_until_due(self._copy.node or node, state)
        return max(0.1, min(heartbeat, keep_alive, fence_seconds, lift_seconds, *marks_expire))

    def _drill_left(self, state: State) -> float:
        drill = state.live.drill
        return drill.seconds_to_mark(self._clock.monotonic()) if drill else 0.0

    def _probation_left(self, state: State) -> float:
        return probation.seconds_left(
            state.returned_at, self._probation.duration, self._clock.now()
        )

    def _soft_marks(self, state: State) -> dict[str, marks.SoftMark]:
        on_probation = self._probation_left(state) > 0
        is_degraded = bool(fitness.flaws_of(state)) or state.is_withheld
        return {
            marks.PROBATION: marks.SoftMark(on_probation, on_probation and self._probation.taint),
            marks.DEGRADED: marks.SoftMark(is_degraded, fitness.slows_jobs(state)),
        }

    def _has_changed_fence(self, state: State, node: Json) -> bool:
        checked = self.fence.put_up(state, node) if self.fence else None
        if not (checked and (isolation := state.isolation)):
            return False
        # The healer learns from the summary that the fence is up.
        if self._lacks_room:
            checked = replace(checked, fence_doubt=_NO_ROOM_FOR_FENCE)
        if checked == isolation:
            return False
        if checked.fence_doubt not in ("", isolation.fence_doubt):
            log.warning("Isolating the whole node, and not only the GPU. %s", checked.fence_doubt)
        self._store.update(
            lambda s: replace(s, isolation=checked) if s.isolation == isolation else s
        )
        return True

    def _has_renewed_notice(self, state: State, steering: Steering) -> bool:
        renewed = self._notice_keeper.renewed(state, steering, self._clock.now()).isolation
        if renewed is not state.isolation:
            self._store.update(
                lambda s: replace(s, isolation=renewed) if s.isolation == state.isolation else s
            )
        return renewed is not state.isolation

    def _write(self, node: Json, state: State, summary: State | None, drill: bool) -> float:
        """Returns how long to wait if it ran out of allowance, else 0."""
        # A renamed condition goes first: the next patch overwrites the record of its name.
        if removal := conditions.renaming_patch(node, state, summary):
            self._patch_conditions(removal)
        if operations := marks.marks_patch(node, state, summary, drill, self._soft_marks(state)):
            if not self._is_new_taint(state) and (delay := self._pace()):
                return delay
            node = self._patch_marks(node, state, operations)
        lacks_room = marks.SUMMARY not in annotations_of(node)
        if lacks_room and not self._lacks_room:
            log.warning("%s", _NO_ROOM)
        self._lacks_room = lacks_room
        if self._startup.seconds_until_due(node, state) == 0:
            if delay := self._pace():
                return delay
            node = self._startup.lift(node, state)
            self._copy.offer(node)
        self._startup.forget_refusal_if_lifted(node, state)
        return self._write_opt_outs(node, state) or self._write_conditions(node, state)

    def _write_opt_outs(self, node: Json, state: State) -> float:
        for opt_out, patch in self._opt_outs.due(node, state).items():
            if delay := self._pace():
                return delay
            try:
                self._copy.offer(self._patch("patch_node", self._path, patch, MERGE_PATCH))
            except _REFUSED as error:
                self._opt_outs.note_refusal(opt_out, error)
        return 0.0

    def _write_essentials(self) -> None:
        """A policy or a webhook that objects to one mark must not keep the taint off."""
        state = self._store.get()
        node = node_of(state)
        if not (self._writes and node):
            return
        if not (
            self._is_new_taint(state) or self._essentials_allowance.take(self._clock.monotonic())
        ):
            return
        for operations in marks.essential_patches(node, state, self._drill_left(state) > 0):
            with suppress(ApiError):
                node = self._patch_marks(node, state, operations)
            # The other marks must not tell of a taint that is not there, or deny one that is.
            if marks.is_tainted(node, self._key) != state.is_isolated:
                return
        with suppress(ApiError):
            self._write_opt_outs(node, state)
            self._write_conditions(node, state)

    def _is_new_taint(self, state: State) -> bool:
        isolation = state.isolation if state.is_isolated else None
        return bool(isolation and isolation.since != self._tainted_for)

    def _patch_marks(self, node: Json, state: State, operations: list[Json]) -> Json:
        try:
            patched = self._patch("patch_node", self._path, operations, JSON_PATCH)
        finally:
            if state.isolation:
                self._answered.set()
        if state.fenced_gpus:
            # No taint is owed for that line any more.
            self._store.take_isolating_news()
        elif state.isolation and marks.is_tainted(patched, self._key):
            self._tainted_for = state.isolation.since
            if not marks.is_tainted(node, self._key):
                cause = self._store.take_isolating_news()
                lines = (news.read_at for news in cause if isinstance(news, Found))
                read_at = next(filter(None, lines), None)
                publish(self._store, Tainted(read_at and self._clock.monotonic() - read_at))
        self._copy.offer(patched)
        return patched

    def _write_conditions(self, node: Json, state: State) -> float:
        wanted = conditions.wanted_conditions(state, self._store.get().live.views)
        if self._fences or conditions.FENCED in conditions.by_type(node):
            wanted.append(conditions.fenced_condition(state))
        older = [condition for condition in wanted if condition.type not in conditions.NEWER]
        if self._has_older_policy:
            wanted = older
        if entries := conditions.conditions_patch(node, wanted, self._clock.now()):
            if delay := self._pace():
                return delay
            try:
                self._patch_conditions(entries)
            except ApiError as error:
                if "ValidatingAdmissionPolicy" not in str(error) or wanted == older:
                    raise
                self._patch_conditions([e for e in entries if e["type"] not in conditions.NEWER])
                self._has_older_policy = True
                log.warning("%s", _OLDER_POLICY)
        return 0.0

    def _pace(self) -> float:
        now = self._clock.monotonic()
        return 0.0 if self._allowance.take(now) else self._allowance.delay(now)

    def _patch_conditions(self, entries: list[Json]) -> None:
        body = {"status": {"conditions": entries}}
        self._copy.offer(self._patch("patch_status", f"{self._path}/status", body, STRATEGIC_PATCH))

    def _patch(self, operation: str, path: str, body: object, content_type: str) -> Json:
        self._last_request = self._clock.monotonic()
        return self.api.call(operation, "PATCH", path + _UNCHECKED, body, content_type)

    def _read(self) -> Json:
        node = self.api.call("get_node", "GET", self._path)
        if "spec" not in node:
            raise NoAnswer("the answer is not a Node")
        return node

    def _keep_alive(self) -> None:
        if self._clock.monotonic() - self._last_request >= _KEEP_ALIVE_SECONDS:
            self.api.call("keep_alive", "GET", "/version")
            self._last_request = self._clock.monotonic()

    def _back_off(self, error: ApiError) -> Wait:
        if isinstance(error, NotFound):
            error = NotFound(" ".join(unknown_node(self._store.get().node, self.api.host)))
        delay = self.trouble.failed(error)
        if self._store.get().isolation:
            # The healthy nodes can wait, and must not crowd a server that is coming back.
            delay = max(error.retry_after, min(delay, self._clock.random.uniform(*_URGENT_SECONDS)))
        # A change may cut the wait short, but a stream of changes must not make this spin.
        return Wait(delay, at_least=max(error.retry_after, min(delay, 0.25)))
