"""The state as JSON: whole for the file, and as a summary for the Node annotation."""

import json
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from agent.policy.ledger import Ledger
from agent.state.model import State
from agent.times import rfc3339

# Raise it, and migrate in `decode`, for any change other than a new field with a default.
VERSION = 1

_ADAPTER = TypeAdapter(State)


class UnreadableState(Exception):
    pass


def encode(state: State) -> str:
    fields = _ADAPTER.dump_python(state, mode="json")
    return json.dumps({"version": VERSION, **fields}, separators=(",", ":"))


def encode_summary(state: State) -> str:
    ledger = Ledger(state.ledger.faults, state.ledger.history)
    # A healthy node's inventory can be learnt again. A broken one's would be learnt as broken.
    baseline = state.baseline if state.isolation else state.baseline.unlearnt()
    return encode(replace(state, ledger=ledger, told=frozenset(), story=(), baseline=baseline))


def decode(text: str | bytes) -> State:
    try:
        fields = json.loads(text)
        if (version := int(fields["version"])) != VERSION:
            raise UnreadableState(f"it has format {version}, and this version reads {VERSION}")
        state = _ADAPTER.validate_python(fields)
        check(state)
    except (ValueError, LookupError, TypeError, OverflowError, OSError, RecursionError):
        raise UnreadableState("it is damaged") from None
    return state


def check(state: State) -> None:
    """Raises now what would otherwise be raised each time the state is shown or the log is read."""
    # Neither a NaN nor half of a surrogate pair can be sent on.
    json.dumps(asdict(state), allow_nan=False, ensure_ascii=False, default=list).encode()
    for count in (state.position.sequence, state.position.offset):
        if not 0 <= (count or 0) < 2**63:
            raise ValueError("no log has such a position")
    for fault in state.ledger.faults + state.ledger.history:
        fault.describe()
        rfc3339(fault.since)
    if state.isolation:
        rfc3339(state.isolation.since)
        rfc3339(state.isolation.evict_at)
    for moment in (
        state.healing and state.healing.since,
        state.capped_at,
        *state.attempts,
        *(c.at for c in state.story),
    ):
        rfc3339(moment or 0)
    if state.ending:
        rfc3339(state.ending.at)
