"""The tables of `bytecode.pkl`, and their debug info. What is malformed is named, and the rest is still read."""

from collections.abc import Callable
from typing import Any

from tensorloupe.engine.core.sections import Instruction, Method
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.pickles.nodes import Call
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.torch.mobile import methods
from tensorloupe.engine.support import jobs

Complain = Callable[[str], None]

FIELDS = ("instructions", "operators", "constants", "types", "register_size")
MOST_ENTRIES = 2_000_000  # in all tables together, which a file can share among any number of methods


def _items(node: Any) -> list[Any]:
    if type(node) is Call and node.name.startswith("torch.jit._pickle."):  # a list, with its type
        node = node.arguments[0]
    if type(node) not in (tuple, list):
        raise TypeError
    return list(node)


def _text(node: Any) -> str:
    return str(node) if isinstance(node, str) else render(node, 200)


def _labelled(node: Any) -> dict[str, Any]:
    return {_text(entry[0]): entry[1] for entry in _items(node)[:20] if type(entry) is tuple and len(entry) == 2}


def split_version(table: Any) -> tuple[int, list[Any]]:
    entries = _items(table)
    return (entries[0], entries[1:]) if entries and type(entries[0]) is int and abs(entries[0]) < 1000 else (3, entries)


def read_methods(entries: list[Any], complain: Complain) -> list[tuple[Method, Any]]:
    """Each method, with its constants as they are in the pickle."""
    read, work = [], 0
    for number, entry in jobs.paced(enumerate(entries)):
        try:
            name, code, *schema = _items(entry)
            fields = _labelled(code)
        except MALFORMED:
            complain(f"method {number} is not a name and a table")
            continue
        work += 20 + sum(len(value) for value in fields.values() if type(value) in (tuple, list))
        if work > MOST_ENTRIES:
            raise ValueError(f"it has more than {MOST_ENTRIES:,} entries, which no real model needs")
        read.append((_method(_text(name), fields, schema, complain), fields.get("constants")))
    return read


def _method(name: str, fields: dict[str, Any], schema: list[Any], complain: Complain) -> Method:
    for place, (expected, found) in enumerate(zip(FIELDS, [*fields, *[None] * 5], strict=False)):
        if found != expected:
            complain(f"{name} has {found or 'nothing'} at place {place} of its table, where {expected} belongs")

    def listed(field: str) -> list[Any]:
        if type(fields.get(field, ())) not in (tuple, list):
            complain(f"the {field} of {name} are not a list")
            return []
        return list(fields.get(field, ()))

    method = Method(
        name, constants=[render(value, 200) for value in listed("constants")], types=[*map(_text, listed("types"))]
    )
    if _is_small(fields.get("register_size")):
        method.register_size = fields["register_size"]
    for number, entry in enumerate(listed("operators")):
        if type(entry) is tuple and len(entry) in (2, 3) and all(isinstance(part, str) for part in entry[:2]):
            method.operators.append(methods.operator_name(*map(str, entry[:2])))
        else:
            complain(f"operator {number} of {name} is not a name and an overload")
            method.operators.append(render(entry, 80))
    for number, entry in jobs.paced(enumerate(listed("instructions"))):
        if type(entry) is tuple and len(entry) == 3 and _is_small(entry[1]) and _is_small(entry[2]):
            method.instructions.append(Instruction(_text(entry[0]), entry[1], entry[2]))
        else:
            complain(f"instruction {number} of {name} does not have three parts")
            method.instructions.append(Instruction("?", 0, 0, render(entry, 80)))
    try:
        method.schema = _schema(_labelled(schema[0])) if schema else ""
    except MALFORMED:
        complain(f"the schema of {name} is malformed")
    methods.resolve(method, complain)
    return method


def _is_small(number: Any) -> bool:
    return type(number) is int and abs(number) < 1 << 62


def _schema(table: dict[str, Any]) -> str:
    arguments, returns = ([_labelled(each) for each in _items(table[part])[:256]] for part in ("arguments", "returns"))
    defaults = (None if each["default_value"] is None else render(each["default_value"], 80) for each in arguments)
    listed = [
        (_text(each["name"]), _text(each["type"]), value) for each, value in zip(arguments, defaults, strict=True)
    ]
    return methods.schema_text(listed, [_text(each["type"]) for each in returns])


def add_debug_info(read: list[Method], table: Any, callstacks: Any, complain: Complain) -> None:
    """Older files have a module path for each operator; newer, a handle into `callstacks` for each instruction."""
    entries = split_version(table)[1]
    if len(entries) != len(read):
        return complain(f"the debug info is for {len(entries)} methods, but there are {len(read)}")
    stacks = {entry[0]: entry[-1] for entry in _items(callstacks or ()) if _is_small(entry[0])}
    for method, (name, fields) in zip(read, entries, strict=True):
        fields = _labelled(fields)
        by_operator = "module_debug_info" in fields
        marks = _items(fields["module_debug_info" if by_operator else "function_debug_handles"])
        if len(marks) == 1 and type(marks[0]) in (tuple, list, Call):
            marks = _items(marks[0])
        if _text(name) != method.name or len(marks) != len(method.operators if by_operator else method.instructions):
            complain(
                f"the debug info of {method.name} does not match its {'operators' if by_operator else 'instructions'}"
            )
            continue
        for number, instruction in jobs.paced(enumerate(method.instructions)):
            if by_operator and instruction.opcode in ("OP", "OPN") and 0 <= instruction.x < len(marks):
                instruction.module = _text(marks[instruction.x])
            elif not by_operator and _is_small(marks[number]) and marks[number] in stacks:
                instruction.module = _module_path(method, stacks[marks[number]])


def _module_path(method: Method, stack: Any) -> str:
    """`top(Net).encoder(Encoder).fc(Linear)`, from frames of (class and name, source range, callee, function)."""
    parts = [f"top({method.name.split('.')[-2:][0]})"]
    while stack is not None and len(parts) < 100:
        instance, _, stack, *function = stack
        if instance is None:
            parts.append(f"{_text(function[0]) if function else ''}()")
        else:
            parts.append(f"{_text(instance[1])}({_text(instance[0]).rpartition('.')[2]})")
    return ".".join(parts)
