"""What people call the best-known architectures, their families, and which of several is the likeliest."""

from collections.abc import Iterable
from functools import cache

import msgspec
from msgspec import Struct

from tensorloupe.engine.probes.catalogue import store
from tensorloupe.engine.probes.markers import NameIndex
from tensorloupe.engine.support import own_tables


class _Entry(Struct, forbid_unknown_fields=True):
    title: str
    families: tuple[str, ...] = ()
    likely: str | None = None


@cache
def entries() -> dict[str, _Entry]:
    return msgspec.convert(own_tables.read("architectures.toml"), dict[str, _Entry])


@cache
def _places() -> dict[str, int]:
    return {name: place for place, name in enumerate(entries())}


def title_of(name: str) -> str:
    """Return what people call an architecture such as `transformers/gpt_neox`."""
    known = entries().get(name) or store.named(name)
    return known.title if known else name


def families_of(names: Iterable[str]) -> tuple[str, ...]:
    """Return the families of some architectures, in their order."""
    return tuple(dict.fromkeys(family for name in names if name in entries() for family in entries()[name].families))


def rank(name: str, index: NameIndex | None = None) -> int:
    """Return a sort key that puts the likeliest architecture first, for a model with these names if they are given."""
    if name not in entries():
        return len(entries())
    place, marker = _places()[name], entries()[name].likely
    return -place if index and marker and index.first(marker) else place
