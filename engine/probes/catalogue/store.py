"""The catalogue's file. Each architecture and each part of an index is compressed alone, and unpacked on demand.

A set of an architecture's patterns is a mask: a number with a bit for each of them.
"""

import itertools
import mmap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from tensorloupe import resources

T = TypeVar("T")

PATH = resources.FOLDER / "architectures.catalogue"
MOST_AXES = 8
_BUCKETS = 128

# A library holds a model's tensors under the `memory` names, and may write them under others.
Spelling = Literal["memory", "saved", "published", "gguf"]


class Option(Struct, frozen=True, array_like=True):
    """A change of settings that adds or removes tensors. `change` is JSON, such as `{"attention_bias": true}`."""

    change: str
    adds: int
    removes: int


class Layout(Struct, frozen=True, array_like=True):
    """One set of names that an architecture can have.

    Attributes:
        classes: The classes that have it or, in timm and torchvision, the models' names.
        required: The patterns that it has with default settings, without those that a file may lack.
        optional: Buffers and tied tensors.
        head: The patterns of its task's head, which may be missing or replaced.
        fixed: The required patterns outside the head that no option removes.
        relations: The JSON of `related_axes`, which only the few layouts that have a model's names need.
        sizes: The names of the models, by the number of values in their `fixed` patterns.
    """

    classes: tuple[str, ...]
    spelling: Spelling
    required: int
    optional: int
    head: int
    fixed: int
    options: tuple[Option, ...]
    relations: Raw
    sizes: dict[int, tuple[str, ...]]

    def related_axes(self) -> list[list[int]]:
        """Return the sets of axes that have the same length at any size. An axis is `pattern * MOST_AXES + axis`."""
        return msgspec.json.decode(self.relations, type=list[list[int]])


class Architecture(Struct, frozen=True, array_like=True):
    """A `model_type` of transformers, a module of timm or torchvision, or a class of diffusers.

    Attributes:
        name: The library and the name in it, such as `transformers/llama`.
        prefix: What its classes with a head put before the names of the one without, such as `bert.`.
        gguf: What a GGUF header calls it.
        ranks: For each pattern, a mask of the numbers of axes that its tensors can have.
        ignored: Regular expressions for the further names that its library passes over as it loads a file.
    """

    name: str
    title: str
    kind: str
    prefix: str
    gguf: str
    patterns: tuple[str, ...]
    ranks: tuple[int, ...]
    ignored: tuple[str, ...]
    layouts: tuple[Layout, ...]

    def mask_of(self, patterns: set[str]) -> int:
        """Return the mask of those of some patterns that it has."""
        places = itertools.compress(itertools.count(), map(patterns.__contains__, self.patterns))
        return sum([1 << place for place in places])

    def patterns_in(self, mask: int) -> list[str]:
        return [self.patterns[bit] for bit in bits(mask)]


class Index(Struct, frozen=True, array_like=True, eq=False):
    """The architectures that are listed for each of many patterns. It is in buckets, and a model needs only a few."""

    buckets: list[memoryview]

    @classmethod
    def of(cls, entries: Mapping[str, Sequence[int]]) -> "Index":
        """Pack the numbers of the architectures for each pattern."""
        buckets: list[dict[str, Sequence[int]]] = [{} for _ in range(_BUCKETS)]
        for pattern, numbers in entries.items():
            buckets[_bucket_of(pattern)][pattern] = numbers
        return cls(list(map(compress, buckets)))

    def get(self, pattern: str) -> tuple[int, ...]:
        """Return the numbers of a pattern's architectures, which are none if it is not listed."""
        return _bucket(self, _bucket_of(pattern)).get(pattern, ())


def _bucket_of(pattern: str) -> int:
    """Return the number of a pattern's bucket. Its last two words decide, so that any prefix gives the same one."""
    ending = ".".join(pattern.rsplit(".", 2)[-2:])
    return zlib.crc32(ending.encode(errors="replace")) % _BUCKETS


@cache
def _bucket(index: Index, number: int) -> dict[str, tuple[int, ...]]:
    return _expand(index.buckets[number], dict[str, tuple[int, ...]])


class Catalogue(Struct, frozen=True):
    """The file's content. The indexes refer to an architecture by its place in `names`.

    Attributes:
        versions: The versions of the libraries that it was built from.
        gguf: The architecture that each name in a GGUF header stands for.
        anchors: For the rarest pattern of each layout, the architectures to try.
        hints: The same for further rare patterns, to find what a model resembles.
        modules: For each module with a matrix, as a pattern without `.weight`, the architectures that have it.
    """

    versions: dict[str, str]
    names: list[str]
    architectures: list[memoryview]
    gguf: dict[str, str]
    anchors: Index
    hints: Index
    modules: Index


def bits(mask: int) -> Iterator[int]:
    """Yield the places of a mask's set bits, lowest first."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def compress(value: object) -> memoryview:
    return memoryview(zlib.compress(msgspec.json.encode(value), 9))


def _expand(data: memoryview, value_type: type[T]) -> T:
    return msgspec.json.decode(zlib.decompress(data), type=value_type)


@cache
def catalogue() -> Catalogue:
    with PATH.open("rb") as file:
        return msgspec.msgpack.decode(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), type=Catalogue)


@cache
def architecture(number: int) -> Architecture:
    return _expand(catalogue().architectures[number], Architecture)


def named(name: str) -> Architecture | None:
    """Return the architecture with a name such as `transformers/llama`, if the catalogue has it."""
    names = catalogue().names
    return architecture(names.index(name)) if name in names else None
