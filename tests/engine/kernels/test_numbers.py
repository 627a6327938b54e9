import ml_dtypes
import numpy as np
import pytest
import torch

from tensorloupe.engine.core.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.kernels import numbers

NARROW = [name for name, dtype in DTYPES.items() if dtype.kind == "float" and dtype.bits <= 16]
TARGETS = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"]


def assert_same_bits(actual, expected):
    np.testing.assert_array_equal(np.isnan(actual), np.isnan(expected))
    numeric = ~np.isnan(expected)
    np.testing.assert_array_equal(actual[numeric].view(np.uint32), expected[numeric].view(np.uint32))


def widened(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float32)


@pytest.mark.parametrize("dtype", NARROW)
def test_every_code_decodes(dtype):
    codes = np.arange(1 << DTYPES[dtype].bits).astype(f"u{numpy_dtype(dtype).itemsize}")
    assert_same_bits(numbers.decoded(codes, dtype), widened(codes.view(numpy_dtype(dtype))))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int64", "float32", "float64"])
def test_wider_dtypes_decode(dtype):
    values = np.arange(-300, 301).astype(dtype)
    assert_same_bits(numbers.decoded(values, dtype), values.astype(np.float32))


@pytest.mark.parametrize("target", TARGETS)
def test_every_tie_and_its_neighbours_encode(target):
    high = np.arange(1 << 16, dtype=np.uint32) << 16
    lows = (0, 1, 0xFFF, 0x1000, 0x1001, 0x2000, 0x3000, 0x4000, 0x7FFF, 0x8000, 0x8001, 0xFFFF)
    values = np.concatenate([high | low for low in lows]).view(np.float32)
    with np.errstate(all="ignore"):
        expected = values.astype(numpy_dtype(target))
    data, all_finite = numbers.encoded(values, "float32", target)
    assert_same_bits(widened(data.view(expected.dtype)), widened(expected))
    assert not all_finite

    in_range = values[np.abs(values) <= float(ml_dtypes.finfo(expected.dtype).max)]
    data, all_finite = numbers.encoded(in_range, "float32", target)
    np.testing.assert_array_equal(data, torch.from_numpy(in_range).to(getattr(torch, target)).view(torch.uint8))
    assert all_finite


@pytest.mark.parametrize("target", [*TARGETS, "float32", "float64"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_one_bad_value_is_noticed(target, value):
    values = np.ones(5000, np.float32)
    values[2100] = value
    assert not numbers.encoded(values, "float32", target)[1]
