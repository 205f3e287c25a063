"""Sends the Events that the state and the notices call for, on a connection of its own."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from agent.config.schema import Config
from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError, Forbidden
from agent.kube.api.trouble import Trouble
from agent.kube.events.notice_sender import NoticeSender
from agent.kube.events.notices import Notices, Queued
from agent.kube.events.pod_notices import PodNotices
from agent.kube.events.sender import FINAL, EventSender
from agent.kube.node.view import reference_to
from agent.kube.node.watch import NodeCopy
from agent.kube.workloads import pods
from agent.kube.workloads.pod_view import PodView
from agent.runtime.loop import UNTIL_WOKEN, Loop
from agent.state import announcements
from agent.state.announcements import Announcement
from agent.state.model import State
from agent.state.news import NodeWritten, Signal
from agent.state.store import Change, StateStore

# Lets the rest of a cascade arrive, so that one Event tells of all of it.
_GATHER_SECONDS = 0.03
_EDITION = " | "


class _NotYet(Exception):
    """The job has to wait for the kubelet."""


class Announcer:
    def __init__(
        self,
        api: Api,
        copy: NodeCopy,
        store: StateStore,
        config: Config,
        pod_notices: PodNotices,
    ) -> None:
        self._api = api
        self._copy = copy
        self._store = store
        # Features add what else is to be announced on the Node.
        self.more_news: list[Callable[[], list[Announcement]]] = []
        self._annotates = config.drain.annotate_pods
        self._interval = config.repair.interval
        self._sender = EventSender(api, store.get().node)
        self._queue = Notices()
        self._notices = NoticeSender(api, self._sender, self._queue)
        self._pod_notices = pod_notices
        # Per announcement, the pods that have it, so that a retry goes only to the rest.
        self._reached: tuple[str, set[str]] = ("", set())
        self._has_new_device_names = False
        trouble = Trouble("send Events", api, longest_delay=15.0)
        self.loop = Loop(
            "Event sender",
            trouble.retrying(self.reconcile),
            store.clock,
            first_after=UNTIL_WOKEN,
            gather=_GATHER_SECONDS,
        )
        store.subscribe(self._on_change)

    def _on_change(self, change: Change) -> None:
        """Events about the state follow the Node's marks, so that they never run ahead of them."""
        if Signal.DEVICES_NAMED in change.news:
            self._has_new_device_names = True
        queued = self._queue.take(change)
        if Queued.NO_ROOM in queued:
            self._api.metrics.dropped.labels("event").inc(queued.count(Queued.NO_ROOM))
        if Queued.NEW in queued or any(isinstance(news, NodeWritten) for news in change.news):
            self.loop.wake()

    def reconcile(self) -> float:
        """One job's failure does not hold up the others."""
        state, node = self._store.get(), self._copy.node
        if node is None or not state.live.reconciled:
            return UNTIL_WOKEN
        sent = {key.partition(_EDITION)[0] for key in state.told}
        due = announcements.for_node(state)
        for more in self.more_news:
            due += more()
        jobs: dict[str, Callable[[], None]] = {
            _EDITION.join(filter(None, (news.key, news.edition))): partial(
                self._sender.send, reference_to(node), news, update=news.key in sent
            )
            for news in due
        }
        told = set(state.told)
        if state.isolation:
            # A further fault may concern a pod that has been told already.
            devices = [(fault.pci, fault.is_unusable) for fault in state.faults]
            key = f"{announcements.for_pods(state, state.isolation.evict_at).key} {devices}"
            jobs[key] = partial(self._warn_pods, state, key)
            if self._has_new_device_names:
                # Only now may it be known which pod holds the GPU.
                self._has_new_device_names = False
                self._reached = key, set()
                told.discard(key)
        elif state.ending and self._annotates:
            jobs[f"unmark {state.ending.at}"] = partial(self._unmark_pods, state)
        told &= jobs.keys()
        try:
            refusal = _each({key: job for key, job in jobs.items() if key not in told}, told)
        finally:
            if told != state.told:
                self._store.update(lambda present: replace(present, told=frozenset(told)))
        delay = self._notices.send_due(reference_to(node))
        if refusal:
            raise refusal
        return delay if jobs.keys() <= told else min(delay, self._interval)

    def _warn_pods(self, state: State, key: str) -> None:
        holding = self._pod_notices.holding(state)
        if holding.is_awaited and state.spares_other_gpus:
            raise _NotYet

        def warn(pod: PodView) -> None:
            is_spared = state.spares_other_gpus and not holding.may_hold_faulty_gpu(pod)
            if pod.would_be_evicted and not is_spared:
                self._pod_notices.tell(self._api, state, pod, holding)

        self._for_pods(state, key, warn)

    def _unmark_pods(self, state: State) -> None:
        key = f"unmark {state.ending}"
        self._for_pods(state, key, lambda pod: pods.set_evict_at(self._api, pod, None))

    def _for_pods(self, state: State, key: str, action: Callable[[PodView], object]) -> None:
        if self._reached[0] != key:
            self._reached = key, set()
        reached = self._reached[1]
        listed = {pod.uid: pod for pod in pods.pods_on(self._api, state.node)}
        jobs = {uid: partial(action, pod) for uid, pod in listed.items() if uid not in reached}
        if refusal := _each(jobs, reached):
            raise refusal


def _each(jobs: Mapping[str, Callable[[], object]], done: set[str]) -> ApiError | None:
    """Runs the jobs and adds those that are over to `done`. Returns a refusal; raises an outage."""
    refusal = None
    for key, job in jobs.items():
        try:
            job()
        except _NotYet:
            continue
        except Forbidden as error:
            if "being terminated" not in str(error):
                refusal = error
                continue
        except FINAL:
            pass
        done.add(key)
    return refusal
