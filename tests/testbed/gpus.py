"""Simulated GPUs under a host root: their PCI entries, and a driver that the real pynvml loads."""

import shutil
import zlib

from tests.testbed import driver
from tests.testbed.scripted import Fails, compiled, write_script

NVSWITCH = "0000:c4:00"
ADDRESSES = [driver.GPU, driver.OTHER_GPU, *(f"0000:{bus:x}:00" for bus in range(0xA1, 0xA7))]
UUIDS = [driver.UUID, *(f"GPU-{n:08}-7d1e-4b39-9a70-3c5e8d2b41aa" for n in range(1, 8))]
LINKS = 18
LOST, UNKNOWN = Fails(15), Fails(999)
# A training step, and a rank that waits for another.
WORKING = {"utilization": 99, "memory_utilization": 45, "milliwatts": 650_000}
SPINNING = {"utilization": 100, "memory_utilization": 0, "milliwatts": 120_000}

# Names for the keys of fields, which are: field.<id>.<scope>.
_KEYS = {
    "recovery_action": "field.230.0",
    "retired_single_bit": "field.29.0",
    "retired_double_bit": "field.30.0",
    "retirement_pending": "field.31.0",
    "memory_temperature": "field.82.0",
    "link_count": "field.91.0",
    "link_sent_kib": "field.138.-1",
    "link_received_kib": "field.139.-1",
    "mhz": "clock.1",
    "slowdown_margin": "field.194.0",
    "slowdown_temperature": "threshold.1",
    "old_temperature": "old_temperature.0",
}


def links(field, value, which=range(LINKS)):
    return {f"field.{field}.{link}": value for link in which}


def link_states(state, which=range(LINKS)):
    return links(165, state, which)


def _h100(index):
    zeros = (
        *("utilization", "pid", "recovery_action", "corrected", "uncorrected", "sram_threshold"),
        *("corrected_lifetime", "uncorrected_lifetime", "remapped_corrected", "pcie_replays"),
        *("mig_slots", "link_sent_kib", "link_received_kib", "memory_used"),
        *("unrepairable_memory", "channel_repair_pending"),
    )
    return {
        **dict.fromkeys(zeros, 0),
        "pci": f"0000{ADDRESSES[index].upper()}.0",
        "uuid": UUIDS[index],
        "minor": index,
        "model": "NVIDIA H100 80GB HBM3",
        "board_part": "692-2G520-0200-000",
        "vbios": "96.00.74.00.01",
        "module_id": index + 1,
        "persistence_mode": 1,
        "milliwatts": 71500,
        "limit_milliwatts": 700_000,
        "mhz": 345,
        "most_clock.1": 1980,
        "clock.2": 2619,
        "clock_events": 0x1,
        "temperature": 34,
        "memory_temperature": 41,
        "slowdown_temperature": 89,
        "memory_free": 80 << 30,
        "pcie_width": 16,
        "pcie_max_width": 16,
        "pcie_max_generation": 5,
        "fabric_state": 3,
        "fabric_mask": 0x1AA,
        "fabric_summary": 1,
        "link_count": LINKS,
        **link_states(1),
        **(links(161, 0) | links(162, 0) | links(163, 0)),
    }


class Gpus:
    """Eight idle, healthy H100s, until a test says otherwise."""

    def __init__(self, host_root, count=8, driver_root="", installed=True):
        self._host_root = host_root
        # Every machine has the same UUIDs, so only these tell one's cards from another's.
        self.serials = [f"16{zlib.crc32(bytes(host_root)):010}{index}" for index in range(count)]
        self._cards = {n: _h100(n) | {"serial": self.serials[n]} for n in range(count)}
        self._unlisted, self._excluded, self._trouble = set(), [], {}
        self.folder, self._cuda = None, {}
        for index in range(count):
            self.put_on_bus(ADDRESSES[index])
        self.put_on_bus("0000:00:00", vendor="0x8086", kind="0x060000", bound_to=None)
        self.put_on_bus(NVSWITCH, kind="0x068000", bound_to="nvidia-nvswitch")
        if installed:
            self.install(driver_root)

    def install(self, driver_root="", version="580.65.06", folder="usr/lib64"):
        self.folder = self._host_root / driver_root / folder
        (self.folder / "dev").mkdir(parents=True, exist_ok=True)
        (self.folder / "dev/nvidiactl").touch()
        self._write()
        (self.folder / f"libnvidia-ml.so.{version}").write_bytes(compiled("nvml"))
        (self.folder / "link").symlink_to(f"libnvidia-ml.so.{version}")
        (self.folder / "link").replace(self.folder / "libnvidia-ml.so.1")

    def with_cuda(self):
        """It follows the same script as NVML's library."""
        (self.folder / "libcuda.so.1").write_bytes(compiled("cuda"))
        return self

    def set_cuda(self, index, /, **values):
        """See cuda.c for the keys. Those that are not given go back to normal."""
        self._cuda[index] = values
        self._write()

    def cuda_calls(self, role="test"):
        """The indices of the GPUs that a child has tested, or has had as its peer."""
        log = self.folder / "cuda-calls"
        indices = {f"{role} {card['uuid']}": index for index, card in self._cards.items()}
        lines = log.read_text().splitlines() if log.exists() else ()
        return [indices[line] for line in lines if line in indices]

    def uninstall(self):
        (self.folder / "libnvidia-ml.so.1").unlink()

    def set(self, index=0, /, **values):
        self._cards[index] |= values
        self._write()

    def set_all(self, **values):
        for card in self._cards.values():
            card.update(values)
        self._write()

    def mend(self, index=0, /, **values):
        self._cards[index] = _h100(index) | {"serial": self.serials[index]} | values
        self._unlisted.discard(index)
        self._write()

    def slice(self, index, *instances):
        """Turns MIG on, which hides the utilisation and takes the links down."""
        parts = {f"mig.{slot}": (n, f"MIG-{index}-{n}") for slot, n in enumerate(instances)}
        hidden = {"utilization": None, "remapped_corrected": None}
        self.set(index, mig_slots=7, **parts, **hidden, **link_states(0))

    def unlist(self, index):
        self._unlisted.add(index)
        self._write()

    def exclude(self, index):
        """As NVreg_ExcludedGpus does: the card stays bound to the driver."""
        self._excluded.append(ADDRESSES[index])
        self.unlist(index)

    def load_module(self):
        """Each load makes the module's folder in sysfs anew."""
        (new := self._host_root / "new-module").mkdir()
        (self._host_root / "sys/module").mkdir(exist_ok=True)
        new.replace(self._host_root / "sys/module/nvidia")

    def misbehave(self, **trouble):
        """One of hang, stuck, crash, leak, init, confidential or protected_pcie.

        With none, the driver recovers.
        """
        self._trouble = trouble
        self._write()

    def put_on_bus(self, pci, vendor="0x10de", kind="0x030200", model="0x2330", bound_to="nvidia"):
        new = self._host_root / "new-device"
        new.mkdir()
        for name, text in {"vendor": vendor, "class": kind, "device": model}.items():
            (new / name).write_text(f"{text}\n")
        self._device(pci).parent.mkdir(parents=True, exist_ok=True)
        new.rename(self._device(pci))
        self.bind(pci, bound_to)

    def bind(self, pci, name):
        (self._device(pci) / "driver").unlink(missing_ok=True)
        if name:
            (self._device(pci) / "driver").symlink_to(f"../../../bus/pci/drivers/{name}")

    def take_off_bus(self, pci):
        shutil.rmtree(self._device(pci).rename(self._host_root / "old-device"))

    def _device(self, pci):
        return self._host_root / f"sys/bus/pci/devices/{pci}.0"

    def _write(self):
        listed = [card for index, card in self._cards.items() if index not in self._unlisted]
        entries = {
            f"{index}/{_KEYS.get(key, key)}": value
            for index, card in enumerate(listed)
            for key, value in card.items()
        }
        for index, values in self._cuda.items():
            entries |= {f"{self._cards[index]['uuid'][:12]}/{key}": v for key, v in values.items()}
        entries |= {f"excluded.{n}": pci for n, pci in enumerate(self._excluded)}
        if self.folder:
            write_script(self.folder, {"count": len(listed), **self._trouble, **entries})
