import subprocess
import sys

import numpy as np
import pytest
from msgspec import structs

from tensorloupe.engine import TensorloupeError
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import numpy_dtype
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import E2M1, dequantised, unpacked


@pytest.fixture
def random():
    return np.random.default_rng(0)


def tensor(array):
    return Tensor("t", array.dtype.name, array.shape, Memory(b"pad" + array.tobytes()), 3)


def packed_rows(codes, bits, word="u1"):
    """Pack each row as a little-endian bit stream, padded to whole words."""
    stream = (codes[..., None] >> np.arange(bits) & 1).reshape(*codes.shape[:-1], -1).astype("u1")
    padding = [(0, 0)] * (codes.ndim - 1) + [(0, -stream.shape[-1] % (8 * np.dtype(word).itemsize))]
    return np.ascontiguousarray(np.packbits(np.pad(stream, padding), axis=-1, bitorder="little")).view(word)


def spread(grid, block, shape):
    return grid.astype("f4").repeat(block[0], 0).repeat(block[1], 1)[: shape[0], : shape[1]]


def assert_reads(lazy, expected):
    """Check the whole, and ranges that start and end anywhere."""
    np.testing.assert_array_equal(lazy.numpy(), expected, strict=True)
    ranges = np.sort(np.random.default_rng(1).integers(0, expected.size + 1, (25, 2))).tolist()
    for start, stop in [*ranges, *([start, min(stop, start + 3)] for start, stop in ranges)]:
        np.testing.assert_array_equal(lazy.flat(start, stop), expected.reshape(-1)[start:stop])


@pytest.mark.parametrize("bits", range(1, 9))
@pytest.mark.parametrize("shape", [(5, 64), (3, 2, 77), (301,), (4, 1)])
def test_fields_of_any_width(random, bits, shape):
    codes = random.integers(0, 1 << bits, shape).astype("u1")
    assert_reads(unpacked(tensor(packed_rows(codes, bits, "i4")), bits, shape), codes)


@pytest.mark.parametrize("bits", [2, 3, 4, 8])
@pytest.mark.parametrize("shuffled", [False, True])
def test_gptq_layout(random, bits, shuffled):
    codes, zeros = random.integers(0, 1 << bits, (64, 160)), random.integers(0, 1 << bits, (3, 64))
    scales, groups = random.random((3, 64)).astype("f2"), np.arange(160, dtype="i4") // 64
    if shuffled:
        random.shuffle(groups)
    qweight, qzeros = tensor(packed_rows(codes, bits, "i4").T), tensor(packed_rows(zeros, bits, "i4"))
    weight = dequantised(
        unpacked(ops.permute(qweight, (1, 0)), bits, (64, 160)),
        ops.permute(tensor(scales), (1, 0)),
        (1, 64),
        zeros=ops.permute(unpacked(qzeros, bits, (3, 64)), (1, 0)),
        groups=tensor(groups),
    )
    assert_reads(weight, (codes - zeros[groups].T).astype("f4") * scales[groups].T)


def test_awq_layout(random):
    codes, scales = random.integers(0, 16, (24, 64)), random.random((2, 24)).astype("f2")
    qweight = packed_rows(codes.T.reshape(64, 3, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].reshape(64, 24), 4, "i4")
    nibbles = unpacked(ops.permute(tensor(qweight), (1, 0)), 4, (3, 64 * 8))
    in_order = ops.reshape(ops.permute(ops.reshape(nibbles, (3, 64, 2, 4)), (0, 3, 2, 1)), (24, 64))
    weight = dequantised(in_order, ops.permute(tensor(scales), (1, 0)), (1, 32), zeros=8)
    assert_reads(weight, (codes - 8).astype("f4") * spread(scales.T, (1, 32), codes.shape))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "float8_e4m3fn"])
@pytest.mark.parametrize("block", [(1, 16), (8, 32), (1, 70), (21, 1), (21, 70), (1, 1), (1 << 70, 1 << 70)])
def test_blocks_of_any_shape(random, dtype, block):
    codes = random.integers(0 if dtype == "uint8" else -100, 100, (21, 70)).astype(numpy_dtype(dtype))
    used = min(block[0], 21), min(block[1], 70)
    grid = -(-21 // used[0]), -(-70 // used[1])
    scales, biases = random.normal(size=(2, *grid)).astype(numpy_dtype("bfloat16"))
    zeros = random.integers(-5, 5, grid).astype("i1")
    weight = dequantised(tensor(codes), tensor(scales.ravel()), block, zeros=tensor(zeros), biases=tensor(biases))
    zero, scale, bias = (spread(part, used, codes.shape) for part in (zeros, scales, biases))
    assert_reads(weight, (codes.astype("f4") - zero) * scale + bias)


def test_a_table_with_blocks_that_run_across_rows(random):
    codes, table, absmax = random.integers(0, 16, 7 * 33), random.normal(size=16), random.random(4).astype("f4")
    even = np.append(codes, 0)
    packed = tensor((even[::2] << 4 | even[1::2]).astype("u1"))
    fields = unpacked(packed, 4, codes.shape, high_nibble_first=True)
    weight = dequantised(fields, tensor(absmax), (1, 64), table=tensor(table.astype("f4")))
    assert_reads(ops.reshape(weight, (7, 33)), (table.astype("f4")[codes] * absmax.repeat(64)[:231]).reshape(7, 33))


def test_e2m1_with_powers_of_two(random):
    codes, exponents = random.integers(0, 16, (2, 5, 64)).astype("u1"), random.integers(100, 150, (2, 5, 2), "u1")
    scales = structs.replace(tensor(exponents), dtype="float8_e8m0fnu")
    weight = dequantised(unpacked(tensor(packed_rows(codes, 4)), 4, codes.shape), scales, (1, 32), table=E2M1)
    levels = codes.view(numpy_dtype("float4_e2m1fn")).astype("f4")
    assert_reads(weight, np.ldexp(levels, exponents.astype(int).repeat(32, -1) - 127))
    np.testing.assert_array_equal(np.signbit(weight.numpy()), np.signbit(levels))


def test_a_code_beyond_the_table_is_nan():
    weight = dequantised(tensor(np.uint8([1, 200])), tensor(np.float32([2])), (1, 2), table=E2M1)
    np.testing.assert_array_equal(weight.numpy(), [1, np.nan])


@pytest.mark.parametrize("group", [-1, 2, 2**31 - 1])
def test_a_group_without_a_scale_is_refused(group):
    codes, scales = tensor(np.ones((2, 4), "u1")), tensor(np.ones((2, 2), "f4"))
    with pytest.raises(TensorloupeError, match="no scale"):
        dequantised(codes, scales, (1, 2), groups=tensor(np.int32([0, 1, group, 0]))).numpy()


def test_shapes_that_do_not_fit_are_refused():
    data, scales = tensor(np.ones((4, 6), "u1")), tensor(np.ones(4, "f4"))
    for build in (
        lambda: unpacked(data, 4, (4, 13)),
        lambda: unpacked(data, 4, (5, 2)),
        lambda: unpacked(data, 0, (4, 2)),
        lambda: unpacked(data, 4, (-4, -2)),
        lambda: dequantised(data, scales, (1, 3)),
        lambda: dequantised(data, scales, (0, 6)),
        lambda: dequantised(data, scales, (1, 6), zeros=data),
        lambda: dequantised(data, scales, (1, 6), groups=scales),
    ):
        with pytest.raises(ValueError):
            build()


def test_describing_a_weight_imports_no_numpy():
    script = "import sys; from tensorloupe.engine.kernels.packed import *\n"
    script += (
        "dequantised(unpacked(E2M1, 4, (16, 8)), E2M1, (1, 8), zeros=8, table=E2M1); print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
