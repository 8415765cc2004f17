"""Seeded input for the parsers. Each must give a result or a `HipextError`."""

import copy
import os
import random

from hipext import HipextError

SEED = int(os.environ.get("FUZZ_SEED", "0"))
NOISE = [*" \t\n\r\0,;:'\"\\=-+.*$[]{}()<>/#%", "", "é", "٣", "²", "\u00a0", "\ufeff", "\udcff", "9" * 5000]
VALUES = [None, True, 0, -1, 1.5, float("inf"), 10**30, "", " ", "x", "*", "1.", "9" * 5000, "é\0", [], [[]], [1], {}]


def both_outcomes(parse, inputs):
    """Whether some inputs were taken and some refused, without which a run proves little."""
    outcomes = set()
    for one in inputs:
        try:
            parse(one)
            outcomes.add("taken")
        except HipextError:
            outcomes.add("refused")
        except Exception as error:
            raise AssertionError(f"{type(error).__name__} for {one!r:.500}") from error
    return outcomes == {"taken", "refused"}


def texts(words, count=2000, longest=5):
    generator = random.Random(SEED)
    for _ in range(count):
        pools = generator.choices([words, NOISE], [3, 1], k=generator.randint(1, longest))
        yield generator.choice(["", " "]).join(map(generator.choice, pools))


def survives_damage(parse, data, reach=400):
    """Formats keep their tables near one end or the other."""

    def copies():
        generator = random.Random(SEED)
        yield data
        for _ in range(300):
            damaged = bytearray(data[: generator.choice([None, None, generator.randrange(1, len(data))])])
            for _ in range(3):
                place = generator.randrange(min(len(damaged), reach))
                damaged[generator.choice([place, ~place])] = generator.choice([0, 255, generator.randrange(256)])
            yield bytes(damaged)

    return both_outcomes(parse, copies())


def _places(value, path=()):
    for key, member in value.items() if isinstance(value, dict) else enumerate(value):
        yield (*path, key)
        if isinstance(member, dict | list):
            yield from _places(member, (*path, key))


def mutations(document):
    """The document with each of `VALUES` in each of its places."""
    for *parents, last in _places(document):
        for value in VALUES:
            holder = changed = copy.deepcopy(document)
            for key in parents:
                holder = holder[key]
            holder[last] = value
            yield changed
