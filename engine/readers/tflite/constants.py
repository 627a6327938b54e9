"""Finding the bytes of a TFLite model's constants, and the values of the quantised ones."""

from collections.abc import Hashable

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels.affine import affine
from tensorloupe.engine.readers.common import codings, damage
from tensorloupe.engine.readers.common.flatbuffers import Table
from tensorloupe.engine.readers.common.graph_models import GraphModel, dtype_of, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.tflite import schema, sparsity
from tensorloupe.engine.support import jobs

_BLOCKWISE = 2  # This is a kind of details of a quantisation.


class Constants:
    """Adds the constants of one subgraph after another to a model."""

    def __init__(self, model: GraphModel, root: Table) -> None:
        self.model = model
        self._buffers = root.tables(schema.Model.BUFFERS)
        self._groups = [group.string(0) for group in root.tables(schema.Model.EXTERNAL_GROUPS)]
        external = root.tables(schema.Model.EXTERNAL_BUFFERS)
        self._external = {table.number(schema.ExternalBuffer.ID): table for table in external}
        self._shared: dict[Hashable, str] = {}
        self.outer_end = 0  # The bytes that are known to follow the flatbuffer end here.

    def place_of(self, buffer_number: int) -> range:
        """Return where a buffer is in the file."""
        if not (buffer_number or self._buffers):
            return range(0)
        buffer = self._buffers[buffer_number]
        if (offset := buffer.number(schema.Buffer.OFFSET, "Q")) > 1:
            return self.outer_place(offset, buffer.number(schema.Buffer.SIZE, "Q"))
        data = buffer.vector(schema.Buffer.DATA)
        return sized(data.start, data.length)

    def outer_place(self, start: int, size: int) -> range:
        """Return a place after the flatbuffer, where a large model keeps its weights."""
        self.outer_end = max(self.outer_end, start + size)
        return sized(start, size)

    def add_all(self, tensors: list[Table]) -> dict[int, str]:
        """Add those of a subgraph's tensors that are constants, and return their names by their numbers."""
        names, new = {}, []
        for number, table in jobs.paced(enumerate(tensors)):
            place = self.place_of(table.number(schema.Tensor.BUFFER))
            external = table.number(schema.Tensor.EXTERNAL_BUFFER)
            if not (place or external or table.place(schema.Tensor.SPARSITY)):
                continue
            wanted = table.string(schema.Tensor.NAME) or f"tensor_{number}"
            # The subgraphs of a model's signatures each list the weights that they share.
            key = wanted, place, external, table.numbers(schema.Tensor.SHAPE, "i"), _scaling_of(table)
            if key not in self._shared:
                name = self._shared[key] = self.model.new_name(wanted)
                with self.model.reading(name):
                    self.model.add(self._stored(name, table, place, external))
                    new.append((name, table))
            names[number] = self._shared[key]
        for name, table in jobs.paced(new):
            codes = self.model.tensors[name]
            if (quantisation := table.table(schema.Tensor.QUANTISATION)) and _may_be_codes(codes):
                with self.model.reading(name):
                    self.model.add(self._quantised(codes, quantisation, names))
        return names

    def _stored(self, name: str, table: Table, place: range, external: int) -> Tensor:
        dtype = dtype_of(schema.DTYPES, table.number(schema.Tensor.TYPE, "b"))
        shape = checked_shape(table.numbers(schema.Tensor.SHAPE, "i"))
        source: Source = self.model.file
        if external:
            source, place = self._external_place(self._external[external])
        if not DTYPES[dtype].bits:
            return Tensor(name, dtype, shape, Memory(b""))
        if layout := table.table(schema.Tensor.SPARSITY):
            count = (place.stop - place.start) * 8 // DTYPES[dtype].bits
            entries = self.model.stored(name, dtype, (count,), source, place)
            return sparsity.dense(entries, shape, layout)
        # Some writers pad a buffer, and the runtime takes only what it needs.
        size = Tensor(name, dtype, shape, source).nbytes
        return self.model.stored(name, dtype, shape, source, place[:size])

    def _external_place(self, buffer: Table) -> tuple[Source, range]:
        if (packing := buffer.string(schema.ExternalBuffer.PACKING)) not in ("", "unpacked"):
            raise damage.Unsupported(f"its packing {packing}")
        place = sized(
            buffer.number(schema.ExternalBuffer.OFFSET, "Q"), buffer.number(schema.ExternalBuffer.LENGTH, "Q")
        )
        return self.model.data_file(self._groups[buffer.number(schema.ExternalBuffer.GROUP)]), place

    def _quantised(self, codes: Tensor, table: Table, names: dict[int, str]) -> Tensor:
        """Return a tensor with the values that its quantisation gives it, if that has scales."""
        kind = table.number(schema.Quantisation.DETAILS_KIND, "B")
        if kind == _BLOCKWISE:
            return self._by_blocks(codes, table.required(schema.Quantisation.DETAILS), names)
        if kind:
            raise damage.Unsupported(f"its kind of quantisation, {kind},")
        scales = self._vector(codes.name, table, schema.Quantisation.SCALES, "float32")
        if scales is None or (scales.count == 1 and not scales.missing and scales.item() == 0):  # Zero means none.
            return codes
        zeros = self._vector(codes.name, table, schema.Quantisation.ZERO_POINTS, "int64")
        # An old converter gave a bias the axis of its weight.
        axis = table.number(schema.Quantisation.AXIS, "i") if len(codes.shape) > 1 else 0
        values = codings.scaled(
            codes, codings.on_axis(scales, axis, codes), zeros and codings.on_axis(zeros, axis, codes)
        )
        return codings.coded(codes, values, "TFLite", [scales], [zeros])

    def _vector(self, name: str, table: Table, field: int, dtype: str) -> Tensor | None:
        vector = table.vector(field)
        place = sized(vector.start, vector.length * DTYPES[dtype].bits // 8)
        return self.model.stored(name, dtype, (vector.length,), self.model.file, place) if place else None

    def _by_blocks(self, codes: Tensor, table: Table, names: dict[int, str]) -> Tensor:
        scales = self.model.tensors[names[table.number(schema.Blockwise.SCALES, "i")]]
        zeros_number = table.number(schema.Blockwise.ZERO_POINTS, "i")
        zeros = self.model.tensors[names[zeros_number]] if zeros_number >= 0 else None
        along_rows = (*(1 for _ in codes.shape[1:]), table.number(schema.Blockwise.BLOCK_SIZE, "i"))
        block = table.numbers(schema.Blockwise.BLOCK_SHAPE, "i") or along_rows
        if not (_may_be_numbers(scales) and (zeros is None or _may_be_numbers(zeros))):
            raise ValueError("its scales cannot be read")
        return codings.coded(codes, affine(codes, scales, block, zeros or 0.0), "TFLite blockwise", [scales], [zeros])


def _scaling_of(tensor: Table) -> Hashable:
    """Return what tells apart two tensors that scale the same codes differently, as equal biases may."""
    table = tensor.table(schema.Tensor.QUANTISATION)
    if not table:
        return None
    scales, zeros = table.vector(schema.Quantisation.SCALES), table.vector(schema.Quantisation.ZERO_POINTS)
    file = table.buffer.file
    places = sized(scales.start, 4 * scales.length), sized(zeros.start, 8 * zeros.length)
    if any(place.stop > file.size for place in places):
        return table.at
    table.buffer.spent += sum(map(len, places)) // 16
    return tuple(hash(bytes(file.read(place.start, len(place)))) for place in places)


def _may_be_numbers(tensor: Tensor) -> bool:
    return DTYPES[tensor.dtype].kind in ("int", "float")


def _may_be_codes(tensor: Tensor) -> bool:
    dtype = DTYPES[tensor.dtype]
    return tensor.count > 0 and (dtype.kind == "int" or (dtype.kind == "float" and dtype.bits <= 8))
