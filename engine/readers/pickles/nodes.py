"""The nodes: inert records of what a pickle would build.

Tuples, lists and scalars stand for themselves. Nothing from a file is ever hashed, since hashing a deep or heavily
shared tuple crashes or hangs the interpreter. Mappings and sets are therefore kept as lists.
"""

from collections.abc import Iterator, Sequence
from typing import Any, TypeGuard

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.readers.common import limits


class Global(Struct, eq=False, gc=False):
    """A class or function, by name."""

    module: str
    attribute: str
    name: str  # This is `module.attribute`, with the module's name in Python 3.


def named(module: str, attribute: str) -> Global:
    """Return the node for a class or function."""
    modern = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
    return Global(module, attribute, f"{modern}.{attribute}")


class Call(Struct, eq=False):
    """A call or a new object, and whatever was then put into the result."""

    function: Any
    arguments: Any
    keywords: Any = None
    state: Any = None
    items: list[Any] | None = None  # Keys and values alternate.
    appended: list[Any] | None = None

    @property
    def name(self) -> str:
        """The name of what is called, or the empty string if that is not a `Global`."""
        return self.function.name if type(self.function) is Global else ""


class Dict(Struct, eq=False):
    """A dict, as a list of its keys and values."""

    items: list[Any]  # Keys and values alternate.


class Set(Struct, eq=False):
    """A set or a frozenset, as a list of its members."""

    appended: list[Any]


class Persistent(Struct, eq=False):
    """A reference to something outside the pickle; for torch, a storage."""

    id: Any


class LongValue(Struct, eq=False, gc=False):
    """Long bytes, text or the digits of a long integer, left in the file."""

    source: Source
    start: int
    length: int
    is_text: bool

    def text(self, limit: int) -> str:
        """Return the first `limit` bytes as text."""
        return self.source.read(self.start, min(limit, self.length)).decode(errors="replace")


class OldString(str):
    """A Python 2 `str`, which may be a name or an array's bytes."""

    raw: bytes

    @classmethod
    def of(cls, raw: bytes) -> "OldString":
        """Return the string that these bytes spell in UTF-8 or else in Latin-1."""
        try:
            string = cls(raw, "utf-8")
        except UnicodeDecodeError:
            string = cls(raw, "latin-1")
        string.raw = raw
        return string


class Oddity(Struct, eq=False):
    """A change to an object that no honest writer makes."""

    action: str
    target: Any
    values: list[Any]


class Pickle(Struct, eq=False):
    """The result of one pickle, and all that happened on the way. A call has run even if its result is dropped."""

    source: Source
    start: int
    end: int = 0
    value: Any = None
    error: str | None = None  # This says why it breaks off. Unless there is a doubt, Python fails there too.
    doubt: str | None = None  # This says why Python's unpickler may read further, or read something else.
    saw_end: bool = False  # If so, more bytes after those given might change the outcome.
    lacks_memo: bool = False  # If so, it breaks off at a memo entry that an earlier pickle might have made.
    globals: list[Global] = []
    calls: list[Call] = []
    references: list[Persistent] = []
    oddities: list[Oddity] = []


def is_call(node: Any, name: str) -> TypeGuard[Call]:
    """Return whether a node is a call of the class or function with this name."""
    return type(node) is Call and node.name == name


def first_or_none(values: Sequence[Any]) -> Any:
    return values[0] if values else None


def pairs(node: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the keys and values of a node that is filled like a mapping, and nothing for any other node."""
    if type(node) is Call and node.name == "collections.OrderedDict" and type(node.arguments) is tuple:
        entries = first_or_none(node.arguments)  # Python 2 passes them as an argument.
        if type(entries) in (list, tuple):
            for entry in entries:
                if type(entry) in (list, tuple) and len(entry) == 2:
                    key, value = entry
                    yield key, value
    if type(node) in (Dict, Call) and node.items:
        keys_and_values = iter(node.items)
        yield from zip(keys_and_values, keys_and_values, strict=False)


def fields(node: Any) -> dict[str, Any]:
    """Return the entries of a mapping node that have string keys."""
    return {key: value for key, value in pairs(node) if isinstance(key, str)}


def children(node: Any) -> list[Any]:
    """Return everything that a node directly holds. For a call, the function comes first."""
    if type(node) in (tuple, list):
        return list(node)
    if type(node) is Call:
        return [node.function, node.arguments, node.keywords, node.state, node.items, node.appended]
    if type(node) is Dict:
        return node.items
    if type(node) is Set:
        return node.appended
    return [node.id] if type(node) is Persistent else []


def checked_text(node: Any) -> str:
    """Return a node that must be a string, which is then safe to hash. Raises `TypeError` for any other node."""
    if not isinstance(node, str):
        raise TypeError("a name is not text")
    return str(node)


def checked_shape(node: Any) -> tuple[int, ...]:
    """Return a node as a tuple of sizes or strides, which is then safe to hash and multiply."""
    is_size = type(node) is not tuple and is_call(node, "torch.Size")
    return limits.checked_lengths(node.arguments[0] if is_size else node)
