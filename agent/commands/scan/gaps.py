"""What a scan was given and could not judge. With any, it calls nothing clean."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from detectors.saved.reader import FileSummary

UNNAMED = "(no host named)"


@dataclass(frozen=True, slots=True)
class Gaps:
    errors: list[str]
    files: list[str]
    hosts: list[str]

    def __bool__(self) -> bool:
        return bool(self.errors or self.files or self.hosts)


def unrecognised(files: Sequence[FileSummary]) -> list[str]:
    """Less the other files in a judged host's folder, as in a copy of its /var/log."""
    judged = {PurePosixPath(file.label) for file in files if file.recognised and file.label}
    names = []
    for file in files:
        label = PurePosixPath(file.label or "")
        is_beside_a_log = not judged.isdisjoint((label, *label.parents))
        if file.has_content and not file.recognised and not is_beside_a_log:
            names.append(file.name)
    return names
