"""Reading the files of all ranks as one checkpoint."""

from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.ranks import pickles, safetensors_pieces, zero
from tensorloupe.engine.readers.ranks.finding import RankFiles


def read_ranks(ranks: RankFiles, config: Mapping[str, Any] | None) -> Checkpoint:
    """Return the checkpoint whose tensors are joined, lazily, from every rank's pieces.

    Args:
        ranks: The files that are present.
        config: The model's config, which shows a missing rank where the files cannot.
    """
    if ranks.kind == "zero":
        joined = zero.read(ranks.files)
    elif ranks.numbering:
        joined = pickles.read(ranks.files, ranks.numbering)
    else:
        joined = safetensors_pieces.read(ranks.files, config or {})
    return structs.replace(joined, files=ranks.files)
