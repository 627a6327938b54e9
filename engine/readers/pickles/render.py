"""Pickled values as pseudo-code for people. However deep or shared a value is, the text is short and quick to make."""

from collections.abc import Iterable, Iterator
from typing import Any

from tensorloupe.engine.readers.pickles.nodes import Call, Dict, Global, LongValue, Persistent, Set, pairs
from tensorloupe.engine.support.text import shorten

DEPTH = 8


def render(node: Any, limit: int = 400) -> str:
    """Return a node as pseudo-code of at most `limit` characters."""
    text = ""
    for piece in _pieces(node, DEPTH, limit):
        text += piece
        if len(text) > limit:
            break
    return shorten(text, limit)


def _pieces(node: Any, depth: int, limit: int) -> Iterator[str]:
    """Yield a node's text piece by piece, so that the caller can stop. Below `depth` levels, an ellipsis stands in."""
    if depth < 0:
        yield "…"
    elif type(node) is Global:
        yield node.name
    elif type(node) is Call:
        yield from _call(node, depth, limit)
    elif type(node) is Dict:
        yield from _mapping(node, depth, limit)
    elif type(node) is Set:
        yield from _sequence("{", node.appended, "}", depth, limit)
    elif type(node) is list:
        yield from _sequence("[", node, "]", depth, limit)
    elif type(node) is tuple:
        yield from _sequence("(", node, ",)" if len(node) == 1 else ")", depth, limit)
    elif type(node) is Persistent:
        yield from _reference(node, depth, limit)
    elif type(node) is LongValue:
        yield repr(node.text(limit)) if node.is_text else f"<{node.length:,} bytes>"
    elif isinstance(node, str | bytes):
        yield repr(node[: limit + 1])
    else:
        yield repr(node)


def _call(call: Call, depth: int, limit: int) -> Iterator[str]:
    if call.name.startswith("torch._utils._rebuild_"):
        yield "<tensor>"
        return
    arguments = list(call.arguments[:limit]) if type(call.arguments) is tuple else [call.arguments]
    if call.keywords:
        arguments.append(call.keywords)
    yield from _pieces(call.function, depth - 1, limit)
    yield from _sequence("(", arguments, ")", depth, limit)
    if call.state is not None:
        yield from _sequence(".__setstate__(", [call.state], ")", depth, limit)
    if call.items:
        yield from _mapping(call, depth, limit)
    if call.appended:
        yield from _sequence("[", call.appended, "]", depth, limit)


def _reference(reference: Persistent, depth: int, limit: int) -> Iterator[str]:
    match reference.id:
        case tuple(["module", saved_class, *_]):
            yield from _pieces(saved_class, depth - 1, limit)
        case _:
            yield "<storage>"


def _sequence(opening: str, items: Iterable[Any], closing: str, depth: int, limit: int) -> Iterator[str]:
    yield opening
    for number, item in enumerate(items):
        if number > 0:
            yield ", "
        yield from _pieces(item, depth - 1, limit)
    yield closing


def _mapping(node: Dict | Call, depth: int, limit: int) -> Iterator[str]:
    yield "{"
    for number, (key, value) in enumerate(pairs(node)):
        if number > 0:
            yield ", "
        yield from _pieces(key, depth - 1, limit)
        yield ": "
        yield from _pieces(value, depth - 1, limit)
    yield "}"
