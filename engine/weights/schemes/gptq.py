"""GPTQ: integers of 2, 3, 4 or 8 bits packed down the columns, with a scale and a zero for each group of inputs."""

from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import dequantised, unpacked
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.weights.schemes import awq
from tensorloupe.engine.weights.schemes.blocks import block_length, transposed
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, Undecodable, matrix_shape, whole_number

if TYPE_CHECKING:
    from numpy.typing import NDArray

_VERSION_1, _VERSION_2 = "gptq", "gptq_v2"
_ONE_IN_EACH_FIELD = {2: 0x55555555, 4: 0x11111111, 8: 0x01010101}


def decode(layer: Layer) -> Decoded:
    """Decode GPTQ, or AWQ, which uses the same names."""
    packed, scales = layer["qweight"], layer["scales"]
    (words, outputs), (groups, scale_columns) = matrix_shape(packed), matrix_shape(scales)
    if outputs != scale_columns or layer.settings.get("quant_method") == "awq":
        return awq.decode(layer)
    if packed.dtype != "int32":
        raise Undecodable(f"GPTQ in {packed.dtype} words")
    order = layer.parts.get("g_idx")
    bits = 32 * words // max(order.count, 1) if order else 32 * matrix_shape(layer["qzeros"])[1] // outputs
    if bits not in (2, 3, 4, 8):
        raise Undecodable(f"GPTQ {bits}-bit")
    inputs = order.count if order else 32 * words // bits
    version, assumption = _version(layer, bits)
    if version not in (_VERSION_1, _VERSION_2):
        raise Undecodable(f"GPTQ in the {version} layout", (outputs, inputs))
    if order:
        group_size = whole_number(layer.settings.get("group_size")) or ceil_div(inputs, groups)
    else:
        group_size, about_groups = block_length(inputs, groups, [layer.settings.get("group_size")], "group_size")
        assumption = assumption or about_groups
    codes = unpacked(transposed(packed), bits, (outputs, inputs))
    zeros = _zeros(layer["qzeros"], bits, (groups, outputs), version)
    values = dequantised(codes, transposed(scales), (1, group_size), zeros=transposed(zeros), groups=order)
    # AutoRound writes this layout too, with scales of either sign.
    return Decoded(f"GPTQ {bits}-bit", values, (scales,), has_signed_scales=True, assumption=assumption)


def _version(layer: Layer, bits: int) -> tuple[str, Assumption | None]:
    """Return the checkpoint's format. The first version stores each zero less one, and only the config tells."""
    settings = layer.settings
    if settings.get("is_marlin_format"):
        return "marlin", None
    if stated := settings.get("checkpoint_format") or settings.get("format"):
        return str(stated).lower(), None
    is_gptq_config = settings.get("quant_method", "gptq") == "gptq" and "bits" in settings
    if is_gptq_config or str(settings.get("packing_format")).endswith("auto_gptq"):
        return _VERSION_1, None
    versions = (_VERSION_2, _VERSION_1) if _is_centred(layer["qzeros"], bits) else (_VERSION_1, _VERSION_2)
    return versions[0], Assumption("checkpoint_format", versions)


def _is_centred(zeros: Tensor, bits: int) -> bool:
    """Return whether the first stored zeros all lie at the middle of their range, as symmetric ones of version 2 do."""
    size = min(zeros.nbytes, 96)
    middles = sum(1 << bit for bit in range(bits - 1, 8 * size, bits))
    return not zeros.missing and int.from_bytes(zeros.source.read(zeros.offset, size), "little") == middles


def _zeros(packed: Tensor, bits: int, shape: tuple[int, int], version: str) -> Tensor:
    if packed.dtype != "int32" or packed.shape != (shape[0], ceil_div(shape[1] * bits, 32)):
        raise ValueError(f"{packed.name} does not hold one zero for each scale")
    if version == _VERSION_2:
        return unpacked(packed, bits, shape)
    if bits == 3:
        return ops.elementwise(_plus, [unpacked(packed, bits, shape)], "uint8", 1, 0b111)
    # The ones were subtracted from whole words, so a zero of 0 has borrowed from its neighbour.
    words = structs.replace(packed, dtype="uint32")
    return unpacked(ops.elementwise(_plus, [words], "uint32", _ONE_IN_EACH_FIELD[bits], 0xFFFFFFFF), bits, shape)


def _plus(fields: "NDArray[Any]", addend: int, mask: int) -> "NDArray[Any]":
    result: NDArray[Any] = (fields + addend) & mask
    return result


LAYOUTS = [Layout("GPTQ", "qweight", ("qzeros", "g_idx"), ("scales",), decode)]
