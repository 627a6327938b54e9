"""What a pickle would build, as inert records.

Tuples, lists and scalars stand for themselves. Nothing from a file is ever hashed, since hashing a deep or heavily
shared tuple crashes or hangs the interpreter; so mappings and sets are lists.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.readers.common import limits


class Global(Struct, eq=False, gc=False):
    """A class or function, by name."""

    module: str
    attribute: str
    name: str  # both, under their Python 3 spelling


def named(module: str, attribute: str) -> Global:
    modern = {"__builtin__": "builtins", "copy_reg": "copyreg"}.get(module, module)
    return Global(module, attribute, f"{modern}.{attribute}")


class Call(Struct, eq=False):
    """A call or a new object, and whatever was then put into the result."""

    function: Any
    arguments: Any
    keywords: Any = None
    state: Any = None
    items: list[Any] | None = None  # key, value, key, value
    appended: list[Any] | None = None

    @property
    def name(self) -> str:
        return self.function.name if type(self.function) is Global else ""


class Dict(Struct, eq=False):
    items: list[Any]  # key, value, key, value


class Set(Struct, eq=False):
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
        return self.source.read(self.start, min(limit, self.length)).decode(errors="replace")


class OldString(str):
    """A Python 2 `str`, which may be a name or an array's bytes."""

    raw: bytes

    @classmethod
    def of(cls, raw: bytes) -> "OldString":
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
    """One stream: its result, and all that happened on the way, since a value that is popped has still been run."""

    source: Source
    start: int
    end: int = 0
    value: Any = None
    error: str | None = None  # why it breaks off; Python's unpickler fails there too, unless there is a doubt
    doubt: str | None = None  # why Python's unpickler may read further than this, or read something else
    saw_end: bool = False  # more bytes after those given might change the outcome
    lacks_memo: bool = False  # it breaks off at a memo entry that an earlier pickle might have made
    globals: list[Global] = []
    calls: list[Call] = []
    references: list[Persistent] = []
    oddities: list[Oddity] = []


def pairs(node: Any) -> Iterator[tuple[Any, Any]]:
    """The entries of anything that is filled like a mapping."""
    if type(node) is Call and node.name == "collections.OrderedDict" and type(node.arguments) is tuple:
        for listed in node.arguments[:1]:  # Python 2 passes them as an argument
            if type(listed) in (list, tuple):
                yield from (
                    (entry[0], entry[1]) for entry in listed if type(entry) in (list, tuple) and len(entry) == 2
                )
    if type(node) in (Dict, Call) and node.items:
        flat = iter(node.items)
        yield from zip(flat, flat, strict=False)


def fields(node: Any) -> dict[str, Any]:
    """The entries of a mapping that have text keys."""
    return {key: value for key, value in pairs(node) if isinstance(key, str)}


def children(node: Any) -> list[Any]:
    if type(node) in (tuple, list):
        return list(node)
    if type(node) is Call:
        return [node.function, node.arguments, node.keywords, node.state, node.items, node.appended]
    if type(node) is Dict:
        return node.items
    if type(node) is Set:
        return node.appended
    return [node.id] if type(node) is Persistent else []


def checked_shape(node: Any) -> tuple[int, ...]:
    """A tuple of sizes or strides, which is then safe to hash and multiply."""
    if type(node) is not tuple:
        node = tuple(node.arguments[0] if type(node) is Call and node.name == "torch.Size" else node)
    for length in node:
        if type(length) is not int or length < 0:
            raise ValueError("its shape is not a list of sizes")
    if len(node) > limits.RANK:
        raise ValueError(limits.exceeded("shape", limits.RANK, "axes"))
    return tuple(node)
