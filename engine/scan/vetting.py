"""Judging what a pickle would do, by an exact allowlist."""

from collections import deque
from collections.abc import Iterator
from functools import cache
from typing import Any

from msgspec import Struct, convert

from tensorloupe import resources
from tensorloupe.engine.core.findings import Level, ScanFinding
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common.damage import MALFORMED
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.pickles import arrays, marks
from tensorloupe.engine.readers.pickles.contents import entries
from tensorloupe.engine.readers.pickles.legacy import LegacyStream
from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Global, Persistent, Pickle, children, named
from tensorloupe.engine.readers.pickles.rebuild import FROM_BYTES, TYPED
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.scan.second_opinion import is_denied
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.text import shorten

GETATTR, PARTIAL = "builtins.getattr", "functools.partial"
BUILTIN_TYPE = "cloudpickle.cloudpickle._builtin_type"  # It returns an attribute of `types`.
JUDGED_BY_ARGUMENTS = {GETATTR, PARTIAL, BUILTIN_TYPE}
NEVER_HANDED_ON = {*JUDGED_BY_ARGUMENTS, FROM_BYTES}
CALLS_SHOWN = 5  # for each dangerous name
NAMES_JUDGED = 5000

_DENIED = "It can run programs, or reach files or the network."
_UNKNOWN = "It is not on the list of things that only build data."
# What only reaches for the interpreter's insides; picklescan's list lacks these.
_INSIDES = {"builtins.__import__", "builtins.globals", "builtins.setattr", "importlib.import_module", "marshal.loads"}
# These types, unlike those of code and functions, make nothing run that the pickle does not name.
_TYPES_WITHOUT_CODE = ("MethodType", "SimpleNamespace", "MappingProxyType", "GenericAlias", "UnionType")


class Allowlist(Struct, forbid_unknown_fields=True):
    calls: frozenset[str]
    containers: frozenset[str]
    names: frozenset[str]


@cache
def allowlist() -> Allowlist:
    return convert(toml_files.read(resources.FOLDER / "allowlist.toml"), Allowlist)


def vet(pickle: Pickle, where: str, scripted: bool = False) -> list[ScanFinding]:
    """`scripted`: the pickle's own classes are those of TorchScript code, which has one finding for them all."""
    found: dict[tuple[str, Level], dict[str | None, Objection]] = {}
    for objection in _objections(pickle):
        level, name, _, node = objection
        if scripted and level == "unverified" and name.startswith(("__torch__", "torch.jit._pickle.", "torch.")):
            continue
        calls = found.setdefault((name, level), {})
        if len(calls) < (CALLS_SHOWN if level == "dangerous" else 1) and (node is not None or not calls):
            calls.setdefault(None if node is None else render(node, 2000 if level == "dangerous" else 200), objection)
        if len(found) > NAMES_JUDGED:
            found[where, "unreadable"] = {None: ("unreadable", where, "It names too many classes to judge.", None)}
            break
    shown = [(call, objection) for calls in found.values() for call, objection in calls.items()]
    keys = _keys_to(pickle.value, {id(objection[3]) for call, objection in shown if call})
    return [
        ScanFinding(level, name, reason, call, f"{where} › {key}" if (key := keys.get(id(node))) else where)
        for call, (level, name, reason, node) in shown
    ]


def _keys_to(value: Any, wanted: set[int]) -> dict[int, str]:
    """The keys on the shortest way to each of some nodes."""
    found: dict[int, str] = {}
    pending, seen = deque([(value, "")]), {id(value)}
    while pending and len(found) < len(wanted):
        node, key = pending.popleft()
        if id(node) in wanted:
            found[id(node)] = key
        if type(node) is not Call or not node.name.startswith("torch._utils."):
            for step, child in jobs.paced(entries(node)):
                if type(child) in (tuple, list, Dict, Call) and id(child) not in seen:
                    seen.add(id(child))
                    pending.append((child, shorten(f"{key}.{step}" if key else str(step), 200)))
    return found


Objection = tuple[Level, str, str, Any]


def _objections(pickle: Pickle, depth: int = 0) -> Iterator[Objection]:
    allowed = allowlist()
    plain = allowed.calls - TYPED - arrays.SCALAR - arrays.FROM_BUFFER - {"_codecs.encode", FROM_BYTES}
    for call in jobs.paced(pickle.calls):
        untouched = call.state is None and call.items is None and call.appended is None
        if not (untouched and call.name in plain):
            yield from _judge_call(call, call, depth)
    for name in jobs.paced(pickle.globals):
        if name.name not in JUDGED_BY_ARGUMENTS:
            yield from _judge_name(name, None)
    if any(name.name in NEVER_HANDED_ON for name in pickle.globals):
        for name in _handed_on(pickle):
            yield "dangerous", name.name, "It is handed on, to be called with arguments that cannot be checked.", None
    for oddity in jobs.paced(pickle.oddities):
        reason = f"The pickle {oddity.action} this, which no honest writer does."
        yield "unverified", render(oddity.target, 80), reason, None


def _judge_name(name: Global, call: Call | None) -> Iterator[Objection]:
    allowed = allowlist()
    if name.name in allowed.calls or name.name in allowed.containers or name.name in allowed.names:
        return
    inside = any(part.startswith("__") and part.endswith("__") for part in name.attribute.split(".")[1:])
    if inside or name.name in _INSIDES or is_denied(name.module, name.attribute):
        yield "dangerous", name.name, _DENIED, call
    else:
        yield "unverified", name.name, _UNKNOWN, call


def _judge_call(call: Call, shown: Call, depth: int = 0) -> Iterator[Objection]:
    allowed = allowlist()
    function = _resolved(call.function)
    arguments = call.arguments if type(call.arguments) is tuple else (call.arguments,)
    if function is None or depth > 8:
        inner = call.function
        for _ in range(8):  # `getattr(__import__("os"), "system")("…")` is shown whole, under the name that is denied
            if type(inner) is not Call:
                break
            if origin := _resolved(inner.function):
                skip = origin.name in JUDGED_BY_ARGUMENTS
                yield from () if skip else (found for found in _judge_name(origin, shown) if found[0] == "dangerous")
            inner = (*children(inner.arguments), None)[0] if inner.name in JUDGED_BY_ARGUMENTS else inner.function
        yield "unverified", render(call.function, 80), "It calls something that is only known once it runs.", shown
    elif function.name == GETATTR:
        yield from _judge_getattr(call, arguments, shown)
    elif function.name == BUILTIN_TYPE:
        if len(arguments) == 1 and isinstance(arguments[0], str) and arguments[0] in _TYPES_WITHOUT_CODE:
            yield "unverified", f"types.{arguments[0]}", _UNKNOWN, shown
        else:
            yield "dangerous", BUILTIN_TYPE, "It reaches for a type through which any code can be run.", shown
    elif function.name == PARTIAL:
        for function_first in (arguments, call.state if type(call.state) is tuple else ()):
            if function_first:
                yield from _judge_call(Call(function_first[0], function_first[1:]), shown, depth + 1)
    elif objections := list(_judge_name(function, shown)):
        yield from objections
    elif function.name in allowed.names:
        yield "unverified", function.name, "It is harmless as a name, but here it is called.", shown
    elif function.name not in allowed.containers and (call.state, call.items, call.appended) != (None, None, None):
        yield "unverified", function.name, "Its result is changed afterwards, which no honest writer does.", shown
    elif function.name == FROM_BYTES:
        yield from _judge_inner_file(arguments, shown, depth)
    elif function.name in TYPED and len(arguments) > 2:
        yield from _judge_call(Call(arguments[0], arguments[2]), shown, depth + 1)
    elif function.name in TYPED or not _has_plain_arguments(function.name, arguments):
        yield "unverified", function.name, "It is given arguments that it is not known to be harmless with.", shown


def _judge_inner_file(arguments: tuple[Any, ...], shown: Call, depth: int) -> Iterator[Objection]:
    """Plain pickling saves a storage as a call of `torch.load` on a whole file of the old format."""
    try:
        source, start, end = arrays.span_of(arguments[0], "A storage")
        inner = LegacyStream(source, start, end, "A storage").pickles
        head = bytes(source.read(start, min(HEAD, end - start)))
        format = registry.by_start(head)
        sound = format is not None and format.container == "pickle" and marks.is_torch_legacy(head)
        sound = sound and not marks.may_be_tar(head)
    except MALFORMED:
        inner, sound = [], False
    for pickle in inner:
        yield from _objections(pickle, depth + 3) if depth < 3 else ()
    if not sound or depth >= 3 or any(pickle.error or pickle.doubt for pickle in inner):
        yield "dangerous", FROM_BYTES, "It hands hidden bytes to `torch.load`, which would run what they hold.", shown


def _has_plain_arguments(name: str, arguments: tuple[Any, ...]) -> bool:
    if name == "_codecs.encode":  # any other codec is imported by name
        return len(arguments) == 2 and arguments[1] in ("latin1", "latin-1")
    if name in arrays.SCALAR or name in arrays.FROM_BUFFER:  # the bytes of an object would be a pointer
        dtypes = [node for node in arguments[:2] if type(node) is Call and node.name == "numpy.dtype"]
        codes = [(*children(dtype.arguments), None)[0] for dtype in dtypes]
        return bool(codes) and all(isinstance(code, str) and "O" not in code for code in codes)
    return True


def _judge_getattr(call: Call, arguments: tuple[Any, ...], shown: Call) -> Iterator[Objection]:
    attribute = arguments[1] if len(arguments) == 2 else None
    if not isinstance(attribute, str) or attribute.startswith("__"):
        yield "dangerous", GETATTR, "It reaches for an attribute through which any code can be run.", shown
    elif name := _resolved(call):
        yield from _judge_name(name, shown)
    else:
        yield "unverified", GETATTR, f"It takes the attribute {attribute} of an object.", shown


def _resolved(node: Any) -> Global | None:
    """The name that a node stands for. Protocol 2 spells a nested class `getattr(Outer, "Inner")`."""
    if type(node) is Persistent and type(node.id) is tuple and len(node.id) > 1:  # a class, saved with its source
        node = node.id[1] if node.id[0] == "module" else node.id[0]
    attributes: list[str] = []
    while type(node) is Call and node.name == GETATTR and len(attributes) < 8:
        if type(node.arguments) is not tuple or len(node.arguments) != 2 or not isinstance(node.arguments[1], str):
            return None
        node, attributes = node.arguments[0], [node.arguments[1], *attributes]
    if type(node) is not Global:
        return None
    return named(node.module, ".".join([node.attribute, *attributes])) if attributes else node


def _handed_on(pickle: Pickle) -> Iterator[Global]:
    """What is only harmless with the right arguments, wherever it is a value and not what is called."""
    pending = [pickle.value, *pickle.calls]
    seen = set()
    while pending:
        node = pending.pop()
        if type(node) is Global and node.name in NEVER_HANDED_ON:
            yield node
        elif (inner := children(node)) and id(node) not in seen:
            seen.add(id(node))
            pending += inner[1:] if type(node) is Call else inner
            jobs.breathe()
