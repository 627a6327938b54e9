"""A mobile model's methods, as both of its containers describe them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorloupe.engine.core.sections import BytecodeSection, Method, Text
from tensorloupe.engine.readers.torch.torchscript import code_sections
from tensorloupe.engine.support import jobs

_TYPED = {"LIST_CONSTRUCT", "DICT_CONSTRUCT", "NAMED_TUPLE_CONSTRUCT", "CREATE_OBJECT", "ISINSTANCE"}
_REGISTERS = {"LOAD", "MOVE", "STORE", "STOREN", "DROPR"}
_JUMPS = {"JF", "JMP", "LOOP"}


def operator_name(name: str, overload: str) -> str:
    return f"{name}.{overload}" if overload else name


def schema_text(arguments: Sequence[tuple[str, str, str | None]], returns: Sequence[str]) -> str:
    listed = (f"{name}: {kind}" + (f" = {default}" if default else "") for name, kind, default in arguments)
    return f"({', '.join(listed)}) -> {', '.join(returns) or 'None'}"


def resolve(method: Method, complain: Callable[[str], None]) -> None:
    """Say what each instruction's operand stands for."""
    tables = dict.fromkeys(("OP", "OPN"), method.operators) | dict.fromkeys(
        ("LOADC", "INTERFACE_CALL"), method.constants
    )
    tables |= dict.fromkeys(_TYPED, method.types)
    for number, instruction in jobs.paced(enumerate(method.instructions)):
        if (table := tables.get(instruction.opcode)) is not None:
            if 0 <= instruction.x < len(table):
                instruction.meaning = table[instruction.x]
            else:
                complain(f"instruction {number} of {method.name} points outside its table")
        elif instruction.opcode in _REGISTERS:
            instruction.meaning = f"register {instruction.x}"
        elif instruction.opcode in _JUMPS:
            instruction.meaning = f"to {number + instruction.x}"


def described(version: int, methods: list[Method], script: dict[str, Any], texts: Mapping[str, Text]) -> dict[str, Any]:
    """Return the `details`, `sections` and other fields of a mobile model's checkpoint that describe its bytecode."""
    operators = sorted({name for method in methods for name in method.operators})
    bytecode = BytecodeSection("Bytecode", version, methods, operators, script["extra_files"])
    return {
        "details": {"bytecode_version": version, **script, "operators": operators, "methods": methods},
        "sections": (bytecode, *code_sections(texts)),
    }


def named(metadata: dict[str, str], script: dict[str, Any]) -> dict[str, str]:
    return {"model_name": (script["module"] or "").rpartition(".")[2], **metadata}
