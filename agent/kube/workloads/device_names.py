"""Finds out which GPU each DRA device's name stands for, before a fault makes that urgent."""

from agent.kube.api.client import Api
from agent.kube.api.errors import ApiError
from agent.kube.workloads.devices import SLICES, devices_on, versions_served
from agent.runtime.loop import Loop
from agent.runtime.pacing import Allowance
from detectors.owners.registry import Owners


class DeviceNames:
    """It asks only when a pod holds a device that it does not know, and so never without DRA."""

    def __init__(self, api: Api, node: str, owners: Owners, interval: float) -> None:
        self._clock = api.clock
        self._api = api
        self._node = node
        self._version: str | None = None
        self._owners = owners
        self._interval = interval
        self._allowance = Allowance(burst=3, interval=600.0)
        self._minors: dict[str | None, int] = {}
        # The pods that had devices when the GPUs were last renumbered.
        self._earlier_pods: set[str] | None = None
        self.loop = Loop("DRA device names", self.reconcile, api.clock, first_after=interval)

    def reconcile(self) -> float:
        self._forget_if_renumbered()
        if self._needs_names() and self._allowance.take(self._clock.monotonic()):
            try:
                self._learn_names()
            except ApiError:
                # An upgrade of the cluster can withdraw a version.
                self._version = None
        return self._interval

    def _forget_if_renumbered(self) -> None:
        """A name has the GPU's minor number, which a reload of the driver can change."""
        cards = self._owners.read_cards.values()
        minors = {card.uuid: card.minor for card in cards if card.minor is not None}
        if any(self._minors.get(uuid, minor) != minor for uuid, minor in minors.items()):
            self._owners.name_devices({})
            self._earlier_pods = self._owners.present_pods()
        self._minors |= minors

    def _needs_names(self) -> bool:
        if self._earlier_pods is not None:
            # Only a new pod shows that the DRA driver is back, with new ResourceSlices.
            if self._owners.present_pods() <= self._earlier_pods:
                return False
            self._earlier_pods = None
        return self._owners.has_unknown_claim()

    def _learn_names(self) -> None:
        if self._version is None:
            self._version = versions_served(self._api).get(SLICES)
        if self._version:
            devices = devices_on(self._api, self._node, self._version)
            self._owners.name_devices({device.name: device.uuid for device in devices})
