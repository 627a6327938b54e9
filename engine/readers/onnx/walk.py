"""A walk over an ONNX model's graphs and functions that finds every tensor and counts the operators."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.tensors import TensorReader, text
from tensorloupe.engine.support import jobs

STANDARD_DOMAINS = ("", "ai.onnx")
_Attribute = messages.AttributeProto
_TYPES_WITHOUT_TENSORS = (_Attribute.INT, _Attribute.INTS, _Attribute.FLOAT, _Attribute.STRING)
# A Constant node may spell its value as one of these attributes, each of which implies a data type.
_LITERAL_TYPES = {
    "value_float": messages.TensorProto.FLOAT,
    "value_floats": messages.TensorProto.FLOAT,
    "value_int": messages.TensorProto.INT64,
    "value_ints": messages.TensorProto.INT64,
    "value_string": messages.TensorProto.STRING,
    "value_strings": messages.TensorProto.STRING,
}


class Walk:
    """The tensors, operators and faults of a model.

    Inside a subgraph or a function, a name starts with the path to it, as in `If_0/then_branch/weight`.
    """

    def __init__(self, model: messages.ModelProto, reader: TensorReader) -> None:
        self.reader = reader
        self.tensors: list[Tensor] = []
        self.operators: Counter[str] = Counter()
        self.faults: dict[str, Exception] = {}
        self._visit_graph(model.graph, "")
        for function in model.functions:
            prefix = f"{text(function.name)}/"
            for attribute in function.attribute_proto:
                self._visit_attribute(attribute, prefix + text(attribute.name), "attribute")
            self._visit_nodes(function.node, prefix)
        for number, training in enumerate(model.training_info):
            prefix = f"training_info.{number}/"
            self._visit_graph(training.initialization, f"{prefix}initialization/", "optimiser")
            self._visit_graph(training.algorithm, f"{prefix}algorithm/", "optimiser")

    def _add_tensor(self, read: Callable[[Any, str], Tensor], proto: Any, name: str, role: Role) -> None:
        """Add the tensor that `read` makes of a message or, if that fails, a tensor without values."""
        limits.check(self.reader.file, "graph", len(self.tensors), limits.TENSORS, "tensors")
        try:
            tensor = read(proto, name)
        except damage.MALFORMED as fault:
            self.faults[name] = fault
            tensor = Tensor(name, "unknown", (), damage.unreadable(self.reader.file, name, fault))
        self.tensors.append(tensor if tensor.role == role else structs.replace(tensor, role=role))

    def _visit_graph(self, graph: messages.GraphProto, prefix: str, role: Role = "weight") -> None:
        for dense in jobs.paced(graph.initializer):
            name = text(dense.name)
            self._add_tensor(self.reader.dense, dense, prefix + name, role)
        for sparse in jobs.paced(graph.sparse_initializer):
            name = text(sparse.values.name)
            self._add_tensor(self.reader.sparse, sparse, prefix + name, role)
        self._visit_nodes(graph.node, prefix)

    def _visit_nodes(self, nodes: Iterable[messages.NodeProto], prefix: str) -> None:
        """Count some nodes, and add the tensors and subgraphs in their attributes."""
        for number, node in jobs.paced(enumerate(nodes)):
            operator = _full_operator(node)
            self.operators[operator] += 1
            for attribute in node.attribute[:]:
                if operator == "Constant" and node.output and not attribute.ref_attr_name:
                    self._visit_constant(attribute, prefix + text(node.output[0]))
                elif attribute.type not in _TYPES_WITHOUT_TENSORS:
                    name = f"{prefix}{node_name(node, number)}/{text(attribute.name)}"
                    self._visit_attribute(attribute, name, "attribute")

    def _visit_constant(self, attribute: messages.AttributeProto, name: str) -> None:
        if attribute.HasField("t"):
            self._add_tensor(self.reader.dense, attribute.t, name, "weight")
        elif attribute.name in _LITERAL_TYPES:
            self._add_tensor(self._read_literal, attribute, name, "weight")
        else:
            self._visit_attribute(attribute, name, "weight")

    def _read_literal(self, attribute: messages.AttributeProto, name: str) -> Tensor:
        """Return a number, a string or a list of either as a tensor."""
        from onnx import helper

        value = helper.get_attribute_value(attribute)
        data_type = _LITERAL_TYPES[attribute.name]
        if isinstance(value, list):
            return self.reader.dense(helper.make_tensor("", data_type, [len(value)], value), name)
        return self.reader.dense(helper.make_tensor("", data_type, [], [value]), name)

    def _visit_attribute(self, attribute: messages.AttributeProto, name: str, role: Role) -> None:
        for proto, item_name in named_messages(attribute, name, "t", "tensors"):
            self._add_tensor(self.reader.dense, proto, item_name, role)
        for proto, item_name in named_messages(attribute, name, "sparse_tensor", "sparse_tensors"):
            self._add_tensor(self.reader.sparse, proto, item_name, role)
        for proto, item_name in named_messages(attribute, name, "g", "graphs"):
            self._visit_graph(proto, f"{item_name}/")


def _full_operator(node: messages.NodeProto) -> str:
    return text(node.op_type) if node.domain in STANDARD_DOMAINS else f"{text(node.domain)}.{text(node.op_type)}"


def node_name(node: messages.NodeProto, number: int) -> str:
    """Return a node's name or, if it has none, its operator and its number in its graph."""
    return text(node.name) or f"{_full_operator(node)}_{number}"


def named_messages(
    attribute: messages.AttributeProto, name: str, field: str, list_field: str
) -> Iterator[tuple[Any, str]]:
    """Yield the message in an attribute's `field` with `name`, and those in its `list_field` with numbered names."""
    if attribute.HasField(field):
        yield getattr(attribute, field), name
    for number, proto in enumerate(getattr(attribute, list_field)):
        yield proto, f"{name}.{number}"
