"""The agent, with a random part of its threads slowed, as on a crowded machine. See --lag."""

import itertools
import math
import random
import sys
import threading
import time
from functools import cache, wraps

from agent import cli

_SHARE_OF_THREADS = 0.4
_LONGEST_LAG_SECONDS = 0.4
# Or a flood would never end.
_MOST_SLOW_LINES = 20


@cache
def _is_slow(_thread_name):
    """Chosen once, since a thread that lags at each step falls further behind the others."""
    return random.random() < _SHARE_OF_THREADS


def _lag():
    if _is_slow(threading.current_thread().name):
        time.sleep(random.uniform(0, _LONGEST_LAG_SECONDS))


def _lagging(method, most=math.inf):
    calls = itertools.count()

    @wraps(method)
    def call(*arguments, **options):
        if next(calls) >= most:
            return method(*arguments, **options)
        _lag()
        answer = method(*arguments, **options)
        _lag()
        return answer

    return call


def main():
    # First, so that it leaves out the same modules as the installed command.
    cli._import_the_agent()
    from agent.judging.findings import Judge
    from agent.kube.api.client import Api
    from agent.kube.node.watch import NodeCopy
    from agent.monitoring.logs import _StdoutHandler
    from agent.runtime.loop import Loop

    Loop.step = _lagging(Loop.step)
    Judge.take = _lagging(Judge.take, _MOST_SLOW_LINES)
    _StdoutHandler.emit = _lagging(_StdoutHandler.emit, _MOST_SLOW_LINES)
    Api.call = _lagging(Api.call)
    NodeCopy.offer = _lagging(NodeCopy.offer)
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
