"""Joining the rectangular tiles of a tensor into the whole tensor, lazily."""

from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.core.tensor import Tensor

Corner = tuple[int, ...]

SHARDING_KEY = "DCP_SHARDING_INFO"  # This entry of a safetensors file's metadata places its pieces.


class Tile(Struct, frozen=True):
    """A block of a larger tensor, and the index of its first element there."""

    corner: Corner
    tensor: Tensor


class RankPiece(Missing, frozen=True, gc=False):
    """The source of a tensor of which a file holds only a part.

    Attributes:
        tiles: The blocks that this file holds.
        rank: The rank that saved the file, if the file says.
        world_size: The least number of ranks that the run had.
        spread: The number of ranks that hold a piece or a copy of this tensor.
    """

    tiles: tuple[Tile, ...] = ()
    rank: int | None = None
    world_size: int = 1
    spread: int = 1

    def leaves(self) -> Iterator[Source]:
        yield self
        for tile in self.tiles:
            yield from tile.tensor.source.leaves()


class _Place(Struct):
    saved_offsets: tuple[int, ...]


def corners_of(metadata: Mapping[str, Any]) -> dict[str, Corner]:
    """Return where each piece in a file lies in its whole tensor. A malformed list raises a fault."""
    places = msgspec.json.decode(metadata[SHARDING_KEY], type=dict[str, _Place])
    return {name: place.saved_offsets for name, place in places.items()}


def assemble(tiles: list[Tile], shape: tuple[int, ...]) -> Tensor | None:
    """Return the tensor that some tiles make up, or None if they do not fill `shape` exactly."""
    try:
        whole = _assemble_from((0,) * len(shape), tiles)
    except (ValueError, IndexError):
        return None
    return whole if whole.shape == shape else None


def _assemble_from(corner: Corner, tiles: list[Tile]) -> Tensor:
    """Cut along an axis where no tile is in the way, assemble each slab, and join the slabs."""
    if len(tiles) == 1 and tiles[0].corner == corner:
        return tiles[0].tensor
    for axis in range(len(corner)):
        slabs = _slabs(tiles, axis)
        if len(slabs) < 2:
            continue
        parts = []
        slab_corner = list(corner)
        for slab in slabs:
            part = _assemble_from(tuple(slab_corner), slab)
            parts.append(part)
            slab_corner[axis] += part.shape[axis]
        return ops.concat(parts, axis)
    raise ValueError("they overlap or leave a gap")


def _slabs(tiles: list[Tile], axis: int) -> list[list[Tile]]:
    """Return the tiles in groups, split at each place on an axis that no tile reaches across."""
    slabs: list[list[Tile]] = []
    reached = 0
    for tile in sorted(tiles, key=lambda tile: tile.corner[axis]):
        if tile.corner[axis] >= reached:
            slabs.append([])
        slabs[-1].append(tile)
        reached = max(reached, tile.corner[axis] + tile.tensor.shape[axis])
    return slabs
