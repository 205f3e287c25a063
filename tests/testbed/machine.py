"""A simulated GPU machine: a host root and a kernel log, both plain files under one directory."""

import fcntl
import os
import shutil
import time
import uuid

UPTIME = 10 * 86400


class Machine:
    def __init__(self, directory, fifo=False):
        self.directory = directory
        self.root = directory / "host"
        self.kmsg = directory / "kmsg"
        (self.root / "proc/sys/kernel/random").mkdir(parents=True)
        self._fifo = None
        if fifo:
            os.mkfifo(self.kmsg)
            self._fifo = os.open(self.kmsg, os.O_RDWR)
        self.boot()

    def shape_fifo(self, packets, kibibytes=1024):
        """In packets, each write is one read, as on the device."""
        fcntl.fcntl(self._fifo, fcntl.F_SETPIPE_SZ, kibibytes * 1024)
        fcntl.fcntl(self._fifo, fcntl.F_SETFL, os.O_DIRECT if packets else 0)

    def boot(self, uptime=UPTIME):
        self.boot_id = str(uuid.uuid4())
        self.sequence = 0
        self._booted_at = time.monotonic() - uptime
        # First, so that no reader finds the last boot's lines in this one.
        if self._fifo is None:
            self.kmsg.write_bytes(b"")
        (self.root / "proc/sys/kernel/random/boot_id").write_text(f"{self.boot_id}\n")
        self.refresh_uptime()

    def refresh_uptime(self):
        (self.root / "proc/uptime").write_text(f"{self.microseconds() / 1e6:.2f} 0.00\n")

    def microseconds(self, ago=0):
        return int((time.monotonic() - self._booted_at - ago) * 1e6)

    def records(self, *messages, ago=0, priority=4):
        """The messages as /dev/kmsg would give them."""
        first, self.sequence = self.sequence, self.sequence + len(messages)
        stamp = self.microseconds(ago)
        lines = (
            f"{priority},{first + i},{stamp + i},-;{text}\n" for i, text in enumerate(messages)
        )
        return "".join(lines).encode()

    def log(self, *messages, **options):
        self.write(self.records(*messages, **options))

    def write(self, data):
        if self._fifo is not None:
            os.write(self._fifo, data)
            return
        with self.kmsg.open("ab") as file:
            file.write(data)

    def set_platform(self, platform):
        flags = {
            "metal": "flags\t\t: fpu vme rdrand lahf_lm",
            "guest": "flags\t\t: fpu vme rdrand hypervisor lahf_lm",
            "hidden guest": "flags\t\t: fpu vme rdrand lahf_lm",
            "arm": "Features\t: fp asimd evtstrm aes",
        }[platform]
        (self.root / "proc/cpuinfo").write_text(f"processor\t: 0\n{flags}\n")
        (dmi := self.root / "sys/class/dmi/id").mkdir(parents=True)
        (dmi / "sys_vendor").write_text("QEMU\n" if platform == "hidden guest" else "Dell Inc.\n")

    def start_process(self, pid, cgroup):
        (self.root / f"proc/{pid}").mkdir()
        (self.root / f"proc/{pid}/cgroup").write_text(cgroup)

    def end_process(self, pid):
        shutil.rmtree(self.root / f"proc/{pid}")

    def close(self):
        if self._fifo is not None:
            os.close(self._fifo)
