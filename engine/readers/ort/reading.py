"""Reading an `.ort` file, whose tensors and nodes get the names that they would have in ONNX."""

from collections import ChainMap
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.graph import Graph, Length, Node, ValueType
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, flatbuffer_ends, flatbuffers, limits, sparse
from tensorloupe.engine.readers.common.flatbuffers import Table
from tensorloupe.engine.readers.common.graph_models import GraphModel, dtype_of, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.common.module_paths import scope_in_name
from tensorloupe.engine.readers.formats.onnx import RUN_OTHER_CODE
from tensorloupe.engine.readers.onnx import classical
from tensorloupe.engine.readers.onnx.dtypes import DTYPE_NAMES
from tensorloupe.engine.readers.ort import schema
from tensorloupe.engine.support import jobs

_OWN_DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
_TENSOR_KIND = 1

Names = ChainMap[str, str]  # This has the model's name for each value that a graph can see.


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of an `.ort` file."""
    with flatbuffers.parsing(file):
        session = flatbuffers.model_buffer(file).root()
        table, model = session.required(schema.Session.MODEL), GraphModel(file)
        main = _Reader(model).graph(table.required(schema.Model.GRAPH), "", ChainMap())
        model.metadata = {entry.string(0): entry.string(1) for entry in table.tables(schema.Model.METADATA)}
        opsets = {opset.string(0) or "ai.onnx": opset.number(1, "q") for opset in table.tables(schema.Model.OPSETS)}
        in_use = {operator.rpartition(".")[0] or "ai.onnx" for operator in model.operators}
        model.needs += [Fact(f"Opset {domain}", str(number)) for domain, number in opsets.items() if domain in in_use]
        model.problems += () if model.is_cut else flatbuffer_ends.trailing(file)
        model.unopened = classical.not_listed(model.operators)
        details = {
            "ort_version": session.string(schema.Session.VERSION),
            "ir_version": table.number(schema.Model.IR_VERSION, "q"),
            "producer": f"{table.string(schema.Model.PRODUCER)} {table.string(schema.Model.PRODUCER_VERSION)}".strip(),
            "opsets": opsets,
        }
        return model.checkpoint("ort", main, details, names_weights=False)


class _Reader:
    def __init__(self, model: GraphModel) -> None:
        self.model = model

    def graph(self, table: Table, prefix: str, outer: Names) -> Graph:
        """Read a graph. Inside a body, a value's name starts with the way there."""
        model, names = self.model, outer.new_child()
        limits.check(model.file, "graph", len(names.maps), limits.NESTING, "levels")
        for tensor in jobs.paced(table.tables(schema.Graph.INITIALIZERS)):
            name = self._define(tensor.string(schema.Tensor.NAME), prefix, names)
            with model.reading(name):
                model.add(self._tensor(tensor, name))
        for tensor in table.tables(schema.Graph.SPARSE_INITIALIZERS):
            name = self._define(tensor.required(schema.Sparse.VALUES).string(schema.Tensor.NAME), prefix, names)
            with model.reading(name):
                model.add(self._sparse(tensor, name))
        for value in jobs.paced(table.tables(schema.Graph.VALUES)):
            if (own_name := value.string(schema.Value.NAME)) and own_name not in names:
                model.types[self._define(own_name, prefix, names)] = _type_of(value.table(schema.Value.TYPE))
        tables = table.tables(schema.Graph.NODES)
        nodes = [self._node(node, number, prefix, names) for number, node in jobs.paced(enumerate(tables))]
        inputs = tuple(name for name in _values(table, schema.Graph.INPUTS, names) if name not in model.tensors)
        return Graph(nodes, inputs, _values(table, schema.Graph.OUTPUTS, names))

    def _define(self, own_name: str, prefix: str, names: Names) -> str:
        name = names[own_name] = self.model.new_name(prefix + own_name)
        return name

    def _node(self, table: Table, number: int, prefix: str, names: Names) -> Node:
        operator, domain = table.string(schema.Node.OPERATOR), table.string(schema.Node.DOMAIN)
        own_name = table.string(schema.Node.NAME)
        name = prefix + (own_name or f"{operator}_{number}")
        full_operator = f"{domain}.{operator}" if domain else operator
        self.model.operators[full_operator] += 1
        if domain not in _OWN_DOMAINS or operator in RUN_OTHER_CODE:
            self.model.custom_operators.add(full_operator)
        attributes, bodies = {}, {}
        for attribute in table.tables(schema.Node.ATTRIBUTES):
            key = attribute.string(schema.Attribute.NAME)
            if body := attribute.table(schema.Attribute.GRAPH):
                bodies[key] = self.graph(body, f"{name}/{key}/", names)
            else:
                attributes[key] = self._attribute(attribute, f"{name}/{key}")
        inputs, outputs = _values(table, schema.Node.INPUTS, names), _values(table, schema.Node.OUTPUTS, names)
        return Node(name, operator, inputs, outputs, attributes, scope_in_name(own_name), bodies, domain)

    def _attribute(self, table: Table, tensor_name: str) -> Any:
        match field := schema.Attribute.TYPE + table.number(schema.Attribute.TYPE, "i"):
            case schema.Attribute.FLOAT | schema.Attribute.INT:
                return table.number(field, "f" if field == schema.Attribute.FLOAT else "q")
            case schema.Attribute.FLOATS | schema.Attribute.INTS:
                return list(table.numbers(field, "f" if field == schema.Attribute.FLOATS else "q"))
            case schema.Attribute.STRING:
                return table.string(field)
            case schema.Attribute.STRINGS:
                return table.strings(field)
            case schema.Attribute.TENSOR:
                name = self.model.new_name(tensor_name)
                with self.model.reading(name):
                    self.model.add(self._tensor(table.required(field), name))
                return name
        return None

    def _tensor(self, table: Table, name: str) -> Tensor:
        dtype = dtype_of(DTYPE_NAMES, table.number(schema.Tensor.TYPE, "i"))
        shape = checked_shape(table.numbers(schema.Tensor.SHAPE, "q"))
        if not DTYPES[dtype].bits:
            return Tensor(name, dtype, shape, Memory(b""))
        if table.number(schema.Tensor.EXTERNAL_OFFSET, "q", default=-1) >= 0:
            raise damage.Unsupported("the place of its data, outside the file,")
        data = table.vector(schema.Tensor.DATA)
        return self.model.stored(name, dtype, shape, self.model.file, sized(data.start, data.length))

    def _sparse(self, table: Table, name: str) -> Tensor:
        indices = self._tensor(table.required(schema.Sparse.INDICES), name)
        values = self._tensor(table.required(schema.Sparse.VALUES), name)
        shape = checked_shape(table.numbers(schema.Sparse.SHAPE, "q"))
        return sparse.from_rows(indices, values, shape).named(name)


def _values(table: Table, field: int, names: Names) -> tuple[str, ...]:
    return tuple(names.get(name, name) for name in table.strings(field))


def _type_of(table: Table | None) -> ValueType:
    if not table or table.number(schema.Type.KIND, "B") != _TENSOR_KIND:
        return ValueType()
    content = table.required(schema.Type.CONTENT)
    dtype, shape = DTYPE_NAMES.get(content.number(0, "i"), "unknown"), content.table(1)
    return ValueType(dtype, tuple(_length_of(axis.table(0)) for axis in shape.tables(0)) if shape else None)


def _length_of(table: Table | None) -> Length:
    if not table or not table.number(schema.Length.KIND, "b"):
        return None
    return table.string(schema.Length.SYMBOL) or int(table.number(schema.Length.NUMBER, "q"))
