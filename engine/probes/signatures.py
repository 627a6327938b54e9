"""Signatures: ordered rules that name a model. The first one whose markers are all there wins."""

import math
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from tensorloupe import resources
from tensorloupe.engine.probes import markers
from tensorloupe.engine.probes.markers import MarkerMatch, NameIndex
from tensorloupe.engine.support import own_tables, user_folders
from tensorloupe.engine.support.errors import TensorloupeError

Kind = Literal[
    "main", "adapter", "vae", "controlnet", "t2i-adapter", "ip-adapter", "embedding",
    "text-encoder", "language-model", "vision-model", "audio-model", "upscaler", "optimiser", "unknown",
]  # fmt: skip
Need = str | list[str]  # This is a marker, or a list of which any one will do.
_LONGEST_CHAIN = 9  # A user's signatures could lead to each other in a circle.


class FactRule(Struct, forbid_unknown_fields=True):
    """How to read a number, such as a model's width or depth, from its names and shapes.

    Attributes:
        of: The marker of the tensors to look at.
        axis: The axis whose length to take. Without one, the distinct numbers at the marker's last `N` are counted.
        per: An earlier fact to divide by.
    """

    of: Need
    axis: int | None = None
    per: str | None = None

    def read(self, index: NameIndex, earlier: Mapping[str, int]) -> int | None:
        """Return the number, or None if the model does not show it."""
        value = self._measure(index)
        if value is None or self.per is None:
            return value
        divisor = earlier.get(self.per)
        return value // divisor if divisor else None

    def _measure(self, index: NameIndex) -> int | None:
        if self.axis is None:
            return len({last for marker in _alternatives(self.of) for last in index.last_numbers(marker)}) or None
        match = met(self.of, index)
        if match is None or not -len(match.shape) <= self.axis < len(match.shape):
            return None
        return match.shape[self.axis] or None


class Signature(Struct, forbid_unknown_fields=True):
    """One entry of a signature file. docs/identity.md describes the fields."""

    needs: list[Need]
    without: list[str] = []
    at_most: dict[Literal["tensors", "values"], int] = {}
    kind: Kind | None = None
    family: list[str] = []  # The likeliest comes first.
    title: str = ""
    facts: dict[str, int | FactRule] = {}
    variants: dict[str, list[Need]] = {}  # The first that fits replaces the title.
    traits: dict[str, Need] = {}
    refines: list[str] = []  # It applies only where the likeliest of the catalogue's fits is one of these.
    then: str | None = None  # This group of signatures goes on to tell the family.
    is_the_users: bool = False  # Loading sets this.

    def evidence(self, index: NameIndex) -> list[MarkerMatch] | None:
        """Return a tensor for each need, or None if the signature does not fit."""
        if len(index.names) > self.at_most.get("tensors", len(index.names)):
            return None
        if "values" in self.at_most and sum(map(math.prod, index.shapes.values())) > self.at_most["values"]:
            return None
        matches = all_met(self.needs, index)
        return None if matches is None or met(self.without, index) else matches

    def title_for(self, index: NameIndex, facts: Mapping[str, int]) -> str:
        """Return the first variant that fits, or else the title, with the facts filled in."""
        variants = (name for name, needs in self.variants.items() if all_met(needs, index) is not None)
        title = next(variants, self.title)
        for name, value in facts.items():
            title = title.replace(f"{{{name}}}", str(value))
        return title

    def markers(self) -> Iterator[str]:
        """Yield every marker in the signature."""
        facts = [fact.of for fact in self.facts.values() if isinstance(fact, FactRule)]
        variants = [need for needs in self.variants.values() for need in needs]
        for need in (*self.needs, self.without, *facts, *variants, *self.traits.values()):
            yield from _alternatives(need)


# The signatures that fit, from the most general on, each with the tensors that show it.
Chain = list[tuple[Signature, list[MarkerMatch]]]


def chain_of(first_group: str, index: NameIndex, architecture: str | None = None) -> Chain:
    """Return the first signature of a group that fits, then the first of the group that it leads to, and so on."""
    chain: Chain = []
    name: str | None = first_group
    while name and len(chain) < _LONGEST_CHAIN:
        candidates, name = group(name), None
        for signature in candidates:
            applies = not signature.refines or architecture in signature.refines
            if applies and (matches := signature.evidence(index)) is not None:
                chain.append((signature, matches))
                name = signature.then
                break
    return chain


def _alternatives(need: Need) -> list[str]:
    return [need] if isinstance(need, str) else need


def met(need: Need, index: NameIndex) -> MarkerMatch | None:
    """Return a tensor that meets a need, if there is one."""
    return next((match for marker in _alternatives(need) if (match := index.first(marker))), None)


def all_met(needs: list[Need], index: NameIndex) -> list[MarkerMatch] | None:
    """Return a tensor for each need, or None if one of them is not met."""
    matches = []
    for need in needs:
        if (match := met(need, index)) is None:
            return None
        matches.append(match)
    return matches


def group(name: str) -> list[Signature]:
    """Return the signatures of a group in the order in which they are tried: the user's, then our own."""
    signatures = []
    for path in user_folders.user_files("signatures"):
        signatures += _users(path, path.stat().st_mtime_ns).get(name, [])
    return signatures + _built_in(name)


@cache
def _built_in(name: str) -> list[Signature]:
    """Return our own signatures of a group. Their markers are checked by the tests, and not here."""
    file = f"signatures/{name}.toml"
    if not (resources.FOLDER / file).is_file():
        return []
    return msgspec.convert(own_tables.read(file)[name], list[Signature])


@lru_cache(maxsize=64)
def _users(path: Path, _modified: int) -> dict[str, list[Signature]]:
    """Return the signatures in one of the user's files, by group. The time is given so that an edit is noticed."""
    from tensorloupe.engine.support import toml_files

    groups: dict[str, list[Signature]] = {}
    for name, value in toml_files.read(path).items():
        entries = value if isinstance(value, list) else [value]
        for number, entry in enumerate(entries, 1):
            try:
                signature = msgspec.convert(entry, Signature)
                for marker in signature.markers():
                    markers.parse(marker)
            except ValueError as error:
                cause = f"entry {number} of [[{name}]] is wrong: {error}."
                raise TensorloupeError(cause, "Mend it.", where=path) from error
            signature.is_the_users = True
            groups.setdefault(name, []).append(signature)
    return groups
