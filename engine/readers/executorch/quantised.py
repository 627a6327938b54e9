"""The values of constants that ExecuTorch's own quantised operators take, with their scales as further arguments."""

from collections.abc import Sequence

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.packed import unpacked
from tensorloupe.engine.readers.common import codings
from tensorloupe.engine.readers.common.graph_models import GraphModel

# Each takes codes, scales and zero points, in that order from this argument on.
_FIRST_ARGUMENTS = {
    **dict.fromkeys(("dequantize_per_tensor", "dequantize_per_channel", "dequantize_per_channel_group"), 0),
    **dict.fromkeys(("embedding_byte", "embedding_4bit", "embedding_2bit"), 0),
    **dict.fromkeys(("mixed_linear",), 1),
}
_PACKED_BITS = {"embedding_4bit": 4, "embedding_2bit": 2}


def decode_weight(model: GraphModel, operator: str, inputs: Sequence[str]) -> None:
    """Give the constant that an operator dequantises its values."""
    namespace, _, name = operator.partition(".")[0].partition("::")
    if namespace != "quantized_decomposed" or name not in _FIRST_ARGUMENTS:
        return
    codes_name, scales_name, zeros_name, axis_name, *_ = (*inputs[_FIRST_ARGUMENTS[name] :], "", "", "", "")
    codes = model.tensors.get(codes_name)
    if not codes or codes.coding or not codes.count or DTYPES[codes.dtype].kind != "int":
        return
    scales, zeros = (_operand(model, value, codes_name) for value in (scales_name, zeros_name))
    if not scales or (zeros_name and not zeros):
        return
    with model.reading(codes_name):
        shift = 0
        if bits := _PACKED_BITS.get(name):
            shape, shift = (codes.shape[0], codes.shape[1] * 8 // bits), 1 << (bits - 1)
            fields = unpacked(codes, bits, shape, high_nibble_first=bits == 4)
            codes = structs.replace(codes, dtype=f"uint{bits}", shape=shape, decoded=fields)
        numbers = codings.shifted(codes, codings.floats("", shift)) if shift else codes
        axis = model.literals[axis_name] if name == "dequantize_per_channel" else None
        values = codings.scaled(numbers, _spread(scales, codes, axis), zeros and _spread(zeros, codes, axis))
        model.add(codings.coded(codes, values, "ExecuTorch", [scales], [zeros]))


def _operand(model: GraphModel, value: str, codes_name: str) -> Tensor | None:
    if isinstance(number := model.literals.get(value), int | float):
        return codings.floats(codes_name, number)
    return model.tensors.get(value)


def _spread(part: Tensor, codes: Tensor, axis: int | None) -> Tensor:
    """Return scales or zero points that follow an axis or, without one, the groups of each row."""
    if axis is not None or part.count == 1:
        return codings.on_axis(part, axis or 0, codes)
    return codings.on_axis(part, 0, codes) if len(part.shape) == 1 else part
