import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tensorloupe.engine import open_checkpoint
from tensorloupe.engine.analysis import statistics
from tensorloupe.engine.analysis.histogram import histogram
from tensorloupe.engine.analysis.statistics import measure


def stored(values):
    save_file({"w": values}, "m")
    return open_checkpoint("m").tensors["w"]


def normal(*shape):
    return torch.randn(*shape, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("dtype", "mean", "spread"),
    [
        *((dtype, 0, 1) for dtype in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2")),
        ("float32", 1e4, 1e-2),
        ("float32", 1e38, 3e37),
        ("float32", 0, 1e-30),
        ("float16", 0, 1e-5),
        ("bfloat16", 0.2, 1),
        ("int8", 3, 20),
        ("bool", 0, 1),
    ],
)
def test_agrees_with_float64(dtype, mean, spread):
    values = (normal(600, 1024) * spread + mean).to(getattr(torch, dtype))
    values[3, :9] = 0 if mean < 10 else values[0, 0]
    stats, exact = measure(stored(values)), values.double()
    assert (stats.min, stats.max, stats.zeros) == (exact.min(), exact.max(), (exact == 0).sum())
    assert stats.mean == pytest.approx(exact.mean().item(), rel=1e-9, abs=1e-8 * spread)
    assert stats.std == pytest.approx(exact.std(correction=0).item(), rel=1e-7)
    assert stats.norm == pytest.approx(exact.norm().item(), rel=1e-7)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_bad_values_are_counted_found_and_left_out(dtype):
    values = normal(700, 1024).to(getattr(torch, dtype))
    values[300, 5], values[650, 1], values[699, 0] = -math.inf, math.nan, math.nan
    stats = measure(stored(values))
    assert (stats.nan, stats.inf, stats.first_bad) == (2, 1, (300, 5))
    assert stats.max == values[values.isfinite()].max()


def test_extremes():
    large = measure(stored(torch.tensor([2**63 - 1, 2**63 - 3])))
    assert (large.min, large.max, large.std) == (2**63 - 3, 2**63 - 1, 1)
    assert measure(stored(torch.tensor([1.7e308, -1.7e308], dtype=torch.float64))).std == 1.7e308
    assert measure(stored(torch.tensor([math.nan]))).mean is None
    assert measure(stored(torch.ones(0, 3))).min is None


def test_histogram_counts_every_value():
    values = normal(500, 700).float()
    tensor = stored(values)
    counted = histogram(tensor, measure(tensor))
    np.testing.assert_array_equal(counted.counts, np.histogram(values.double(), counted.edges)[0])


def test_a_robust_range_ignores_an_outlier():
    values = normal(100_000).float()
    values[7] = 1e9
    tensor = stored(values)
    counted = histogram(tensor, measure(tensor), robust=True)
    assert 2.5 < counted.high < 4 and counted.counts.sum() + counted.below + counted.above == 100_000


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_small_tensors_taken_together_measure_as_they_do_alone(dtype):
    tensors = {
        str(n): (values * 10.0 ** (n % 7 - 4)).to(getattr(torch, dtype)) for n, values in enumerate(normal(600, 3, 7))
    }
    tensors["1"][1, 2], tensors["2"][0, 0], tensors["3"][:], tensors["4"][2] = math.nan, math.inf, 0.1, 0
    save_file(tensors, "m")
    listed = list(open_checkpoint("m").tensors.values())
    for together, alone in zip(statistics.measure_all(listed), map(measure, listed), strict=True):
        assert together == alone


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e5m2", "int16", "bool"])
def test_histogram_of_a_narrow_dtype(dtype):
    values = (normal(500, 700) * 30).to(getattr(torch, dtype))
    if values.is_floating_point():
        values[0, 0] = math.nan
    tensor = stored(values)
    counted = histogram(tensor, measure(tensor))
    wide = values.double()[~values.double().isnan()]
    expected = np.histogram(wide, len(counted.counts), (counted.low, counted.high))[0]
    np.testing.assert_array_equal(counted.counts, expected)
