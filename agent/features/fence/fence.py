"""Keeps new pods off a faulty GPU with DeviceTaintRules, and says when they cannot be relied on.

The Node writer calls it, so that rules and marks change in an order that leaves no gap.
"""

import logging
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from agent.config.schema import Config
from agent.features.fence import claiming_clients
from agent.features.fence.rules import DeviceApi
from agent.features.fence.support import obstacle_to_fencing
from agent.kube.api.client import Api, Json
from agent.kube.api.errors import ApiError, Forbidden, NoAnswer, ServerError, TooManyRequests
from agent.kube.api.labels import NODE_LABEL, node_label
from agent.kube.api.node_fields import uid_of
from agent.kube.api.trouble import explain
from agent.kube.node import conditions, marks
from agent.kube.workloads import pods
from agent.kube.workloads.devices import Device
from agent.runtime.pacing import Allowance
from agent.runtime.sight import Vision
from agent.runtime.times import from_rfc3339
from agent.state import scope
from agent.state.model import Isolation, State
from agent.state.news import Signal
from agent.state.store import StateStore, publish
from detectors.owners.registry import Owners

log = logging.getLogger(__name__)

# The scheduler watches rules and Nodes apart, so it may hear of them in either order.
_SCHEDULER_SECONDS = 2.0
_RETRY_SECONDS = 5.0
_WATCH_SECONDS = 120
# In multiples of repair.interval, between looks for a waiting pod of the GPU Operator.
_INTERVALS_BETWEEN_LOOKS = 12


@dataclass(frozen=True, slots=True)
class _Check:
    """What one look at the rules has found. The fields are those of `Isolation`."""

    doubt: str = ""
    is_pending: bool = False
    ignored_by: str = ""


class Fence:
    def __init__(self, api: Api, store: StateStore, config: Config, owners: Owners) -> None:
        self._clock = store.clock
        self._api = api
        self._store = store
        self._owners = owners
        self._devices = DeviceApi(api, store.get().node)
        self._most = config.fence.max_gpus if config.fences else 0
        self._key = config.node.anomaly_key
        self._interval = config.repair.interval
        # None until the first look at the Node.
        self._may_have_rules: bool | None = None
        self._has_seen_fault = False
        self._is_wanted = store.clock.event()
        # The GPUs for which the rules were right at the last look.
        self._covered_gpus: tuple[str, ...] = ()
        self._made_under_taint_at = -math.inf
        self._makings = Allowance(burst=10, interval=30.0)
        self._turns = claiming_clients.Turns()
        # The rules are in the way, or of no use. They come down once the taint does their job.
        self._must_lift = False
        self._tainted_at = math.inf

    def put_up(self, state: State, node: Json) -> Isolation | None:
        """Returns the isolation, with whether the fence holds. None if none is called for."""
        isolation = state.isolation
        self._has_seen_fault |= isolation is not None
        if not (isolation and state.healing and scope.may_fence(state, self._most)):
            self._is_wanted.clear()
            self._covered_gpus = ()
            self._must_lift = True
            return None
        try:
            check = self._check(state, node)
        except ApiError as error:
            # The rules still stand, so an outage is no reason to take the node out.
            is_outage = isinstance(error, NoAnswer | TooManyRequests | ServerError)
            if is_outage and self._covered_gpus == state.healing.suspects:
                raise
            self._devices.forget_versions()
            check = _Check(explain(error, "fence the GPU", self._api.host))
        # The pod that showed it may have gone since.
        ignored_by, doubt = isolation.fence_ignored_by or check.ignored_by, check.doubt
        if ignored_by and not doubt:
            doubt = f"The pod {ignored_by} was given the GPU in spite of its DeviceTaintRule."
        self._covered_gpus = () if doubt or check.is_pending else state.healing.suspects
        return replace(
            isolation,
            fence_doubt=doubt,
            fence_pending=check.is_pending,
            fence_ignored_by=ignored_by,
        )

    def tidy(self, state: State, node: Json) -> float:
        """Removes the rules that the Node's marks allow to go. Returns how soon to look again."""
        if self._may_have_rules is None:
            shown = conditions.by_type(node).get(conditions.FENCED, {})
            self._may_have_rules = (
                bool(self._most) or shown.get("reason", "NoneFenced") != "NoneFenced"
            )
        if state.is_isolated and marks.is_tainted(node, self._key):
            self._tainted_at = min(self._tainted_at, self._clock.monotonic())
        else:
            self._tainted_at = math.inf
        if state.isolation:
            return min(self._lift_under_taint(state), self._seconds_to_next_check(state))
        if not self._may_have_rules:
            return math.inf
        # After a kill, a rule may be all that is left of a fault which is about to be found again.
        if not (self._has_seen_fault or _reads_clean(state)):
            return _RETRY_SECONDS
        return self._lift(state)

    def _seconds_to_next_check(self, state: State) -> float:
        if not (state.isolation and state.healing and self._is_wanted.is_set()):
            return math.inf
        if state.isolation.fence_pending:
            return _SCHEDULER_SECONDS / 4
        if state.healing.is_validating:  # It may be waiting for DCGM.
            return self._interval
        return _INTERVALS_BETWEEN_LOOKS * self._interval

    def _lift_under_taint(self, state: State) -> float:
        if not (self._must_lift and self._may_have_rules):
            return math.inf
        if self._clock.monotonic() - self._tainted_at < _SCHEDULER_SECONDS:
            return _SCHEDULER_SECONDS / 4
        return self._lift(state)

    def _lift(self, state: State) -> float:
        try:
            if self._devices.is_served():
                for name in self._devices.rules():
                    self._devices.delete(name)
                    log.info("Lifted the fence %s.", name)
        except ApiError as error:
            self._devices.forget_versions()
            if not isinstance(error, Forbidden):
                return _RETRY_SECONDS
            log.warning(
                "%s If a GPU is still fenced, run: kubectl delete devicetaintrules -l %s=%s",
                explain(error, "look for fences to lift", self._api.host, "").strip(),
                NODE_LABEL,
                node_label(state.node),
            )
        self._may_have_rules = False
        return math.inf

    def watch(self, api: Api, resource: str) -> None:
        """On a thread of its own. While there is a fence, each change wakes the Node writer."""
        devices = DeviceApi(api, self._store.get().node)
        wake_writer = partial(publish, self._store, Signal.FENCE_CHANGED)
        while self._is_wanted.wait():
            began = self._clock.monotonic()
            with suppress(ApiError):
                devices.forget_versions()
                if devices.is_served():
                    # A watch tells nothing of a rule that went before it opened.
                    for _ in devices.watch(resource, _WATCH_SECONDS, on_open=wake_writer):
                        wake_writer()
            self._clock.sleep(max(0.0, began + _RETRY_SECONDS - self._clock.monotonic()))
            wake_writer()

    def _check(self, state: State, node: Json) -> _Check:
        assert state.healing
        self._must_lift = False
        if obstacle := obstacle_to_fencing(self._api, self._devices, node):
            self._must_lift = True
            return _Check(obstacle)
        self._is_wanted.set()
        devices, names = self._devices.devices(), list[str]()
        self._owners.name_devices({device.name: device.uuid for device in devices})
        # With no devices, the pods wait for the DRA driver and not for us.
        if devices:
            waiting = claiming_clients.waiting_for(self._api, state.node, self._key)
            uids = [pod.uid for pod in waiting]
            self._must_lift = self._turns.is_due(uids, self._clock.monotonic())
        for pci in state.healing.suspects:
            if not (own := _devices_of(state, pci, devices)):
                return _Check(f"No ResourceSlice of NVIDIA's DRA driver lists GPU {pci}.")
            names += own
        if self._must_lift:
            return _Check(is_pending=True)
        return self._keep_rules(state, node, names)

    def _keep_rules(self, state: State, node: Json, names: list[str]) -> _Check:
        assert state.isolation
        rules = self._devices.rules()
        self._may_have_rules = True
        standing = {name: rules.pop(self._devices.name_for(name), None) for name in names}
        missing = [
            n for n, rule in standing.items() if not (rule and self._devices.is_intact(rule, n))
        ]
        if missing:
            self._covered_gpus = ()
        if missing and not self._makings.take(self._clock.monotonic()):
            return _Check("Something keeps removing or changing its DeviceTaintRule.")
        for name in missing:
            self._make(name, uid_of(node))
        if missing and marks.is_tainted(node, self._key):
            self._made_under_taint_at = self._clock.monotonic()
        for name in rules:  # The name is another GPU's by now.
            self._devices.delete(name)
        if self._clock.monotonic() - self._made_under_taint_at < _SCHEDULER_SECONDS:
            return _Check(is_pending=True)
        if missing or state.isolation.fence_ignored_by:
            return _Check()
        return _Check(ignored_by=self._trespasser(state, filter(None, standing.values())))

    def _make(self, device: str, node_uid: str) -> None:
        try:
            self._devices.create(device, node_uid)
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            self._devices.delete(self._devices.name_for(device))
            self._devices.create(device, node_uid)

    def _trespasser(self, state: State, rules: Iterable[Json]) -> str:
        """A scheduler without the feature gate ignores the rules, and nothing else shows that."""
        assert state.healing
        made = max(from_rfc3339(rule["metadata"]["creationTimestamp"]) for rule in rules)
        since = made + 1 + _SCHEDULER_SECONDS
        holders = (h for pci in state.healing.suspects for h in self._owners.known_holders(pci))
        names = {str(holder) for holder in holders}
        if not names or self._clock.now() <= since:
            return ""
        listed = pods.pods_on(self._api, state.node)
        # A site may have let their claims tolerate the rule.
        names -= {pod.full_name for pod in claiming_clients.among(listed)}
        for pod in listed:
            bound = pod.condition("PodScheduled").last_transition
            if pod.full_name in names and bound and from_rfc3339(bound) > since:
                return pod.full_name
        return ""


def _devices_of(state: State, pci: str, devices: Iterable[Device]) -> list[str]:
    """By UUID, since a name has the GPU's minor number, which a boot can change."""
    return list(dict.fromkeys(d.name for d in devices if d.uuid == state.uuid_of(pci)))


def _reads_clean(state: State) -> bool:
    live = state.live
    has_tried = all(view.vision is not Vision.STARTING for view in live.views.values())
    return (
        live.caught_up and has_tried and not (state.ledger.faults or any(live.last_polls.values()))
    )
