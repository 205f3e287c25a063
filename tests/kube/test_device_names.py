from types import SimpleNamespace

from agent.kube.workloads import device_names
from agent.kube.workloads.devices import SLICES, Device
from agent.runtime.clock import SYSTEM_CLOCK
from detectors.owners.devices import Card, Grant
from detectors.owners.registry import Owners


def test_names_are_read_again_once_a_reload_of_the_driver_has_renumbered_the_gpus(
    tmp_path, monkeypatch
):
    published = {"gpu-0": "GPU-a", "gpu-1": "GPU-b"}
    monkeypatch.setattr(device_names, "versions_served", lambda _: {SLICES: "v1"})
    monkeypatch.setattr(
        device_names, "devices_on", lambda *_: [Device(*each) for each in published.items()]
    )
    (tmp_path / "socket").touch()
    owners = Owners(tmp_path, "socket")
    names = device_names.DeviceNames(SimpleNamespace(clock=SYSTEM_CLOCK), "gpu", owners, 10)

    def look(*pods, minors):
        owners.read_cards = {"a": Card("GPU-a", minors[0], 0), "b": Card("GPU-b", minors[1], 1)}
        owners._list_grants = lambda: {Grant("ns", pod, "job", "gpu-0", True) for pod in pods}
        owners.refresh()
        names.reconcile()
        return [pci for pci in owners.cards if owners.known_holders(pci)]

    assert look("before", minors=(0, 1)) == ["a"]
    # The DRA driver has yet to publish the new names.
    assert look(minors=(1, 0)) == []
    published = {"gpu-0": "GPU-b", "gpu-1": "GPU-a"}
    assert look("after", minors=(1, 0)) == ["b"]
