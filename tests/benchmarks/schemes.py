"""Each quantisation scheme: a layer of random codes in it, and how a script would decode that layer with torch."""

import json
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6, 0, -0.5, -1, -1.5, -2, -3, -4, -6)


class Scheme(NamedTuple):
    make: Callable  # From the numbers of outputs and inputs, it makes the tensors, by the ends of their names.
    decode: Callable  # From those tensors, it makes the weight, in any shape.


def codes(*shape, dtype="int32"):
    import torch

    dtype = getattr(torch, dtype)
    if dtype.is_floating_point:
        return (torch.randn(shape) * 50).to(dtype)
    return torch.randint(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), dtype=torch.uint8).view(dtype)


def scales(*shape, dtype="float16"):
    import torch

    return (torch.rand(shape) / 50 + 0.01).to(getattr(torch, dtype))


def fields(packed, bits):
    """Unpack the last axis, a little-endian stream of bits."""
    import torch

    stream = packed.contiguous().view(torch.uint8)
    if 8 % bits == 0:
        return torch.stack([stream >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)], -1).flatten(-2)
    words = sum(byte.long() << 8 * n for n, byte in enumerate(stream.unflatten(-1, (-1, bits)).unbind(-1)))
    return torch.stack([(words >> bits * n & (1 << bits) - 1).byte() for n in range(8)], -1).flatten(-2)


def by_group(values, factors):
    return values.reshape(factors.numel(), -1).float() * factors.reshape(-1, 1).float()


def make_gptq(outputs, inputs, bits, act_order=False):
    import torch

    order = torch.randperm(inputs) if act_order else torch.arange(inputs)
    return {
        "qweight": codes(inputs * bits // 32, outputs),
        "qzeros": codes(inputs // 128, outputs * bits // 32),
        "scales": scales(inputs // 128, outputs),
        "g_idx": order.int() // 128,
    }


def decode_gptq(layer, bits):
    zeros, groups = fields(layer["qzeros"], bits).float() + 1, layer["g_idx"]
    return (fields(layer["qweight"].t(), bits).t() - zeros[groups]) * layer["scales"][groups]


def make_awq(outputs, inputs):
    packed = {"qweight": codes(inputs, outputs // 8), "qzeros": codes(inputs // 128, outputs // 8)}
    return packed | {"scales": scales(inputs // 128, outputs)}


def decode_awq(layer):
    def in_order(packed):
        return fields(packed, 4).unflatten(1, (-1, 2, 4)).transpose(2, 3).flatten(1)

    grouped = in_order(layer["qweight"]).unflatten(0, (-1, 128))
    return (grouped - in_order(layer["qzeros"]).float()[:, None]) * layer["scales"][:, None]


def make_nf4(outputs, inputs, nested=False):
    import torch

    blocks = outputs * inputs // 64
    state = {"shape": [outputs, inputs], "blocksize": 64, "nested_blocksize": 256, "nested_offset": 0.05}
    layer = {
        "weight": codes(32 * blocks, 1, dtype="uint8"),
        "weight.absmax": codes(blocks, dtype="uint8") if nested else scales(blocks, dtype="float32"),
        "weight.quant_map": torch.linspace(-1, 1, 16),
        "weight.quant_state.bitsandbytes__nf4": torch.tensor(list(json.dumps(state).encode()), dtype=torch.uint8),
    }
    if nested:
        layer["weight.nested_absmax"] = scales(blocks // 256, dtype="float32")
        layer["weight.nested_quant_map"] = torch.linspace(-1, 1, 256)
    return layer


def decode_nf4(layer):
    import torch

    factors, packed = layer["weight.absmax"], layer["weight"]
    if "weight.nested_absmax" in layer:
        factors = by_group(layer["weight.nested_quant_map"][factors.int()], layer["weight.nested_absmax"]) + 0.05
    return by_group(layer["weight.quant_map"][torch.cat([packed >> 4, packed & 15], 1).int()], factors)


def scaled(dtype, codes_name, scale_name, per_row=True):
    """A scheme whose codes are a plain matrix, with one scale or one for each row."""

    def make(outputs, inputs):
        shape = (outputs,) if scale_name == "SCB" else (outputs if per_row else 1, 1)
        return {codes_name: codes(outputs, inputs, dtype=dtype), scale_name: scales(*shape, dtype="float32")}

    return Scheme(make, lambda layer: by_group(layer[codes_name], layer[scale_name]))


def make_fp8_blocks(outputs, inputs):
    factors = scales(outputs // 128, inputs // 128, dtype="float32")
    return {"weight": codes(outputs, inputs, dtype="float8_e4m3fn"), "weight_scale_inv": factors}


def decode_fp8_blocks(layer):
    rows, columns = layer["weight_scale_inv"].shape
    return layer["weight"].float().view(rows, 128, columns, 128) * layer["weight_scale_inv"][:, None, :, None]


def make_compressed(outputs, inputs):
    import torch

    layer = {"weight_packed": codes(outputs, inputs // 8), "weight_scale": scales(outputs, inputs // 128)}
    return layer | {"weight_shape": torch.tensor([outputs, inputs])}


def decode_compressed(layer):
    return by_group(fields(layer["weight_packed"], 4).char() - 8, layer["weight_scale"])


def float4(packed):
    import torch

    return torch.tensor(E2M1)[fields(packed, 4).int()]


def make_nvfp4(outputs, inputs):
    return {
        "weight_packed": codes(outputs, inputs // 2, dtype="uint8"),
        "weight_scale": scales(outputs, inputs // 16, dtype="float8_e4m3fn"),
        "weight_global_scale": scales(1, dtype="float32"),
    }


def decode_nvfp4(layer):
    return by_group(float4(layer["weight_packed"]), layer["weight_scale"].float() / layer["weight_global_scale"])


def make_mxfp4(outputs, inputs):
    blocks = 2, outputs // 2, inputs // 32  # It has two experts.
    return {"w_blocks": codes(*blocks, 16, dtype="uint8"), "w_scales": codes(*blocks, dtype="uint8") % 4 + 118}


def decode_mxfp4(layer):
    return by_group(float4(layer["w_blocks"]), 2 ** (layer["w_scales"].float() - 127))


def make_mlx(outputs, inputs):
    layer = {"scales": scales(outputs, inputs // 64), "biases": -scales(outputs, inputs // 64)}
    return layer | {"weight": codes(outputs, inputs // 8, dtype="uint32")}


def decode_mlx(layer):
    return by_group(fields(layer["weight"], 4), layer["scales"]) + layer["biases"].reshape(-1, 1)


SCHEMES = {
    **{f"gptq{bits}": Scheme(partial(make_gptq, bits=bits), partial(decode_gptq, bits=bits)) for bits in (2, 3, 4, 8)},
    "gptq4_act_order": Scheme(partial(make_gptq, bits=4, act_order=True), partial(decode_gptq, bits=4)),
    "awq": Scheme(make_awq, decode_awq),
    "nf4": Scheme(make_nf4, decode_nf4),
    "nf4_nested": Scheme(partial(make_nf4, nested=True), decode_nf4),
    "llm_int8": scaled("int8", "weight", "SCB"),
    "fp8_by_tensor": scaled("float8_e4m3fn", "weight", "weight_scale", per_row=False),
    "fp8_by_channel": scaled("float8_e4m3fn", "weight", "weight_scale"),
    "fp8_by_block": Scheme(make_fp8_blocks, decode_fp8_blocks),
    "compressed4": Scheme(make_compressed, decode_compressed),
    "compressed_int8": scaled("int8", "weight", "weight_scale"),
    "nvfp4": Scheme(make_nvfp4, decode_nvfp4),
    "mxfp4": Scheme(make_mxfp4, decode_mxfp4),
    "mlx4": Scheme(make_mlx, decode_mlx),
    "torchao_int8": scaled("int8", "_weight_qdata", "_weight_scale"),
}


def decoded_layers(tensors, scheme):
    """Yield the weights of a model whose layers are all in one scheme."""
    layers = {}
    for name, tensor in tensors.items():
        stem, _, ending = name.partition(".proj.")
        layers.setdefault(stem, {})[ending] = tensor
    return map(SCHEMES[scheme].decode, layers.values())
