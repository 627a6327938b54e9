"""Joining Meta's `consolidated.NN.pth` shards, each of which has every name and a slice of most tensors."""

from collections.abc import Sequence

from msgspec import structs

from tensorloupe import resources
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import json_files
from tensorloupe.engine.readers.registry import read_file
from tensorloupe.engine.support import jobs, toml_files
from tensorloupe.engine.support.errors import Problem, TensorloupeError
from tensorloupe.engine.support.text import some

_REMEDY = "Put every consolidated.NN.pth of one model in the folder."


def read_joined(paths: Sequence[Location]) -> Checkpoint:
    """Return the checkpoint of these shards, with each tensor joined from its slices.

    Every tensor has a slice in every shard, so a missing shard is a problem for all of them.
    """
    shards, errors = [], []
    for path in paths:
        try:
            if not path.is_present():
                raise TensorloupeError("this shard is missing.", _REMEDY, where=path)
            shards.append(read_file(path.open_blob()))
        except TensorloupeError as error:
            errors.append(error)
    if not shards:
        raise errors[0]
    problems = [problem for shard in shards for problem in shard.problems]
    tensors, misfits = _joined(shards)
    if misfits:
        cause = f"{some(misfits)} cannot be joined across the shards."
        problems.append(Problem(cause, _REMEDY, str(shards[0].path), "ambiguous", tuple(misfits)))
    problems += [Problem.from_error(error, "lost", tensors) for error in errors]
    if not errors and _is_partial(tensors, paths[0]):
        cause = "the tensors are only slices, so a later shard is missing."
        problems.append(Problem(cause, _REMEDY, str(paths[-1]), "lost", tuple(tensors)))
    return structs.replace(
        shards[0], tensors=tensors, files=tuple(paths), joined_from=tuple(shards), problems=tuple(problems)
    )


def _hidden_size(tensors: dict[str, Tensor]) -> int | None:
    norm = tensors.get("layers.0.attention_norm.weight")
    return norm.count if norm else None


def _joined(shards: list[Checkpoint]) -> tuple[dict[str, Tensor], list[str]]:
    """Return the joined tensors, and the names of those that cannot be joined. These keep their first slice."""
    tensors = {name: tensor for shard in reversed(shards) for name, tensor in shard.tensors.items()}
    if len(shards) == 1:
        return tensors, []
    layers_by_split = toml_files.read(resources.FOLDER / "meta-shards.toml")
    split_by_layer = {layer: split for split, layers in layers_by_split.items() for layer in layers}
    hidden_size = _hidden_size(tensors)
    misfits = []
    for name, first in jobs.paced(list(tensors.items())):
        slices = [shard.tensors[name] for shard in shards if name in shard.tensors]
        are_alike = len({(piece.dtype, piece.shape) for piece in slices}) == 1
        split = split_by_layer.get(_layer_name(name))
        if not split or len(slices) < len(shards) or not are_alike:
            misfits.append(name)
        elif split == "rows" or (split == "either" and first.shape[1:] == (hidden_size,)):
            tensors[name] = ops.concat(slices, 0) if first.shape else first
        elif split != "whole" and len(first.shape) > 1:  # The bias of a layer that is split by columns is whole.
            tensors[name] = ops.concat(slices, 1)
    return tensors, misfits


def _layer_name(tensor_name: str) -> str:
    """Return the last part but one of a name, such as `wq` for `layers.0.attention.wq.weight`."""
    parts = tensor_name.split(".")
    return parts[-2] if len(parts) > 1 else ""


def _is_partial(tensors: dict[str, Tensor], path: Location) -> bool:
    """Return whether the last shards are missing.

    The files do not say how many they are, but a whole query projection has `head_dim` rows for every head.
    """
    query = tensors.get("layers.0.attention.wq.weight")
    rows = _hidden_size(tensors)
    try:
        params = json_files.read_json(path.with_name("params.json").open_blob())
    except TensorloupeError:
        params = {}
    if type(params.get("head_dim")) is int and type(params.get("n_heads")) is int:
        rows = params["head_dim"] * params["n_heads"]
    return bool(query and rows and query.shape and query.shape[0] < rows)
