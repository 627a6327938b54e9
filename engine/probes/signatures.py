"""Signatures: ordered rules that name a model. The first one whose markers are all there wins."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from tensorloupe import resources
from tensorloupe.engine.probes import markers
from tensorloupe.engine.probes.markers import MarkerMatch, NameIndex
from tensorloupe.engine.support import toml_files, user_folders
from tensorloupe.engine.support.errors import TensorloupeError

Kind = Literal[
    "main", "adapter", "vae", "controlnet", "t2i-adapter", "ip-adapter", "embedding",
    "text-encoder", "language-model", "vision-model", "audio-model", "unknown",
]  # fmt: skip
Need = str | list[str]  # a marker, or any one of several


class FactRule(Struct, forbid_unknown_fields=True):
    """The length of an `axis` of a tensor or, without one, how many numbers stand at the marker's last `N`."""

    of: Need
    axis: int | None = None
    per: str | None = None  # an earlier fact to divide by

    def read(self, index: NameIndex, earlier: Mapping[str, int]) -> int | None:
        value = self._measure(index)
        return (
            value
            if value is None or self.per is None
            else value // earlier[self.per]
            if earlier.get(self.per)
            else None
        )

    def _measure(self, index: NameIndex) -> int | None:
        if self.axis is None:
            return len({match.numbers[-1:] for marker in _each(self.of) for match in index.find(marker)}) or None
        match = met(self.of, index)
        return match.shape[self.axis] or None if match and -len(match.shape) <= self.axis < len(match.shape) else None


class Signature(Struct, forbid_unknown_fields=True):
    needs: list[Need]
    without: list[str] = []
    at_most: dict[Literal["tensors", "values"], int] = {}
    kind: Kind | None = None
    family: list[str] = []  # likeliest first
    title: str = ""
    facts: dict[str, int | FactRule] = {}
    variants: dict[str, list[Need]] = {}  # the first that fits replaces the title
    traits: dict[str, Need] = {}
    then: str | None = None  # a group of signatures that goes on to tell the family

    def evidence(self, index: NameIndex) -> list[MarkerMatch] | None:
        if len(index.names) > self.at_most.get("tensors", len(index.names)):
            return None
        if "values" in self.at_most and sum(map(math.prod, index.shapes.values())) > self.at_most["values"]:
            return None
        found = all_met(self.needs, index)
        return None if found is None or met(self.without, index) else found

    def markers(self) -> Iterator[str]:
        facts = [fact.of for fact in self.facts.values() if isinstance(fact, FactRule)]
        variants = [need for needs in self.variants.values() for need in needs]
        for need in (*self.needs, self.without, *facts, *variants, *self.traits.values()):
            yield from _each(need)


def _each(need: Need) -> list[str]:
    return [need] if isinstance(need, str) else need


def met(need: Need, index: NameIndex) -> MarkerMatch | None:
    return next((match for marker in _each(need) if (match := index.first(marker))), None)


def all_met(needs: list[Need], index: NameIndex) -> list[MarkerMatch] | None:
    found = []
    for need in needs:
        if (match := met(need, index)) is None:
            return None
        found.append(match)
    return found


def group(name: str) -> list[Signature]:
    """The user's signatures of a group, then our own."""
    users = [_load(path, path.stat().st_mtime_ns).get(name, []) for path in user_folders.user_files("signatures")]
    own = resources.FOLDER / "signatures" / f"{name}.toml"
    return [signature for listed in (*users, _load(own)[name] if own.is_file() else []) for signature in listed]


@lru_cache(maxsize=64)
def _load(path: Path, modified: int | None = None) -> dict[str, list[Signature]]:
    groups: dict[str, list[Signature]] = {}
    for name, entries in toml_files.read(path).items():
        for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
            try:
                signature = msgspec.convert(entry, Signature)
                for marker in signature.markers() if modified else ():  # our own are checked by the tests
                    markers.parse(marker)
            except ValueError as error:
                raise TensorloupeError(f"{path}: entry {number} of [[{name}]] is wrong: {error}. Mend it.") from error
            groups.setdefault(name, []).append(signature)
    return groups
