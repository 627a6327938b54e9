"""Four-bit floats with a scale for each block: NVFP4, whose scales are FP8, and MXFP4, whose scales are exponents."""

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import E2M1, dequantised, unpacked, unpacked_down
from tensorloupe.engine.weights.schemes.blocks import exponents, rescaled, transposed
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, Undecodable
from tensorloupe.engine.weights.schemes.scaled import is_comfyui

NVFP4_BLOCK, MXFP4_BLOCK = 16, 32


def values_of(packed: Tensor, scales: Tensor, block: int) -> Tensor:
    """Return the values of E2M1 codes that are packed along their last axis, low nibble first."""
    _check_scales(packed, scales, block)
    codes = unpacked(packed, 4, (*scales.shape[:-1], scales.shape[-1] * block))
    return dequantised(codes, scales, (1, block), table=E2M1)


def _check_scales(packed: Tensor, scales: Tensor, block: int) -> None:
    if not scales.shape or 2 * packed.nbytes != block * scales.count or packed.shape[:1] != scales.shape[:1]:
        raise ValueError(f"it does not have one scale for every {block} codes")


def decode_layer(layer: Layer) -> Decoded:
    """Decode a layer of compressed-tensors or of ModelOpt."""
    packed, scales = layer.parts.get("weight_packed") or layer["weight"], exponents(layer["weight_scale"])
    if scales.count == 1 and len(packed.shape) == 2:
        raise Undecodable("BitNet ternary", (4 * packed.shape[0], packed.shape[1]))
    shape = (*packed.shape[:-1], 2 * packed.shape[-1]) if packed.shape else ()
    if is_comfyui(layer):  # Its nibbles are in the other order, and its scales are tiled.
        raise Undecodable("ComfyUI's NVFP4", shape)
    if scales.dtype == "float8_e8m0fnu":
        return Decoded("MXFP4", values_of(packed, scales, MXFP4_BLOCK), (scales,))
    divisor = layer.parts.get("weight_global_scale")
    overall = divisor or layer.parts.get("weight_scale_2")
    if scales.dtype != "float8_e4m3fn" or not overall:
        raise Undecodable("packed bytes with scales")
    values = values_of(packed, rescaled(scales, overall, divide=bool(divisor)), NVFP4_BLOCK)
    return Decoded("NVFP4", values, (scales, overall))


def decode_experts(layer: Layer) -> Decoded:
    """Decode gpt-oss's experts, whose float form has the inputs before the outputs."""
    packed, scales = layer["_blocks"], exponents(layer["_scales"])
    if len(packed.shape) < 3 or len(scales.shape) < 2 or scales.dtype != "float8_e8m0fnu":
        raise ValueError("its blocks and scales are not those of experts")
    _check_scales(packed, scales, MXFP4_BLOCK)
    # Turning the packed bytes costs far less than turning the values.
    codes = unpacked_down(transposed(ops.reshape(packed, (*scales.shape[:-1], -1))), 4)
    return Decoded("MXFP4", dequantised(codes, transposed(scales), (MXFP4_BLOCK, 1), table=E2M1), (scales,))


def decode_original_experts(layer: Layer) -> Decoded:
    """Decode the experts of gpt-oss's own release, whose float form keeps the stored order."""
    scales = exponents(layer[".scales"])
    return Decoded("MXFP4", values_of(layer[".blocks"], scales, MXFP4_BLOCK), (scales,))


_OTHERS = ("weight_global_scale", "weight_scale_2", "weight_shape", "comfy_quant")
LAYOUTS = [
    Layout("NVFP4", "weight_packed", ("weight_scale",), _OTHERS, decode_layer, {"uint8"}),
    Layout("NVFP4", "weight", ("weight_scale",), _OTHERS, decode_layer, {"uint8"}),
    Layout("MXFP4", "_blocks", ("_scales",), (), decode_experts, {"uint8"}, weight=""),
    Layout("MXFP4", ".blocks", (".scales",), (), decode_original_experts, {"uint8"}, weight=""),
]
