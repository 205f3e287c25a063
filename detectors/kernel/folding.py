"""Folds the repeats among lines that were read together, so that a flood cannot delay a fault."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import replace

from detectors.finding import Sighting
from detectors.kernel.drill import Drill
from detectors.kernel.messages import NVLINK5_XIDS, RECOVERY_XID

Seen = Sighting | Drill

# Of most Xids nothing counts but the device, the code and the pid.
_XID = re.compile(rb"(NVRM: Xid \([^)]*\): (\d{1,5}),)(?: pid=(\d+),)?")
_JUDGED_BY_TEXT = frozenset({*NVLINK5_XIDS, RECOVERY_XID})
# An ordinary cascade is shorter, and is judged line by line.
_LINES_BEFORE_FOLDING = 32
# More than can share one GPU, so these are the deaths of a crash loop.
_MOST_PIDS = 16
_MOST_KINDS = 512


class Batch:
    """One serves for all reads, since a flood lasts many."""

    def __init__(self) -> None:
        self._seen: list[Seen] = []
        self._repeats: Counter[int] = Counter()
        self._places: dict[Hashable, int] = {}
        self._pids: defaultdict[Hashable, set[bytes | None]] = defaultdict(set)
        self._lines = 0
        self._was_flood = False
        self._pending: tuple[tuple[Hashable, bytes | None], bool] = (None, None), False

    def folds(self, message: bytes, when: Hashable, lines: int) -> bool:
        """If not, `add` must follow. Lines of another `when` stay apart: one may be history."""
        if (xid := _XID.match(message)) and int(xid[2]) not in _JUDGED_BY_TEXT:
            kind, pid = (xid[1], when), xid[3]
        else:
            kind, pid = (message, when), None
        self._lines += 1
        key = kind, pid
        if self._was_flood or self._lines > _LINES_BEFORE_FOLDING:
            if len(named := self._pids.get(kind, ())) >= _MOST_PIDS and pid not in named:
                key = kind, None
            if (place := self._places.get(key)) is not None:
                self._repeats[place] += lines
                return True
        self._pending = key, key[1] != pid
        return False

    def add(self, seen: Seen | None) -> None:
        """What the last line meant."""
        key, is_one_too_many = self._pending
        if isinstance(seen, Sighting):
            if is_one_too_many:
                seen = replace(seen, finding=replace(seen.finding, pid=None, process=None))
            if seen.finding.recovery_action is not None:
                # The same line means something else after the driver has changed its advice.
                self._places = {}
            if seen.finding.code is not None:
                self._pids[key[0]].add(key[1])
                self._places[key] = len(self._seen)
        if seen:
            self._seen.append(seen)

    def drain(self) -> Iterator[Seen]:
        """A folded sighting has its first line's position, so no other line is passed unjudged."""
        taken, repeats = self._seen, self._repeats
        self._seen, self._repeats, self._places = [], Counter(), {}
        self._was_flood, self._lines = self._lines > _LINES_BEFORE_FOLDING, 0
        if not self._was_flood or len(self._pids) > _MOST_KINDS:
            self._pids.clear()
        for place, seen in enumerate(taken):
            if place in repeats and isinstance(seen, Sighting):
                yield replace(seen, lines=seen.lines + repeats[place])
            else:
                yield seen
