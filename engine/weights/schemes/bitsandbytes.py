"""bitsandbytes: NF4 and FP4, whose scales may be quantised in turn, and LLM.int8."""

import math

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine, along
from tensorloupe.engine.kernels.packed import dequantised, unpacked
from tensorloupe.engine.weights.schemes.blocks import rescaled, shifted
from tensorloupe.engine.weights.schemes.layout import Decoded, Layer, Layout, Undecodable, whole_number

_STATES = {f"weight.quant_state.bitsandbytes__{kind}": kind.upper() for kind in ("nf4", "fp4")}
_TABLES = ("weight.quant_map", "weight.nested_absmax", "weight.nested_quant_map")


def decode_4_bit(layer: Layer) -> Decoded:
    ending = next((ending for ending in _STATES if ending in layer.parts), "weight.quant_state")
    state = layer.json(ending)
    shape = tuple(map(whole_number, state["shape"])) if type(state.get("shape")) is list else (0,)
    count = math.prod(shape)
    if not count or not 0 <= 2 * layer["weight"].nbytes - count < 8:
        raise ValueError("its codes do not fit the shape in its quant_state")
    scales = layer["weight.absmax"]
    stored_scales = (scales,)
    if is_nested := scales.dtype == "uint8":
        stored_scales = (layer["weight.nested_absmax"],)
        scales = _looked_up(scales, layer["weight.nested_quant_map"], *stored_scales, state.get("nested_blocksize"))
        offset = state.get("nested_offset")
        if not isinstance(offset, int | float):
            raise ValueError("its quant_state has no nested_offset")
        scales = shifted(scales, offset)
    codes = unpacked(layer["weight"], 4, (count,), high_nibble_first=True)
    values = _looked_up(codes, layer["weight.quant_map"], scales, state.get("blocksize"))
    scheme = f"bitsandbytes {_STATES[ending]}{', nested' if is_nested else ''}"
    return Decoded(scheme, ops.reshape(values, shape), stored_scales)


def _looked_up(codes: Tensor, table: Tensor, scales: Tensor, block: object) -> Tensor:
    """Return `table[code] * scale` for flat codes, whose blocks run across the rows of the weight."""
    return dequantised(ops.reshape(codes, (-1,)), scales, (1, whole_number(block)), table=table)


def decode_8_bit(layer: Layer) -> Decoded:
    codes, largest = layer["weight"], layer["SCB"]
    order = layer.parts.get("weight_format")
    if order and (order.count != 1 or order.item()):
        raise Undecodable("bitsandbytes int8 in a tiled order")
    values = affine(codes, rescaled(largest, 127, divide=True), along(0, codes.shape, largest))
    return Decoded("bitsandbytes int8", values, (largest,))


LAYOUTS = [
    Layout("bitsandbytes 4-bit", "weight", ("weight.absmax",), (*_STATES, *_TABLES), decode_4_bit),
    Layout("bitsandbytes int8", "weight", ("SCB",), ("weight_format",), decode_8_bit, dtypes={"int8"}),
]
