"""Meta's `consolidated.NN.pth` files. Each has every name, and a slice of most tensors."""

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
    parts, faults = [], []
    for path in paths:
        try:
            if not path.is_present():
                raise TensorloupeError(f"{path}: this shard is missing. {_REMEDY}")
            parts.append(read_file(path.open_blob()))
        except TensorloupeError as error:
            faults.append(error)
    if not parts:
        raise faults[0]
    problems = [problem for part in parts for problem in part.problems]
    tensors = dict(parts[0].tensors) if len(parts) == 1 else _joined(parts, problems)
    messages = [str(fault) for fault in faults]
    if not faults and _is_partial(tensors, paths[0]):
        messages.append(f"{paths[-1]}: the tensors are only slices, so a later shard is missing. {_REMEDY}")
    problems += [Problem(message, kind="lost", tensors=tuple(tensors)) for message in messages]
    return structs.replace(parts[0], tensors=tensors, files=tuple(paths), problems=tuple(problems))


def _width(tensors: dict[str, Tensor]) -> int | None:
    norm = tensors.get("layers.0.attention_norm.weight")
    return norm.count if norm else None


def _joined(parts: list[Checkpoint], problems: list[Problem]) -> dict[str, Tensor]:
    spreads = toml_files.read(resources.FOLDER / "meta-shards.toml")
    spread_of = {layer: spread for spread, layers in spreads.items() for layer in layers}
    tensors = {name: tensor for part in reversed(parts) for name, tensor in part.tensors.items()}
    width, misfits = _width(tensors), []
    for name, first in jobs.paced(list(tensors.items())):
        slices = [part.tensors[name] for part in parts if name in part.tensors]
        spread = spread_of.get(name.rpartition(".")[0].rpartition(".")[2])
        if not spread or len(slices) < len(parts) or len({(part.dtype, part.shape) for part in slices}) > 1:
            misfits.append(name)
        elif spread == "rows" or (spread == "either" and first.shape[1:] == (width,)):
            tensors[name] = ops.concat(slices, 0) if first.shape else first
        elif spread != "whole" and len(first.shape) > 1:  # the bias of a layer cut by columns is whole
            tensors[name] = ops.concat(slices, 1)
    if misfits:
        message = f"{parts[0].path}: {some(misfits)} cannot be joined across the shards. {_REMEDY}"
        problems.append(Problem(message, kind="ambiguous", tensors=tuple(misfits)))
    return tensors


def _is_partial(tensors: dict[str, Tensor], path: Location) -> bool:
    """The files do not say how many they are, but a whole query projection has a row for every head's every value."""
    query, rows = tensors.get("layers.0.attention.wq.weight"), _width(tensors)
    try:
        params = json_files.read_json(path.with_name("params.json").open_blob())
    except TensorloupeError:
        params = {}
    if type(params.get("head_dim")) is type(params.get("n_heads")) is int:
        rows = params["head_dim"] * params["n_heads"]
    return bool(query and rows and query.shape and query.shape[0] < rows)
