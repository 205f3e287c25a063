"""The fuzzer's targets on a fixed sample of damage. `make fuzz` searches further."""

import random

import pytest

from tests.fuzzing.damage import damaged
from tests.fuzzing.seeds import seeds_of
from tests.fuzzing.targets import TARGETS

SAMPLES = 300


@pytest.mark.parametrize("name", TARGETS)
def test_what_must_hold_survives_damage(name):
    seeds, chance = seeds_of(name), random.Random(name)
    for data in (*seeds, *(damaged(chance.choice(seeds), chance) for _ in range(SAMPLES))):
        try:
            TARGETS[name](data)
        except Exception as error:
            error.add_note(f"The input was {data[:5000]!r}")
            raise
