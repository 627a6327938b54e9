"""A walk over an ONNX model's graphs and functions that finds every tensor and every node."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import onnx
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Node
from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.onnx.tensors import TensorReader, text
from tensorloupe.engine.support import jobs

Scope = ChainMap[str, str]  # This maps the name of each weight that a graph can see to its name as a tensor.
_Attribute = onnx.AttributeProto
_TYPES_WITHOUT_TENSORS = (_Attribute.INT, _Attribute.INTS, _Attribute.FLOAT, _Attribute.STRING)
# A Constant node may spell its value as one of these attributes, each of which implies a data type.
_LITERAL_TYPES = {
    "value_float": onnx.TensorProto.FLOAT,
    "value_floats": onnx.TensorProto.FLOAT,
    "value_int": onnx.TensorProto.INT64,
    "value_ints": onnx.TensorProto.INT64,
    "value_string": onnx.TensorProto.STRING,
    "value_strings": onnx.TensorProto.STRING,
}


class Walk:
    """The tensors, nodes and faults of a model.

    Inside a subgraph or a function, a name starts with the path to it, as in `If_0/then_branch/weight`.
    """

    def __init__(self, model: onnx.ModelProto, reader: TensorReader) -> None:
        self.reader = reader
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.faults: dict[str, Exception] = {}
        self._visit_graph(model.graph, "", ChainMap())
        for function in model.functions:
            prefix = f"{text(function.name)}/"
            for attribute in function.attribute_proto:
                self._visit_attribute(attribute, prefix + text(attribute.name), ChainMap(), "attribute")
            self._visit_nodes(function.node, prefix, ChainMap())
        for number, training in enumerate(model.training_info):
            prefix = f"training_info.{number}/"
            self._visit_graph(training.initialization, f"{prefix}initialization/", ChainMap(), "optimiser")
            self._visit_graph(training.algorithm, f"{prefix}algorithm/", ChainMap(), "optimiser")

    def _add_tensor(self, read: Callable[[Any, str], Tensor], proto: Any, name: str, role: Role) -> None:
        """Add the tensor that `read` makes of a message or, if that fails, a tensor without values."""
        limits.check(self.reader.file, "graph", len(self.tensors), limits.TENSORS, "tensors")
        try:
            tensor = read(proto, name)
        except damage.MALFORMED as fault:
            self.faults[name] = fault
            tensor = Tensor(name, "unknown", (), damage.unreadable(self.reader.file, name, fault))
        self.tensors.append(structs.replace(tensor, role=role))

    def _visit_graph(self, graph: onnx.GraphProto, prefix: str, outer_scope: Scope, role: Role = "weight") -> None:
        scope = outer_scope.new_child()
        for dense in jobs.paced(graph.initializer):
            name = text(dense.name)
            scope[name] = prefix + name
            self._add_tensor(self.reader.dense, dense, prefix + name, role)
        for sparse in jobs.paced(graph.sparse_initializer):
            name = text(sparse.values.name)
            scope[name] = prefix + name
            self._add_tensor(self.reader.sparse, sparse, prefix + name, role)
        self._visit_nodes(graph.node, prefix, scope)

    def _visit_nodes(self, nodes: Iterable[onnx.NodeProto], prefix: str, scope: Scope) -> None:
        """Add some nodes, and the tensors and subgraphs in their attributes."""
        for number, node in jobs.paced(enumerate(nodes)):
            domain, operator = text(node.domain), text(node.op_type)
            if domain not in ("", "ai.onnx"):
                operator = f"{domain}.{operator}"
            name = prefix + (text(node.name) or f"{operator}_{number}")
            inputs = tuple(scope.get(value, value) for value in map(text, node.input))
            outputs = tuple(map(text, node.output))
            self.nodes.append(Node(name, operator, inputs, outputs))
            for attribute in node.attribute:
                if operator == "Constant" and outputs and not attribute.ref_attr_name:
                    scope[outputs[0]] = prefix + outputs[0]
                    self._visit_constant(attribute, prefix + outputs[0], scope)
                elif attribute.type not in _TYPES_WITHOUT_TENSORS:
                    self._visit_attribute(attribute, f"{name}/{text(attribute.name)}", scope, "attribute")

    def _visit_constant(self, attribute: onnx.AttributeProto, name: str, scope: Scope) -> None:
        if attribute.name in _LITERAL_TYPES:
            self._add_tensor(self._read_literal, attribute, name, "weight")
        else:
            self._visit_attribute(attribute, name, scope, "weight")

    def _read_literal(self, attribute: onnx.AttributeProto, name: str) -> Tensor:
        """Return a number, a string or a list of either as a tensor."""
        value = onnx.helper.get_attribute_value(attribute)
        data_type = _LITERAL_TYPES[attribute.name]
        if isinstance(value, list):
            return self.reader.dense(onnx.helper.make_tensor("", data_type, [len(value)], value), name)
        return self.reader.dense(onnx.helper.make_tensor("", data_type, [], [value]), name)

    def _visit_attribute(self, attribute: onnx.AttributeProto, name: str, scope: Scope, role: Role) -> None:
        for proto, item_name in _named_messages(attribute, name, "t", "tensors"):
            self._add_tensor(self.reader.dense, proto, item_name, role)
        for proto, item_name in _named_messages(attribute, name, "sparse_tensor", "sparse_tensors"):
            self._add_tensor(self.reader.sparse, proto, item_name, role)
        for proto, item_name in _named_messages(attribute, name, "g", "graphs"):
            self._visit_graph(proto, f"{item_name}/", scope)


def _named_messages(
    attribute: onnx.AttributeProto, name: str, field: str, list_field: str
) -> Iterator[tuple[Any, str]]:
    """Yield the message in an attribute's `field` with `name`, and those in its `list_field` with numbered names."""
    if attribute.HasField(field):
        yield getattr(attribute, field), name
    for number, proto in enumerate(getattr(attribute, list_field)):
        yield proto, f"{name}.{number}"
