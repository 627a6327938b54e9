"""MLX: integers of 2 to 8 bits with a scale and a bias for each group, and its modes for small floats."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import dequantised, unpacked
from tensorloupe.engine.weights.schemes import float4
from tensorloupe.engine.weights.schemes.blocks import exponents
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, Undecodable, whole_number

_GROUP_SIZES = (64, 32, 128)  # The default comes first.
_WIDTHS = (2, 3, 4, 5, 6, 8)


def decode(layer: Layer) -> Decoded:
    packed, scales = layer["weight"], layer["scales"]
    if not (packed.shape and scales.count) or packed.shape[:-1] != scales.shape[:-1]:
        raise ValueError("its scales do not fit its codes")
    own = layer.settings.get(layer.path)
    settings = own if isinstance(own, dict) else layer.settings
    bits_in_group = 8 * packed.nbytes / scales.count
    if scales.dtype == "uint8":
        return _small_floats(packed, scales, bits_in_group)
    bits, group_size, assumption = _bits_and_group_size(bits_in_group, settings)
    codes = unpacked(packed, bits, (*packed.shape[:-1], scales.shape[-1] * group_size))
    values = dequantised(codes, scales, (1, group_size), biases=layer["biases"])
    return Decoded(f"MLX {bits}-bit", values, (scales,), has_signed_scales=True, assumption=assumption)


def _bits_and_group_size(bits_in_group: float, settings: Mapping[str, Any]) -> tuple[int, int, Assumption | None]:
    """Return the two numbers, of which the shapes show only the product: 4 × 64 looks like 8 × 32."""
    stated_bits, stated_size = whole_number(settings.get("bits")), whole_number(settings.get("group_size"))
    sizes = (stated_size, *_GROUP_SIZES)
    fitting = list(dict.fromkeys((bits, size) for size in sizes for bits in _WIDTHS if bits * size == bits_in_group))
    if not fitting:
        raise ValueError("its scales do not fit its codes")
    for bits, size in fitting:
        is_stated = (stated_bits or stated_size) and stated_bits in (0, bits) and stated_size in (0, size)
        if is_stated or len(fitting) == 1:
            return bits, size, None
    return *fitting[0], Assumption("group_size", tuple(str(size) for _, size in fitting))


def _small_floats(packed: Tensor, scales: Tensor, bits_in_group: float) -> Decoded:
    """Decode the modes other than `affine`. Each has groups of its own size."""
    if bits_in_group == 4 * float4.NVFP4_BLOCK:
        scales = structs.replace(scales, dtype="float8_e4m3fn")
        return Decoded("MLX NVFP4", float4.values_of(packed, scales, float4.NVFP4_BLOCK), (scales,))
    scales = exponents(scales)
    if bits_in_group == 4 * float4.MXFP4_BLOCK:
        return Decoded("MLX MXFP4", float4.values_of(packed, scales, float4.MXFP4_BLOCK), (scales,))
    if bits_in_group == 8 * 32:
        codes = structs.replace(packed, dtype="float8_e4m3fn", shape=(*packed.shape[:-1], 4 * packed.shape[-1]))
        return Decoded("MLX MXFP8", dequantised(codes, scales, (1, 32)), (scales,))
    raise Undecodable("MLX in an unknown mode")


LAYOUTS = [Layout("MLX", "weight", ("scales",), ("biases",), decode, {"uint32"})]
