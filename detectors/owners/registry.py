"""Remembers who has held each GPU and process, because an error often ends what it hits."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from detectors.finding import Finding, Kind, Sighting
from detectors.owners import cgroups
from detectors.owners.devices import Card, Grant, Hold, hold_on

# These name whichever process next called the driver, often a monitor.
_BYSTANDER_XIDS = (62, 79, 119)
# Under MPS every client's work runs in this process. The kernel cuts names at 15 characters.
_MPS_SERVER = "nvidia-cuda-mps"
_MEMORY_SECONDS = 300.0
_MAX_PROCESSES = 4096
# The kubelet limits its callers, and a flood of errors must not use that up.
_TURN_SECONDS = 0.1


@dataclass(frozen=True, slots=True, order=True)
class Holder:
    namespace: str
    pod: str
    # False if it has a device that may be this one.
    certain: bool = True

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pod}"


@dataclass(frozen=True, slots=True)
class Lead:
    """What the host knows of who was hit: the process's pod, or else who held the GPU."""

    # cgroups.OUTSIDE_PODS for a process of the host itself.
    pod_uid: str | None = None
    # None if the kubelet does not say.
    holders: tuple[Holder, ...] | None = None


class Owners:
    """Any thread may call it. Its tables are replaced whole, so reading them takes no lock."""

    def __init__(self, host_root: Path, socket: str, patience: float = 0.0) -> None:
        self._host_root = host_root
        self._patience = patience
        self._socket = host_root / socket.lstrip("/")
        self._asking = threading.RLock()
        self._remembering = threading.Lock()
        self._asked_at = -math.inf
        self._watching_since = math.inf
        self._awaited_until = -math.inf
        # When each grant was first found to be over, in Unix time; infinity while it lasts.
        self._grants: Mapping[Grant, float] = {}
        self._processes: Mapping[int, tuple[str, float]] = {}
        # The GPUs' names by PCI address, as NVML gave them and as other sources did.
        self.read_cards: Mapping[str, Card] = {}
        self.logged_cards: Mapping[str, Card] = {}
        # The UUID behind each DRA device's name, where the driver's ResourceSlices have been read.
        self.claimable: Mapping[str, str] = {}
        self.on_devices_named: Callable[[], None] = lambda: None
        # Before Kubernetes 1.34 a kubelet lists no DRA claims by default. This one has listed some.
        self.lists_claims = False
        self.problem: str | None = "The kubelet has not been asked yet."

    @property
    def cards(self) -> Mapping[str, Card]:
        return {**self.logged_cards, **self.read_cards}

    @property
    def is_awaited(self) -> bool:
        """The kubelet has only just stopped answering, as it does in a restart."""
        return bool(self.problem) and time.monotonic() < self._awaited_until

    @contextmanager
    def refreshed(self) -> Iterator[None]:
        """Within it, no other thread's question changes the answer."""
        with self._asking:
            self.refresh()
            yield

    def refresh(self) -> None:
        """Asks the kubelet, which can take five seconds. It may first wait for its turn."""
        with self._asking:
            time.sleep(max(0.0, self._asked_at + _TURN_SECONDS - time.monotonic()))
            try:
                self._socket.stat()
                present = self._list_grants()
            except OSError as error:
                if not self.problem:
                    self._awaited_until = time.monotonic() + self._patience
                cause = error.strerror or error
                self.problem = f"Cannot ask {self._socket}: {cause}. Check kubelet.socket."
            else:
                now = time.time()
                self.lists_claims |= any(grant.by_claim for grant in present)
                self._watching_since = min(self._watching_since, now)
                ended = {grant: min(end, now) for grant, end in self._grants.items()}
                recent = {grant: end for grant, end in ended.items() if now - end < _MEMORY_SECONDS}
                self._grants = recent | dict.fromkeys(present, math.inf)
                self.problem = None
            self._asked_at = time.monotonic()

    @cached_property
    def _list_grants(self) -> Callable[[], set[Grant]]:
        # Imported late: gRPC would slow the start, and is of no use without a kubelet.
        from detectors.owners.pod_resources import Kubelet

        return Kubelet(self._socket).list_grants

    def remember_processes(self, pids: Iterable[int]) -> None:
        now = time.monotonic()
        uids = {pid: cgroups.pod_uid(self._host_root, pid) for pid in pids}
        alive = {pid: (uid, now) for pid, uid in uids.items() if uid is not None}
        with self._remembering:
            kept = [
                (pid, entry)
                for pid, entry in self._processes.items()
                if pid not in alive and now - entry[1] < _MEMORY_SECONDS
            ]
            self._processes = dict([*kept, *alive.items()][-_MAX_PROCESSES:])

    def name_devices(self, uuids_by_name: Mapping[str, str]) -> None:
        if uuids_by_name != self.claimable:
            self.claimable = uuids_by_name
            self.on_devices_named()

    def has_unknown_claim(self) -> bool:
        claimed = (grant.device for grant in self._grants if grant.by_claim and grant.is_gpu)
        return any(device not in self.claimable for device in claimed)

    def listed_pods(self) -> set[str]:
        """Those of which the kubelet has lately listed a GPU, or a DRA claim of any kind."""
        return {str(Holder(grant.namespace, grant.pod)) for grant in self._grants}

    def present_pods(self) -> set[str]:
        """Those of `listed_pods` that were in the kubelet's latest answer."""
        lasting = (grant for grant, end in self._grants.items() if end == math.inf)
        return {str(Holder(grant.namespace, grant.pod)) for grant in lasting}

    def knows(self, pid: int) -> bool:
        return pid in self._processes

    def lead(self, pid: int | None, sighting: Sighting) -> Lead:
        """Call `remember_processes` on the pid first, and as soon as possible."""
        finding = sighting.finding
        if pid and (process := self._processes.get(pid)):
            return Lead(process[0])
        if finding.pci is None:
            return Lead()
        return Lead(holders=self.holders(finding.pci, finding.gpu_instance, sighting.at))

    def holders(
        self, pci: str, instance: int | None = None, at: float = math.inf
    ) -> tuple[Holder, ...] | None:
        """The pods that held the GPU at that time, or hold it now.

        Empty if nobody did, and None if that is unknown. Never take None for a free GPU.
        """
        if self.problem:
            return None
        certain: dict[tuple[str, str], bool] = {}
        claimed: dict[tuple[str, str], set[str]] = {}
        card = self.cards.get(pci, Card())
        # Whichever number the DRA driver goes by, a pod that has both names has the GPU.
        names = {f"gpu-{card.minor}", f"gpu-{card.index}"}
        for grant, hold in self._holds(pci, instance, at):
            pod = grant.namespace, grant.pod
            claimed.setdefault(pod, set()).add(grant.device)
            has_both = instance is None and names <= claimed[pod] and len(names) > 1
            certain[pod] = certain.get(pod, False) or hold is Hold.YES or has_both
        remembered_since = max(self._watching_since, time.time() - _MEMORY_SECONDS)
        if not certain and at < remembered_since:
            return None
        return tuple(sorted(Holder(*pod, sure) for pod, sure in certain.items()))

    def known_holders(self, pci: str, at: float = math.inf) -> list[Holder]:
        """Those that surely held it, for a caller that acts only on proof. There may be others."""
        return [holder for holder in self.holders(pci, at=at) or () if holder.certain]

    def containers(self, pci: str) -> set[tuple[str, str, str]]:
        """Namespace, pod and container of those that are known to hold the GPU now."""
        if self.problem:
            return set()
        holds = self._holds(pci, None, math.inf)
        return {(g.namespace, g.pod, g.container) for g, hold in holds if hold is Hold.YES}

    def _by_uuid(self, grant: Grant) -> Grant:
        uuid = self.claimable.get(grant.device) if grant.by_claim else None
        return replace(grant, device=uuid, by_claim=False) if uuid else grant

    def _holds(self, pci: str, instance: int | None, at: float) -> list[tuple[Grant, Hold]]:
        grants = (self._by_uuid(grant) for grant, end in self._grants.items() if end >= at)
        cards = self.cards
        holds = [(grant, hold_on(grant, pci, instance, cards)) for grant in grants]
        if at < self._watching_since:
            # Whoever else shared the GPU then may have gone unseen.
            holds = [(g, Hold.MAYBE if g.is_replica and h is Hold.YES else h) for g, h in holds]
        return [(grant, hold) for grant, hold in holds if hold is not Hold.NO]


def trusted_pid(finding: Finding) -> int | None:
    """The pid on the line, unless the process is not the one to go by."""
    if finding.kind is Kind.XID and finding.code in _BYSTANDER_XIDS:
        return None
    return None if finding.process == _MPS_SERVER else finding.pid or None
