"""A tensor is indexed as a NumPy array is, and reads no more than it must."""

import random

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from samples import write_gguf

from tensorloupe.engine import Tensor, open_checkpoint
from tensorloupe.engine.core.sources.base import Memory

ARRAY = np.arange(6 * 5 * 4, dtype="float32").reshape(6, 5, 4)


def stored(array):
    save_file({"w": torch.from_numpy(array)}, "m")
    return open_checkpoint("m").tensors["w"]


def assert_indexes_alike(tensor, array, key):
    try:
        expected = array[key]
    except (IndexError, ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            tensor[key]
    else:
        found = tensor[key]
        assert type(found) is type(expected), key
        np.testing.assert_array_equal(found, expected, strict=True, err_msg=str(key))


def random_item(rng):
    def bound():
        return rng.choice([None, rng.randint(-8, 8)])

    slices = [slice(bound(), bound(), rng.choice([None, 1, 2, 3, -1, -2, 100])) for _ in range(6)]
    integers = [rng.randint(-7, 6), rng.randint(-4, 3), np.int8(rng.randint(-4, 3)), np.array(1), torch.tensor(2)]
    lists = [[rng.randint(-4, 3) for _ in range(rng.randint(0, 3))], np.array([[0, 3], [-1, 0]]), [9]]
    masks = [[rng.random() < 0.3 for _ in range(6)], ARRAY[..., 0] > 50, True, False]
    return rng.choice([*slices, *integers, *lists, *masks, None, ..., ..., 1.5, "a"])


@pytest.mark.parametrize("form", ["plain", "strided", "empty", "scalar"])
def test_any_key_gives_what_numpy_gives(form):
    array = {"empty": ARRAY[:0], "scalar": np.array(7, "float32")}.get(form, ARRAY)
    tensor = stored(array)
    if form == "strided":
        torch.save({"w": torch.from_numpy(array.T.copy()).permute(2, 1, 0)}, "m.pt")
        tensor = open_checkpoint("m.pt").tensors["w"]
    rng = random.Random(0)
    for _ in range(1500):
        assert_indexes_alike(tensor, array, tuple(random_item(rng) for _ in range(rng.randint(0, 4))))
        assert_indexes_alike(tensor, array, random_item(rng))


def test_a_quantised_tensor_gives_its_values():
    kind = gguf.GGMLQuantizationType.Q8_0
    blocks = gguf.quantize(np.random.default_rng(0).normal(size=(7, 64)).astype("float32"), kind)
    write_gguf("m.gguf", {"w": (blocks, kind)})
    for key in (3, np.s_[::-2, 5:41], np.s_[..., -1], [6, 0]):
        assert_indexes_alike(open_checkpoint("m.gguf").tensors["w"], gguf.dequantize(blocks, kind), key)


@pytest.mark.parametrize(
    ("key", "rows"), [(1234, 1), (-1, 1), (np.s_[10:20], 10), (np.s_[::-500], 4), ([1999, 0, 1, 0], 3), (np.s_[5:5], 0)]
)
def test_only_the_rows_asked_for_are_read(key, rows):
    lengths = []

    class Watched(Memory, frozen=True):
        def read_into(self, out, offset):
            lengths.append(len(out))
            super().read_into(out, offset)

    array = np.arange(2000 * 64, dtype="float32").reshape(2000, 64)
    assert_indexes_alike(Tensor("w", "float32", array.shape, Watched(array.tobytes())), array, key)
    assert sum(lengths) == rows * array[0].nbytes


def test_a_tensor_acts_as_an_array():
    tensor = stored(ARRAY)
    np.testing.assert_array_equal(np.asarray(tensor), ARRAY, strict=True)
    np.testing.assert_array_equal(np.array(tensor, "int16"), ARRAY.astype("int16"), strict=True)
    np.testing.assert_array_equal(list(tensor), ARRAY)
    assert len(tensor) == 6 and np.mean(tensor) == ARRAY.mean()
    with pytest.raises(ValueError, match="without a copy"):
        np.asarray(tensor, copy=False)


def test_a_scalar_has_no_length_and_every_tensor_is_true():
    scalar = stored(np.array(0, "float32"))
    for needs_an_axis in (len, iter):
        with pytest.raises(TypeError, match="scalar"):
            needs_an_axis(scalar)
    assert scalar and stored(ARRAY[:0])
