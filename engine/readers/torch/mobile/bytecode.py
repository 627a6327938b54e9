"""Parsing the tables of `bytecode.pkl` and their debug info. What is malformed is reported, and the rest is read."""

from typing import Any

from tensorloupe.engine.core.sections import Instruction, Method
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.pickles.nodes import Call, first_or_none
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.readers.torch.mobile import methods
from tensorloupe.engine.readers.torch.mobile.methods import Argument, Complaints, ParsedMethod
from tensorloupe.engine.readers.torch.torchscript import is_typed_container
from tensorloupe.engine.support import jobs

FIELDS = ("instructions", "operators", "constants", "types", "register_size")  # The runtime expects this order.
MOST_ENTRIES = 2_000_000  # This is for all tables together, since any number of methods can share one.
MOST_ARGUMENTS = 256
_FIRST_VERSION = 3  # A table of this version does not state it.


def _items(node: Any) -> list[Any]:
    """Return the items of a tuple or a list. Raises `TypeError` for any other node."""
    if is_typed_container(node):
        node = node.arguments[0]
    if type(node) not in (tuple, list):
        raise TypeError
    return list(node)


def _text(node: Any) -> str:
    return str(node) if isinstance(node, str) else render(node, 200)


def _labelled(node: Any) -> dict[str, Any]:
    """Return a short list of (label, value) pairs as a dict."""
    pairs = [entry for entry in _items(node)[:20] if type(entry) is tuple and len(entry) == 2]
    return {_text(label): value for label, value in pairs}


def _is_small_int(node: Any) -> bool:
    return type(node) is int and abs(node) < 1 << 62


def split_version(table: Any) -> tuple[int, list[Any]]:
    """Return the bytecode version of a table, and its entries for the methods."""
    entries = _items(table)
    version = first_or_none(entries)
    if type(version) is int and abs(version) < 1000:
        return version, entries[1:]
    return _FIRST_VERSION, entries


def read_methods(entries: list[Any], complaints: Complaints) -> list[ParsedMethod]:
    """Return the method of each entry that has a name and a table. A schema may follow those."""
    parsed_methods = []
    total_entries = 0
    for number, entry in jobs.paced(enumerate(entries)):
        try:
            name, code, *schemas = _items(entry)
            fields = _labelled(code)
        except MALFORMED:
            complaints.add(f"method {number} is not a name and a table")
            continue
        total_entries += 20 + sum(len(value) for value in fields.values() if type(value) in (tuple, list))
        if total_entries > MOST_ENTRIES:
            raise ValueError(f"it has more than {MOST_ENTRIES:,} entries, which no real model needs")
        method = _method(_text(name), fields, complaints)
        try:
            method.schema = _schema(_labelled(schemas[0])) if schemas else ""
        except MALFORMED:
            complaints.add(f"the schema of {method.name} is malformed")
        methods.explain_operands(method, complaints)
        parsed_methods.append(ParsedMethod(method, fields.get("constants"), _argument_counts(fields.get("operators"))))
    return parsed_methods


def _argument_counts(operators: Any) -> list[int]:
    """Return the number that follows each operator's name and overload, or nothing if one of them lacks it."""
    entries = operators if type(operators) in (tuple, list) else ()
    counts = [entry[2] for entry in entries if type(entry) is tuple and len(entry) == 3 and _is_small_int(entry[2])]
    return counts if len(counts) == len(entries) else []


def _method(name: str, fields: dict[str, Any], complaints: Complaints) -> Method:
    """Return the method that the fields of a table describe, without its schema."""
    labels = iter(fields)
    for place, expected in enumerate(FIELDS):
        if (label := next(labels, None)) != expected:
            complaints.add(f"{name} has {label or 'nothing'} at place {place} of its table, where {expected} belongs")

    def entries_of(field: str) -> list[Any]:
        entries = fields.get(field, ())
        if type(entries) not in (tuple, list):
            complaints.add(f"the {field} of {name} are not a list")
            return []
        return list(entries)

    method = Method(name)
    method.constants = [render(constant, 200) for constant in entries_of("constants")]
    method.types = [_text(entry) for entry in entries_of("types")]
    if _is_small_int(fields.get("register_size")):
        method.register_size = fields["register_size"]
    for number, entry in enumerate(entries_of("operators")):
        match entry:
            case tuple([str(operator), str(overload)] | [str(operator), str(overload), _]):
                method.operators.append(methods.operator_name(str(operator), str(overload)))
            case _:
                complaints.add(f"operator {number} of {name} is not a name and an overload")
                method.operators.append(render(entry, 80))
    for number, entry in jobs.paced(enumerate(entries_of("instructions"))):
        match entry:
            case tuple([opcode, x, n]) if _is_small_int(x) and _is_small_int(n):
                method.instructions.append(Instruction(_text(opcode), x, n))
            case _:
                complaints.add(f"instruction {number} of {name} does not have three parts")
                method.instructions.append(Instruction("?", 0, 0, render(entry, 80)))
    return method


def _schema(table: dict[str, Any]) -> str:
    """Return the signature that a method's table of arguments and returns describes."""
    arguments = []
    for argument in map(_labelled, _items(table["arguments"])[:MOST_ARGUMENTS]):
        arguments.append(Argument(_text(argument["name"]), _text(argument["type"]), argument["default_value"]))
    results = map(_labelled, _items(table["returns"])[:MOST_ARGUMENTS])
    return methods.schema_text(arguments, [_text(result["type"]) for result in results])


def add_debug_info(all_methods: list[Method], table: Any, callstacks: Any, complaints: Complaints) -> None:
    """Set each instruction's `module` from the debug info.

    Args:
        all_methods: The methods, in the order of `bytecode.pkl`.
        table: For each method, a module path for each operator or, in newer files, a handle for each instruction.
        callstacks: The call stack of each handle, or None.
        complaints: Collects what does not match.
    """
    _, entries = split_version(table)
    if len(entries) != len(all_methods):
        complaints.add(f"the debug info is for {len(entries)} methods, but there are {len(all_methods)}")
        return
    # Each entry starts with its handle and ends with its call stack.
    stacks = {entry[0]: entry[-1] for entry in _items(callstacks or ()) if _is_small_int(entry[0])}
    for method, (name, debug_table) in zip(all_methods, entries, strict=True):
        fields = _labelled(debug_table)
        if "module_debug_info" in fields:
            paths = _debug_items(fields["module_debug_info"])
            if _text(name) == method.name and len(paths) == len(method.operators):
                _set_modules_by_operator(method, paths)
            else:
                complaints.add(f"the debug info of {method.name} does not match its operators")
        else:
            handles = _debug_items(fields["function_debug_handles"])
            if _text(name) == method.name and len(handles) == len(method.instructions):
                _set_modules_by_handle(method, handles, stacks)
            else:
                complaints.add(f"the debug info of {method.name} does not match its instructions")


def _debug_items(node: Any) -> list[Any]:
    """Return the items of a list, which some versions wrap in another."""
    items = _items(node)
    if len(items) == 1 and type(items[0]) in (tuple, list, Call):
        return _items(items[0])
    return items


def _set_modules_by_operator(method: Method, paths: list[Any]) -> None:
    for instruction in jobs.paced(method.instructions):
        if instruction.opcode in ("OP", "OPN") and 0 <= instruction.x < len(paths):
            instruction.module = _text(paths[instruction.x])


def _set_modules_by_handle(method: Method, handles: list[Any], stacks: dict[int, Any]) -> None:
    for instruction, handle in jobs.paced(zip(method.instructions, handles, strict=True)):
        if _is_small_int(handle) and handle in stacks:
            instruction.module = _module_path(method, stacks[handle])


def _module_path(method: Method, frame: Any) -> str:
    """Return a call stack as a path such as `top(Net).encoder(Encoder).fc(Linear)`.

    A frame holds the module's class and name, a source range, the callee's frame, and perhaps a function's name.
    """
    top_class = _last_part(method.name.rsplit(".", 1)[0])
    parts = [f"top({top_class})"]
    while frame is not None and len(parts) < 100:
        module, _source_range, frame, *function = frame
        if module is None:
            function_name = _text(function[0]) if function else ""
            parts.append(f"{function_name}()")
        else:
            class_name, attribute = module[:2]
            parts.append(f"{_text(attribute)}({_last_part(_text(class_name))})")
    return ".".join(parts)


def _last_part(dotted_name: str) -> str:
    return dotted_name.rpartition(".")[2]
