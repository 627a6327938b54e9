import pickle
import random

import pytest

from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.nodes import Dict, LongValue, pairs
from tensorloupe.engine.readers.pickles.render import render


def run(data):
    return machine.run(Memory(data), 0, len(data))


def random_value(chance, depth=3):
    scalars = [None, True, False, chance.random(), chance.randint(-(9**30), 9**30), chance.randint(-300, 70000)]
    scalars += ["é\n\\😀" * chance.choice([0, 1, 100, 9000])]
    if not depth or chance.random() < 0.2:
        return chance.choice(scalars)
    items = [random_value(chance, depth - 1) for _ in range(chance.randint(0, 6))]
    return chance.choice([items, tuple(items), dict(enumerate(items))])


def plain(node):
    if type(node) is Dict:
        return {key: plain(value) for key, value in pairs(node)}
    if type(node) is LongValue:
        return node.text(node.length)
    return type(node)(map(plain, node)) if type(node) in (list, tuple) else node


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_the_real_unpickler(seed):
    value = random_value(random.Random(seed))
    data = pickle.dumps(value, seed % 6)
    result = run(data)
    assert (result.error, result.end, plain(result.value)) == (None, len(data), value)
    assert run(data[:-1]).error


@pytest.mark.parametrize(
    "data",
    [
        b"})" + b"\x85" * 300_000 + b"Ns.",  # a key that is too deep to hash
        b"})" + b"2\x86" * 200 + b"Ns.",  # or too widely shared
        b"Nr\xff\xff\xff\x7f.",  # a memo index that would allocate gigabytes
        b"N" + b")R" * 300_000 + b".",
    ],
    ids=["deep", "shared", "memo", "calls"],
)
def test_what_crashes_the_real_unpickler_is_harmless(data):
    result = run(data)
    assert result.error is None and len(render(result.value)) <= 400


def test_a_false_length_allocates_nothing():
    assert "cut short" in run(b"\x8e" + b"\xff" * 7 + b"\x7f.").error
