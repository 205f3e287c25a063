"""The thread that heals. A healthy node's sleeps, and asks the API server nothing."""

import math
import random
import time
from collections.abc import Callable, Sequence

from agent.cluster.api import ApiError
from agent.cluster.trouble import Trouble
from agent.warden import Warden

# The taint goes out first, and the rest of a cascade arrives.
_GATHER_SECONDS = 0.05


def keep_healing(
    warden: Warden, ticks: Sequence[Callable[[], float]], interval: float, trouble: Trouble
) -> None:
    # A fault that is waiting in the log of a new boot must be known before anything is decided.
    while not (warden.caught_up.wait(60) or warden.reconciled):
        pass
    while True:
        time.sleep(_GATHER_SECONDS)
        warden.healing_due.clear()
        waits, failure = [math.inf], None
        for tick in ticks if warden.reconciled else ():
            try:
                waits.append(tick() * interval * random.uniform(0.8, 1.0))
            except ApiError as error:
                failure = error
        if failure:
            time.sleep(min(delay := trouble.failed(failure), 1.0))
            waits.append(delay)
        else:
            trouble.over()
        warden.healing_due.wait(None if min(waits) == math.inf else min(waits))
