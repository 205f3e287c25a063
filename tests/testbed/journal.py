"""Real journals: files made by systemd-journal-remote, and a private systemd-journald."""

import json
import subprocess
import time
from pathlib import Path

from tests.testbed.processes import OWN_MOUNTS, Process

MACHINE_ID = "5f0c3a9e7b1d4c28a6e2d9f4b8c17a30"


def _systemd(name):
    paths = [Path(folder, name) for folder in ("/usr/lib/systemd", "/lib/systemd")]
    found = next((path for path in paths if path.exists()), None)
    assert found, f"{name} is missing: run 'make test', which installs it"
    return found


def write_journal(machine, *messages, ago=0, boot_id=None, **fields):
    """Appends kernel messages to the machine's journal, as journald would have."""
    folder = machine.root / "var/log/journal" / MACHINE_ID
    folder.mkdir(parents=True, exist_ok=True)
    export = ""
    for index, message in enumerate(messages):
        entry = {
            "__REALTIME_TIMESTAMP": int(time.time() * 1e6) + index,
            "__MONOTONIC_TIMESTAMP": machine.microseconds() + index,
            "_BOOT_ID": (boot_id or machine.boot_id).replace("-", ""),
            "_SOURCE_MONOTONIC_TIMESTAMP": machine.microseconds(ago) + index,
            "_TRANSPORT": "kernel",
            "SYSLOG_FACILITY": 0,
            "SYSLOG_IDENTIFIER": "kernel",
            "MESSAGE": message,
            **fields,
        }
        export += "".join(f"{name}={value}\n" for name, value in entry.items()) + "\n"
    command = [_systemd("systemd-journal-remote"), "-o", folder / "system.journal", "-"]
    subprocess.run(command, input=export.encode(), check=True, capture_output=True)


def start_journald(host_root):
    """Serves under the host root. In its namespaces it sees none of this machine's logs."""
    run = host_root / "run"
    (run / "systemd/journald.conf.d").mkdir(parents=True)
    settings = "[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=no\nForwardToWall=no\n"
    (run / "systemd/journald.conf.d/test.conf").write_text(settings)
    (run / "machine-id").write_text(f"{MACHINE_ID}\n")
    # journald writes its own messages to /dev/kmsg, so it gets /dev/null there.
    script = """
        set -e
        [ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg
        mount -t tmpfs tmpfs /var/log
        mount --bind "$1" /run
        [ ! -e /etc/machine-id ] || mount --bind /run/machine-id /etc/machine-id
        exec "$2"
    """
    namespaces = [*OWN_MOUNTS, "--net", "--propagation=private"]
    command = [*namespaces, "sh", "-c", script, "sh", run, _systemd("systemd-journald")]
    journald = Process(command, host_root / "journald.log")
    journald.wait_until(lambda: list(run.glob("log/journal/*/system.journal")), "journald is up")
    return journald


def journal_entries(host_root, *matches):
    """What the agent has sent to that journald."""
    folder = host_root / "run/log/journal"
    command = ["journalctl", "-D", folder, "-o", "json", "-t", "gpuwarden", *matches]
    found = subprocess.run(command, capture_output=True, text=True, check=False)
    return [json.loads(line) for line in found.stdout.splitlines()]
