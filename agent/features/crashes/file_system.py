"""What the file system says of the last boot, where the host has no journal and no wtmp."""

import os
import re
from contextlib import closing
from pathlib import Path

from detectors.kernel.streams import open_stream

_RECOVERY = re.compile(
    rb"[\d,]+[^;]*;(?:XFS|EXT4-fs) \((\S+)\): (?:Starting recovery|recovery complete)"
)


def was_recovered(folder: Path, host_root: Path, kmsg: Path) -> bool | None:
    """Whether this boot's kernel replayed the journal of the folder's file system. None if unknown.

    False proves no shutdown: fsck, kdump or a boot in between may have replayed it already.
    """
    # What is read from a FIFO is lost to the log's reader.
    if kmsg.is_fifo():
        return None
    try:
        number = folder.stat().st_dev
        link = host_root / f"sys/dev/block/{os.major(number)}:{os.minor(number)}"
        device = link.readlink().name.encode()
        with closing(open_stream(kmsg)) as stream:
            while (lines := stream.read()) is not None:
                if any(found and found[1] == device for found in map(_RECOVERY.match, lines)):
                    return True
    except OSError:
        return None
    return False
