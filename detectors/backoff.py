"""Delays between retries."""

import random


class Backoff:
    """Doubles up to a ceiling, with jitter so that a fleet does not retry in step."""

    def __init__(self, first: float, ceiling: float) -> None:
        self._first = first
        self._ceiling = ceiling
        self._delay = first

    def next(self) -> float:
        delay, self._delay = self._delay, min(self._delay * 2, self._ceiling)
        return delay * random.uniform(0.5, 1.0)

    def reset(self) -> None:
        self._delay = self._first
