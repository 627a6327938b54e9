"""Building the format-neutral graph of an ONNX model."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from tensorloupe.engine.core.graph import FUNCTION, Graph, Node, ValueType
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits, literals
from tensorloupe.engine.readers.onnx import shapes
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.scopes import ScopeFinder
from tensorloupe.engine.readers.onnx.tensors import text
from tensorloupe.engine.readers.onnx.walk import STANDARD_DOMAINS, named_messages, node_name
from tensorloupe.engine.support import jobs

_Attribute = messages.AttributeProto
_EXPORTERS_NAME = re.compile(r"(val_|scalar_tensor|const|onnx::|/|\d+$)(?!.*(scale|zero_point)$)")
_NOTHING: Mapping[str, Any] = {}


def build_graph(model: messages.ModelProto, tensors: Mapping[str, Tensor]) -> Graph:
    """Return the graph of a model whose tensors have been listed."""
    builder = _Builder(model)
    main = builder.graph(model.graph, "", {})
    weights = {name: ValueType(tensor.dtype, tensor.shape) for name, tensor in jobs.paced(tensors.items())}
    settings = {
        name: literals.value_of(tensor)
        for name, tensor in jobs.paced(tensors.items())
        if _is_literal(tensor, name in builder.constants or tensor.role == "attribute")
    }
    values = shapes.declared_types(model.graph) | weights
    outputs = (values.get(name) for node in jobs.paced(main.nodes) for name in node.outputs if name)
    are_all_stated = all(map(shapes.is_stated, set(outputs)))
    return Graph(
        main.nodes,
        main.inputs,
        main.outputs,
        values=values,
        literals=settings,
        classes=builder.scopes.classes,
        infer=partial(shapes.infer, model, are_all_stated),
        describe=partial(_documentation, model),
    )


class _Builder:
    """Converts graphs and functions. Inside either, a value's name starts with the path to it, as a tensor's does."""

    def __init__(self, model: messages.ModelProto) -> None:
        self.scopes = ScopeFinder()
        self.constants: set[str] = set()  # These are the outputs of Constant nodes.
        self._functions = {(proto.domain, proto.name, proto.overload): proto for proto in model.functions}
        self._bodies: dict[tuple[str, str, str], Graph | None] = {}
        self._depth = 0

    def graph(self, proto: messages.GraphProto, prefix: str, outer_names: dict[str, str]) -> Graph:
        """Convert a graph. `outer_names` has the full name of each value that it can see around itself."""
        weights = {text(dense.name) for dense in proto.initializer}
        weights.update(text(sparse.values.name) for sparse in proto.sparse_initializer)
        inputs = [name for value in proto.input if (name := text(value.name)) not in weights]
        names = outer_names | {name: prefix + name for name in weights} if prefix else {}
        return self._convert(proto.node, inputs, [text(value.name) for value in proto.output], prefix, names)

    def _convert(
        self,
        protos: Iterable[messages.NodeProto],
        inputs: list[str],
        outputs: list[str],
        prefix: str,
        names: dict[str, str],
    ) -> Graph:
        if prefix:
            names.update((name, prefix + name) for name in inputs)
            names.update((text(name), prefix + text(name)) for proto in protos for name in proto.output if name)
        self._depth += 1
        nodes = [self._node(proto, number, prefix, names) for number, proto in jobs.paced(enumerate(protos))]
        self._depth -= 1
        return Graph(nodes, _full_names(inputs, names), _full_names(outputs, names))

    def _node(self, proto: messages.NodeProto, number: int, prefix: str, names: dict[str, str]) -> Node:
        name = prefix + node_name(proto, number)
        operator, domain = text(proto.op_type), text(proto.domain)
        own_outputs = tuple(map(text, proto.output[:]))
        inputs, outputs = tuple(map(text, proto.input[:])), own_outputs
        if names:
            inputs, outputs = _full_names(inputs, names), _full_names(outputs, names)
        is_constant = operator == "Constant" and domain in STANDARD_DOMAINS and outputs
        if is_constant:
            self.constants.add(outputs[0])
        attributes, bodies = {}, {}
        for attribute in proto.attribute[:]:
            key = text(attribute.name)
            if attribute.type in (_Attribute.GRAPH, _Attribute.GRAPHS) and not attribute.ref_attr_name:
                for body, body_name in named_messages(attribute, key, "g", "graphs"):
                    bodies[body_name] = self.graph(body, f"{name}/{body_name}/", names)
            else:
                attributes[key] = _attribute_value(attribute, outputs[0] if is_constant else f"{name}/{key}")
        if self._functions and (function := self._function((proto.domain, proto.op_type, proto.overload))):
            bodies = {FUNCTION: function}
        scope = self.scopes.scope_of(proto, text(proto.name), own_outputs)
        domain = "" if domain in STANDARD_DOMAINS else domain
        return Node(name, operator, inputs, outputs, attributes or _NOTHING, scope, bodies or _NOTHING, domain)

    def _function(self, key: tuple[str, str, str]) -> Graph | None:
        """Return the body of one of the model's own functions, or None for any other operator."""
        if key in self._functions and key not in self._bodies and self._depth < limits.NESTING // 2:
            self._bodies[key] = None  # A function that calls itself finds this.
            proto = self._functions[key]
            inputs, outputs = list(map(text, proto.input)), list(map(text, proto.output))
            self._bodies[key] = self._convert(proto.node, inputs, outputs, f"{text(proto.name)}/", {})
        return self._bodies.get(key)


def _full_names(values: Iterable[str], names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(names.get(value, value) for value in values)


def _attribute_value(attribute: messages.AttributeProto, tensor_name: str) -> Any:
    """Return an attribute as plain values. `tensor_name` is what a tensor in it is listed as."""
    if attribute.ref_attr_name:
        return f"@{text(attribute.ref_attr_name)}"
    match attribute.type:
        case _Attribute.TENSOR | _Attribute.SPARSE_TENSOR:
            return tensor_name
        case _Attribute.INT:
            return attribute.i
        case _Attribute.INTS:
            return attribute.ints[:]
        case _Attribute.FLOAT:
            return attribute.f
        case _Attribute.FLOATS:
            return attribute.floats[:]
        case _Attribute.STRING:
            return text(attribute.s)
        case _Attribute.STRINGS:
            return list(map(text, attribute.strings))
        case _Attribute.TENSORS | _Attribute.SPARSE_TENSORS:
            count = len(attribute.tensors) + len(attribute.sparse_tensors)
            return [f"{tensor_name}.{number}" for number in range(count)]
        case _Attribute.TYPE_PROTO:
            return shapes.type_text(attribute.tp)
        case _Attribute.TYPE_PROTOS:
            return list(map(shapes.type_text, attribute.type_protos))
    return None


def _is_literal(tensor: Tensor, is_from_node: bool) -> bool:
    """Return whether a tensor is a setting, such as an axis or an epsilon, and not something that was learnt."""
    if not literals.may_be_one(tensor) or type(tensor.source) is not Memory:
        return False
    if tensor.dtype in ("int64", "bool"):
        return True
    if is_from_node:
        return len(tensor.shape) <= 1 or tensor.count == 1
    return tensor.count == 1 and bool(_EXPORTERS_NAME.match(tensor.name))


def _documentation(model: messages.ModelProto, node: Node) -> str:
    """Return what the onnx package says of a node's operator, at the version that the model uses."""
    from onnx import defs

    versions = {"" if opset.domain in STANDARD_DOMAINS else opset.domain: opset.version for opset in model.opset_import}
    try:
        schema = defs.get_schema(node.operator, versions[node.domain], node.domain)
    except (defs.SchemaError, KeyError, TypeError):
        return ""
    parts: dict[str, Iterable[Any]] = {
        "Attributes": schema.attributes.values(),
        "Inputs": schema.inputs,
        "Outputs": schema.outputs,
    }
    paragraphs = [(schema.doc or "").strip()]
    for title, entries in parts.items():
        described = [f"`{entry.name}`: {entry.description}" for entry in entries]
        paragraphs += [f"# {title}", *described] if described else []
    return "\n\n".join(paragraphs)
