"""Giving stored codes their values, in formats whose own files say how they are scaled or looked up."""

import math
import struct
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, NUMBERS
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.derived import Computed, Operand
from tensorloupe.engine.core.sources.packing import Packing
from tensorloupe.engine.core.tensor import Shape, Tensor
from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.kernels.packed import unpacked
from tensorloupe.engine.support.text import shape_text

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]

_LARGEST_PALETTES = 1 << 24


def coded(
    codes: Tensor, values: Tensor, maker: str, scales: Sequence[Tensor] = (), others: Sequence[Tensor | None] = ()
) -> Tensor:
    """Return stored codes with their `coding`.

    Args:
        codes: The stored tensor.
        values: What it stands for, as float32. That has as many elements, in the shape of the weight.
        maker: The start of the scheme's name, such as `TFLite`.
        scales: Its scales. Like the `others`, those that are not listed as tensors have the name of the codes.
        others: Its zero points, palette and the like.
    """
    if values.count != codes.count or values.dtype != "float32":
        raise ValueError(f"its values do not fit its shape {shape_text(codes.shape)}")
    parts = (codes, *scales, *filter(None, others))
    packing = Packing(values.source, f"{maker} {codes.dtype}", parts, tuple(scales), True, shape=values.shape)
    return structs.replace(codes, decoded=Tensor("", "float32", codes.shape, packing, values.offset))


def floats(name: str, *values: float) -> Tensor:
    """Return a few numbers as a float32 tensor."""
    return Tensor(name, "float32", (len(values),), Memory(struct.pack(f"<{len(values)}f", *values)))


def scaled(codes: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    """Return `(code - zero) * scale`, where each length of the scales and the zeros divides that of the codes."""
    if zeros and zeros.count > 1 and _grid(zeros, codes) != _grid(scales, codes):
        codes, zeros = shifted(codes, zeros), None
    block = tuple(length // blocks for length, blocks in zip(codes.shape, _grid(scales, codes), strict=True))
    return affine(_numbers(codes), _numbers(scales), block, _numbers(zeros) if zeros else 0.0)


def shifted(codes: Tensor, zeros: Tensor) -> Tensor:
    """Return `code - zero` as float32."""
    return scaled(codes, ops.view(floats("", 1), 0, zeros.shape, (0,) * len(zeros.shape)), zeros)


def _grid(part: Tensor, codes: Tensor) -> Shape:
    """Return the number of blocks on each axis of the codes. Axes are matched from the last, as in broadcasting."""
    rank = len(codes.shape)
    grid = (1,) * rank if part.count == 1 else (1,) * (rank - len(part.shape)) + part.shape
    if len(grid) != rank or 0 in grid or any(length % blocks for length, blocks in zip(codes.shape, grid, strict=True)):
        raise ValueError(f"its scales of {shape_text(part.shape)} do not fit its shape {shape_text(codes.shape)}")
    return grid


def _numbers(tensor: Tensor) -> Tensor:
    if (tensor.decoded or tensor).dtype not in NUMBERS:
        raise ValueError(f"{tensor.name} does not hold numbers")
    return tensor.values


def on_axis(part: Tensor, axis: int, codes: Tensor) -> Tensor:
    """Return one number, or one for each index of an axis, in the shape that broadcasts over the codes."""
    rank = len(codes.shape)
    if part.count == 1:
        return part
    if not -rank <= axis < rank or codes.shape[axis] != part.count:
        raise ValueError("its scales do not fit its shape")
    return ops.reshape(_numbers(part), [part.count if number == axis % rank else 1 for number in range(rank)])


def looked_up(codes: Tensor, palettes: Tensor, grid: Shape = ()) -> Tensor:
    """Return the float32 entries that codes index. `grid` has the number of palettes along each of their axes."""
    indexes, palettes = _numbers(codes), _numbers(palettes)
    grid = _grid(structs.replace(palettes, shape=grid), codes)
    if DTYPES[indexes.dtype].kind != "int" or not 0 < palettes.count <= _LARGEST_PALETTES:
        raise ValueError("its palette cannot be indexed")
    return Tensor(codes.name, "float32", codes.shape, _LookedUp(indexes, ops.reshape(palettes, (-1,)), grid))


class _LookedUp(Source, frozen=True, gc=False):
    """An index that is past the end of its palette gives NaN."""

    indexes: Tensor
    palettes: Tensor
    grid: Shape

    def inputs(self) -> tuple[Source, ...]:
        return self.indexes.source, self.palettes.source

    def read_into(self, out: memoryview, offset: int) -> None:
        import numpy as np

        count = math.prod(self.grid)
        entries = self.palettes.count // count
        table = np.full((count, entries + 1), np.nan, np.float32)
        table[:, :entries] = self.palettes.flat(0, count * entries).reshape(count, entries)
        values, step = np.frombuffer(out, np.float32), 1 << 18
        for at in range(0, len(values), step):
            start, stop = offset // 4 + at, offset // 4 + min(at + step, len(values))
            indexes = self.indexes.flat(start, stop).astype(np.int64).view(np.uint64)
            values[at : at + step] = table[self._palette_numbers(start, stop), np.minimum(indexes, entries)]

    def _palette_numbers(self, start: int, stop: int) -> Any:
        import numpy as np

        shape = self.indexes.shape
        numbers: Any = 0
        for length, stride, blocks in zip(shape, ops.row_major(shape), self.grid, strict=True):
            if blocks > 1:
                numbers = numbers * blocks + np.arange(start, stop) // stride % length // (length // blocks)
        return numbers


def high_bits_first(tensor: Tensor) -> Tensor:
    """Return unsigned codes that are narrower than a byte, read from each byte's most significant bit on."""
    bits = DTYPES[tensor.dtype].bits
    if bits >= 8:
        return tensor
    mirrored = Computed(_mirrored, (Operand(tensor.source, tensor.offset, "uint8"),), (8,), 1)
    fields = unpacked(Tensor("", "uint8", (tensor.nbytes,), mirrored), bits, (tensor.count,))
    codes = ops.elementwise(_mirrored, [fields], "uint8", bits)
    return structs.replace(tensor, decoded=ops.reshape(codes, tensor.shape))


def _mirrored(fields: "Array", bits: int) -> "Array":
    """Return fields with the order of their bits reversed."""
    import numpy as np

    table = np.array([int(f"{byte:08b}"[::-1], 2) >> (8 - bits) for byte in range(256)], np.uint8)
    mirrored: Array = table[fields]
    return mirrored
