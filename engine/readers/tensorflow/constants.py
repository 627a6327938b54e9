"""The constants of a graph as tensors, with real values for those that the graph dequantises."""

import struct
from collections.abc import Iterable, Mapping

from msgspec import structs

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, decoding, literals
from tensorloupe.engine.readers.tensorflow import program, tensors
from tensorloupe.engine.readers.tensorflow.program import Operation
from tensorloupe.engine.support import jobs

_QUANTISED_PRODUCTS = ("QuantizedConv2D", "QuantizedMatMul", "QuantizedBiasAdd", "QuantizedAdd", "QuantizedMul")


def is_setting(tensor: Tensor) -> bool:
    """Return whether a constant is an axis, a shape, an epsilon or the like, and no weight."""
    kind = DTYPES[tensor.dtype].kind
    return kind == "opaque" or not tensor.shape or (kind in ("int", "bool") and tensor.count <= literals.LONGEST)


def of_operation(operation: Operation, prefix: str = "") -> Tensor:
    """Return the value of a `Const`."""
    return tensors.constant(prefix + operation.name, operation.attribute("value").message(program.TENSOR))


def of_operations(operations: Iterable[Operation], prefix: str, faults: dict[str, Exception]) -> list[Tensor]:
    """Return the constants among some operations, named with a prefix. What cannot be read is added to `faults`."""
    constants = {}
    users = []
    for operation in jobs.paced(operations):
        if operation.operator == "Dequantize" or operation.operator in _QUANTISED_PRODUCTS:
            users.append(operation)
        if operation.operator != "Const":
            continue
        name, file = prefix + operation.name, operation.message.wire.file
        try:
            if operation.name in constants:
                raise ValueError("two constants have this name")
            tensor = of_operation(operation, prefix)
            constants[operation.name] = structs.replace(tensor, role=_role(tensor))
        except EOFError:
            constants[operation.name] = Tensor(name, "unknown", (), damage.cut_off(file, name))
        except damage.MALFORMED as fault:
            faults[name] = fault
            constants[operation.name] = Tensor(name, "unknown", (), damage.unreadable(file, name, fault))
    for user in jobs.paced(users):
        constants |= _dequantised(user, constants)
    return list(constants.values())


def _role(tensor: Tensor) -> Role:
    if is_setting(tensor):  # A lone float may have been learnt, so an export keeps it.
        return "buffer" if DTYPES[tensor.dtype].kind == "float" else "attribute"
    return "buffer" if tensor.name.endswith(("/moving_mean", "/moving_variance")) else "weight"


def _dequantised(user: Operation, constants: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return, by name, the codes that an operation takes, with the values that their one range gives them."""
    names = [program.producer(name) for name in user.inputs]
    if user.operator == "Dequantize":
        names, mode = names[:3], user.attribute("mode").text(program.TEXT) or "MIN_COMBINED"
    else:
        names, mode = names[1:2] + names[4:6], "MIN_FIRST"
    if len(names) < 3 or not all(name in constants and not constants[name].missing for name in names):
        return {}
    codes, *ends = (constants[name] for name in names)
    if DTYPES[codes.dtype].kind != "quantised" or any(end.count != 1 or end.dtype != "float32" for end in ends):
        return {}
    low, high = (end.item() for end in ends)
    steps = 2 ** DTYPES[codes.dtype].bits - 1
    lowest = 0 if codes.dtype == "quint8" else -(steps + 1) // 2
    if mode == "SCALED":
        least = lowest + user.attribute("narrow_range").integer(program.BOOL)
        scale, zero = max(low / least if lowest else 0, high / (lowest + steps)), 0.0
    elif mode in ("MIN_FIRST", "MIN_COMBINED") and 0 < high - low < float("inf"):
        scale = (high - low) / steps
        zero = lowest - (round(low / scale) if mode == "MIN_FIRST" else low / scale)
    else:
        return {}
    return {names[0]: decoding.quantised(codes, _number(scale), _number(zero), None)}


def _number(value: float) -> Tensor:
    return Tensor("", "float64", (), Memory(struct.pack("<d", value)))
