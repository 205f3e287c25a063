from agent.cluster.api import ApiError
from agent.cluster.trouble import Trouble
from agent.pacing import Allowance


def test_a_server_that_fails_every_second_request_is_still_backed_off_from():
    trouble, delays = Trouble("watch", "host", longest_delay=5.0), []
    for _ in range(10):
        delays.append(trouble.failed(ApiError(503, "busy")))
        trouble.over()
    assert delays[0] < 0.1 < 2 < delays[-1] <= 5


def test_retry_after_is_honoured():
    assert Trouble("watch", "host", 5.0).failed(ApiError(429, "slow down", retry_after=9)) == 9


def test_an_allowance_gives_its_burst_and_then_its_rate():
    allowance = Allowance(burst=2, interval=10)
    assert [allowance.take(now) for now in (0, 0, 0, 9, 10, 11)] == [1, 1, 0, 0, 1, 0]
