"""Joining the safetensors files that `torch.distributed.checkpoint` writes for each rank.

Their headers place each piece, but give neither the whole shapes nor the number of ranks. The loss of the last ranks
therefore leaves no gap, and shows only against a config.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Fact
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits, tiling
from tensorloupe.engine.readers.common.tiling import Tile
from tensorloupe.engine.readers.ranks import reporting
from tensorloupe.engine.readers.ranks.files import read_each
from tensorloupe.engine.readers.ranks.finding import SAFETENSORS_PIECE
from tensorloupe.engine.readers.registry import read_file
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import some

_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd")
_ADD_CONFIG = "Put the model's config.json in the folder to have that checked."


def _read_file(blob: Blob) -> tuple[Checkpoint, dict[str, Tile]]:
    checkpoint = read_file(blob)
    with damage.parsing(blob, "the list of its pieces"):
        corners = tiling.corners_of(checkpoint.metadata)
        tiles = {name: Tile(corners[name], tensor) for name, tensor in checkpoint.tensors.items()}
        if any(len(tile.corner) != len(tile.tensor.shape) for tile in tiles.values()):
            raise ValueError("a piece has other axes than its place")
    return checkpoint, tiles


def _numbers(path: Location) -> tuple[int, ...]:
    """Return a file's rank, its part, and the number of parts that each rank writes."""
    shard, part, parts = map(int, SAFETENSORS_PIECE.findall(path.name)[0])
    return shard - 1, part, parts


def read(paths: Sequence[Location], config: Mapping[str, Any]) -> Checkpoint:
    """Return the checkpoint of the ranks' files, with a problem if a rank is missing or if that cannot be told."""
    files, failures = read_each(paths, _read_file)
    folder, (last_rank, _, parts) = paths[0].parent, _numbers(paths[-1])
    limits.check(paths[-1].open_blob(), "run", (last_rank + 1) * parts, limits.RANKS, "files")
    tiles: dict[str, dict[tiling.Corner, Tile]] = defaultdict(dict)
    names_by_part: dict[int, list[str]] = defaultdict(list)
    for path, (_, own) in files.items():
        names_by_part[_numbers(path)[1]] += own
        for name, tile in own.items():
            if tile.tensor.count or not tiles[name]:
                tiles[name][tile.corner] = tile
    pieces = {
        name: [tile for tile in own.values() if tile.tensor.count] or [*own.values()] for name, own in tiles.items()
    }

    present = {_numbers(path)[:2] for path in paths}
    absent = [
        (rank, part) for rank in range(last_rank + 1) for part in range(1, parts + 1) if (rank, part) not in present
    ]
    gaps = [*failures, *([_absent(absent, parts, folder)] if absent else [])]
    misfit = Missing(
        "the ranks' pieces leave a gap or overlap, so a rank may be missing.", reporting.COLLECT, str(folder)
    )
    tensors = {name: _joined(name, own, gaps[0] if gaps else misfit) for name, own in jobs.paced(pieces.items())}

    problems = [problem for file, _ in files.values() for problem in file.problems]
    reported = {name for problem in problems for name in problem.tensors}
    problems += reporting.lost_values(tensor for name, tensor in tensors.items() if name not in reported)
    # A rank writes no file for a part of which it holds only copies, so that alone is no loss.
    most = max(map(len, pieces.values()), default=0)
    is_thin = any(max((len(pieces[name]) for name in names_by_part[part]), default=0) < most for _, part in absent)
    if failures or is_thin or any(tensor.source in gaps for tensor in tensors.values()):
        problems += [Problem.from_error(gap.as_error(), "lost", tensors) for gap in gaps]
    elif gaps:
        problems.append(Problem(f"{gaps[0].cause} A rank that held only copies writes no file.", "", str(folder)))
    evidence, end_problems = _check_last_rank(tensors, pieces, config, last_rank + 1, parts, folder)

    alone = tuple(file for file, _ in files.values())
    metadata = {key: value for key, value in alone[0].metadata.items() if not key.startswith("DCP_")}
    problems += end_problems
    joined = structs.replace(alone[0], tensors=tensors, metadata=metadata, joined_from=alone, problems=tuple(problems))
    return reporting.described(joined, "torch.distributed.checkpoint", last_rank + 1, [evidence])


def _absent(places: list[tuple[int, int]], parts: int, folder: Location) -> Missing:
    names = {rank: f"shard-{rank + 1:05}-model-{part:05}-of-{parts:05}.safetensors" for rank, part in places}
    return reporting.absent_ranks(names, folder)


def _joined(name: str, tiles: list[Tile], gap: Missing) -> Tensor:
    ends = ([start + length for start, length in zip(tile.corner, tile.tensor.shape, strict=True)] for tile in tiles)
    shape = tuple(map(max, zip(*ends, strict=False)))
    if not limits.has_plausible_size(shape) or min(shape, default=0) < 0:
        return Tensor(name, tiles[0].tensor.dtype, tiles[0].tensor.shape, gap)
    return (tiling.assemble(tiles, shape) or Tensor(name, tiles[0].tensor.dtype, shape, gap)).named(name)


def _check_last_rank(
    tensors: Mapping[str, Tensor],
    pieces: Mapping[str, list[Tile]],
    config: Mapping[str, Any],
    ranks: int,
    parts: int,
    folder: Location,
) -> tuple[Fact, list[Problem]]:
    """Return what shows whether ranks after the last file's are missing, and the problem unless none is."""
    label = "Last rank"
    sizes = list(_stated_sizes(tensors, config))
    next_rank = _absent([(ranks, 1)], parts, folder)
    if short := [f"{key} is {size:,}, but {name} has {found:,}" for key, size, name, found in sizes if found < size]:
        cause = f"{next_rank.cause} The config's {short[0]}. Later ranks may be missing too."
        problem = Problem(cause, next_rank.remedy, next_rank.where, "lost", tuple(tensors))
        return Fact(label, "Missing, going by the config", is_fault=True), [problem]
    if agreeing := [key for key, _, name, _ in sizes if len(pieces[name]) > 1 or ranks == 1]:
        return Fact(label, f"Present: the shapes agree with the config's {some(agreeing)}"), []
    if any(len(own) == ranks and _ends_short(own) for own in pieces.values()):
        return Fact(label, "Present: its pieces are the short ones at the end"), []
    unchecked = Fact(label, "Not checked: the files do not say how many ranks there were", is_fault=True)
    if ranks == 1:
        cause = f"it holds only the first rank's pieces, unless one process saved it. If not, {next_rank.cause}"
        return unchecked, [Problem(cause, f"{reporting.COLLECT} {_ADD_CONFIG}", str(folder), "lost", tuple(tensors))]
    cause = f"these files do not say how many ranks there were, so whether {ranks} are all could not be checked."
    remedy = "Compare the shapes with the model's." if config else _ADD_CONFIG
    return unchecked, [Problem(cause, remedy, str(folder), tensors=tuple(tensors))]


def _ends_short(tiles: list[Tile]) -> bool:
    """Return whether pieces along one axis end with a shorter one, as they do where the axis ends."""
    cut_axes = {axis for tile in tiles for axis, start in enumerate(tile.corner) if start}
    *earlier, last = (tile.tensor.count for tile in sorted(tiles, key=lambda tile: tile.corner))
    return len(cut_axes) == 1 and len(set(earlier)) == 1 and last < earlier[0]


def _stated_sizes(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> Iterator[tuple[str, int, str, int]]:
    """Yield each size that a config states, as its key, its value, the tensor that must reach it, and what that has."""
    text_config = config.get("text_config")
    sizes = {**config, **text_config} if isinstance(text_config, dict) else config
    matrices = {name: tensor.shape for name, tensor in tensors.items() if len(tensor.shape) == 2 and "lora" not in name}
    lengths_by_key = {
        "vocab_size": {name: shape[0] for name, shape in matrices.items() if _has(name, "embed", "wte", "shared")},
        "intermediate_size": {
            name: max(shape) for name, shape in matrices.items() if _has(name, "mlp", "feed_forward", "intermediate")
        },
    }
    norms = {
        name: tensor.count for name, tensor in tensors.items() if len(tensor.shape) == 1 and _has(name, "norm", "ln_")
    }
    lengths_by_key |= dict.fromkeys(_WIDTH_KEYS, norms)
    if any("expert" in key for key in sizes):  # Their configs may keep a dense model's width that no layer has.
        del lengths_by_key["intermediate_size"]
    for key, lengths in lengths_by_key.items():
        if type(sizes.get(key)) is int and lengths:
            name = max(lengths, key=lengths.__getitem__)
            # A larger length proves nothing, since it may belong to another part of the model or be padded.
            if lengths[name] <= sizes[key]:
                yield key, sizes[key], name, lengths[name]


def _has(name: str, *words: str) -> bool:
    return any(word in name.lower() for word in words)
