"""The NVIDIA GPUs on the PCI bus, as sysfs lists them. This asks no driver, so it cannot hang."""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from detectors.finding import pci_address
from detectors.host import attribute

_NVIDIA = "0x10de"
# VGA and 3D controllers. NVSwitches and a card's audio function have other classes.
_GPU_CLASSES = ("0x0300", "0x0302")
_NVSWITCH_CLASS = "0x0680"


@dataclass(frozen=True, slots=True)
class BusGpu:
    model: str
    # Empty if no driver is bound to it.
    driver: str
    is_excluded: bool = False

    @property
    def is_lent(self) -> bool:
        """To vfio or another driver, or excluded from this one, so that NVML cannot see it."""
        return self.is_excluded or self.driver not in ("", "nvidia")


class Bus:
    def __init__(self, host_root: Path) -> None:
        self._devices = host_root / "sys/bus/pci/devices"
        # A server has hundreds of functions, and what each one is does not change.
        self._names: list[str] = []
        self._gpus: list[tuple[str, str, Path]] = []
        # As of the last call of `gpus`.
        self.has_nvswitch = False

    def gpus(self, excluded: Collection[str] = ()) -> dict[str, BusGpu] | None:
        """By PCI address, or None where sysfs does not tell."""
        try:
            names = os.listdir(self._devices)  # noqa: PTH208
        except OSError:
            return None
        if names != self._names:
            self._names = names
            self._find_devices(names)
        found = {
            pci: BusGpu(model, _driver(link), pci in excluded) for pci, model, link in self._gpus
        }
        return found if names else None

    def _find_devices(self, names: list[str]) -> None:
        self._gpus = []
        self.has_nvswitch = False
        for name in names:
            device = self._devices / name
            if attribute(device / "vendor") != _NVIDIA:
                continue
            kind = attribute(device / "class")
            if kind.startswith(_NVSWITCH_CLASS):
                self.has_nvswitch = True
            elif kind.startswith(_GPU_CLASSES) and not (device / "physfn").is_symlink():
                model = attribute(device / "device")
                self._gpus.append((pci_address(name), model, device / "driver"))


def _driver(link: Path) -> str:
    try:
        return os.readlink(link).rpartition("/")[2]  # noqa: PTH115
    except OSError:
        return ""
