"""TFLite's sparse tensors, whose axes and blocks are levels that are each dense or compressed."""

from collections.abc import Iterator

from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources.spilled import Spilled
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import sparse
from tensorloupe.engine.readers.common.flatbuffers import Table
from tensorloupe.engine.readers.common.graph_models import dtype_of
from tensorloupe.engine.readers.tflite import schema

_INDEX_DTYPES = {1: "int32", 2: "uint16", 3: "uint8"}


class _Level(Struct, frozen=True, gc=False):
    """`stride` is how far one step on this level moves in the dense tensor. A dense level has no lists."""

    stride: int
    length: int
    lists: tuple[Tensor, ...] = ()


class _Positions(Spilled, frozen=True, gc=False):
    """The row-major position of each entry, as int64."""

    levels: tuple[_Level, ...]

    def produce(self) -> Iterator[bytes]:
        import numpy as np

        most = max([self.size // 8, *(part.count for level in self.levels for part in level.lists)])
        positions = np.zeros(1, np.int64)
        for level in self.levels:
            if level.lists:
                segments, indices = (part.numpy().astype(np.int64) for part in level.lists)
                counts = np.diff(segments)
                fits = len(counts) == len(positions) and counts.sum() == len(indices) and (counts >= 0).all()
                if not (fits and ((indices >= 0) & (indices < level.length)).all()):
                    raise self.damaged("its indices do not fit its shape")
                positions = np.repeat(positions, counts) + indices * level.stride
            elif len(positions) * level.length > most or level.length > max(most, 1 << 20):
                raise self.damaged("its levels do not fit its entries")
            else:
                positions = np.add.outer(positions, np.arange(level.length) * level.stride).reshape(-1)
        yield positions.tobytes()


def dense(entries: Tensor, shape: tuple[int, ...], layout: Table) -> Tensor:
    """Return the dense form of a sparse tensor."""
    tables = layout.tables(schema.Sparsity.LEVELS)
    order, blocked = layout.numbers(schema.Sparsity.ORDER), layout.numbers(schema.Sparsity.BLOCK_MAP)
    if sorted(order) != list(range(len(shape) + len(blocked))) or len(tables) != len(order) or not shape:
        raise ValueError("its sparse layout does not fit its shape")
    lengths, strides = list(shape), list(ops.row_major(shape))
    for number, axis in enumerate(blocked):
        block = tables[order.index(len(shape) + number)].number(schema.Level.DENSE_SIZE)
        if lengths[axis] % block:
            raise ValueError("its sparse blocks do not fit its shape")
        lengths.append(block)
        strides.append(strides[axis])
        lengths[axis] //= block
        strides[axis] *= block
    levels = tuple(
        _Level(strides[axis], lengths[axis], _lists(table)) for axis, table in zip(order, tables, strict=True)
    )
    file = layout.buffer.file
    positions = _Positions(file, 8 * entries.count, str(file.path), entries.name, levels)
    return sparse.from_coordinates(Tensor("", "int64", entries.shape, positions), entries, shape).named(entries.name)


def _lists(level: Table) -> tuple[Tensor, ...]:
    """Return the segments and the indices of a compressed level."""
    if not level.number(schema.Level.IS_SPARSE, "b"):
        return ()
    lists = []
    for field in (schema.Level.SEGMENTS, schema.Level.INDICES):
        vector = level.required(field).vector(0)
        dtype = dtype_of(_INDEX_DTYPES, level.number(field - 1, "B"))
        lists.append(Tensor("", dtype, (vector.length,), level.buffer.file, vector.start))
        if vector.start + lists[-1].nbytes > level.buffer.file.size:
            raise EOFError
    return tuple(lists)
