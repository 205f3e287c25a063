"""Damage that flipping bits would take long to find: odd values, long runs, a swapped field."""

import json
import re
from contextlib import suppress

_PIECES = [
    *(bytes([byte]) for byte in b"\0\n\r\t \"'\\[]{},;:.=-*&?!|#%0\x7f\x85\xff"),
    *(text.encode() for text in ("\x1b[2J", "\u202e", "\u2028", "\ufeff", "\u0663", "\u00b2")),
    *(rb"\x0a", rb"\x1b", rb"\xff", rb"\ud800", rb"\UFFFFFFFF", b"\xed\xa0\x80", b"#012"),
    *(b"%s", b"{0}", b"NVRM: ", b"kernel: ", b"[1.5] ", b'{"MESSAGE":', b"&a ", b"*a", b"9" * 30),
]
_VALUES = [
    *(None, True, False, 0, 1, -1, 0.5, 1e18, -6e10, -1e11, 2**63, -(2**70), 10**400),
    *(float("nan"), float("inf"), "", "-1", "nan", "\ud800", "\x1b[2J\n\0", "x" * 5000),
    *([], {}, [None], [[]], [1e300], {"tier": {"x": 1}}),
]
_WORD = re.compile(rb"\w+|\W")


def damaged(data, random):
    for _ in range(random.choice((1, 1, 2, 4))):
        data = (random.random() < 0.8 and _in_json(data, random)) or _in_bytes(data, random)
    return data


def _in_bytes(data, random):
    words = _WORD.findall(data) or [b""]
    start = random.randrange(len(words))
    end = start + random.choice((0, 1, 1, 2, 5))
    piece = random.choice((*_PIECES, *random.choices(words, k=20), *[b""] * 10))
    if random.random() < 0.1:
        piece = (b"".join(words[start:end]) or piece)[:20] * random.choice((3, 50, 5000))
    return b"".join((*words[:start], piece, *words[end:]))


def _in_json(data, random):
    """Still JSON afterwards, so that it gets past the decoder."""
    with suppress(ValueError, RecursionError):
        document = json.loads(data)
        if slots := list(_slots(document)):
            (parent, key), (other, other_key) = random.choices(slots, k=2)
            if random.random() < 0.15:
                del parent[key]
            else:
                swapped = json.loads(json.dumps(other[other_key]))
                parent[key] = swapped if random.random() < 0.3 else random.choice(_VALUES)
            return json.dumps(document).encode()
    return None


def _slots(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key])
