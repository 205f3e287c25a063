from collections import Counter
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from agent.runtime.times import from_rfc3339, rfc3339
from agent.state import periods
from agent.state.incident import MAX_PERIODS, Period

SECONDS = st.integers(1, 5000)
STRETCH = st.tuples(st.just(0) | SECONDS, SECONDS, st.integers(0, 8), st.booleans())


@settings(max_examples=15)
@given(st.lists(STRETCH, min_size=MAX_PERIODS + 10, max_size=MAX_PERIODS + 40))
def test_a_record_that_is_full_of_periods_loses_no_gpu_hour(stretches):
    kept, now, wanted, found = (), 1_800_000_000, Counter(), Counter()
    for gap, length, gpus, maintenance in stretches:
        start, now = now + gap, now + gap + length
        period = Period(rfc3339(start), rfc3339(now), gpus, maintenance=maintenance)
        kept = periods.joined(kept, (period,))
        wanted[gpus, maintenance] += length
    for period in kept:
        length = from_rfc3339(period.ended) - from_rfc3339(period.started)
        found[period.gpus_out, period.maintenance] += length
    assert (found, kept[-1].ended) == (wanted, rfc3339(now))
    assert len(kept) <= MAX_PERIODS
    assert all(first.ended <= second.started for first, second in pairwise(kept))
