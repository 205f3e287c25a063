"""The line with which root rehearses an Xid.

It does not look like the driver's, so that no other reader of the kernel log acts on it.
"""

import re
from dataclasses import dataclass

PREFIX = "gpuwarden-drill:"
_LINE = re.compile(rf"{PREFIX} code=(\d{{1,5}}) until=(\d{{1,12}}\.\d{{3}})\b", re.ASCII)


@dataclass(frozen=True, slots=True)
class Drill:
    code: int
    # Unix time. With its end on the line, reading the line again starts nothing.
    until: float

    def line(self) -> str:
        return f"{PREFIX} code={self.code} until={self.until:.3f} (a rehearsal; no GPU has failed)"


def parse_drill(message: str) -> Drill | None:
    found = _LINE.match(message)
    return Drill(int(found[1]), float(found[2])) if found else None
