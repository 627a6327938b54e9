"""The part of a DTensor or a ShardedTensor that one rank's pickle holds, and its place in the whole tensor."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate, product
from typing import Any

from msgspec import structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import limits, tiling
from tensorloupe.engine.readers.common.damage import GATHER, Unsupported
from tensorloupe.engine.readers.common.tiling import RankPiece, Tile
from tensorloupe.engine.readers.pickles.nodes import checked_shape, fields
from tensorloupe.engine.support.arithmetic import ceil_div

CLASSES = ("DTensor", "ShardedTensor")
_MOST_RUNS = 4096  # One rank's piece of a tensor may consist of this many separate blocks.

Rebuild = Callable[[Any], Tensor]
Runs = list[range]  # These are the indexes on one axis of the whole tensor that a rank holds, in order.


def with_piece(whole: Tensor, class_name: str, state: Any, rebuild: Rebuild, where: str) -> Tensor:
    """Return a distributed tensor with what one file holds of it.

    Args:
        whole: Its dtype and its full shape.
        class_name: One of `CLASSES`.
        state: The node of its pickled state.
        rebuild: Turns a node into a tensor.
        where: The file, for messages.

    Returns:
        An ordinary tensor if one rank saved it alone, and otherwise one whose source is a `RankPiece`.
    """
    limits.check_elements(whole.shape)
    empty = RankPiece(f"it holds only one rank's piece of each {class_name}.", GATHER, where)
    piece = _of_dtensor(empty, whole, state, rebuild) if class_name == "DTensor" else _of_sharded(empty, state, rebuild)
    if piece.world_size > limits.RANKS:
        raise ValueError(limits.exceeded("run", limits.RANKS, "ranks"))
    tiles = tuple(tile for tile in piece.tiles if tile.tensor.count)
    if any(tile.tensor.dtype != whole.dtype for tile in tiles):
        raise ValueError("its piece has another dtype than it has")
    if not whole.count:
        return structs.replace(whole, source=Memory(b""))
    if piece.world_size == 1 and (alone := tiling.assemble(list(tiles), whole.shape)):
        return alone
    return structs.replace(whole, source=structs.replace(piece, tiles=tiles))


def _attributes(state: Any) -> dict[str, Any]:
    """Return an object's attributes from its state, which is a pair if its class has slots."""
    parts = state if type(state) is tuple else (state,)
    return {key: value for part in parts for key, value in fields(part).items()}


def _of_sharded(piece: RankPiece, state: Any, rebuild: Rebuild) -> RankPiece:
    local_shards, _metadata, process_group = state[:3]
    tiles = []
    for node in local_shards:
        shard = _attributes(node.state)
        corner = checked_shape(_attributes(shard["metadata"].state)["shard_offsets"])
        tiles.append(Tile(corner, rebuild(shard["tensor"])))
    group = _attributes(process_group.state)
    rank, world_size, spread = checked_shape(
        [group[key] for key in ("global_rank", "global_world_size", "local_world_size")]
    )
    return structs.replace(piece, tiles=tuple(tiles), rank=rank, world_size=world_size, spread=spread)


def _of_dtensor(piece: RankPiece, whole: Tensor, state: Any, rebuild: Rebuild) -> RankPiece:
    attributes = _attributes(state)
    spec = _attributes(attributes["_spec"].state)
    mesh = _attributes(spec["mesh"].state)
    mesh_shape = _mesh_shape(mesh, rebuild)
    spread = math.prod(mesh_shape)
    ranks = mesh.get("_flatten_rank_map") or mesh.get("_flatten_mesh_list") or ()
    (world_size,) = checked_shape([max(spread, max(ranks, default=0) + 1)])
    piece = structs.replace(piece, world_size=world_size, spread=spread)
    if mesh["_coordinate_on_dim"] is None:  # This rank is not on the tensor's mesh.
        return piece
    coordinate = checked_shape(mesh["_coordinate_on_dim"])
    rank = mesh.get("_rank")
    if rank is None and len(ranks) == spread:
        rank = ranks[sum(index * step for index, step in zip(coordinate, ops.row_major(mesh_shape), strict=True))]
    runs = _held_runs(whole.shape, spec, mesh_shape, coordinate)
    tiles = _tiles(rebuild(attributes["_local_tensor"]), runs)
    return structs.replace(piece, tiles=tuple(tiles), rank=rank if type(rank) is int else None)


def _mesh_shape(mesh: dict[str, Any], rebuild: Rebuild) -> tuple[int, ...]:
    """Return the lengths of a mesh's axes, which torch has kept in three ways."""
    if "_layout" not in mesh:
        return rebuild(mesh["mesh"]).shape
    layout = _attributes(mesh["_layout"].state)
    if "axes" in layout:
        lengths = [_attributes(axis.state)["shape"] for axis in layout["axes"]]
    else:
        lengths = list(layout["shape"]) if type(layout["shape"]) is tuple else [layout["shape"]]
    return checked_shape([length if type(length) is int else math.prod(checked_shape(length)) for length in lengths])


def _held_runs(
    shape: tuple[int, ...], spec: dict[str, Any], mesh_shape: tuple[int, ...], coordinate: tuple[int, ...]
) -> list[Runs]:
    """Return the indexes that a rank holds on each axis of a tensor. Each axis of the mesh cuts what the last left."""
    placements = spec["placements"]
    stated_order = [axis for entry in spec.get("shard_order") or () for axis in checked_shape(entry.arguments[1])]
    held = [[range(length)] for length in shape]
    for mesh_axis in dict.fromkeys([*stated_order, *range(len(placements))]):
        placement = placements[mesh_axis]
        kind, settings = placement.function.attribute, _attributes(placement.state)
        if kind == "Replicate" or mesh_shape[mesh_axis] == 1:
            continue
        if kind not in ("Shard", "_StridedShard"):
            raise Unsupported(f"its placement {kind}")
        # A strided shard takes its share of each of several groups, which a later axis of the mesh tells apart.
        (groups,) = checked_shape([settings.get("split_factor", settings.get("_split_factor", 1))])
        runs = held[settings["dim"]]
        if groups * len(runs) > _MOST_RUNS:
            raise ValueError(limits.exceeded("piece", _MOST_RUNS, "blocks"))
        positions = range(sum(map(len, runs)))
        shares = (
            _chunk(_chunk(positions, groups, k), mesh_shape[mesh_axis], coordinate[mesh_axis]) for k in range(groups)
        )
        held[settings["dim"]] = [run for share in shares for run in _at_positions(runs, share)]
    return held


def _chunk(indexes: range, count: int, number: int) -> range:
    """Return one of `count` chunks as `torch.chunk` cuts them, so that the last ones may be short or empty."""
    size = ceil_div(len(indexes), count)
    return indexes[number * size : (number + 1) * size]


def _at_positions(runs: Runs, positions: range) -> Iterator[range]:
    """Yield the parts of some runs that are at these positions when the runs are laid end to end."""
    for run, start in zip(runs, accumulate(map(len, runs), initial=0), strict=False):
        if part := run[max(0, positions.start - start) : max(0, positions.stop - start)]:
            yield part


def _tiles(local: Tensor, held: list[Runs]) -> Iterator[Tile]:
    """Yield the blocks of a rank's local tensor, each with its corner in the whole tensor."""
    shape = tuple(sum(map(len, runs)) for runs in held)
    if local.shape != shape and (local.count or math.prod(shape)):
        raise ValueError("its piece has another shape than its placement gives it")
    if math.prod(map(len, held)) > _MOST_RUNS:
        raise ValueError(limits.exceeded("piece", _MOST_RUNS, "blocks"))
    placed = [list(zip(runs, accumulate(map(len, runs), initial=0), strict=False)) for runs in held]
    for block in product(*placed):
        inside = [range(start, start + len(run)) for run, start in block]
        is_all = tuple(map(len, inside)) == local.shape
        yield Tile(tuple(run.start for run, _ in block), local if is_all else ops.box(local, inside))
