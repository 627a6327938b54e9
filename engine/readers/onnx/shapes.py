"""The types of an ONNX model's values: those that it declares, and those that can be inferred."""

from collections.abc import Mapping

from tensorloupe.engine.core.graph import ValueType
from tensorloupe.engine.readers.onnx.schema import messages
from tensorloupe.engine.readers.onnx.tensors import DTYPE_NAMES, text
from tensorloupe.engine.readers.onnx.walk import STANDARD_DOMAINS, named_messages, node_name
from tensorloupe.engine.support import jobs

_SECONDS_TO_INFER = 30
_INVENTED_SYMBOL = "unk__"  # Inference starts the name of each length that it cannot work out with this.
_OPERATORS_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")
_TensorType = messages.TypeProto.Tensor | messages.TypeProto.SparseTensor


def infer(model: messages.ModelProto, lengths: Mapping[str, int]) -> dict[str, ValueType] | None:
    """Return the types of a model's values, given lengths for symbols, or None if inference fails."""
    from tensorloupe.engine.readers.onnx.inference import with_inferred_shapes
    from tensorloupe.engine.support import processes

    if lengths:
        model = _with_lengths(model, lengths)
    opset = max((opset.version for opset in model.opset_import if opset.domain in STANDARD_DOMAINS), default=0)
    answer = processes.call(with_inferred_shapes, model.SerializeToString(), opset, seconds=_SECONDS_TO_INFER)
    if isinstance(answer, processes.NoAnswer):
        return None
    return declared_types(messages.ModelProto.FromString(answer).graph)


def _with_lengths(model: messages.ModelProto, lengths: Mapping[str, int]) -> messages.ModelProto:
    """Return a copy of a model in which symbols have been replaced by numbers."""
    copy = messages.ModelProto()
    copy.CopyFrom(model)
    for value in jobs.paced((*copy.graph.input, *copy.graph.value_info, *copy.graph.output)):
        for axis in value.type.tensor_type.shape.dim:
            if axis.dim_param in lengths:
                axis.dim_value = lengths[axis.dim_param]
    return copy


def declared_types(graph: messages.GraphProto, prefix: str = "") -> dict[str, ValueType]:
    """Return the types that a graph and its bodies state, by the values' full names."""
    types = {}
    parsed: dict[bytes, ValueType] = {}  # Thousands of values share a few types.
    for value in jobs.paced((*graph.value_info, *graph.output, *graph.input)):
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


def _length(axis: messages.TensorShapeProto.Dimension) -> int | str | None:
    if axis.HasField("dim_value"):
        return axis.dim_value
    symbol = text(axis.dim_param)
    return symbol if symbol and not symbol.startswith(_INVENTED_SYMBOL) else None


def type_text(value_type: messages.TypeProto) -> str:
    """Return the type of an input or an output as text, such as `float32[batch, 3, 224, 224]`."""
    match value_type.WhichOneof("value"):
        case "tensor_type":
            return _tensor_type_text(value_type.tensor_type)
        case "sparse_tensor_type":
            return f"sparse {_tensor_type_text(value_type.sparse_tensor_type)}"
        case "sequence_type":
            return f"sequence of {type_text(value_type.sequence_type.elem_type)}"
        case "optional_type":
            return f"optional of {type_text(value_type.optional_type.elem_type)}"
        case "map_type":
            map_type = value_type.map_type
            return f"map from {DTYPE_NAMES.get(map_type.key_type)} to {type_text(map_type.value_type)}"
    return "unknown"


def _tensor_type_text(proto: _TensorType) -> str:
    known = _tensor_type(proto)
    if known.shape is None:
        return known.dtype
    return f"{known.dtype}[{', '.join('?' if length is None else str(length) for length in known.shape)}]"
