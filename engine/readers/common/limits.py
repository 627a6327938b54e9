"""Sizes past which a file is refused, each well above any real model. docs/formats.md lists them."""

import math
from collections.abc import Iterable
from typing import Any

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support.errors import TensorloupeError

HEADER_BYTES = 100_000_000
CONFIG_BYTES = 10_000_000
INDEX_BYTES = 50_000_000
TENSORS = 1_000_000
RECORDS = 100_000  # These are objects that were saved one after another to one file.
TOKENS = 4_000_000
RANKS = 100_000  # This is of the processes of a training run.
RANK = 32
ELEMENTS = 1 << 48
NESTING = 100
ARCHIVE_LAYERS = 4  # A compressed tar counts as two.
EXPANSION = 1040  # Deflate cannot compress by a larger factor.
PICKLE_OPCODES = 12_000_000
PICKLE_BYTES = 250_000_000  # Long strings and arrays do not count.
PICKLE_VISITS = 3_000_000  # A container counts once for each path that leads to it.
METADATA_ITEMS = 2_000_000  # In a long GGUF array, a string counts an eighth and a number not at all.
GRAPH_BYTES = 200_000_000
GRAPH_FIELDS = 5_000_000
FLATBUFFER_BYTES = 60_000_000
REPEATED_VALUES = 1 << 31  # A constant of TensorFlow's can stand for any number of copies of its last value.
NAME_LENGTH = 4096
HDF5_SECONDS = 10  # This is of HDF5's parser without progress.
HDF5_MEMORY = 4 << 30
HDF5_SLAB = 1 << 28  # These are the bytes of the chunks that share their first rows.
FLATBUFFER_EXPANSION = 100  # Its tables may be read this many times over.
VALUES_SHOWN = 10_000


def exceeded(what: str, limit: int, unit: str) -> str:
    """Return the clause that says that something, such as a header, has more than `limit` of a unit."""
    return f"the {what} has more than {limit:,} {unit}, which no real model needs"


def check(file: Blob, what: str, amount: int, limit: int, unit: str) -> None:
    """Raise a `TensorloupeError` if `amount` is past `limit`. `what` and `unit` word it, as in `exceeded`."""
    if amount > limit:
        raise TensorloupeError(
            f"{exceeded(what, limit, unit)}.", "Do not load it unless you trust its author.", where=file.path
        )


def has_plausible_size(shape: tuple[int, ...]) -> bool:
    """Return whether a shape is within the limit on elements. An empty axis does not excuse the others."""
    return math.prod(filter(None, shape)) <= ELEMENTS


def check_elements(shape: tuple[int, ...]) -> None:
    """Raise a `ValueError`, which costs only that tensor, if a shape is past the limit on elements."""
    if not has_plausible_size(shape):
        raise ValueError(exceeded("shape", ELEMENTS, "elements"))


def checked_shape(lengths: Iterable[object]) -> tuple[int, ...]:
    """Return the shape that a file states. Raises `ValueError` if it is not one, or is past the limits."""
    shape = checked_lengths(lengths)
    check_elements(shape)
    return shape


def checked_lengths(lengths: Iterable[Any]) -> tuple[int, ...]:
    """Return a few sizes, strides or offsets. Raises `ValueError` if one is not such a number, or they are too many."""
    checked = tuple(lengths)
    for length in checked:
        if type(length) is not int or length < 0:
            raise ValueError("its shape is not a list of sizes")
    if len(checked) > RANK:
        raise ValueError(exceeded("shape", RANK, "axes"))
    return checked
