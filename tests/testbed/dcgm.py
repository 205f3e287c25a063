"""A simulated DCGM engine. DCGM_BINDINGS names a folder of NVIDIA's own bindings to test on."""

import os

from tests.testbed.gpus import ADDRESSES, UUIDS
from tests.testbed.scripted import SOURCES, compiled, write_script

BINDINGS = os.environ.get("DCGM_BINDINGS") or str(SOURCES / "bindings")
ADDRESS = "127.0.0.1:5555"
WARN, FAIL = 10, 20
PCIE, NVLINK, MEM, INFOROM, THERMAL, POWER, DRIVER = 0x1, 0x2, 0x10, 0x40, 0x80, 0x100, 0x200
SWITCH_NONFATAL, SWITCH_FATAL, ALL = 0x400, 0x800, 0xFFFFFFFF
NO_ENTITY, GPU, SWITCH = 0, 1, 3


class Engine:
    """It numbers the GPUs in the opposite order to NVML: nothing says that the two agree."""

    def __init__(self, directory, switches=4):
        self.folder = directory / "dcgm"
        self.folder.mkdir()
        for major in (3, 4):
            (self.folder / f"libdcgm.so.{major}").write_bytes(compiled("dcgm"))
        self.environment = {
            "LD_LIBRARY_PATH": str(self.folder),
            "GPUWARDEN_DCGM_ADDRESS": ADDRESS,
            "GPUWARDEN_DCGM_BINDINGS": BINDINGS,
        }
        self._incidents = []
        self._entries = {"run": 1, "switches": switches}
        for index, (pci, uuid) in enumerate(zip(ADDRESSES, UUIDS, strict=True)):
            number = self.number(index)
            self._entries |= {f"{number}/pci": f"0000{pci.upper()}.0", f"{number}/uuid": uuid}
        self.set()

    @staticmethod
    def number(index):
        return len(ADDRESSES) - 1 - index

    @property
    def calls(self):
        return (self.folder / "calls").read_text().splitlines()

    def report(self, watch, health, code, message="Something happened", index=0, group=GPU):
        entity = self.number(index) if group == GPU else index
        self._incidents.append(f"{watch} {health} {code} {group} {entity} {message}")
        self.set()

    def calm(self):
        self._incidents = []
        self.set()

    def restart(self):
        self._incidents = []
        self.set(run=self._entries["run"] + 1)

    def set(self, **entries):
        """Such as down, hang, crash, or for one GPU, <number>/skipped and <number>/refused."""
        self._entries |= entries
        incidents = {f"incident.{n}": text for n, text in enumerate(self._incidents)}
        write_script(self.folder, self._entries | incidents)
