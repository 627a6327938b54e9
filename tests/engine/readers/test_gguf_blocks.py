import gguf
import numpy as np
import pytest
from gguf.scripts import gguf_convert_endian
from helpers import convert
from samples import write_gguf

from tensorloupe.engine import check_health, open_checkpoint
from tensorloupe.engine.core.dtypes import DTYPES, item_size

Kind = gguf.GGMLQuantizationType


def random_blocks(kind, count=64):
    return np.random.default_rng(0).integers(0, 256, (count, item_size(kind.name)), np.uint8)


def opened(blocks, kind, **options):
    write_gguf("m", {"q": (blocks, kind)}, **options)
    return open_checkpoint("m").tensors["q"]


def library_values(blocks, kind):
    with np.errstate(all="ignore"):
        return gguf.dequantize(blocks, kind)


def test_every_type_of_the_library_is_known():
    assert {kind.name for kind, (values, _) in gguf.GGML_QUANT_SIZES.items() if values > 1} <= set(DTYPES)


@pytest.mark.parametrize("name", [kind.name for kind in gguf.quants._type_traits if kind != Kind.BF16])
def test_any_bytes_decode_as_in_the_library(name):
    blocks = random_blocks(Kind[name], 600).reshape(3, -1)
    tensor, expected = opened(blocks, Kind[name]), library_values(blocks, Kind[name])
    np.testing.assert_array_equal(tensor.numpy(), expected)
    np.testing.assert_array_equal(tensor.flat(1, 300), expected.reshape(-1)[1:300])
    np.testing.assert_array_equal(convert("m")["q"].numpy(), expected)
    [stats] = check_health("m").tensors
    finite = expected[np.isfinite(expected)].astype(np.float64)
    assert (stats.nan, stats.min, stats.max) == (np.isnan(expected).sum(), finite.min(), finite.max())
    assert stats.std == pytest.approx(finite.std(), rel=1e-9)


# The library cannot decode these three, so the values come from ggml's layouts.
@pytest.mark.parametrize(
    ("kind", "scale_dtype", "codes_at"), [(Kind.Q1_0, "f2", 2), (Kind.Q8_1, "f2", 4), (Kind.Q8_K, "f4", 4)]
)
def test_types_that_only_ggml_decodes(kind, scale_dtype, codes_at, monkeypatch):
    length = DTYPES[kind.name].block
    monkeypatch.setitem(gguf.GGML_QUANT_SIZES, kind, (length, item_size(kind.name)))  # Its Q8_1 is out of date.
    blocks = random_blocks(kind)
    scales = np.linspace(-1, 1, len(blocks), dtype=scale_dtype).reshape(-1, 1)
    blocks[:, : scales.itemsize] = scales.view(np.uint8)
    codes = blocks[:, codes_at : codes_at + length].view(np.int8)
    if kind == Kind.Q1_0:
        codes = np.unpackbits(codes.view(np.uint8), axis=1, bitorder="little").astype(np.int8) * 2 - 1
    np.testing.assert_array_equal(opened(blocks, kind).numpy(), codes * scales.astype(np.float32))


@pytest.mark.parametrize("name", [kind.name for kind in gguf_convert_endian.byteswap_tensors])
def test_big_endian_blocks_as_the_library_swaps_them(name):
    kind = Kind[name]
    blocks = random_blocks(kind)
    swapped = gguf.ReaderTensor("q", kind, None, 0, 0, 0, blocks.reshape(-1).copy(), None)
    for start in range(0, blocks.size, blocks.shape[1]):
        gguf_convert_endian.byteswap_tensors[kind](swapped, start)
    tensor = opened(swapped.data.reshape(blocks.shape), kind, endianess=gguf.GGUFEndian.BIG)
    np.testing.assert_array_equal(tensor.numpy(), library_values(blocks, kind))
