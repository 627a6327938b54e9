"""What a model's metadata claims about it. Where that contradicts the shapes, the shapes win."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.support import own_tables
from tensorloupe.engine.support.text import shorten


def _table() -> dict[str, Any]:
    return own_tables.read("claims.toml")


def conflicts(metadata: Mapping[str, Any], candidates: Collection[str], rank: int | None) -> Iterator[str]:
    """Yield a sentence for each claim in the metadata that contradicts the candidate families or the rank."""
    if metadata and candidates:
        yield from _family_conflicts(metadata, candidates)
    nominal = str(metadata.get("ss_network_dim", ""))[:9]
    if rank and nominal.isdecimal() and int(nominal) != rank:
        yield f"ss_network_dim says {nominal}, but the rank is {rank}."


def _family_conflicts(metadata: Mapping[str, Any], candidates: Collection[str]) -> Iterator[str]:
    for key in _table()["keys"]:
        value = shorten(str(metadata.get(key, "")), 100)
        claimed = next((family for text, family in _table()["families"].items() if text in value.lower()), None)
        if claimed and claimed not in candidates:
            yield f"{key} says {value}, but the shapes are those of {' or '.join(candidates)}."


def says_v_prediction(metadata: Mapping[str, Any]) -> bool:
    return metadata.get("modelspec.prediction_type") == "v" or metadata.get("ss_v_parameterization") == "True"


def stated_base(checkpoint: Checkpoint) -> str | None:
    """Return the name of the model that an adapter's config says it was trained on."""
    stated = (checkpoint.config or {}).get("base_model_name_or_path")
    return shorten(stated, 200) if isinstance(stated, str) and stated else None
