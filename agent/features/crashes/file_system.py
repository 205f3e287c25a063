"""What the file system says of the last boot, on hosts with no journal and no wtmp, such as Talos.

Only XFS says that it was left clean. With ext4, fsck may have replayed the journal unseen.
"""

import os
import re
from contextlib import closing
from pathlib import Path

from detectors.host import attribute
from detectors.kernel.streams import open_stream

_MOUNT = re.compile(rb"[\d,]+[^;]*;XFS \((\S+)\): (Ending clean mount|Starting recovery)")


def was_unmounted(folder: Path, host_root: Path, kmsg: Path) -> bool:
    """Whether this boot's kernel found the folder's file system cleanly unmounted."""
    # What is read from a FIFO is lost to the log's reader.
    if kmsg.is_fifo():
        return False
    # The kernel that saves a dump mounts and unmounts file systems after the crash.
    if attribute(host_root / "sys/kernel/kexec_crash_loaded") == "1":
        return False
    said = set()
    try:
        number = folder.stat().st_dev
        link = host_root / f"sys/dev/block/{os.major(number)}:{os.minor(number)}"
        device = link.readlink().name.encode()
        with closing(open_stream(kmsg)) as stream:
            while (lines := stream.read()) is not None:
                mounts = filter(None, map(_MOUNT.match, lines))
                said |= {mount[2] for mount in mounts if mount[1] == device}
    except OSError:
        return False
    # A second mount is clean even after a crash.
    return said == {b"Ending clean mount"}
