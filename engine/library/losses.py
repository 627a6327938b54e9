"""What would be lost if one of two models with the same tensor data went."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.library.belongings import Belongings, belongings_of, on_disk
from tensorloupe.engine.library.hashes import same_bytes
from tensorloupe.engine.library.side_facts import read_side_facts
from tensorloupe.engine.locate.companions import companions_of
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.places import housekeeping
from tensorloupe.engine.probes import card
from tensorloupe.engine.support.text import some


class Difference(NamedTuple):
    """How a copy differs from the model that stays."""

    has_same_bytes: bool  # Whether each of its files of weights is there byte for byte.
    losses: tuple[str, ...]  # In words. There are none only if every byte of every file is there.


def difference(copy: LocatedModel, going: Belongings, kept: LocatedModel) -> Difference:
    """Compare the files of a copy with those of the model that stays, byte for byte, and say what only the copy has."""
    kept_path = on_disk(kept.path)
    weights = dict(zip(going.weights, belongings_of(kept).weights, strict=False))
    is_paired = len(weights) == len(going.weights)
    stem = copy.path.stem
    others = {path: kept_path.with_name(kept_path.stem + path.name.removeprefix(stem)) for path in going.side_files}
    if copy.is_folder:
        [folder] = going.weights
        others = {path: kept_path / path.name_from(folder) for path in housekeeping.walk(folder)}
        files = {path.normalised() for path in open_model(copy).outer_files}
        weights = {path: others.pop(path) for path in list(others) if path in files}
    has_same_bytes = is_paired and bool(weights) and all(same_bytes(*pair) for pair in weights.items())
    losses: list[str] = []
    if not has_same_bytes or copy.path.parent != kept.path.parent:  # A config may lie beside only one of them.
        losses += _losses_inside(open_model(copy), open_model(kept))
    if not (has_same_bytes or losses):
        losses.append("this form of the file")
    if only_here := [path.name for path, counterpart in others.items() if not same_bytes(path, counterpart)]:
        kept_triggers = read_side_facts(kept.path, companions_of(kept.path)).triggers
        triggers = read_side_facts(copy.path, going.side_files).triggers
        if lost := [trigger for trigger in triggers if trigger not in kept_triggers]:
            losses.insert(0, f"triggers ({some(lost)})")
        losses.append(f"side files ({some(only_here)})")
    return Difference(has_same_bytes, tuple(losses))


def _losses_inside(copy: Checkpoint, kept: Checkpoint) -> Iterator[str]:
    trigger = card.trigger_phrase(copy.metadata)
    if trigger and trigger != card.trigger_phrase(kept.metadata):
        yield f"triggers ({trigger})"
    if copy.config and repr(copy.config) != repr(kept.config):
        yield "config"
    if names := [name for name in copy.tensors if name not in kept.tensors]:
        yield f"key names ({some(names)})"
    if keys := _only_in(copy.metadata, kept.metadata):
        yield f"metadata ({some(keys)})"
    if keys := _only_in(copy.values, kept.values):
        yield f"saved values ({some(keys)})"
    if copy.read_graph and not same_bytes(copy.outer_files[0], kept.outer_files[0]):
        yield "its graph"
    if copy.format != kept.format:
        yield f"the {copy.format} format"


def _only_in(first: Mapping[str, object], second: Mapping[str, object]) -> list[str]:
    return [key for key, value in first.items() if key not in second or repr(second[key]) != repr(value)]
