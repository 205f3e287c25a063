"""Whether the node reads clean, which is stricter than having no fault: nothing is debounced."""

from collections.abc import Collection, Mapping

from agent.sight import KERNEL_LOG, View, Vision, title


class Wellness:
    def __init__(self, now: float) -> None:
        # By source, what its last poll found wrong.
        self._found: Mapping[str, str | None] = {}
        self.upset_at = now

    def take(self, source: str, problem: str | None, now: float) -> None:
        if problem or self._found.get(source, "unread"):
            self.upset_at = now
        self._found = {**self._found, source: problem}

    def forget(self) -> None:
        """What was read before a repair says nothing of the node after it."""
        self._found = {}

    def problem(self, views: Mapping[str, View], needed: Collection[str]) -> str | None:
        found = self._found
        for source in (KERNEL_LOG, *needed):
            view = views[source]
            if view.vision is not Vision.WATCHING:
                return f"{title(source)}: {view.problem or 'it has not answered yet.'}"
            if source != KERNEL_LOG and source not in found:
                return f"{title(source)}: it has not answered yet."
        return next(filter(None, found.values()), None)
