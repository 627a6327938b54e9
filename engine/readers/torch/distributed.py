"""A `torch.distributed.checkpoint` folder: a pickled table of chunks, each a `torch.save` zip inside a larger file."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from itertools import accumulate
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common import damage, limits, numpy_types
from tensorloupe.engine.readers.common.damage import GATHER
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import result_of
from tensorloupe.engine.readers.pickles.nodes import checked_shape, fields, pairs
from tensorloupe.engine.readers.safetensors.format import Safetensors
from tensorloupe.engine.readers.torch import zip_format
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import some

Shape = tuple[int, ...]
VALUES_READ = 500


class Piece(Struct, frozen=True):
    file: Blob
    start: int
    end: int

    def archive(self) -> Archive:
        return Archive(ZipArchive(self.file, (self.file, self.start, self.end)))


class Chunk(Source, frozen=True, gc=False):
    """Its own zip, a few seeks away, is opened only once its values are wanted."""

    piece: Piece
    dtype: str
    shape: Shape

    def inputs(self) -> tuple[Source, ...]:
        return (self.piece.file,)

    def resolved_inputs(self) -> tuple[Source, ...]:
        return (_saved(self).source,)

    def read_into(self, out: memoryview, offset: int) -> None:
        tensor = _saved(self)
        tensor.source.read_into(out, tensor.offset + offset)


@lru_cache(maxsize=1024)
def _saved(chunk: Chunk) -> Tensor:
    tensor = zip_format.read(chunk.piece.archive()).tensors.get("")
    if tensor is None or (tensor.dtype, tensor.shape) != (chunk.dtype, chunk.shape):
        raise TensorloupeError(f"{chunk.piece.file.path}: a chunk is not what .metadata says. {DOWNLOAD_AGAIN}")
    return tensor


class Table:
    def __init__(self, folder: Location) -> None:
        self.files = [path.open_blob() for path in folders.files_in(folder) if path.name.endswith(".metadata")]
        self.entries: dict[str, list[Any]] = {}  # one for each rank that wrote a table
        self.paths: dict[str, Any] = {}
        self.pieces: dict[tuple[str, Shape], Piece | Missing] = {}
        self.data_files: dict[Location, None] = {}
        self.is_safetensors = cache(lambda file: Safetensors().matches_start(file.head(HEAD)))
        open_data = cache(lambda name: self._open(folder, name))
        for file in self.files:
            with damage.parsing(file, "the table of chunks"):
                table = fields(result_of(file, machine.run(file, 0, file.size)).state)
                for name, entry in fields(table["state_dict_metadata"]).items():
                    self.entries.setdefault(name, []).append(fields(entry.state))
                self.paths |= fields(table.get("planner_data"))
                for index, place in jobs.paced(pairs(table["storage_data"])):
                    index, place = fields(index.state), fields(place.state)
                    key = "" + index["fqn"], checked_shape(index.get("offset") or ())
                    self.pieces[key] = _piece(open_data("" + place["relative_path"]), place)

    def _open(self, folder: Location, name: str) -> Blob | Missing:
        try:
            self.data_files[path := inside(folder, name)] = None
            return path.open_blob()
        except TensorloupeError as error:
            return Missing.from_error(error)


def _piece(file: Blob | Missing, place: dict[str, Any]) -> Piece | Missing:
    if isinstance(file, Missing):
        return file
    start, length = checked_shape((place["offset"], place["length"]))
    if place.get("transform_descriptors") or file.path.suffix == ".safetensors":
        return Missing("its chunks are compressed or not saved by torch.", "Save it with the defaults.", str(file.path))
    if start + length > file.size:
        return Missing("the file is cut short.", DOWNLOAD_AGAIN, str(file.path))
    return Piece(file, start, start + length)


def pieces_in(file: Blob) -> list[Piece]:
    pieces = Table(file.path.parent).pieces.values()
    return list(dict.fromkeys(piece for piece in pieces if isinstance(piece, Piece) and piece.file.path == file.path))


def read_folder(folder: Location) -> Checkpoint:
    table = Table(folder)
    tensors = []
    values: dict[str, Any] = {}
    for name, entries in jobs.paced(table.entries.items()):
        with damage.parsing(table.files[0], f"the entry of {name}"):
            if "size" in entries[0]:
                tensors.append(structs.replace(_tensor(name, entries, table), name=name, path=_path(name, table)))
            elif isinstance(piece := table.pieces.get((name, ())), Piece) and len(values) < VALUES_READ:
                with suppress(TensorloupeError):
                    saved = zip_format.read(piece.archive()).values
                    values |= {".".join(filter(None, (name, key))): value for key, value in saved.items()}
    lost: dict[str, list[str]] = {}
    for tensor in tensors:
        if reason := tensor.missing:
            lost.setdefault(reason, []).append(tensor.name)
    return Checkpoint(
        path=folder,
        format="torch-distributed",
        tensors=by_name(tensors),
        files=(*(file.path for file in table.files), *table.data_files),
        values=values,
        problems=tuple(
            Problem(f"{reason} It hits {some(names)}.", kind="lost", tensors=(*names,))
            for reason, names in lost.items()
        ),
    )


def _path(name: str, table: Table) -> tuple[str | int, ...]:
    keys = table.paths.get(name)
    plain = type(keys) is tuple and len(keys) <= limits.NESTING and all(type(key) in (str, int) for key in keys)
    return keys[:-1] if keys and plain and ".".join(map(str, keys)) == name else ()


def _tensor(name: str, entries: list[dict[str, Any]], table: Table) -> Tensor:
    properties = entries[0]["properties"].state
    dtype = (properties[0] if type(properties) is tuple else fields(properties)["dtype"]).attribute
    shape = checked_shape(entries[0]["size"])
    if dtype not in DTYPES or DTYPES[dtype].bits < 8:
        missing = Missing(f"chunks of {dtype} are not supported.", damage.UPGRADE, str(table.files[0].path))
        return Tensor("", dtype if dtype in DTYPES else "unknown", shape, missing)
    if not numpy_types.array_bytes(dtype, shape):
        return Tensor("", dtype, shape, Memory(b""))
    chunks = {}
    for chunk in jobs.paced(fields(chunk.state) for entry in entries for chunk in entry["chunks"]):
        corner, extent = checked_shape(chunk["offsets"]), checked_shape(chunk["sizes"])
        if 0 not in extent:
            piece = table.pieces.get((name, corner)) or Missing(
                "a chunk is not stored.", DOWNLOAD_AGAIN, str(table.files[0].path)
            )
            if isinstance(piece, Piece) and table.is_safetensors(piece.file):
                cause = "each rank's pieces are saved as safetensors, which Tensorloupe does not join."
                piece = Missing(cause, GATHER, str(piece.file.path.parent))
            chunks[corner] = Tensor(
                "", dtype, extent, piece if isinstance(piece, Missing) else Chunk(piece, dtype, extent)
            )
    try:
        whole = _assembled(list(chunks.items()), (0,) * len(shape))
    except (ValueError, IndexError):
        whole = None
    if whole is None or whole.shape != shape:
        return Tensor(
            "", dtype, shape, Missing("chunks do not add up to their tensor.", DOWNLOAD_AGAIN, str(table.files[0].path))
        )
    return whole


def _assembled(chunks: list[tuple[Shape, Tensor]], corner: Shape) -> Tensor:
    """Cut along an axis where no chunk is in the way, assemble each side, and join them."""
    if len(chunks) == 1 and chunks[0][0] == corner:
        return chunks[0][1]
    for axis in range(len(corner)):
        parts = []
        at = corner[axis]
        slabs = list(_slabs(chunks, axis))
        for slab in slabs if len(slabs) > 1 else ():
            parts.append(_assembled(slab, (*corner[:axis], at, *corner[axis + 1 :])))
            at += parts[-1].shape[axis]
        if parts:
            return ops.concat(parts, axis)
    raise ValueError("they overlap or leave a gap")


def _slabs(chunks: list[tuple[Shape, Tensor]], axis: int) -> Iterator[list[tuple[Shape, Tensor]]]:
    ordered = sorted(chunks, key=lambda chunk: chunk[0][axis])
    reached = accumulate((corner[axis] + tensor.shape[axis] for corner, tensor in ordered), max)
    first = 0
    for number, end in enumerate(reached, 1):
        if end <= (ordered[number][0][axis] if number < len(ordered) else math.inf):
            yield ordered[first:number]
            first = number
