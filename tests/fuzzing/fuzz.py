"""`make fuzz`: one target under atheris. Further arguments are libFuzzer's.

An input that fails is saved in .fuzz/. To replay it: python -m tests.fuzzing.fuzz TARGET FILE
"""

import logging
import random
import sys

import atheris

with atheris.instrument_imports(include=["agent", "detectors", "yaml"]):
    from tests.fuzzing.damage import damaged
    from tests.fuzzing.seeds import seeds_of
    from tests.fuzzing.targets import TARGETS
    from tests.testbed.programs import ROOT


def mutated(data, max_size, seed):
    chance = random.Random(seed)
    if chance.random() < 0.5:
        return atheris.Mutate(data, max_size)
    return damaged(data, chance)[:max_size]


def main(name, *flags):
    if name not in TARGETS:
        sys.exit(f"There is no target {name}. Use one of: {', '.join(TARGETS)}.")
    corpus = ROOT / ".fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds_of(name)):
        (corpus / f"seed-{index}").write_bytes(seed)
    logging.disable()
    limits = "-max_len=20000", "-timeout=10", "-rss_limit_mb=1024", f"-artifact_prefix={corpus}-"
    is_replay = any(not flag.startswith("-") for flag in flags)
    arguments = [sys.argv[0], *limits, *flags, *([] if is_replay else [str(corpus)])]
    atheris.Setup(arguments, TARGETS[name], custom_mutator=mutated)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
