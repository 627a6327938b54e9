"""NumPy arrays and scalars inside a pickle."""

import codecs
from collections.abc import Iterator
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import numpy_types
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.pickles.nodes import Call, Global, LongValue, OldString, checked_shape, is_call


def _in_numpy(name: str) -> set[str]:
    """Return the full names that a function has in NumPy 1 and in NumPy 2."""
    return {f"numpy.core.{name}", f"numpy._core.{name}"}


RECONSTRUCT = _in_numpy("multiarray._reconstruct")
FROM_BUFFER = _in_numpy("numeric._frombuffer")
SCALAR = _in_numpy("multiarray.scalar")


class Latin1(Spilled, frozen=True, gc=False):
    """Bytes in a pickle of protocol 2, which stores them as the UTF-8 form of their Latin-1 reading."""

    start: int
    length: int

    def produce(self) -> Iterator[bytes]:
        end = self.start + self.length
        pieces = (bytes(self.base.read(at, min(PIECE, end - at))) for at in range(self.start, end, PIECE))
        try:
            yield from (text.encode("latin-1") for text in codecs.iterdecode(pieces, "utf-8"))
        except UnicodeError as error:
            raise self.damaged("its bytes are not properly encoded") from error


def rebuild_array(call: Call, where: str) -> Tensor | None:
    """Return the tensor that one of NumPy's rebuild functions would make.

    Args:
        call: A call of a function in `RECONSTRUCT`, `FROM_BUFFER` or `SCALAR`.
        where: The file, for messages.

    Returns:
        A nameless tensor, or None for an array of objects, which is a container like any other.
    """
    shape: tuple[int, ...]
    if call.name in SCALAR:
        dtype_node, data = call.arguments
        shape, fortran_order = (), False
    elif call.name in FROM_BUFFER:
        data, dtype_node, shape, order, *axes = call.arguments
        if axes:
            return _permuted(call, where)
        fortran_order = order == "F"
    else:
        shape, dtype_node, fortran_order, data = call.state[-4:]  # A version number may come first.
    dtype, big_endian = _element_type(dtype_node)
    if dtype == "object":
        return None
    shape = checked_shape(shape)
    size = numpy_types.array_bytes(dtype, shape)
    span = span_of(data if size else b"", where, size)
    if span.size != size:
        raise ValueError("its data does not fit its shape")
    return numpy_types.array(dtype, big_endian, bool(fortran_order), shape, span.source, span.start)


def _permuted(call: Call, where: str) -> Tensor | None:
    """Return an array that protocol 5 saved in memory order, together with the order of its axes."""
    data, dtype, shape, order, axes = call.arguments
    stored = rebuild_array(Call(call.function, (data, dtype, shape, order)), where)
    if stored is None or axes is None:
        return stored
    return ops.permute(stored, checked_shape(axes))


def _element_type(node: Any) -> tuple[str, bool]:
    """Return the dtype that a pickled `numpy.dtype` stands for, and whether it is big-endian."""
    if not is_call(node, "numpy.dtype"):
        return "unknown", False
    code = node.arguments[0]
    if type(code) is Global:  # The types of ml_dtypes are saved as classes.
        is_known = code.module == "ml_dtypes" and code.attribute in DTYPES and DTYPES[code.attribute].bits >= 8
        return code.attribute if is_known else "unknown", False
    byte_order = None if node.state is None else node.state[1]  # The state starts with a version number.
    return numpy_types.dtype_name(code), byte_order == ">"


def span_of(node: Any, where: str, size: int | None = None) -> Span:
    """Return the bytes that a node stands for, however its protocol spells them.

    Args:
        node: Bytes, a string that encodes them, or a call that makes them.
        where: The file, for messages.
        size: The number of bytes, if it is known. That spares decoding a long string to count them.
    """
    for _ in range(2):  # Protocol 2 spells a bytearray `bytearray(encode(text))`.
        if type(node) is Call and node.name in ("builtins.bytes", "builtins.bytearray", "_codecs.encode"):
            node = node.arguments[0] if node.arguments else b""
    if type(node) is LongValue and node.is_text:
        decoded = Latin1(node.source, 0, where, "an array", node.start, node.length)
        if size is None or not size <= node.length <= 2 * size:
            size = sum(map(len, decoded.produce()))
        return Span(structs.replace(decoded, size=size), 0, size)
    if type(node) is LongValue:
        return Span(node.source, node.start, node.start + node.length)
    if isinstance(node, str):
        node = node.raw if isinstance(node, OldString) else node.encode("latin-1")
    if type(node) is not bytes:
        raise ValueError("its data is not bytes")
    return Span(Memory(node), 0, len(node))
