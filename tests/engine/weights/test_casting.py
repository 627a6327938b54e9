import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import assert_same, convert, load, refusal
from safetensors.torch import save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, open_checkpoint, remap_checkpoint

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


@pytest.mark.parametrize("target", FLOATS)
@pytest.mark.parametrize("source", FLOATS)
def test_rounds_as_torch_does(source, target):
    torch.manual_seed(0)
    spread = torch.randn(70_000, dtype=torch.float64) * 10 ** torch.empty(70_000).uniform_(-12, 1.5)
    halfway = torch.arange(4096, dtype=torch.float64) / 4096 + 1
    values = torch.cat([spread, halfway, halfway + 2**-30, torch.tensor([0.0, -0.0])]).to(getattr(torch, source))
    others = {"ids": torch.tensor([100_001]), "mask": torch.tensor([True]), "z": torch.ones(1, dtype=torch.complex64)}
    save_file({"w": values} | others, "m")
    assert_same(convert("m", dtype=target), {"w": values.to(getattr(torch, target))} | others)


@pytest.mark.parametrize(
    ("value", "dtype"), [(65520.0, "float16"), (-1e300, "float32"), (float("inf"), "float8_e4m3fn")]
)
def test_an_overflow_is_refused(value, dtype):
    save_file({"big": torch.tensor([float("nan"), value], dtype=torch.float64)}, "m")
    assert f"overflows {dtype}" in refusal(convert, "m", dtype=dtype)
    assert convert("m", dtype=dtype, keep_dtype=["big"])["big"][1] == value


def test_what_was_not_finite_stays_so():
    save_file({"w": torch.tensor([float("-inf"), 65519.0, float("nan")])}, "m")
    result = convert("m", dtype="float16")["w"]
    assert result[:2].tolist() == [float("-inf"), 65504] and result[2].isnan()


@pytest.mark.parametrize("target", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("source", ["float32", "float16", "bfloat16"])
def test_every_tie_rounds_as_torch_does(source, target):
    high = torch.arange(-(1 << 15), 1 << 15, dtype=torch.int32)
    if source == "float32":  # at each tie of either narrow type, and on both sides of it
        lows = (0, 1, 0xFFF, 0x1000, 0x1001, 0x3000, 0x7FFF, 0x8000, 0x8001)
        every = torch.cat([high << 16 | low for low in lows]).view(torch.float32)
    else:
        every = high.short().view(getattr(torch, source))
    values = every[every.float().abs() <= 65504][:-3]
    save_file({"w": values, "infinite": torch.tensor([1, float("inf")]).to(values.dtype)}, "m")
    assert_same(convert("m", dtype=target), {name: t.to(getattr(torch, target)) for name, t in load("m").items()})


def test_an_overflow_among_sound_values_is_refused():
    save_file({"big": torch.tensor([1.0] * 40 + [-65520.0])}, "m")
    assert "overflows float16" in refusal(convert, "m", dtype="float16")


def faint(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 3e-4


def test_keeping_the_refused_tensors_works_on_the_first_try():
    refused = {name: faint(64, 8) for name in ("up.1.w", "up.12.w", "a+(b).w")}
    refused |= {"rank1": faint(64, 1), "big": torch.tensor([1e4])}
    sound = {name: torch.ones(4, 4) for name in ("up.2.w", "up.1.w2", "upx1.w", "x.up.1.w")}
    save_file(refused | sound, "m")
    with pytest.raises(TensorloupeError, match=r"overflows.*would lose") as caught:
        convert("m", dtype="float8_e4m3fn")
    assert all(name in str(caught.value) for name in refused) and not Path("out.safetensors").exists()
    (option,) = caught.value.options
    result = convert("m", dtype="float8_e4m3fn", **{option.name: [option.value]})
    assert_same(result, refused | {name: tensor.to(torch.float8_e4m3fn) for name, tensor in sound.items()})


@pytest.mark.parametrize("scale", [1e-30, 1e-3, 2e-3, 3e-3, 1e-2, 1])
def test_float8_is_refused_from_a_quarter_of_the_norm(scale):
    weight = torch.randn(700, 700, generator=torch.Generator().manual_seed(0)) * scale
    save_file({"w": weight}, "m")
    rounded = weight.to(torch.float8_e4m3fn)
    if (rounded.double() - weight).norm() > weight.double().norm() / 4:
        assert "would lose" in refusal(convert, "m", dtype="float8_e4m3fn")
    else:
        assert_same(convert("m", dtype="float8_e4m3fn"), {"w": rounded})


@pytest.mark.parametrize("dtype", ["float16", "float8_e5m2"])
def test_a_tensor_that_is_flushed_to_zero_is_noted(dtype):
    partly = torch.full((600_000,), 1e-12)
    partly[-1] = 1
    save_file({"tiny": torch.tensor([0, -1e-12]), "zero": torch.zeros(3), "partly": partly}, "m")
    export = export_checkpoint(remap_checkpoint(open_checkpoint("m"), dtype=dtype), "out.safetensors")
    assert export.notes == (f"The cast to {dtype} flushed 1 whole tensor to zero: tiny.",)


def recipe(steps):
    Path("r.toml").write_text(f'version = 1\n[[rule]]\nfrom = "*"\nto = "new.*"\ndo = {json.dumps(steps)}\n')
    return "r.toml"


def test_a_recipe_is_held_to_the_same_limits():
    save_file({"w": faint(64, 8)}, "m")
    with pytest.raises(TensorloupeError, match=r"new\.w would lose .* Change the step") as caught:
        convert("m", recipe(["cast('float8_e4m3fn')", "transpose()"]))
    assert not caught.value.options


@pytest.mark.parametrize("dtype", [None, "float16"])
def test_a_recipes_last_cast_is_undone_for_the_tensors_to_keep(dtype):
    save_file({"w": faint(64, 8), "sound": torch.ones(2, 2)}, "m")
    steps = recipe(["transpose()", "cast('float8_e4m3fn')"])
    with pytest.raises(TensorloupeError) as caught:
        convert("m", steps, dtype=dtype)
    result = convert("m", steps, dtype=dtype, keep_dtype=[caught.value.options[0].value])
    sound = torch.ones(2, 2).to(getattr(torch, dtype or "float8_e4m3fn"))
    assert_same(result, {"new.w": faint(64, 8).T, "new.sound": sound})


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("float16", 1e5), ("float8_e4m3fn", 1e3), ("float16", 1e-12), ("int8", 300), ("uint8", -1), ("int64", 0.5)],
)
def test_a_constant_must_fit_its_dtype(dtype, value):
    save_file({"w": torch.ones(2).to(getattr(torch, dtype))}, "m")
    assert f"{dtype} cannot hold" in refusal(convert, "m", recipe([f"constant([2], {value})"]))
    assert "cannot hold" in refusal(convert, "m", recipe([f"append([2], {value})", "concat()"]))


def test_an_integer_constant_is_exact():
    save_file({"w": torch.ones(1, dtype=torch.int64)}, "m")
    assert convert("m", recipe([f"constant([1], {2**53 + 1})"]))["new.w"].item() == 2**53 + 1


@pytest.mark.parametrize(
    ("codes", "dtype", "parts"),
    [
        ("weight_packed", torch.uint8, ["weight_scale", "weight_global_scale", "input_global_scale"]),
        ("weight", torch.uint32, ["scales", "biases"]),
        ("weight", torch.float8_e4m3fn, ["qscale_weight", "qscale_act", "attention.k_scale"]),
        ("weight_quantized", torch.int8, ["weight_scale"]),
        ("weight_Q4", torch.uint8, ["weight_scales"]),
        ("W_q", torch.uint8, ["scale", "zero"]),
        ("weight._data", torch.int8, ["weight._scale", "weight._shift"]),
        ("up_proj", torch.float8_e4m3fn, ["up_proj_scale_inv"]),
    ],
)
def test_no_part_of_a_quantised_weight_is_cast(codes, dtype, parts):
    kept = {f"fc.{codes}": torch.ones(4, 4).to(dtype)} | {f"fc.{part}": torch.rand(4, 1) for part in parts}
    plain = {name: torch.rand(4) for name in ("fc.bias", "norm.scale", "logit_scale")}
    save_file(kept | plain, "m")
    assert_same(convert("m", dtype="float16"), kept | {name: tensor.half() for name, tensor in plain.items()})
    assert "quantised weight" in refusal(convert, "m", recipe(["cast('float16')"]))


def test_onnx_scales_are_known_by_their_operators_whatever_their_names():
    arrays = {"a": np.ones(4, np.int8), "b": np.float32(0.1), "plain": np.ones(4, np.float32)}
    tensors = [onnx.numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    nodes = [onnx.helper.make_node("DequantizeLinear", ["a", "b"], ["y"])]
    onnx.save(onnx.helper.make_model(onnx.helper.make_graph(nodes, "g", [], [], tensors)), "m.onnx")
    result = convert("m.onnx", recipe([]), dtype="float16")
    assert (result["new.b"].dtype, result["new.plain"].dtype) == (torch.float32, torch.float16)
