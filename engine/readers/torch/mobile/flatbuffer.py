"""A mobile model of bytecode version 9. Its values become the nodes that a pickle of it would have given."""

import struct
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Instruction, Method, Text
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Persistent, named
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.pickles.storages import storage_dtype, stored_size
from tensorloupe.engine.readers.torch import torchscript
from tensorloupe.engine.readers.torch.mobile import methods
from tensorloupe.engine.readers.torch.mobile.archive import as_problems
from tensorloupe.engine.readers.torch.mobile.tables import Buffer, Table
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

_SCALAR_TYPES = dict(
    enumerate(
        """Byte Char Short Int Long Half Float Double ComplexHalf ComplexFloat ComplexDouble Bool QInt8 QUInt8 QInt32
        BFloat16 QUInt4x2 QUInt2x4 Bits1x8 Bits2x4 Bits4x2 Bits8 Bits16 Float8_e5m2 Float8_e4m3fn Float8_e5m2fnuz
        Float8_e4m3fnuz UInt16 UInt32 UInt64""".split()  # noqa: SIM905
    )
) | {44: "Float8_e8m0fnu", 45: "Float4_e2m1fn_x2"}
_OPCODES = dict(
    enumerate(
        """OP OPN LOAD MOVE STOREN STORE DROP DROPR LOADC JF JMP LOOP RET WAIT CALL GUARD TYPECHECK FAIL_GUARD
        PROFILE_OP TAIL_CALL INTERFACE_CALL GET_ATTR SET_ATTR LIST_UNPACK TUPLE_CONSTRUCT NAMED_TUPLE_CONSTRUCT
        LIST_CONSTRUCT DICT_CONSTRUCT CREATE_OBJECT ISINSTANCE TUPLE_SLICE TUPLE_INDEX RAISE_EXCEPTION DICT_INDEX
        UNCHECKED_CAST __IS__ UN_INITIALIZED __ISNOT__ FORMAT DEVICE DTYPE DIM __NOT__ TO_LIST NUM_TO_TENSOR IS_CUDA
        FORK WARN ENTER EXIT AWAITABLE""".split()  # noqa: SIM905
    )
)
_SCALARS = {1: "<q", 2: "<?", 3: "<d"}
_LISTS = {11: "q", 12: "d", 13: "?"}


class Module:
    def __init__(self, file: Blob) -> None:
        self.file, self.buffer = file, Buffer(file)
        self.root = Table(self.buffer, self.buffer.follow(0))
        self.entries, self.storages, self.classes = (self.root.targets(field) for field in (4, 6, 7))
        self.values: dict[int, Any] = {}

    def entry(self, number: int) -> tuple[int, int]:
        """The tag of a value, and where it is."""
        entry = Table(self.buffer, self.entries[number])
        return entry.number(0, "B"), entry.target(1) or 0

    def value(self, number: int) -> Any:
        if number not in self.values:
            self.values[number] = None  # what a cycle finds
            self.values[number] = self._decode(*self.entry(number))
        return self.values[number]

    def _decode(self, tag: int, at: int) -> Any:
        if tag in _SCALARS:
            return self.buffer.read(at, _SCALARS[tag])[0]
        if tag == 4:
            return complex(*self.buffer.read(at, "<dd"))
        table = Table(self.buffer, at) if tag else None
        match tag, table:
            case 5, Table():
                return self._tensor(table)
            case 6 | 14 | 16, Table():
                return table.string(0)
            case 7 | 8, Table():
                return [self.value(item) for item in table.numbers(0)]
            case 9, Table():
                return Dict(
                    [self.value(item) for pair in zip(table.numbers(0), table.numbers(1), strict=True) for item in pair]
                )
            case 10, Table():
                return self._object(table)
            case 11 | 12 | 13, Table():
                return list(table.numbers(0, _LISTS[tag]))
            case 15, Table():
                return self.value(table.number(1))
        return None

    def _object(self, table: Table) -> Call:
        kind = Table(self.buffer, self.classes[table.number(0)])
        module, _, name = kind.string(0).rpartition(".")
        attributes = zip(kind.strings(2), map(self.value, table.numbers(2)), strict=False)
        state = (
            Dict([part for pair in attributes for part in pair])
            if kind.number(1, "B") == 1
            else self.value(table.number(1))
        )
        return Call(named(module, name), (), state=state)

    def _tensor(self, table: Table) -> Call:
        scalar_type = table.number(1, "b")
        kind = named("torch", f"{_SCALAR_TYPES.get(scalar_type, scalar_type)}Storage")
        count = Table(self.buffer, self.storages[table.number(0)]).vector(0)[1] // stored_size(
            storage_dtype(kind.attribute)
        )
        storage = Persistent(("storage", kind, table.number(0), "cpu", count))
        layout = storage, table.number(2, "i"), table.numbers(3, "i"), table.numbers(4, "i")
        if not (scheme := table.table(6)):
            return Call(named("torch._utils", "_rebuild_tensor"), layout)
        scales, zero_points = scheme.table(3), scheme.table(4)
        parameters: tuple[Any, ...] = None, scheme.number(1, "d"), scheme.number(2, "i")
        if scales and zero_points:
            parameters = None, self._tensor(scales), self._tensor(zero_points), scheme.number(5, "i")
        return Call(named("torch._utils", "_rebuild_qtensor"), (*layout, parameters))

    def locate(self, key: str, size: int) -> tuple[Source, int]:
        start = Table(self.buffer, self.storages[int(key)]).vector(0)[0]
        return (
            (self.file, start) if start + size <= self.file.size else (damage.cut_off(self.file, f"storage {key}"), 0)
        )

    def texts(self) -> dict[str, Text]:
        files = [(f"extra/{table.string(0)}", table) for table in self.root.tables(1)]
        files += [(f"code/{table.string(0).replace('.', '/')}.py", table) for table in self.root.tables(8)]
        return {
            name: Text(self.file, *table.vector(1)) for name, table in files if sum(table.vector(1)) <= self.file.size
        }

    def method(self, number: int) -> tuple[Method, list[Any]]:
        table = Table(self.buffer, self.entry(number)[1])
        constants = [self.value(item) for item in table.numbers(3)]
        start, count = table.vector(1)
        code = struct.iter_unpack("<bxHi", self.buffer.read(start, f"{8 * count}s")[0])
        self.buffer.spent += 40 * count
        method = Method(
            table.string(0),
            register_size=table.number(5, "i"),
            operators=[methods.operator_name(operator.string(0), operator.string(1)) for operator in table.tables(2)],
            constants=[render(constant, 200) for constant in constants],
            types=table.strings(4),
            instructions=[Instruction(_OPCODES.get(opcode, str(opcode)), x, n) for opcode, n, x in code],
        )
        if schema := table.table(6):
            given = ((each.string(0), each.string(1), self.value(each.number(2))) for each in schema.tables(0))
            arguments = [(name, kind, None if value is None else render(value, 80)) for name, kind, value in given]
            method.schema = methods.schema_text(arguments, [each.string(1) for each in schema.tables(1)])
        return method, constants


def read(file: Blob) -> Checkpoint:
    try:
        with many_reads(), damage.parsing(file, "the flatbuffer"):
            return _read(Module(file))
    except EOFError as error:
        raise TensorloupeError(f"{file.path}: the flatbuffer is cut short or damaged. {DOWNLOAD_AGAIN}") from error


def _read(module: Module) -> Checkpoint:
    file, state = module.file, module.value(module.root.number(3))
    rebuilder = Rebuilder(str(file.path), module.locate)
    contents = torchscript.ScriptContents(file, rebuilder, module.texts())
    contents.visit(state)
    complaints: dict[str, None] = {}
    listed = []
    for method, constants in map(module.method, module.root.numbers(2)):
        methods.resolve(method, complaints.setdefault)
        contents.add_constants(constants, f"{method.name.rpartition('.')[2]}.c", rebuilder)
        listed.append(method)
    lost: dict[str, Exception] = {
        tensor.name: ValueError("the file is cut short") for tensor in contents.tensors if tensor.missing
    }
    contents.faults = lost | contents.faults
    script = torchscript.script_details(state, contents.texts)
    return contents.checkpoint(
        "torch-mobile-flatbuffer",
        as_problems(file.path, complaints),
        metadata=methods.named({}, script),
        **methods.described(module.root.number(0), listed, script, contents.texts),
    )
