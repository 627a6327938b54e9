import argparse
import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import assert_same, read, weights

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.core import dtypes

DTYPES = [name for name, dtype in dtypes.DTYPES.items() if dtype.code and dtype.bits >= 8] + ["complex128"]


def random_view(chance):
    shape = [chance.randint(0 if chance.random() < 0.1 else 1, 5) for _ in range(chance.randint(0, 4))]
    tensor = (torch.rand(shape) * 9).to(getattr(torch, chance.choice(DTYPES)))
    tensor = tensor.permute(chance.sample(range(len(shape)), len(shape)))
    tensor = tensor[tuple(slice(chance.randint(0, 1), None, chance.randint(1, 2)) for _ in shape)]
    return tensor.expand(2, *tensor.shape) if chance.random() < 0.2 else tensor


@pytest.mark.parametrize("seed", range(20))
def test_views_of_every_dtype_under_every_protocol(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    tensors = {f"t{n}": random_view(chance) for n in range(12)}
    torch.save(tensors, "m.pt", pickle_protocol=1 + seed % 5)
    assert_same(read("m.pt"), tensors)


def test_lazy_signs_are_applied():
    z = torch.randn(3, 2, dtype=torch.complex64)
    tensors = {"conj": z.conj().t(), "neg": z.clone().conj().imag}
    torch.save(tensors, "m.pt")
    assert_same(read("m.pt"), tensors)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_numpy_arrays(protocol):
    large = np.random.default_rng(0).normal(size=(40, 30, 50)).astype("f4")
    arrays = {"large": large, "fortran": large.T, "permuted": large.transpose(1, 0, 2), "none": np.zeros((0, 2))}
    arrays |= {"big_endian": np.arange(5, dtype=">i4"), "flags": np.array([True, False])}
    torch.save(arrays, "m.pt", pickle_protocol=protocol)
    tensors = open_checkpoint("m.pt").tensors
    for name, array in arrays.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array)


def test_containers_and_other_values():
    one = torch.nn.Parameter(torch.ones(1))
    tagged = torch.zeros(2)
    tagged.note = "x"
    saved = {"a": [one, (tagged,)], 7: argparse.Namespace(w=one, lr=0.5), "epoch": np.int64(3), "betas": (0.9, 0.99)}
    saved["self"] = saved
    torch.save(saved, "m.pt")
    checkpoint = open_checkpoint("m.pt")
    assert list(checkpoint.tensors) == ["a.0", "a.1.0", "7.w"]
    assert checkpoint.tensors["a.0"].storage == checkpoint.tensors["7.w"].storage
    assert checkpoint.values.items() >= {"7.lr": 0.5, "epoch": 3, "betas": "(0.9, 0.99)"}.items()


def test_two_paths_with_one_name_stay_two_tensors():
    torch.save({"a.b": torch.ones(1), "a": {"b": torch.zeros(1)}}, "m.pt")
    assert_same(read("m.pt"), {"a.b": torch.ones(1), "a.b#2": torch.zeros(1)})


def test_listing_imports_nothing_heavy():
    torch.save(weights() | {"array": np.ones(3), "conj": torch.ones(1, dtype=torch.complex64).conj()}, "m.pt")
    script = """import sys
from tensorloupe.engine import identify, open_checkpoint
identify(open_checkpoint("m.pt"))
print(*{"torch", "numpy", "ml_dtypes", "PySide6"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b""
