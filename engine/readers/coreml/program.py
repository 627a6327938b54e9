"""Core ML's second generation, the ML Program: functions of typed operations, with constants inline or in files."""

import math
import struct
from collections.abc import Hashable, Sequence
from typing import Any

from tensorloupe.engine.core.dtypes import DTYPES, byte_count
from tensorloupe.engine.core.graph import Graph, Node, ValueType
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits, literals
from tensorloupe.engine.readers.common.graph_models import GraphModel, sized
from tensorloupe.engine.readers.common.limits import checked_shape
from tensorloupe.engine.readers.common.protobuf import Message
from tensorloupe.engine.readers.coreml import schema
from tensorloupe.engine.readers.coreml.compression import Compression
from tensorloupe.engine.readers.coreml.values import Names, packed_numbers
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import some

_RECORD = struct.Struct("<I4xQQ")  # In a file of weights, this has a mark, and the size and the offset of the data.
_MARK = 0xDEADBEEF
_INTEGER_CODES = {"bool": "?", "int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
_INTEGER_CODES |= {"int64": "q", "uint64": "Q"}
_STATE = 5  # This is a kind of type, which wraps another.


def read_program(model: GraphModel, program: Message, main_name: str) -> Graph:
    """List the constants of all of a program's functions, and return the graph of the main one."""
    functions, shared = program.mapping(2), dict[Hashable, str]()
    order = sorted(functions, key=lambda name: (name != main_name, name))
    graphs = [_Function(model, shared).graph(functions[name]) for name in order]
    if len(order) > 1:
        model.notes.append(f"This is the function {order[0]}. The program also has {some(order[1:])}.")
    if not graphs:
        raise ValueError("its program has no function")
    opset = Fact("Opset", functions[order[0]].text(schema.Function.OPSET))
    if opset not in model.needs:
        model.needs.append(opset)
    return graphs[0]


class _Function:
    def __init__(self, model: GraphModel, shared: dict[Hashable, str]) -> None:
        self.model, self.names, self.shared = model, Names(model), shared
        self.compression = Compression(model)
        self.settings: dict[str, Tensor] = {}  # These constants are too plain to be listed.

    def graph(self, function: Message) -> Graph:
        inputs = tuple(map(self._define, function.messages(schema.Function.INPUTS)))
        block = self._block(function.mapping(schema.Function.BLOCKS)[function.text(schema.Function.OPSET)], 0)
        self.compression.drop_steps({value for node in block.all_nodes() for value in node.inputs}, block.outputs)
        return Graph(block.nodes, inputs, block.outputs)

    def _define(self, declaration: Message) -> str:
        return self.names.define(declaration.text(1), _type_of(declaration.message(2)))

    def _block(self, block: Message, depth: int) -> Graph:
        limits.check(self.model.file, "graph", depth, limits.NESTING, "levels")
        inputs, nodes = tuple(map(self._define, block.messages(schema.Block.INPUTS))), []
        for operation in jobs.paced(block.messages(schema.Block.OPERATIONS)):
            kind = operation.text(schema.Operation.TYPE)
            if kind == "const":
                self._add_constant(operation)
            elif kind.startswith("constexpr_"):
                self._add_compressed(kind, operation)
            else:
                nodes.append(self._node(kind, operation, depth))
        return Graph(nodes, inputs, tuple(self.names[name] for name in block.texts(schema.Block.OUTPUTS)))

    def _add_constant(self, operation: Message) -> None:
        value = operation.mapping(schema.Operation.ATTRIBUTES)["val"]
        own_name = operation.message(schema.Operation.OUTPUTS).text(1)
        if schema.Value.IN_FILE in value:  # The functions of a program each list the weights that they share.
            place = value.message(schema.Value.IN_FILE)
            key = own_name, place.text(1), place.integer(2), _type_of(value.message(schema.Value.TYPE))
            if key in self.shared:
                self.names[own_name] = self.shared[key]
                return
            self.shared[key] = self.names.define(own_name)
        else:
            self.names.define(own_name)
        self._add_value(self.names[own_name], value)

    def _add_value(self, name: str, value: Message) -> None:
        """List a constant, or keep it as a literal if it is a text or a few integers."""
        known, inline = _type_of(value.message(schema.Value.TYPE)), value.message(schema.Value.INLINE)
        if known.dtype == "string" or (inline.fields and 1 not in inline):
            texts = inline.message(1).message(schema.Inline.STRINGS).texts(1)
            self.model.literals[name] = texts[0] if len(texts) == 1 else texts or "…"
            return
        with self.model.reading(name):
            tensor = self._tensor(name, value)
            if literals.is_integers(tensor):
                self.settings[name], self.model.literals[name] = tensor, literals.value_of(tensor)
            else:
                self.model.add(tensor)

    def _add_compressed(self, kind: str, operation: Message) -> None:
        outputs = [self._define(output) for output in operation.messages(schema.Operation.OUTPUTS)]
        name = outputs[-1]
        with self.model.reading(name):
            attributes = operation.mapping(schema.Operation.ATTRIBUTES)
            operands = {key: self._tensor(name, value) for key, value in attributes.items() if key != "name"}
            for key, argument in operation.mapping(schema.Operation.INPUTS).items():
                binding = argument.message(1)
                if 1 in binding:
                    value = self.names[binding.text(1)]
                    operands[key] = self.settings.get(value) or self.model.tensors[value]
                else:
                    operands[key] = self._tensor(name, binding.message(2))
            self.compression.add(kind, operands, outputs)

    def _node(self, kind: str, operation: Message, depth: int) -> Node:
        inputs, attributes = [], dict[str, Any]()
        arguments = operation.mapping(schema.Operation.INPUTS)
        name = operation.message(schema.Operation.OUTPUTS).text(1) or kind
        for key in sorted(
            arguments, key=lambda key: (key not in ("x", "query"), key != "weight", key == "attn_mask", key)
        ):
            values = [self._argument(binding, f"{name}.{key}") for binding in arguments[key].messages(1)]
            if len(values) == 1 and values[0] in self.model.literals:
                attributes[key] = self.model.literals[values[0]]
            else:
                inputs += values
        self.model.operators[kind] += 1
        if kind == "custom_layer":
            value = operation.mapping(schema.Operation.ATTRIBUTES).get("class_name")
            text = value.message(schema.Value.INLINE).message(1).message(schema.Inline.STRINGS).text(1) if value else ""
            self.model.custom_operators.add(f"custom layer {text or name}")
        blocks = enumerate(operation.messages(schema.Operation.BLOCKS))
        bodies = {f"block {number}": self._block(block, depth + 1) for number, block in blocks}
        outputs = tuple(map(self._define, operation.messages(schema.Operation.OUTPUTS)))
        return Node(name, kind, tuple(inputs), outputs, attributes, None, bodies)

    def _argument(self, binding: Message, wanted: str) -> str:
        if 1 in binding:
            return self.names[binding.text(1)]
        name = self.model.new_name(wanted)
        self._add_value(name, binding.message(2))
        return name

    def _tensor(self, name: str, value: Message) -> Tensor:
        known = _type_of(value.message(schema.Value.TYPE))
        if not DTYPES[known.dtype].bits:
            raise damage.Unsupported("its type")
        dtype, shape = known.dtype, checked_shape(known.shape)  # type: ignore[arg-type]
        if schema.Value.IN_FILE in value:
            return self._from_file(name, dtype, shape, value.message(schema.Value.IN_FILE))
        lists = value.message(schema.Value.INLINE).message(1)
        field = lists.chosen() or schema.Inline.BYTES
        if field in (schema.Inline.BYTES, schema.Inline.FLOATS, schema.Inline.DOUBLES):
            return packed_numbers(self.model, name, dtype, lists.message(field), 1, shape)
        numbers = lists.message(field).integers(1)
        data = struct.pack(f"<{len(numbers)}{_INTEGER_CODES[dtype]}", *numbers)
        return self.model.stored(name, dtype, shape, Memory(data), range(len(data)))

    def _from_file(self, name: str, dtype: str, shape: Sequence[int], reference: Message) -> Tensor:
        file, at = self.model.data_file(reference.text(1).removeprefix("@model_path/")), reference.integer(2)
        if at < 0:
            raise ValueError("its offset is negative")
        # Without its record, all that is known is that its bytes are missing.
        place = sized(at + _RECORD.size, byte_count(dtype, math.prod(shape)))
        if isinstance(file, Blob) and place.start <= file.size:
            mark, size, start = _RECORD.unpack(file.read(at, _RECORD.size))
            if mark != _MARK:
                raise ValueError(f"{file.path.name} does not have it where the model says")
            place = sized(start, size)
        return self.model.stored(name, dtype, shape, file, place)


def _type_of(message: Message) -> ValueType:
    if _STATE in message:
        message = message.message(_STATE).message(1)
    if 1 not in message:
        return ValueType()
    tensor = message.message(1)
    shape = tuple(axis.message(1).integer(1) if 1 in axis else None for axis in tensor.messages(3))
    return ValueType(schema.PROGRAM_DTYPES.get(tensor.integer(1), "unknown"), None if tensor.integer(2) < 0 else shape)
