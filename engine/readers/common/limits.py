"""Sizes past which a file is refused, each well above any real model. docs/formats.md lists them."""

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.support.errors import TensorloupeError

HEADER_BYTES = 100_000_000
CONFIG_BYTES = 10_000_000
INDEX_BYTES = 50_000_000
TENSORS = 1_000_000
RECORDS = 100_000  # objects that were saved one after another to one file
RANK = 32
ELEMENTS = 1 << 48
NESTING = 100
EXPANSION = 1040  # deflate cannot do better
PICKLE_OPCODES = 12_000_000
PICKLE_BYTES = 250_000_000  # long strings and arrays do not count
PICKLE_VISITS = 3_000_000  # a container counts once for each path that leads to it
METADATA_ITEMS = 2_000_000  # in GGUF, where a long array's strings count an eighth each and its numbers not at all
GRAPH_BYTES = 200_000_000
GRAPH_FIELDS = 5_000_000
FLATBUFFER_BYTES = 60_000_000
VALUES_SHOWN = 10_000


def exceeded(what: str, limit: int, unit: str) -> str:
    return f"the {what} has more than {limit:,} {unit}, which no real model needs"


def check(file: Blob, what: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise TensorloupeError(
            f"{file.path}: {exceeded(what, limit, unit)}. Do not load it unless you trust its author."
        )
