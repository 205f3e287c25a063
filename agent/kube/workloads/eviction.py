"""Removing one pod, through the Eviction API unless forced."""

import logging
from collections import deque
from collections.abc import Mapping
from contextlib import suppress

from agent.kube.api.client import STRATEGIC_PATCH, Api
from agent.kube.api.errors import ApiError, Conflict, NoAnswer, NotFound
from agent.kube.node.conditions import Condition
from agent.kube.workloads.pod_view import PodView
from agent.monitoring.healing_metrics import HealingMetrics
from agent.runtime.times import rfc3339
from detectors.text import printable

log = logging.getLogger(__name__)

WAIT = "gpuwarden/wait-for-completion"
_RELEASE = "gpuwarden/release"
_WHO_AM_I = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_GONE = (NotFound, Conflict)
# In multiples of repair.interval.
_NAMESPACE_LIFE = 6
_MOST_REMEMBERED = 256
_DISRUPTED = Condition(
    "DisruptionTarget", True, "DeletionByGPUWarden", "The node's drain has run out of time."
)


class Evictor:
    def __init__(self, api: Api, interval: float, metrics: HealingMetrics) -> None:
        self._clock = api.clock
        self._api = api
        self._metrics = metrics
        self._life = _NAMESPACE_LIFE * interval
        self._namespaces: dict[str, bool] = {}
        self._read_at = 0.0
        self._user = ""
        # A list from the server's cache can show a pod as running after its eviction.
        self._evicted_uids: deque[str] = deque(maxlen=_MOST_REMEMBERED)

    def asks_to_wait(self, pod: PodView) -> bool:
        """The pod's own annotation beats its namespace's."""
        if WAIT in pod.annotations:
            return _asks_to_wait(pod.annotations)
        if self._clock.monotonic() - self._read_at > self._life:
            self._namespaces = {}
            self._read_at = self._clock.monotonic()
        name = pod.namespace
        if name not in self._namespaces:
            namespace = self._api.call("get_namespace", "GET", f"/api/v1/namespaces/{name}")
            self._namespaces[name] = _asks_to_wait(namespace["metadata"].get("annotations", {}))
        return self._namespaces[name]

    def evict(self, pod: PodView, cause: str) -> str | None:
        """Returns the refusal. Even when forced, the pod gets its grace period."""
        names = {"name": pod.name, "namespace": pod.namespace}
        path = pod.path
        # The uid spares a namesake on another node, as a StatefulSet would make.
        options = {"preconditions": {"uid": pod.uid}}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "deleteOptions": options}
        try:
            if cause == "force":
                self._mark_as_disrupted(pod)
                self._api.call("delete_pod", "DELETE", path, options)
            else:
                request = body | {"metadata": names | {"labels": self._labels()}}
                self._api.call("evict_pod", "POST", f"{path}/eviction", request)
        except _GONE:
            return None
        except NoAnswer:
            raise
        except ApiError as error:
            return printable(error.cause or str(error), 200).rstrip(".")
        if pod.uid in self._evicted_uids:
            return None
        self._evicted_uids.append(pod.uid)
        self._metrics.evictions.labels(cause).inc()
        log.info("Evicted the pod %s.", pod.full_name, extra={"fields": {"POD": pod.full_name}})
        return None

    def _mark_as_disrupted(self, pod: PodView) -> None:
        """As an eviction would, so that a Job need not count the deletion as its own failure."""
        entry = _DISRUPTED.as_json() | {"lastTransitionTime": rfc3339(self._clock.now())}
        body = {"metadata": {"uid": pod.uid}, "status": {"conditions": [entry]}}
        path = f"{pod.path}/status"
        try:
            self._api.call("patch_pod_status", "PATCH", path, body, STRATEGIC_PATCH)
        except _GONE:
            pass
        except NoAnswer:
            raise
        except ApiError as error:
            log.warning("Cannot set DisruptionTarget on the pod %s: %s", pod.full_name, error)

    def _labels(self) -> dict[str, str]:
        """The admission policy asks for the release's name, which is also its ServiceAccount's."""
        if not self._user:
            review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
            # A cluster that is too old to say has no such policy either.
            with suppress(ApiError):
                answer = self._api.call("review_self", "POST", _WHO_AM_I, review)
                self._user = answer["status"]["userInfo"]["username"]
        is_account = self._user.startswith("system:serviceaccount:")
        return {_RELEASE: self._user.rpartition(":")[2]} if is_account else {}


def _asks_to_wait(annotations: Mapping[str, str]) -> bool:
    """Anything but a plain no is a yes: a misspelling must not cost someone their job."""
    value = annotations.get(WAIT, "no")
    return value.lower() not in ("false", "no", "0")
