import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import quantisers
import torch
from helpers import convert, refusal, write_files
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from quantisers import layer
from torch.testing import assert_close

from tensorloupe.engine import check_health, compare, open_checkpoint, remap_checkpoint
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.kernels.packed import unpacked_down
from tensorloupe.engine.probes.model_size import count

SCHEMES = {
    **{f"GPTQ {bits}-bit": partial(quantisers.gptq, bits) for bits in (2, 3, 4)},
    "GPTQ 8-bit": partial(quantisers.gptq, 8, "gptq_v2"),
    "AWQ 4-bit": quantisers.awq,
    "bitsandbytes NF4": quantisers.nf4,
    "bitsandbytes NF4, nested": partial(quantisers.nf4, nested=True),
    "bitsandbytes int8": quantisers.llm_int8,
    "FP8 by tensor": partial(quantisers.fp8, "scale_weight"),
    "FP8 by channel": partial(quantisers.fp8, grid=(32, 1)),
    "FP8 by block": quantisers.fp8_blocks,
    **{f"compressed-tensors {bits}-bit": partial(quantisers.compressed, bits) for bits in (4, 5)},
    "NVFP4": quantisers.nvfp4,
    **{f"MLX {bits}-bit": partial(quantisers.mlx, bits) for bits in (3, 8)},
    "torchao int8": quantisers.torchao,
}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def saved(parts, settings=None, folder="m"):
    config = {"model_type": "custom"} | ({"quantization_config": settings} if settings else {})
    write_files(folder, {"model.safetensors": layer(parts) | {"fc.bias": torch.ones(32)}, "config.json": config})
    return open_checkpoint(folder)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_weight_is_counted_measured_compared_and_exported_by_its_values(scheme):
    parts, values, settings = SCHEMES[scheme]()
    checkpoint = saved(parts, settings)
    weight = checkpoint.weights["fc.weight"]
    assert set(checkpoint.weights) == {"fc.weight", "fc.bias"} and len(checkpoint.tensors) == len(parts) + 1
    assert (weight.packing.label, weight.stored_bytes) == (scheme, sum(part.nbytes for part in parts.values()))
    assert_close(torch.from_numpy(weight[5:9, 3:77]), values[5:9, 3:77])
    assert count(checkpoint).parameters == values.numel() + 32
    health = check_health(checkpoint)
    assert health.looks_sound
    assert max(stats.std for stats in health.tensors) == pytest.approx(float(values.std(correction=0)), rel=1e-4)
    floats = convert("m", target="out", dequantise=True)
    assert_close(floats, {"fc.weight": values, "fc.bias": torch.ones(32)})
    assert json.loads(Path("out/config.json").read_text()) == {"model_type": "custom"}
    assert not compare("m", "out").differs
    assert set(convert("m", dtype="bfloat16")) == set(checkpoint.tensors)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_parts_that_do_not_fit_are_never_decoded_into_something_else(scheme):
    parts, _, settings = SCHEMES[scheme]()
    for ending, part in parts.items():
        for wrong in (part.flatten()[:0], part.flatten()[:3], torch.zeros(2, 2, 2, dtype=torch.int64)):
            for weight in saved(parts | {ending: wrong}, settings).weights.values():
                if weight.packing and not weight.missing:
                    assert weight.numpy().shape == weight.shape


@pytest.mark.parametrize(
    ("make", "field", "value"),
    [
        (partial(quantisers.gptq, 4, "gptq_v2"), "checkpoint_format", "gptq_v2"),
        (partial(quantisers.mlx, 8), "group_size", 32),
        (quantisers.fp8_blocks, "weight_block_size", 24),
    ],
)
def test_an_assumption_is_labelled_and_has_to_be_settled_for_export(make, field, value):
    parts, values, _ = make()
    checkpoint = saved(parts)
    assert f"assuming {field}=" in checkpoint.weights["fc.weight"].packing.label
    assert "assumed" in [finding.kind for finding in check_health(checkpoint).findings]
    assert "No config settles" in compare("m", "m").notes[0]
    assert f"--set {field}=" in refusal(convert, "m", dequantise=True)
    assert_close(convert("m", dequantise=True, overrides={field: value})["fc.weight"], values)


def test_gptq_s_own_config_file_counts_and_stays_behind():
    parts, values, settings = quantisers.gptq(4, "gptq_v2")
    saved(parts)
    write_files("m", {"quantize_config.json": settings})
    assert_close(convert("m", target="out", dequantise=True)["fc.weight"], values)
    assert not Path("out/quantize_config.json").exists()


@pytest.mark.parametrize(
    ("parts", "settings", "named"),
    [
        ({"weight": torch.ones(8, 16, dtype=torch.uint8), "weight_scale": torch.ones(1)}, None, "BitNet"),
        ({"W_q": torch.ones(8, 16).byte(), "zero": torch.ones(4, 1), "scale": torch.ones(4, 1)}, None, "HQQ"),
        (quantisers.gptq()[0], {"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        (quantisers.awq()[0], {"quant_method": "awq", "version": "gemv"}, "AWQ GEMV"),
        (quantisers.fp8()[0] | {"pre_quant_scale": torch.ones(128)}, None, "smoothed"),
        ({"weight": quantisers.fp8()[0]["weight"]}, {"quant_method": "fp8"}, "without known scales"),
    ],
)
def test_a_layout_that_cannot_be_decoded_is_named_and_unchecked(parts, settings, named):
    checkpoint = saved(parts, settings)
    [unchecked] = check_health(checkpoint).unchecked
    assert unchecked.name == "fc.weight" and named in unchecked.reason
    assert named in compare("m", "m").not_compared[0].reason
    assert named in refusal(convert, "m", dequantise=True)
    assert len(convert("m")) == len(parts) + 1


def test_codes_of_an_unknown_scheme_refuse_dequantising():
    saved({"weight": torch.ones(8, 16, dtype=torch.int8), "odd_scale": torch.ones(8)})
    assert "cannot be decoded" in refusal(convert, "m", dequantise=True)


@pytest.mark.parametrize(("wrong", "words"), [(float("nan"), "NaN"), (-1.0, "negative"), (0.0, "zero"), (1e6, "times")])
def test_a_scale_that_has_gone_wrong_is_a_finding(wrong, words):
    parts, _, _ = quantisers.fp8(grid=(32, 1))
    parts["weight_scale"][7] = wrong
    [finding] = [finding for finding in check_health(saved(parts)).findings if finding.kind == "scale"]
    assert finding.tensor == "fc.weight" and words in finding.message and "[7, 0]" in finding.message


def test_the_stored_parts_can_still_be_measured_and_compared():
    parts, _, _ = quantisers.fp8()
    saved(parts)
    saved(parts | {"input_scale": torch.tensor(3.0)}, folder="other")
    assert len(check_health("m", stored=True).tensors) == 4
    assert [pair.a for pair in compare("m", "other", stored=True).pairs if pair.status != "same"] == ["fc.input_scale"]
    assert compare("m", "other").differs


def test_a_selection_inside_a_root_means_the_stored_names():
    parts, values, _ = quantisers.compressed()
    torch.save({"model": layer(parts) | layer(parts, "other."), "epoch": 3}, "m.pt")
    assert_close(convert("m.pt", select=["fc.weight_packed"], dequantise=True), {"fc.weight": values})


def test_mxfp4_experts_are_as_transformers_decodes_them():
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = torch.randint(256, (2, 6, 3, 16)).byte(), torch.randint(120, 130, (2, 6, 3)).byte()
    weight = saved({"up_blocks": blocks, "up_scales": scales}).weights["fc.up"]
    assert_close(weight.torch(), convert_moe_packed_tensors(blocks, scales, dtype=torch.float32))


def lazy(array):
    return Tensor("", array.dtype.name, array.shape, Memory(array.tobytes()))


def test_blocks_on_any_axes():
    random, shape = np.random.default_rng(0), (3, 4, 5, 2)
    codes = random.integers(-99, 99, shape, np.int8)
    for block in itertools.product(*({1, 2, length} for length in shape)):
        grid = [-(-length // size) for length, size in zip(shape, block, strict=True)]
        scales, zeros = random.random(grid, np.float32), random.integers(-9, 9, grid, np.int8)
        at = np.ix_(*(np.arange(length) // size for length, size in zip(shape, block, strict=True)))
        assert np.array_equal(
            affine(lazy(codes), lazy(scales), block, lazy(zeros)).numpy(), (codes - zeros[at]) * scales[at]
        )


def onnx_model(nodes, **arrays):
    weights = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, "g", [], [helper.make_empty_tensor_value_info("y")], weights)
    onnx.save(model := helper.make_model(graph), "m.onnx")
    return model


@pytest.mark.parametrize(
    ("grid", "attributes"), [((), {}), ((5,), {}), ((4,), {"axis": 0}), ((4, 3, 3), {"axis": 1, "block_size": 2})]
)
def test_dequantize_linear_is_as_onnx_computes_it(grid, attributes):
    codes, zeros = torch.randint(-50, 50, (4, 5, 3)).char().numpy(), torch.randint(9, grid).char().numpy()
    node = helper.make_node("DequantizeLinear", ["w_quantized", "a", "b"], ["y"], **attributes)
    model = onnx_model([node], w_quantized=codes, a=torch.rand(grid).numpy(), b=zeros)
    [expected] = ReferenceEvaluator(model).run(None, {})
    assert_close(convert("m.onnx", dequantise=True), {"w": torch.from_numpy(expected)})
    assert set(remap_checkpoint("m.onnx", select=["^w"]).tensors) == {"w_quantized", "a", "b"}


def test_an_integer_product_finds_its_scale_further_on():
    codes, scales = torch.randint(255, (6, 4)).byte(), torch.rand(4)
    nodes = [
        helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "x_scale", "x_zero"]),
        helper.make_node("MatMulInteger", ["q", "w", "x_zero", "b"], ["product"]),
        helper.make_node("Cast", ["product"], ["floats"], to=1),
        helper.make_node("Mul", ["x_scale", "a"], ["both"]),
        helper.make_node("Mul", ["floats", "both"], ["y"]),
    ]
    onnx_model(nodes, w=codes.numpy(), a=scales.numpy(), b=np.uint8(7))
    assert_close(convert("m.onnx", dequantise=True), {"w": (codes.float() - 7) * scales})


def test_mat_mul_n_bits_drops_its_padding():
    codes, scales = torch.randint(16, (6, 48)), torch.rand(6, 3)
    node = helper.make_node("MatMulNBits", ["x", "w_Q4", "a"], ["y"], domain="com.microsoft", K=40, N=6, block_size=16)
    onnx_model([node], w_Q4=quantisers.pack(codes, 4, torch.uint8).reshape(6, 3, 8).numpy(), a=scales.flatten().numpy())
    assert_close(convert("m.onnx", dequantise=True), {"w": ((codes - 8) * scales.repeat_interleave(16, 1))[:, :40].T})


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
def test_fields_are_unpacked_down_columns_from_any_offset(bits):
    codes = torch.randint(1 << bits, (2, 5, 24))
    packed = quantisers.pack(codes.reshape(10, 24), bits, torch.uint8).reshape(2, 5, -1)
    fields = unpacked_down(lazy(packed.mT.contiguous().numpy()), bits)
    expected = codes.mT.numpy()
    assert np.array_equal(fields.numpy(), expected)
    for start, stop in ((3, 4), (7, 61), (15, 240), (118, 127)):
        assert np.array_equal(fields.flat(start, stop), expected.reshape(-1)[start:stop])


def test_an_integer_convolution_finds_its_scale_past_its_bias():
    codes = torch.randint(255, (6, 4, 3)).byte()
    nodes = [
        helper.make_node("ConvInteger", ["q", "w_quantized", "x_zero", "b"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Cast", ["sum"], ["floats"], to=1),
        helper.make_node("Mul", ["x_scale", "a"], ["both"]),
        helper.make_node("Mul", ["floats", "both"], ["y"]),
    ]
    onnx_model(nodes, w_quantized=codes.numpy(), a=np.float32(0.5), b=np.uint8(7))
    assert_close(convert("m.onnx", dequantise=True), {"w": (codes.float() - 7) / 2})


@pytest.mark.parametrize("grid", [(2,), (2, 8)])
def test_a_quantised_lstm_has_the_weights_of_a_float_one(grid):
    codes, scales = torch.randint(-99, 99, (2, 3, 8)).char(), torch.rand(grid)
    inputs = ["x", "w_quantized", "r", "", "", "", "", "", "a", "b"]
    node = helper.make_node("DynamicQuantizeLSTM", inputs, ["y"], domain="com.microsoft")
    onnx_model([node], w_quantized=codes.numpy(), a=scales.numpy(), b=np.full(grid, 3, np.int8))
    assert_close(convert("m.onnx", dequantise=True), {"w": (codes.mT.float() - 3) * scales.reshape(2, -1, 1)})


def test_codes_that_are_looked_up_have_the_scale_of_the_operator_that_takes_them():
    codes = torch.randint(255, (6, 4)).byte()
    nodes = [
        helper.make_node("Gather", ["w_quantized", "ids"], ["rows"]),
        helper.make_node("QLinearAdd", ["x", "xa", "xb", "rows", "a", "b", "ya", "yb"], ["y"], domain="com.microsoft"),
    ]
    onnx_model(nodes, w_quantized=codes.numpy(), a=np.float32(0.5), b=np.uint8(7))
    assert_close(convert("m.onnx", dequantise=True), {"w": (codes.float() - 7) / 2})


def test_mat_mul_bnb4_has_the_high_nibble_first_and_blocks_across_rows():
    attributes = {"K": 6, "N": 4, "block_size": 16, "quant_type": 1}
    node = helper.make_node("MatMulBnb4", ["x", "w_Bnb4", "a"], ["y"], domain="com.microsoft", **attributes)
    onnx_model([node], w_Bnb4=np.full(12, 0xF0, np.uint8), a=np.array([2, 3], np.float32))
    rows = torch.tensor([2.0, -2.0] * 8 + [3.0, -3.0] * 4).reshape(4, 6)
    assert_close(convert("m.onnx", dequantise=True), {"w": rows.T})


def test_rows_that_one_scale_rounds_to_zero_are_only_a_note():
    codes = torch.randint(1, 99, (12, 9)).char().index_fill(0, torch.tensor([2]), 0).numpy()
    node = helper.make_node("DequantizeLinear", ["w_quantized", "a"], ["y"])
    onnx_model([node], w_quantized=codes, a=np.float32(0.01), inverse_basis=codes.astype(np.float32))
    assert [(found.severity, found.kind) for found in check_health("m.onnx").findings] == [("note", "dead-rows")]


def test_a_pair_of_anonymous_weights_goes_by_its_recovered_name():
    node = helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["y"], name="/block/fc/MatMul")
    onnx_model([node], **{"onnx::MatMul_7": torch.rand(6, 9).numpy()})
    [pair] = compare("m.onnx", "m.onnx").pairs
    assert pair.cells()[1] == "block.fc.weight (onnx::MatMul_7)"
