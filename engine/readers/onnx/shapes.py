"""The types of an ONNX model's values: those that it declares, and those that can be inferred."""

from collections.abc import Mapping
from itertools import chain

from tensorloupe.engine.core.graph import BATCH, Length, ValueType
from tensorloupe.engine.readers.common import interfaces
from tensorloupe.engine.readers.onnx.dtypes import DTYPE_NAMES
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.tensors import text
from tensorloupe.engine.readers.onnx.walk import STANDARD_DOMAINS, named_messages, node_name
from tensorloupe.engine.support import jobs

_SECONDS_TO_INFER = 30
_INVENTED_SYMBOL = "unk__"  # Inference starts the name of each length that it cannot work out with this.
_OPERATORS_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_BROADCASTING = frozenset(("Add", "Sub", "Mul", "Div", "Where", "MatMul"))
_TensorType = messages.TypeProto.Tensor | messages.TypeProto.SparseTensor


def infer(model: messages.ModelProto, are_all_stated: bool, lengths: Mapping[str, int]) -> dict[str, ValueType] | None:
    """Return the types of a model's values, given lengths for symbols, or None if inference fails."""
    if are_all_stated and not lengths:
        return {}
    for node in jobs.paced(model.graph.node):
        # The graph has been built, so these are done with. Their stack traces would be most of what is sent.
        node.ClearField("metadata_props")
    symbolic = _inferred_types(model, lengths)
    if symbolic is None or not lengths:
        return symbolic
    # With numbers, inference can follow arithmetic such as a stride, but it loses track of a length of 1.
    concrete = _inferred_types(_with_lengths(model, lengths), lengths) or {}
    return symbolic | {name: _completed(known, symbolic.get(name)) for name, known in jobs.paced(concrete.items())}


def _inferred_types(model: messages.ModelProto, lengths: Mapping[str, int]) -> dict[str, ValueType] | None:
    from tensorloupe.engine.readers.onnx.inference import with_inferred_shapes
    from tensorloupe.engine.support import processes

    opset = max((opset.version for opset in model.opset_import if opset.domain in STANDARD_DOMAINS), default=0)
    answer = processes.call(with_inferred_shapes, model.SerializeToString(), opset, seconds=_SECONDS_TO_INFER)
    if isinstance(answer, processes.NoAnswer):
        return None
    graph = messages.ModelProto.FromString(answer).graph
    types = declared_types(graph)
    meanings = _meanings_of_invented_symbols(graph, types)

    distinct = set(types.values())
    unknown = {length: None for known in distinct for length in known.shape or () if _is_invented(length)}
    meanings = unknown | meanings
    resolved = {known: known.given(meanings).given(lengths) for known in jobs.paced(distinct)}
    return {name: resolved[known] for name, known in jobs.paced(types.items())}


def is_stated(known: ValueType | None) -> bool:
    """Return whether the exporter has given a value's shape, to which inference would then add next to nothing."""
    return known is not None and known.shape is not None and not any(map(_is_invented, known.shape))


def _is_invented(length: Length) -> bool:
    return isinstance(length, str) and length.startswith(_INVENTED_SYMBOL)


def _meanings_of_invented_symbols(graph: messages.GraphProto, types: Mapping[str, ValueType]) -> dict[Length, Length]:
    """Where a named length is broadcast against one that is not known, take the result to have the named one."""
    meanings: dict[Length, Length] = {}
    for node in jobs.paced(graph.node):
        if node.op_type not in _BROADCASTING:
            continue
        *operands, result = (types.get(name, ValueType()).shape or () for name in (*node.input, *node.output[:1]))
        for axis in range(-len(result), -2 if node.op_type == "MatMul" else 0):
            if _is_invented(result[axis]) and result[axis] not in meanings:
                given = {meanings.get(shape[axis], shape[axis]) for shape in operands if len(shape) >= -axis}
                named = [length for length in given if isinstance(length, str) and not _is_invented(length)]
                if len(named) == 1 and result[axis] not in given:
                    meanings[result[axis]] = named[0]
    return meanings


def _completed(known: ValueType, other: ValueType | None) -> ValueType:
    """Return a type with the lengths that it lacks taken from another account of the same value."""
    if other is None or other.shape is None:
        return known
    if known.shape is None or len(known.shape) != len(other.shape):
        return other
    return ValueType(known.dtype, tuple(b if a is None else a for a, b in zip(known.shape, other.shape, strict=True)))


def _with_lengths(model: messages.ModelProto, lengths: Mapping[str, int]) -> messages.ModelProto:
    """Return a copy of a model in which symbols have been replaced by numbers."""
    copy = messages.ModelProto()
    copy.CopyFrom(model)
    for value in jobs.paced((*copy.graph.input, *copy.graph.value_info, *copy.graph.output)):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in lengths:
                axis.dim_value = lengths[axis.dim_param]
            elif axis.dim_value < 0:
                axis.ClearField("dim_value")
    for value in jobs.paced(copy.graph.input if BATCH in lengths else ()):
        axes = value.type.tensor_type.shape.dim
        if len(axes) > 1 and _length(axes[0]) is None:
            axes[0].dim_value = lengths[BATCH]
    return copy


def declared_types(graph: messages.GraphProto, prefix: str = "") -> dict[str, ValueType]:
    """Return the types that a graph and its bodies state, by the values' full names."""
    types = {}
    parsed: dict[bytes, ValueType] = {}  # Thousands of values share a few types.
    for value in jobs.paced(chain(graph.value_info, graph.output, graph.input)):
        key = value.type.SerializeToString()
        if key not in parsed:
            parsed[key] = _value_type(value.type)
        types[prefix + text(value.name)] = parsed[key]
    for number, node in jobs.paced(enumerate(graph.node)):
        if node.op_type in _OPERATORS_WITH_BODIES:
            for attribute in node.attribute:
                path = f"{prefix}{node_name(node, number)}/{text(attribute.name)}"
                for body, body_path in named_messages(attribute, path, "g", "graphs"):
                    types |= declared_types(body, f"{body_path}/")
    return types


def _value_type(proto: messages.TypeProto) -> ValueType:
    return _tensor_type(proto.tensor_type) if proto.HasField("tensor_type") else ValueType(type_text(proto))


def _tensor_type(proto: _TensorType) -> ValueType:
    dtype = DTYPE_NAMES.get(proto.elem_type, "unknown")
    return ValueType(dtype, tuple(map(_length, proto.shape.dim[:])) if proto.HasField("shape") else None)


def _length(axis: messages.TensorShapeProto.Dimension) -> Length:
    if axis.HasField("dim_value"):
        return axis.dim_value if axis.dim_value >= 0 else None  # Paddle's exporter writes -1 for any length.
    return text(axis.dim_param) or None


def type_text(value_type: messages.TypeProto) -> str:
    """Return the type of an input or an output as text, such as `float32[batch, 3, 224, 224]`."""
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return interfaces.type_text(_tensor_type(value_type.tensor_type))
        case "sparse_tensor_type":
            return f"sparse {interfaces.type_text(_tensor_type(value_type.sparse_tensor_type))}"
        case "sequence_type":
            return f"sequence of {type_text(value_type.sequence_type.elem_type)}"
        case "optional_type":
            return f"optional of {type_text(value_type.optional_type.elem_type)}"
        case "map_type":
            map_type = value_type.map_type
            return f"map from {DTYPE_NAMES.get(map_type.key_type)} to {type_text(map_type.value_type)}"
    return "unknown"
