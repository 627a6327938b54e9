"""A mobile model's methods, in the form that the readers of its zip and flatbuffer containers share."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sections import BytecodeSection, Method, Text
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.torch.torchscript import code_sections
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem

_TYPED = {"LIST_CONSTRUCT", "DICT_CONSTRUCT", "NAMED_TUPLE_CONSTRUCT", "CREATE_OBJECT", "ISINSTANCE"}
_REGISTERS = {"LOAD", "MOVE", "STORE", "STOREN", "DROPR"}
_JUMPS = {"JF", "JMP", "LOOP"}
MOST_COMPLAINTS = 50


class Complaints:
    """The faults in a model's bytecode, each of which is reported once."""

    def __init__(self) -> None:
        self._clauses: dict[str, None] = {}

    def add(self, clause: str) -> None:
        self._clauses[clause] = None

    def as_problems(self, file: Blob) -> list[Problem]:
        """Return a problem for each of the first faults."""
        remedy = "The mobile runtime would refuse it: export the model again."
        return [Problem(f"{clause}.", remedy, str(file.path)) for clause in list(self._clauses)[:MOST_COMPLAINTS]]


class Argument(Struct):
    """An argument in a method's schema. Its `default` is None if it has none."""

    name: str
    type: str
    default: Any

    def __str__(self) -> str:
        text = f"{self.name}: {self.type}"
        return text if self.default is None else f"{text} = {render(self.default, 80)}"


class ParsedMethod(Struct):
    """A method, and the nodes of its constants, among which there may be tensors."""

    method: Method
    constants: Any
    argument_counts: list[int] = []  # From version 6 on, this has how many operands each operator is given.

    @property
    def constants_stem(self) -> str:
        """The start of the names of its tensors, such as `forward.c`."""
        return f"{self.method.name.rpartition('.')[2]}.c"


def operator_name(name: str, overload: str) -> str:
    return f"{name}.{overload}" if overload else name


def schema_text(arguments: Sequence[Argument], return_types: Sequence[str]) -> str:
    """Return a method's signature, such as `(self: Net, x: Tensor) -> Tensor`."""
    return f"({', '.join(map(str, arguments))}) -> {', '.join(return_types) or 'None'}"


def explain_operands(method: Method, complaints: Complaints) -> None:
    """Set each instruction's `meaning` to what its operand stands for."""
    tables = dict.fromkeys(("OP", "OPN"), method.operators)
    tables |= dict.fromkeys(("LOADC", "INTERFACE_CALL"), method.constants)
    tables |= dict.fromkeys(_TYPED, method.types)
    for number, instruction in jobs.paced(enumerate(method.instructions)):
        if (table := tables.get(instruction.opcode)) is not None:
            if 0 <= instruction.x < len(table):
                instruction.meaning = table[instruction.x]
            else:
                complaints.add(f"instruction {number} of {method.name} points outside its table")
        elif instruction.opcode in _REGISTERS:
            instruction.meaning = f"register {instruction.x}"
        elif instruction.opcode in _JUMPS:
            instruction.meaning = f"to {number + instruction.x}"


def checkpoint_fields(
    version: int, methods: list[Method], script: dict[str, Any], texts: Mapping[str, Text]
) -> dict[str, Any]:
    """Return the `details` and `sections` of a mobile model's checkpoint. `script` is from `script_details`."""
    operators = sorted({name for method in methods for name in method.operators})
    bytecode = BytecodeSection("Bytecode", version, methods, operators, script["extra_files"])
    return {
        "details": {"bytecode_version": version, **script, "operators": operators, "methods": methods},
        "sections": (bytecode, *code_sections(texts)),
    }


def with_model_name(metadata: dict[str, str], script: dict[str, Any]) -> dict[str, str]:
    """Return metadata in which `model_name` defaults to the class of the top module."""
    _, _, class_name = (script["module"] or "").rpartition(".")
    return {"model_name": class_name, **metadata}
