"""FP8 and int8 weights in their own shape, with a scale for the tensor, for each channel or for each block."""

from collections.abc import Iterator, Mapping
from typing import Any

from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.kernels.packed import dequantised
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.text import shape_text
from tensorloupe.engine.weights.schemes.blocks import block_length, exponents
from tensorloupe.engine.weights.schemes.layout import (
    FLOAT8,
    Decoded,
    Layer,
    Layout,
    Undecodable,
    matrix_shape,
    whole_number,
)

# Every one of these multiplies, whatever its name says.
_SCALES = ("weight_scale", "weight_scale_inv", "scale_weight", "scale", "_scale_inv", "_scale")
_METHODS = (None, "fp8", "fbgemm_fp8", "compressed-tensors", "modelopt", "quark", "mxfp8", "w8a8_int8", "w8a8_fp8")


def decode(layer: Layer) -> Decoded:
    codes = layer.parts.get("weight") or layer[""]
    scales = exponents(next(layer[ending] for ending in _SCALES if ending in layer.parts))
    kind = "FP8" if codes.dtype in FLOAT8 else "int8"
    method = layer.settings.get("quant_method")
    if method not in _METHODS:
        raise Undecodable(f"{kind} of {method}")
    if is_comfyui(layer) and (kind != "FP8" or scales.count > 1):  # It may rotate such codes, and tiles such scales.
        raise Undecodable(f"ComfyUI's {kind} by {'block' if kind == 'FP8' else 'row'}")
    zeros = (zero_points(layer) if kind == "int8" else layer.parts.get("weight_zero_point")) or 0.0
    if order := layer.parts.get("weight_g_idx"):
        group_size = max(1, matrix_shape(codes)[1] // matrix_shape(scales)[1])
        values = dequantised(codes, scales, (1, group_size), zeros=zeros, groups=order)
        return Decoded(f"{kind} by block", values, (scales,))
    block, assumption = block_of(codes.shape, scales, layer.settings)
    if _extent(codes, scales, block) == "block":
        _require_stated_block(codes, scales, layer.settings.get("weight_block_size"))
    scheme = f"{kind} by {_extent(codes, scales, block)}"
    return Decoded(scheme, affine(codes, scales, block, zeros), (scales,), assumption=assumption)


def zero_points(layer: Layer) -> Tensor | None:
    """Return a layer's zero points, which it has to have if its config quantises every weight asymmetrically."""
    groups = weight_settings(layer.settings)
    is_asymmetric = bool(groups) and all(group.get("symmetric") is False for group in groups)
    return layer["weight_zero_point"] if is_asymmetric else layer.parts.get("weight_zero_point")


def _require_stated_block(codes: Tensor, scales: Tensor, stated: object) -> None:
    """Refuse scales that other blocks than the config's would fit. That size holds for all of a model's weights."""
    if isinstance(stated, list) and len(stated) == 2 and all(map(whole_number, stated)):
        grid = tuple(map(ceil_div, codes.shape[-2:], stated))
        if scales.shape[-2:] != grid:
            raise ValueError(
                f"its config's blocks of {shape_text(tuple(stated))} need {shape_text(grid)} scales, "
                f"and it has {shape_text(scales.shape[-2:])}"
            )


def _extent(codes: Tensor, scales: Tensor, block: tuple[int, ...]) -> str:
    """Return the word for what shares a scale."""
    if scales.count == 1:
        return "tensor"
    is_by_channel = all(size in (1, length) for size, length in zip(block, codes.shape, strict=True))
    return "channel" if is_by_channel else "block"


def is_comfyui(layer: Layer) -> bool:
    return "comfy_quant" in layer.parts or "comfy_quant" in layer.settings


def block_of(
    shape: tuple[int, ...], scales: Tensor, settings: Mapping[str, Any]
) -> tuple[tuple[int, ...], Assumption | None]:
    """Return the block that shares a scale, and the assumption if it is a guess."""
    if scales.count == 1:
        return shape, None
    grid = scales.shape + (1,) * (len(shape) - len(scales.shape))
    if len(grid) != len(shape) or (scales.shape != grid and scales.shape != shape[: len(scales.shape)]):
        raise ValueError(f"{shape_text(scales.shape)} scales do not fit {shape_text(shape)} codes")
    axes = [
        block_length(shape[axis], grid[axis], [*_stated_lengths(settings, axis)], "weight_block_size")
        for axis in range(-len(shape), 0)
    ]
    return tuple(length for length, _ in axes), next((guess for _, guess in axes if guess), None)


def _stated_lengths(settings: Mapping[str, Any], axis: int) -> Iterator[object]:
    """Yield the lengths that a config gives to blocks on an axis, which is counted from the end."""
    stated = [settings.get("weight_block_size")]
    for weights in weight_settings(settings):
        stated += [weights.get("block_structure"), [weights.get("group_size")]]
    for block in stated:
        if not isinstance(block, list):
            yield block
        elif len(block) >= -axis:
            yield block[axis]


def weight_settings(settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return how each group of layers in a compressed-tensors config quantises its weights."""
    groups = settings.get("config_groups")
    described = [group for group in groups.values() if isinstance(group, dict)] if isinstance(groups, dict) else []
    return [group["weights"] for group in described if isinstance(group.get("weights"), dict)]


_OTHERS = ("weight_zero_point", "weight_shape", "weight_g_idx", "comfy_quant")
LAYOUTS = [
    Layout("FP8", "weight", ("weight_scale", "weight_scale_inv", "scale_weight", "scale"), _OTHERS, decode, FLOAT8),
    Layout("int8", "weight", ("weight_scale",), _OTHERS, decode, {"int8"}),
    # Stacked experts are parameters of their own, such as `down_proj` with `down_proj_scale_inv`.
    Layout("FP8", "", ("_scale_inv", "_scale"), ("_activation_scale",), decode, FLOAT8, weight=""),
]
