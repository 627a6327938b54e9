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
from tensorloupe.engine.readers.pickles.nodes import (
    Call,
    Dict,
    Global,
    Persistent,
    Pickle,
    children,
    first_or_none,
    is_call,
    named,
)
from tensorloupe.engine.readers.pickles.rebuild import FROM_BYTES, FROM_JAX, FROM_TYPE, inner_call, jax_inner_call
from tensorloupe.engine.readers.pickles.render import render
from tensorloupe.engine.scan import familiar
from tensorloupe.engine.scan.second_opinion import is_denied
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.text import shorten

GETATTR = "builtins.getattr"
PARTIAL = "functools.partial"
BUILTIN_TYPE = "cloudpickle.cloudpickle._builtin_type"  # It returns an attribute of `types`.
JUDGED_BY_ARGUMENTS = {GETATTR, PARTIAL, BUILTIN_TYPE}
NEVER_HANDED_ON = {*JUDGED_BY_ARGUMENTS, FROM_BYTES}
CALLS_SHOWN = 5  # This many different calls are shown for each dangerous name.
NAMES_JUDGED = 5000
DEEPEST_CALL = 8  # Calls that wrap or return other calls are followed this far.

_DENIED = "It can run programs, or reach files or the network."
_UNKNOWN = "It is not on the list of things that only build data."
# These only reach for the interpreter's internals, and picklescan's list lacks them.
_INTERNALS = {"builtins.__import__", "builtins.globals", "builtins.setattr", "importlib.import_module", "marshal.loads"}
# These types, unlike those of code and functions, make nothing run that the pickle does not name.
_TYPES_WITHOUT_CODE = ("MethodType", "SimpleNamespace", "MappingProxyType", "GenericAlias", "UnionType")


class Allowlist(Struct, forbid_unknown_fields=True):
    """The names that only build plain data, by what a pickle may do with each."""

    calls: frozenset[str]  # These may be called.
    containers: frozenset[str]  # These may be called, and their results filled or given a state.
    names: frozenset[str]  # These may only be named.


class _Objection(Struct):
    """A reason not to call a pickle safe. `call` is the call to show with it, if there is one."""

    level: Level
    name: str
    reason: str
    call: Call | None = None


@cache
def allowlist() -> Allowlist:
    return convert(toml_files.read(resources.FOLDER / "allowlist.toml"), Allowlist)


def vet(pickle: Pickle, where: str, is_scripted: bool = False) -> list[ScanFinding]:
    """Return the findings about what a pickle would do.

    Args:
        pickle: What the machine read, even if it broke off.
        where: The pickle's place, for the findings.
        is_scripted: Whether its classes are those of TorchScript code, which has one finding for them all.
    """
    # The objections to each name at each level are kept by the text of their calls.
    groups: dict[tuple[str, Level], dict[str | None, _Objection]] = {}
    for objection in _objections(pickle):
        if is_scripted and objection.level == "unverified" and objection.name.startswith(("__torch__", "torch.")):
            continue
        _keep_example(groups.setdefault((objection.name, objection.level), {}), objection)
        if len(groups) > NAMES_JUDGED:
            groups[where, "unreadable"] = {None: _Objection("unreadable", where, "It names too many classes to judge.")}
            break

    examples = [(call_text, objection) for group in groups.values() for call_text, objection in group.items()]
    keys = _keys_to(pickle.value, {id(objection.call) for call_text, objection in examples if call_text})
    findings = []
    for call_text, objection in examples:
        key = keys.get(id(objection.call))
        place = f"{where} › {key}" if key else where
        library = familiar.library_of(objection.name) if objection.reason == _UNKNOWN else None
        findings.append(ScanFinding(objection.level, objection.name, objection.reason, call_text, place, library))
    return findings


def _keep_example(group: dict[str | None, _Objection], objection: _Objection) -> None:
    """Add an objection to those about the same name, unless there are enough or it shows nothing new."""
    is_dangerous = objection.level == "dangerous"
    most_shown = CALLS_SHOWN if is_dangerous else 1
    if objection.call is None:
        if not group:
            group[None] = objection
    elif len(group) < most_shown:
        group.setdefault(render(objection.call, 2000 if is_dangerous else 200), objection)


def _keys_to(root: Any, wanted_ids: set[int]) -> dict[int, str]:
    """Return the dotted keys on the shortest path from `root` to each of some nodes, by the node's id."""
    keys: dict[int, str] = {}
    pending = deque([(root, "")])
    seen = {id(root)}
    while pending and len(keys) < len(wanted_ids):
        node, key = pending.popleft()
        if id(node) in wanted_ids:
            keys[id(node)] = key
        if type(node) is Call and node.name.startswith("torch._utils."):
            continue  # Looking inside every tensor would be slow.
        prefix = f"{key}." if key else ""
        for child_key, child in jobs.paced(entries(node)):
            if type(child) in (tuple, list, Dict, Call) and id(child) not in seen:
                seen.add(id(child))
                pending.append((child, shorten(f"{prefix}{child_key}", 200)))
    return keys


def _objections(pickle: Pickle, depth: int = 0) -> Iterator[_Objection]:
    """Yield the objections to a pickle's calls, names and oddities. `depth` counts the calls that it lies inside."""
    needing_checks = {*FROM_TYPE, *FROM_JAX, *arrays.SCALAR, *arrays.FROM_BUFFER, "_codecs.encode", FROM_BYTES}
    harmless_with_any_arguments = allowlist().calls - needing_checks
    for call in jobs.paced(pickle.calls):
        if _is_changed(call) or call.name not in harmless_with_any_arguments:
            yield from _judge_call(call, call, depth)
    for name in jobs.paced(pickle.globals):
        if name.name not in JUDGED_BY_ARGUMENTS:
            yield from _judge_name(name, None)
    if any(name.name in NEVER_HANDED_ON for name in pickle.globals):
        reason = "It is handed on, to be called with arguments that cannot be checked."
        for name in _handed_on(pickle):
            yield _Objection("dangerous", name.name, reason)
    for oddity in jobs.paced(pickle.oddities):
        reason = f"The pickle {oddity.action} this, which no honest writer does."
        yield _Objection("unverified", render(oddity.target, 80), reason)


def _is_changed(call: Call) -> bool:
    """Return whether a call's result is then filled or given a state."""
    return call.state is not None or call.items is not None or call.appended is not None


def _judge_name(name: Global, shown: Call | None) -> Iterator[_Objection]:
    """Yield an objection unless a name is on the allowlist."""
    allowed = allowlist()
    if name.name in allowed.calls or name.name in allowed.containers or name.name in allowed.names:
        return
    _, *inner_attributes = name.attribute.split(".")
    has_dunder = any(part.startswith("__") and part.endswith("__") for part in inner_attributes)
    if has_dunder or name.name in _INTERNALS or is_denied(name.module, name.attribute):
        yield _Objection("dangerous", name.name, _DENIED, shown)
    else:
        yield _Objection("unverified", name.name, _UNKNOWN, shown)


def _judge_call(call: Call, shown: Call, depth: int = 0) -> Iterator[_Objection]:
    """Yield the objections to a call.

    Args:
        call: A call in the pickle, or one that such a call would make.
        shown: The call in the pickle, which the objections show.
        depth: The number of calls that have been followed to get to this one.
    """
    function = _resolved(call.function)
    arguments = call.arguments if type(call.arguments) is tuple else (call.arguments,)
    if function is None or depth > DEEPEST_CALL:
        yield from _judge_computed_function(call.function, shown)
    elif function.name == GETATTR:
        yield from _judge_getattr(call, arguments, shown)
    elif function.name == BUILTIN_TYPE:
        yield _judge_builtin_type(arguments, shown)
    elif function.name == PARTIAL:
        # A partial's function comes first in its arguments, and again in its state.
        state = call.state if type(call.state) is tuple else ()
        for values in (arguments, state):
            if values:
                yield from _judge_call(Call(values[0], values[1:]), shown, depth + 1)
    elif objections := list(_judge_name(function, shown)):
        yield from objections
    else:
        yield from _judge_allowed_call(function.name, call, arguments, shown, depth)


def _judge_allowed_call(
    name: str, call: Call, arguments: tuple[Any, ...], shown: Call, depth: int
) -> Iterator[_Objection]:
    """Yield the objections to the way in which a pickle calls a name that is on the allowlist."""
    allowed = allowlist()
    if name in allowed.names:
        yield _Objection("unverified", name, "It is harmless as a name, but here it is called.", shown)
    elif name not in allowed.containers and _is_changed(call):
        yield _Objection("unverified", name, "Its result is changed afterwards, which no honest writer does.", shown)
    elif name == FROM_BYTES:
        yield from _judge_inner_file(arguments, shown, depth)
    elif name in FROM_TYPE and len(arguments) > 2:
        yield from _judge_call(inner_call(arguments), shown, depth + 1)
    elif name in FROM_JAX and len(arguments) == 4:
        yield from _judge_call(jax_inner_call(arguments), shown, depth + 1)
    elif name in FROM_TYPE or name in FROM_JAX or not _has_plain_arguments(name, arguments):
        yield _Objection("unverified", name, "It is given arguments that it is not known to be harmless with.", shown)


def _judge_computed_function(function: Any, shown: Call) -> Iterator[_Objection]:
    """Yield the objections to calling something that is not a name.

    A chain such as `getattr(__import__("os"), "system")("…")` is shown whole, under each denied name in it.
    """
    link = function
    for _ in range(DEEPEST_CALL):
        if type(link) is not Call:
            break
        name = _resolved(link.function)
        if name is not None and name.name not in JUDGED_BY_ARGUMENTS:
            yield from (objection for objection in _judge_name(name, shown) if objection.level == "dangerous")
        link = first_or_none(children(link.arguments)) if link.name in JUDGED_BY_ARGUMENTS else link.function
    yield _Objection("unverified", render(function, 80), "It calls something that is only known once it runs.", shown)


def _judge_builtin_type(arguments: tuple[Any, ...], shown: Call) -> _Objection:
    match arguments:
        case [str(type_name)] if type_name in _TYPES_WITHOUT_CODE:
            return _Objection("unverified", f"types.{type_name}", _UNKNOWN, shown)
    return _Objection("dangerous", BUILTIN_TYPE, "It reaches for a type through which any code can be run.", shown)


def _judge_inner_file(arguments: tuple[Any, ...], shown: Call, depth: int) -> Iterator[_Objection]:
    """Yield the objections to the file that `FROM_BYTES` gives to `torch.load`, which must be of the legacy format."""
    try:
        span = arrays.span_of(arguments[0], "A storage")
        pickles = LegacyStream(span, "A storage").pickles
        is_legacy_file = _loads_as_legacy(span.head(HEAD))
    except MALFORMED:
        pickles, is_legacy_file = [], False
    # An inner file counts as three calls, so that a file inside an inner file is too deep.
    is_too_deep = depth >= 3
    if not is_too_deep:
        for pickle in pickles:
            yield from _objections(pickle, depth + 3)
    if not is_legacy_file or is_too_deep or any(pickle.error or pickle.doubt for pickle in pickles):
        reason = "It hands hidden bytes to `torch.load`, which would run what they hold."
        yield _Objection("dangerous", FROM_BYTES, reason, shown)


def _loads_as_legacy(head: bytes) -> bool:
    """Return whether `torch.load` takes a file with these first bytes for the legacy format and nothing else."""
    format = registry.by_start(head)
    is_pickle = format is not None and format.container == "pickle"
    return is_pickle and marks.is_torch_legacy(head) and not marks.may_be_tar(head)


def _has_plain_arguments(name: str, arguments: tuple[Any, ...]) -> bool:
    """Return whether a function on the allowlist is harmless with these arguments."""
    if name == "_codecs.encode":  # Any other codec is imported by name.
        return len(arguments) == 2 and arguments[1] in ("latin1", "latin-1")
    if name in arrays.SCALAR or name in arrays.FROM_BUFFER:  # The bytes of an object would be a pointer.
        dtypes = [node for node in arguments[:2] if is_call(node, "numpy.dtype")]
        codes = [first_or_none(children(dtype.arguments)) for dtype in dtypes]
        return bool(codes) and all(isinstance(code, str) and "O" not in code for code in codes)
    return True


def _judge_getattr(call: Call, arguments: tuple[Any, ...], shown: Call) -> Iterator[_Objection]:
    attribute = arguments[1] if len(arguments) == 2 else None
    if not isinstance(attribute, str) or attribute.startswith("__"):
        yield _Objection("dangerous", GETATTR, "It reaches for an attribute through which any code can be run.", shown)
    elif name := _resolved(call):
        yield from _judge_name(name, shown)
    else:
        yield _Objection("unverified", GETATTR, f"It takes the attribute {attribute} of an object.", shown)


def _resolved(node: Any) -> Global | None:
    """Return the name that a node stands for, if any. Protocol 2 spells a nested class `getattr(Outer, "Inner")`."""
    if type(node) is Persistent:  # torch's old formats refer in two ways to a class that was saved with its source.
        match node.id:
            case tuple(["module", saved_class, *_] | [saved_class, _, *_]):
                node = saved_class
    attributes: list[str] = []
    while is_call(node, GETATTR) and len(attributes) < DEEPEST_CALL:
        match node.arguments:
            case tuple([owner, str(attribute)]):
                node = owner
                attributes.insert(0, attribute)
            case _:
                return None
    if type(node) is not Global:
        return None
    return named(node.module, ".".join([node.attribute, *attributes])) if attributes else node


def _handed_on(pickle: Pickle) -> Iterator[Global]:
    """Yield each name of `NEVER_HANDED_ON` that a pickle uses as a value, and not as the function of a call."""
    pending = [pickle.value, *pickle.calls]
    seen = set()
    while pending:
        node = pending.pop()
        if type(node) is Global and node.name in NEVER_HANDED_ON:
            yield node
        elif (inner := children(node)) and id(node) not in seen:
            seen.add(id(node))
            pending += inner[1:] if type(node) is Call else inner  # A call's first child is what it calls.
            jobs.breathe()
