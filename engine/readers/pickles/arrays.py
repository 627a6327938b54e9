"""NumPy arrays and scalars inside a pickle."""

import codecs
from collections.abc import Iterator
from typing import Any

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import numpy_types
from tensorloupe.engine.readers.pickles.nodes import Call, Global, LongValue, OldString, checked_shape


def _in_numpy(name: str) -> set[str]:
    return {f"numpy.core.{name}", f"numpy._core.{name}"}


RECONSTRUCT = _in_numpy("multiarray._reconstruct")
FROM_BUFFER = _in_numpy("numeric._frombuffer")
SCALAR = _in_numpy("multiarray.scalar")


class Latin1(Spilled, frozen=True, gc=False):
    """Protocol 2 has no bytes: it stores them as the UTF-8 form of their Latin-1 reading."""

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
    """None for an array of objects, which is a container like any other."""
    shape: tuple[int, ...]
    if call.name in SCALAR:
        (dtype, data), shape, fortran = call.arguments, (), False
    elif call.name in FROM_BUFFER:
        data, dtype, shape, order, *axes = call.arguments
        if axes:
            return _permuted(call, where)
        fortran = order == "F"
    else:
        shape, dtype, fortran, data = call.state[-4:]
    name, big_endian = _element_type(dtype)
    if name == "object":
        return None
    shape = checked_shape(shape)
    size = numpy_types.array_bytes(name, shape)
    source, start, end = span_of(data if size else b"", where, size)
    if end - start != size:
        raise ValueError("its data does not fit its shape")
    return numpy_types.array(name, big_endian, bool(fortran), shape, source, start)


def _permuted(call: Call, where: str) -> Tensor | None:
    """Protocol 5 saves a permuted array in memory order, and names the axes."""
    data, dtype, shape, order, axes = call.arguments
    stored = rebuild_array(Call(call.function, (data, dtype, shape, order)), where)
    return stored and (stored if axes is None else ops.permute(stored, checked_shape(axes)))


def _element_type(dtype: Any) -> tuple[str, bool]:
    if type(dtype) is not Call or dtype.name != "numpy.dtype":
        return "unknown", False
    code = dtype.arguments[0]
    if type(code) is Global:  # ml_dtypes' types are saved by class
        known = code.module == "ml_dtypes" and code.attribute in DTYPES and DTYPES[code.attribute].bits >= 8
        return code.attribute if known else "unknown", False
    return numpy_types.dtype_name(code), dtype.state is not None and dtype.state[1] == ">"


def span_of(node: Any, where: str, size: int | None = None) -> tuple[Source, int, int]:
    """Where the bytes that `node` stands for start and end. Knowing their `size` spares counting encoded ones."""
    for _ in range(2):
        if type(node) is Call and node.name in ("builtins.bytes", "builtins.bytearray", "_codecs.encode"):
            node = node.arguments[0] if node.arguments else b""
    if type(node) is LongValue and node.is_text:
        if size is None or not size <= node.length <= 2 * size:
            size = sum(map(len, Latin1(node.source, 0, where, "an array", node.start, node.length).produce()))
        return Latin1(node.source, size, where, "an array", node.start, node.length), 0, size
    if type(node) is LongValue:
        return node.source, node.start, node.start + node.length
    if isinstance(node, str):
        node = node.raw if isinstance(node, OldString) else node.encode("latin-1")
    if type(node) is not bytes:
        raise ValueError("its data is not bytes")
    return Memory(node), 0, len(node)
