"""Pickled values as pseudo-code for people. However deep or shared a value is, the text is short and quick to make."""

from collections.abc import Iterator
from typing import Any

from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Global, LongValue, Persistent, Set, pairs
from tensorloupe.engine.support.text import shorten

DEPTH = 8


def render(node: Any, limit: int = 400) -> str:
    text = ""
    for piece in _pieces(node, DEPTH, limit):
        text += piece
        if len(text) > limit:
            break
    return shorten(text, limit)


def _pieces(node: Any, depth: int, limit: int) -> Iterator[str]:
    def listed(opening: str, items: Any, closing: str) -> Iterator[str]:
        yield opening
        for number, item in enumerate(items):
            yield ", " * (number > 0)
            yield from _pieces(item, depth - 1, limit)
        yield closing

    def mapping() -> Iterator[str]:
        yield "{"
        for number, (key, value) in enumerate(pairs(node)):
            yield ", " * (number > 0)
            yield from _pieces(key, depth - 1, limit)
            yield ": "
            yield from _pieces(value, depth - 1, limit)
        yield "}"

    if depth < 0:
        yield "…"
    elif type(node) is Global:
        yield node.name
    elif type(node) is Call and node.name.startswith("torch._utils._rebuild_"):
        yield "<tensor>"
    elif type(node) is Call:
        yield from _pieces(node.function, depth - 1, limit)
        arguments = node.arguments if type(node.arguments) is tuple else (node.arguments,)
        yield from listed("(", (*arguments[:limit], *([node.keywords] if node.keywords else ())), ")")
        if node.state is not None:
            yield from listed(".__setstate__(", [node.state], ")")
        if node.items:
            yield from mapping()
        if node.appended:
            yield from listed("[", node.appended, "]")
    elif type(node) is Dict:
        yield from mapping()
    elif type(node) is Set:
        yield from listed("{", node.appended, "}")
    elif type(node) is list:
        yield from listed("[", node, "]")
    elif type(node) is tuple:
        yield from listed("(", node, ",)" if len(node) == 1 else ")")
    elif type(node) is Persistent:
        is_class = type(node.id) is tuple and node.id[:1] == ("module",)
        yield from _pieces(node.id[1], depth - 1, limit) if is_class and len(node.id) > 1 else ["<storage>"]
    elif type(node) is LongValue:
        yield repr(node.text(limit)) if node.is_text else f"<{node.length:,} bytes>"
    else:
        yield repr(node[: limit + 1] if isinstance(node, str | bytes) else node)
