"""A walk over an ONNX model's graphs and functions that finds every tensor and every node."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from typing import Any

import onnx
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Node
from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.onnx.tensors import Tensors, text
from tensorloupe.engine.support import jobs

Scope = ChainMap[str, str]  # the name of each weight that a graph can see, and its name as a tensor
Kind = onnx.AttributeProto
_LITERALS = {
    "value_float": 1,
    "value_floats": 1,
    "value_int": 7,
    "value_ints": 7,
    "value_string": 8,
    "value_strings": 8,
}


class Walk:
    """Inside a subgraph or a function, a name has the way there before it: `If_0/then_branch/weight`."""

    def __init__(self, model: onnx.ModelProto, reader: Tensors) -> None:
        self.reader = reader
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.faults: dict[str, Exception] = {}
        self.graph(model.graph, "", ChainMap())
        for function in model.functions:
            prefix = f"{text(function.name)}/"
            for attribute in function.attribute_proto:
                self.attribute(attribute, prefix + text(attribute.name), ChainMap(), "attribute")
            self.steps(function.node, prefix, ChainMap())
        for number, training in enumerate(model.training_info):
            self.graph(training.initialization, f"training_info.{number}/initialization/", ChainMap(), "optimiser")
            self.graph(training.algorithm, f"training_info.{number}/algorithm/", ChainMap(), "optimiser")

    def add(self, read: Callable[[Any, str], Tensor], proto: Any, name: str, role: Role) -> None:
        limits.check(self.reader.file, "graph", len(self.tensors), limits.TENSORS, "tensors")
        try:
            tensor = read(proto, name)
        except damage.MALFORMED as error:
            self.faults[name] = error
            tensor = Tensor(name, "unknown", (), damage.unreadable(self.reader.file, name, error))
        self.tensors.append(structs.replace(tensor, role=role))

    def graph(self, graph: onnx.GraphProto, prefix: str, outer: Scope, role: Role = "weight") -> None:
        scope = outer.new_child()
        dense = [(self.reader.dense, proto, proto.name) for proto in graph.initializer]
        sparse = [(self.reader.sparse, proto, proto.values.name) for proto in graph.sparse_initializer]
        for read, proto, name in jobs.paced([*dense, *sparse]):
            scope[text(name)] = prefix + text(name)
            self.add(read, proto, prefix + text(name), role)  # type: ignore[arg-type]
        self.steps(graph.node, prefix, scope)

    def steps(self, nodes: Iterable[onnx.NodeProto], prefix: str, scope: Scope) -> None:
        for number, node in jobs.paced(enumerate(nodes)):
            domain, operator = text(node.domain), text(node.op_type)
            operator = operator if domain in ("", "ai.onnx") else f"{domain}.{operator}"
            name, outputs = prefix + (text(node.name) or f"{operator}_{number}"), tuple(map(text, node.output))
            inputs = tuple(scope.get(each, each) for each in map(text, node.input))
            self.nodes.append(Node(name, operator, inputs, outputs))
            for attribute in node.attribute:
                if operator == "Constant" and outputs and not attribute.ref_attr_name:
                    scope[outputs[0]] = prefix + outputs[0]
                    self.constant(attribute, prefix + outputs[0], scope)
                elif attribute.type not in (Kind.INT, Kind.INTS, Kind.FLOAT, Kind.STRING):
                    self.attribute(attribute, f"{name}/{text(attribute.name)}", scope, "attribute")

    def constant(self, attribute: onnx.AttributeProto, name: str, scope: Scope) -> None:
        def literal(_: None, name: str) -> Tensor:
            value = onnx.helper.get_attribute_value(attribute)
            shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
            return self.reader.dense(onnx.helper.make_tensor("", _LITERALS[attribute.name], shape, values), name)

        if attribute.name in _LITERALS:
            self.add(literal, None, name, "weight")
        else:
            self.attribute(attribute, name, scope, "weight")

    def attribute(self, attribute: onnx.AttributeProto, name: str, scope: Scope, role: Role) -> None:
        def each(single: str, several: str) -> list[tuple[Any, str]]:
            numbered = [(proto, f"{name}.{number}") for number, proto in enumerate(getattr(attribute, several))]
            return [(getattr(attribute, single), name), *numbered] if attribute.HasField(single) else numbered

        for proto, own in each("t", "tensors"):
            self.add(self.reader.dense, proto, own, role)
        for proto, own in each("sparse_tensor", "sparse_tensors"):
            self.add(self.reader.sparse, proto, own, role)
        for proto, own in each("g", "graphs"):
            self.graph(proto, own + "/", scope)
