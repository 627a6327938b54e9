"""The blob of an XNNPACK delegate, which is a graph of that library's own operators and holds no code."""

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.graph import Graph, Node, ValueType
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import codings, damage, numpy_types
from tensorloupe.engine.readers.common.flatbuffers import Buffer, Table
from tensorloupe.engine.readers.common.graph_models import GraphModel, dtype_of, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.executorch import schema
from tensorloupe.engine.readers.executorch.data import NamedData
from tensorloupe.engine.support import jobs

_QUANTISED_VALUE = 2
_PER_CHANNEL, _PER_TENSOR, _PER_GROUP = 1, 2, 4


class Xnnpack:
    """Reads the delegates of one program."""

    def __init__(self, model: GraphModel, named: NamedData) -> None:
        self.model, self.named = model, named

    def graph(self, buffer: Buffer, place: range, name: str) -> Graph | None:
        """List a delegate's weights and return its graph, or None if it is cut off or of a version not known."""
        if place.stop > buffer.file.size or place.stop - place.start < 30:
            return None
        mark, start, data_start = buffer.read(place.start, "<4x4s2xI4xI")
        start, data_start = (start, data_start) if mark == b"XH00" else (0, 0)
        if buffer.read(place.start + start + 4, "4s")[0] not in (b"XN00", b"XN01"):
            return None
        return _Delegate(self, buffer.root(place.start + start), place[data_start:], name).graph()


class _Delegate:
    def __init__(self, shared: Xnnpack, root: Table, data: range, name: str) -> None:
        self.shared, self.model, self.root, self.data, self.name = shared, shared.model, root, data, name
        self.places = root.tables(schema.XnnGraph.CONSTANTS)
        self.inline = root.tables(schema.XnnGraph.INLINE_CONSTANTS)
        self.names: dict[int, str] = {}
        self.external_ids: dict[int, int] = {}

    def graph(self) -> Graph:
        for value in jobs.paced(self.root.tables(schema.XnnGraph.VALUES)):
            content = value.required(1)
            is_quantised = value.number(0, "B") == _QUANTISED_VALUE
            self._add_value(content.required(0) if is_quantised else content, content if is_quantised else None)
        nodes = [self._node(table, number) for number, table in enumerate(self.root.tables(schema.XnnGraph.NODES))]
        return Graph(nodes, self._ends(schema.XnnGraph.INPUTS), self._ends(schema.XnnGraph.OUTPUTS))

    def _ends(self, field: int) -> tuple[str, ...]:
        """Return the inputs or the outputs, in the order of the delegate's arguments."""
        return tuple(self.names[id] for id in sorted(set(self.root.numbers(field)), key=self.external_ids.__getitem__))

    def _node(self, table: Table, number: int) -> Node:
        kind, name = table.number(0, "B"), f"{self.name}.{number}"
        if not 0 < kind <= len(schema.XNNPACK_NODES):
            return Node(name, f"Operator {kind}", (), ())
        operator, *fields = schema.XNNPACK_NODES[kind - 1]
        content = table.required(1)
        inputs, outputs = (tuple(self.names.get(content.number(field), "") for field in side) for side in fields)
        if operator.startswith("Concatenate"):  # Its table has room for more inputs than it takes.
            inputs = inputs[: int(operator[-1])]
        return Node(name, operator, inputs, outputs, domain="xnnpack")

    def _add_value(self, table: Table, quantisation: Table | None) -> None:
        model, id, data = self.model, table.number(schema.XnnTensor.ID), table.number(schema.XnnTensor.DATA)
        kind, lengths = table.number(schema.XnnTensor.TYPE, "h"), table.numbers(schema.XnnTensor.SHAPE)
        self.external_ids[id] = table.number(schema.XnnTensor.EXTERNAL_ID)
        if not data:
            name = self.names[id] = model.new_name(f"{self.name}.v{id}")
            model.types[name] = ValueType(schema.XNNPACK_DTYPES.get(kind, "unknown"), lengths)
            return
        name = self.names[id] = model.new_name(f"{self.name}:c{id}")
        with model.reading(name):
            tensor = self._stored(name, dtype_of(schema.XNNPACK_DTYPES, kind), checked_shape(lengths), data)
            model.add(tensor)
            if quantisation and tensor.count:
                model.add(self._quantised(tensor, quantisation.number(1, "B"), quantisation.required(2)))

    def _stored(self, name: str, dtype: str, shape: tuple[int, ...], number: int) -> Tensor:
        source: Source = self.model.file
        if not self.places:
            vector = self.inline[number].vector(0)
            place = sized(vector.start, vector.length)
        elif key := self.places[number].string(schema.XnnConstant.KEY):
            source, place = self.shared.named.find(key)
        else:
            place = self.data[self.places[number].number(schema.XnnConstant.OFFSET, "Q") :]
        if dtype == "uint4" and shape[-1] % 2:
            raise damage.Unsupported("a 4-bit weight with padded rows")
        return self.model.stored(name, dtype, shape, source, place[: numpy_types.array_bytes(dtype, shape)])

    def _quantised(self, codes: Tensor, kind: int, table: Table) -> Tensor:
        zero = 8 if codes.dtype == "uint4" else 0
        if kind == _PER_TENSOR:
            scales, zero = codings.floats(codes.name, table.number(0, "f")), table.number(1, "i")
        elif kind == _PER_CHANNEL:
            scales = codings.on_axis(self._scales(codes.name, table, "float32", 2), table.number(1, "i"), codes)
        elif kind == _PER_GROUP:
            rows, columns = codes.shape
            scales = ops.reshape(
                self._scales(codes.name, table, "bfloat16", 4), (rows, columns // table.number(2, "i"))
            )
        else:
            raise damage.Unsupported(f"its kind of quantisation, {kind},")
        return codings.coded(codes, codings.scaled(codes, scales, codings.floats("", zero)), "XNNPACK", [scales])

    def _scales(self, name: str, table: Table, dtype: str, field: int) -> Tensor:
        """Return the scales that are in the constant that `field` numbers or, in older files, in the table."""
        if number := table.number(field):
            return self._stored(name, dtype, (table.number(field + 1),), number)
        vector, dtype = table.vector(0), "float32"
        if not vector.length and field > 3:
            vector, dtype = table.vector(3), "bfloat16"
        place = sized(vector.start, numpy_types.array_bytes(dtype, (vector.length,)))
        return self.model.stored(name, dtype, (vector.length,), self.model.file, place)
