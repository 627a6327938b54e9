"""The reader of a mobile model of bytecode version 9, whose values become the nodes that a pickle would give."""

import struct
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Instruction, Method, Text
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.common import damage, flatbuffer_ends
from tensorloupe.engine.readers.common.flatbuffers import Buffer, Table, Vector, parsing
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, named
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.pickles.storages import reference_to, storage_dtype, stored_size
from tensorloupe.engine.readers.torch import torchscript
from tensorloupe.engine.readers.torch.mobile import methods, schema
from tensorloupe.engine.readers.torch.mobile.methods import Argument, Complaints, ParsedMethod
from tensorloupe.engine.readers.torch.mobile.schema import Tag

_SCALAR_LAYOUTS = {Tag.INT: "<q", Tag.BOOL: "<?", Tag.DOUBLE: "<d"}
_LIST_ITEM_CODES = {Tag.INT_LIST: "q", Tag.DOUBLE_LIST: "d", Tag.BOOL_LIST: "?"}
_INSTRUCTION = struct.Struct("<bxHi")


class _Module:
    """The root table of a file. Values, storages and classes are listed there, and are referred to by number."""

    def __init__(self, file: Blob) -> None:
        self.file = file
        self.buffer = Buffer(file)
        self.root = self.buffer.root()
        self._value_places = self.root.targets(schema.Module.VALUES)
        self._storage_places = self.root.targets(schema.Module.STORAGES)
        self._class_places = self.root.targets(schema.Module.CLASSES)
        self._nodes: dict[int, Any] = {}

    def node(self, number: int) -> Any:
        """Return the value with this number, as the node that a pickle of it would have given."""
        if number not in self._nodes:
            self._nodes[number] = None  # A value that contains itself finds this.
            tag, at = self._tag_and_place(number)
            self._nodes[number] = self._decode(tag, at)
        return self._nodes[number]

    def _tag_and_place(self, number: int) -> tuple[int, int]:
        entry = Table(self.buffer, self._value_places[number])
        return entry.number(schema.Value.TAG, "B"), entry.target(schema.Value.CONTENT) or 0

    def _decode(self, tag: int, at: int) -> Any:
        """Return the node for the value of a type at an offset, or None for a type that is not known."""
        if tag == Tag.NONE:
            return None
        if tag in _SCALAR_LAYOUTS:
            return self.buffer.read(at, _SCALAR_LAYOUTS[tag])[0]
        if tag == Tag.COMPLEX:
            return complex(*self.buffer.read(at, "<dd"))
        table = Table(self.buffer, at)
        match tag:
            case Tag.TENSOR:
                return self._tensor(table)
            case Tag.STRING | Tag.DEVICE | Tag.FUNCTION:
                return table.string(schema.Wrapper.CONTENT)
            case Tag.LIST | Tag.TUPLE:
                return [self.node(item) for item in table.numbers(schema.Wrapper.CONTENT)]
            case Tag.DICT:
                pairs = zip(table.numbers(schema.Dict.KEYS), table.numbers(schema.Dict.VALUES), strict=True)
                return Dict([self.node(item) for pair in pairs for item in pair])
            case Tag.OBJECT:
                return self._object(table)
            case Tag.INT_LIST | Tag.DOUBLE_LIST | Tag.BOOL_LIST:
                return list(table.numbers(schema.Wrapper.CONTENT, _LIST_ITEM_CODES[tag]))
            case Tag.ENUM:
                return self.node(table.number(schema.Enum.VALUE))
        return None

    def _object(self, table: Table) -> Call:
        object_class = Table(self.buffer, self._class_places[table.number(schema.Object.CLASS)])
        module, _, name = object_class.string(schema.Class.NAME).rpartition(".")
        if object_class.number(schema.Class.KIND, "B") == schema.CLASS_WITH_ATTRIBUTES:
            names = object_class.strings(schema.Class.ATTRIBUTE_NAMES)
            attributes = zip(names, map(self.node, table.numbers(schema.Object.ATTRIBUTES)), strict=False)
            state = Dict([item for pair in attributes for item in pair])
        else:
            state = self.node(table.number(schema.Object.STATE))
        return Call(named(module, name), (), state=state)

    def _tensor(self, table: Table) -> Call:
        """Return the call of torch's rebuild function that would make a tensor."""
        scalar_type = table.number(schema.Tensor.SCALAR_TYPE, "b")
        storage_class = named("torch", f"{schema.SCALAR_TYPES.get(scalar_type, scalar_type)}Storage")
        key = table.number(schema.Tensor.STORAGE)
        count = self._storage_bytes(key).length // stored_size(storage_dtype(storage_class.attribute))
        arguments = (
            reference_to(storage_class, key, count),
            table.number(schema.Tensor.OFFSET, "i"),
            table.numbers(schema.Tensor.SIZES, "i"),
            table.numbers(schema.Tensor.STRIDES, "i"),
        )
        if quantisation := table.table(schema.Tensor.QUANTISATION):
            return Call(named("torch._utils", "_rebuild_qtensor"), (*arguments, self._quantiser(quantisation)))
        return Call(named("torch._utils", "_rebuild_tensor"), arguments)

    def _quantiser(self, table: Table) -> tuple[Any, ...]:
        """Return the parameters that `_rebuild_qtensor` takes. The first is the scheme, which the others imply."""
        scales = table.table(schema.Quantisation.SCALES)
        zero_points = table.table(schema.Quantisation.ZERO_POINTS)
        if scales and zero_points:
            return None, self._tensor(scales), self._tensor(zero_points), table.number(schema.Quantisation.AXIS, "i")
        return None, table.number(schema.Quantisation.SCALE, "d"), table.number(schema.Quantisation.ZERO_POINT, "i")

    def _storage_bytes(self, number: int) -> Vector:
        return Table(self.buffer, self._storage_places[number]).vector(schema.Wrapper.CONTENT)

    def locate(self, key: str, size: int) -> tuple[Source, int]:
        """Return the source and the offset of a storage of `size` bytes."""
        start = self._storage_bytes(int(key)).start
        if start + size > self.file.size:
            return damage.cut_off(self.file, f"storage {key}"), 0
        return self.file, start

    def texts(self) -> dict[str, Text]:
        """Return the extra files and the source files that are whole, under the names that an archive gives them."""
        files = []
        for table in self.root.tables(schema.Module.EXTRA_FILES):
            files.append((f"extra/{table.string(schema.File.NAME)}", table))
        for table in self.root.tables(schema.Module.SOURCES):
            files.append((f"code/{table.string(schema.File.NAME).replace('.', '/')}.py", table))
        texts = {}
        for name, table in files:
            content = table.vector(schema.File.CONTENT)
            if content.start + content.length <= self.file.size:
                texts[name] = Text(self.file, content.start, content.length)
        return texts

    def method(self, number: int) -> ParsedMethod:
        """Return the method that is the value with this number."""
        _, at = self._tag_and_place(number)
        table = Table(self.buffer, at)
        constants = [self.node(item) for item in table.numbers(schema.Function.CONSTANTS)]
        instructions = self._instructions(table.vector(schema.Function.INSTRUCTIONS))
        operators = [
            methods.operator_name(operator.string(schema.Operator.NAME), operator.string(schema.Operator.OVERLOAD))
            for operator in table.tables(schema.Function.OPERATORS)
        ]
        method = Method(
            table.string(schema.Function.NAME),
            register_size=table.number(schema.Function.REGISTER_SIZE, "i"),
            operators=operators,
            constants=[render(constant, 200) for constant in constants],
            types=table.strings(schema.Function.TYPES),
            instructions=instructions,
        )
        if signature := table.table(schema.Function.SIGNATURE):
            method.schema = self._signature_text(signature)
        entries = table.tables(schema.Function.OPERATORS)
        return ParsedMethod(method, constants, [entry.number(schema.Operator.ARGUMENT_COUNT, "i") for entry in entries])

    def _instructions(self, vector: Vector) -> list[Instruction]:
        (data,) = self.buffer.read(vector.start, f"{_INSTRUCTION.size * vector.length}s")
        self.buffer.spent += 40 * vector.length  # An instruction takes more room in memory than in the file.
        unpacked = _INSTRUCTION.iter_unpack(data)
        return [Instruction(schema.OPCODES.get(opcode, str(opcode)), x, n) for opcode, n, x in unpacked]

    def _signature_text(self, signature: Table) -> str:
        arguments = []
        for table in signature.tables(schema.Signature.ARGUMENTS):
            name, type_name = table.string(schema.Argument.NAME), table.string(schema.Argument.TYPE)
            arguments.append(Argument(name, type_name, self.node(table.number(schema.Argument.DEFAULT))))
        return_types = [table.string(schema.Argument.TYPE) for table in signature.tables(schema.Signature.RETURNS)]
        return methods.schema_text(arguments, return_types)


def read(file: Blob) -> Checkpoint:
    """Return the checkpoint of a flatbuffer, or raise a `TensorloupeError` if its tables are damaged."""
    with parsing(file):
        return _read(_Module(file))


def _read(module: _Module) -> Checkpoint:
    file = module.file
    state = module.node(module.root.number(schema.Module.STATE))
    rebuilder = Rebuilder(str(file.path), module.locate)
    contents = torchscript.ScriptContents(file, rebuilder, module.texts())
    contents.module = state
    contents.visit(state)
    complaints = Complaints()
    parsed_methods = []
    for number in module.root.numbers(schema.Module.METHODS):
        parsed = module.method(number)
        methods.explain_operands(parsed.method, complaints)
        contents.add_constants(parsed.constants, parsed.constants_stem, rebuilder)
        parsed_methods.append(parsed)
    cut_off = {tensor.name: ValueError("the file is cut short") for tensor in contents.tensors if tensor.missing}
    contents.faults = {**cut_off, **contents.faults}
    script = torchscript.script_details(state, contents.texts)
    version = module.root.number(schema.Module.BYTECODE_VERSION)
    return contents.program(
        "torch-mobile-flatbuffer",
        (*complaints.as_problems(file), *(() if cut_off else flatbuffer_ends.trailing(file))),
        parsed_methods,
        metadata=methods.with_model_name({}, script),
        **methods.checkpoint_fields(version, [parsed.method for parsed in parsed_methods], script, contents.texts),
    )
