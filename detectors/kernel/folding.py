"""Folds the repeats among lines that were read together, so that a flood cannot delay a fault."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from detectors.finding import Sighting
from detectors.kernel.drill import Drill
from detectors.kernel.messages import NVLINK5_XIDS, RECOVERY_XID

Seen = Sighting | Drill

# Of most Xids nothing counts but the device, the code and the pid.
_XID = re.compile(r"(NVRM: Xid \([^)]*\): (\d{1,5}),)(?: pid=(\d+),)?", re.ASCII)
# An ordinary cascade is shorter, and is judged line by line.
_LINES_BEFORE_FOLDING = 32
# More than can share one GPU, so these are the deaths of a crash loop.
_MOST_PIDS = 16


class Batch:
    def __init__(self) -> None:
        self._seen: list[Seen] = []
        self._repeats: Counter[int] = Counter()
        self._places: dict[Hashable, int] = {}
        self._pids: Counter[Hashable] = Counter()

    def take(
        self, message: str, when: Hashable, lines: int, sight: Callable[[], Seen | None]
    ) -> None:
        """Only lines with the same `when` are folded, since an old line may be mere history."""
        kind, pid = (message, when), None
        if (xid := _XID.match(message)) and (code := int(xid[2])) not in NVLINK5_XIDS:
            kind, pid = (message if code == RECOVERY_XID else xid[1], when), xid[3]
        is_flood = len(self._seen) >= _LINES_BEFORE_FOLDING
        key = kind, pid
        if is_flood and key not in self._places and self._pids[kind] >= _MOST_PIDS:
            key = kind, None
        if is_flood and (place := self._places.get(key)) is not None:
            self._repeats[place] += lines
        elif seen := sight():
            self._add(key, _without_pid(seen) if key[1] != pid else seen)

    def drain(self) -> Iterator[Seen]:
        """A folded sighting has its first line's position, so no other line is passed unjudged."""
        taken, repeats = self._seen, self._repeats
        self._seen, self._repeats, self._places, self._pids = [], Counter(), {}, Counter()
        for place, seen in enumerate(taken):
            if place in repeats and isinstance(seen, Sighting):
                yield replace(seen, lines=seen.lines + repeats[place])
            else:
                yield seen

    def _add(self, key: tuple[Hashable, str | None], seen: Seen) -> None:
        if isinstance(seen, Sighting) and seen.finding.recovery_action is not None:
            # The same line means something else after the driver has changed its advice.
            self._places, self._pids = {}, Counter()
        if isinstance(seen, Sighting) and seen.finding.code is not None:
            self._pids[key[0]] += key not in self._places
            self._places[key] = len(self._seen)
        self._seen.append(seen)


def _without_pid(seen: Seen) -> Seen:
    if isinstance(seen, Drill):
        return seen
    return replace(seen, finding=replace(seen.finding, pid=None, process=None))
