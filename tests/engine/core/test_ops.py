import random

import numpy as np
import pytest

from tensorloupe.engine import Tensor
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources import derived, gather
from tensorloupe.engine.core.sources.base import Memory


def lazy(array):
    return Tensor("x", array.dtype.name, array.shape, Memory(array.tobytes()))


@pytest.mark.parametrize("seed", range(150))
def test_any_chain_of_operations_agrees_with_numpy(seed, monkeypatch):
    chance = random.Random(seed)
    monkeypatch.setattr(gather, "TILE", chance.choice([16, 256, 1 << 20]))
    monkeypatch.setattr(gather, "CHEAP_GAP", chance.choice([0, 32, 8192]))
    monkeypatch.setattr(derived, "CACHED", chance.choice([24, 1 << 20]))
    shape = [chance.randint(1, 6) for _ in range(chance.randint(1, 4))]
    array = np.arange(np.prod(shape)).astype(chance.choice(["int16", "float32", "complex128"])).reshape(shape)
    tensor = lazy(array)
    for _ in range(5):
        axis = chance.randrange(array.ndim)
        match chance.choice(["permute", "reshape", "concat", "split", "negate"]):
            case "permute":
                order = chance.sample(range(array.ndim), array.ndim)
                array, tensor = array.transpose(order), ops.permute(tensor, order)
            case "reshape":
                shape = chance.sample(array.shape, array.ndim)
                array, tensor = array.reshape(shape), ops.reshape(tensor, shape)
            case "concat":
                array, tensor = np.concatenate([array, -array], axis), ops.concat([tensor, lazy(-array)], axis)
            case "split":
                cut = chance.randrange(array.shape[axis])
                tensor = ops.split(tensor, axis, [cut, array.shape[axis] - cut])[1]
                array = np.split(array, [cut], axis)[1]
            case "negate":
                array, tensor = -array, ops.elementwise(np.negative, [tensor], tensor.dtype)
    np.testing.assert_array_equal(tensor.numpy(), array)
    start, stop = sorted(chance.randint(0, array.size) for _ in range(2))
    np.testing.assert_array_equal(tensor.flat(start, stop), array.reshape(-1)[start:stop])


@pytest.mark.parametrize("dtype", ["uint8", "float32", "complex128"])
@pytest.mark.parametrize("order", [(0, 2, 1), (2, 1, 0), (1, 2, 0)])
def test_permuting_rows_that_are_a_power_of_two_long(dtype, order):
    array = np.random.default_rng(0).integers(0, 256, (33, 40, 256)).astype(dtype)
    tensor, expected = ops.permute(lazy(array), order), array.transpose(order)
    np.testing.assert_array_equal(tensor.numpy(), expected)
    np.testing.assert_array_equal(tensor.flat(77, 200_001), expected.reshape(-1)[77:200_001])
