"""compressed-tensors' packed integers, of up to 8 bits. Its other formats are in `scaled` and `float4`."""

import struct

from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.kernels.packed import dequantised, unpacked
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes.blocks import shifted, transposed
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, matrix_shape, whole_number
from tensorloupe.engine.weights.schemes.scaled import block_of, weight_settings, zero_points


def decode(layer: Layer) -> Decoded:
    packed, scales = layer["weight_packed"], layer["weight_scale"]
    shape = _shape(layer["weight_shape"])
    if packed.shape[:-1] != shape[:-1]:
        raise ValueError("its codes do not fit its weight_shape")
    bits, assumption = _bits(layer, shape[-1], packed.shape[-1])
    codes = unpacked(packed, bits, shape)
    zeros: Tensor | float = 1 << (bits - 1)  # A field is its value plus this, and so is a field of the zeros.
    if stored_zeros := zero_points(layer):
        zeros = _zeros(stored_zeros, bits, scales)
    if order := layer.parts.get("weight_g_idx"):
        group_size = ceil_div(shape[-1], matrix_shape(scales)[1])
        values = dequantised(codes, scales, (1, group_size), zeros=zeros, groups=order)
    else:
        block, about_block = block_of(shape, scales, layer.settings)
        values, assumption = affine(codes, scales, block, zeros), assumption or about_block
    return Decoded(f"compressed-tensors {bits}-bit", values, (scales,), has_signed_scales=True, assumption=assumption)


def _shape(stored: Tensor) -> tuple[int, ...]:
    code = {"int64": "q", "int32": "i"}.get(stored.dtype)
    if not code or not 0 < stored.count <= 8:
        raise ValueError("its weight_shape is not a shape")
    return struct.unpack(f"<{stored.count}{code}", stored.source.read(stored.offset, stored.nbytes))


def _bits(layer: Layer, inputs: int, words: int) -> tuple[int, Assumption | None]:
    """Return the width of a field. The shapes tell it unless the rows are very short."""
    fitting = [bits for bits in (4, 8, 2, 3, 5, 6, 7, 1) if ceil_div(inputs * bits, 32) == words]
    if not fitting:
        raise ValueError("its codes do not fit its weight_shape")
    stated = [whole_number(settings.get("num_bits")) for settings in (layer.settings, *weight_settings(layer.settings))]
    first, *others = [bits for bits in fitting if bits in stated] or fitting
    return first, Assumption("num_bits", tuple(map(str, (first, *others)))) if others else None


def _zeros(stored: Tensor, bits: int, scales: Tensor) -> Tensor:
    """Return the zeros with the offset of the fields. They are packed down the columns, unless they are int8."""
    if stored.dtype == "int8":
        return shifted(stored, 1 << (bits - 1))
    *experts, outputs, groups = scales.shape
    if stored.shape != (*experts, ceil_div(outputs * bits, 32), groups):
        raise ValueError(f"{stored.name} does not hold one zero for each scale")
    return transposed(unpacked(transposed(stored), bits, (*experts, groups, outputs)))


_OTHERS = ("weight_shape", "weight_zero_point", "weight_g_idx")
LAYOUTS = [Layout("compressed-tensors", "weight_packed", ("weight_scale",), _OTHERS, decode, {"int32"})]
