"""The reader of a `torch.distributed.checkpoint` folder.

A pickled table lists the chunks of each tensor. Each chunk is a `torch.save` archive inside a larger data file,
or else one tensor of the safetensors file with which that data file ends.
"""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory, Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import ContainerPath, Shape, Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.common import damage, limits, numpy_types, tiling
from tensorloupe.engine.readers.common.data_files import open_data
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.format import HEAD
from tensorloupe.engine.readers.formats.safetensors import Safetensors
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import join_names, result_of
from tensorloupe.engine.readers.pickles.nodes import checked_shape, checked_text, fields, pairs
from tensorloupe.engine.readers.ranks import reporting
from tensorloupe.engine.readers.safetensors import reading as safetensors
from tensorloupe.engine.readers.torch import zip_format
from tensorloupe.engine.readers.torch.archive import Archive
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, TensorloupeError

MOST_VALUES = 500  # Each value that is not a tensor costs the opening of an archive.


class Chunk(Struct, frozen=True):
    """The range of a data file that holds one archive, which has a tile of a tensor or some other value."""

    file: Blob
    start: int
    end: int

    def read(self) -> Checkpoint:
        return zip_format.read(Archive(ZipArchive(self.file, Span(self.file, self.start, self.end))))


class ChunkValues(Source, frozen=True, gc=False):
    """The bytes of the tensor in a chunk. Opening its archive costs seeks, so that waits until they are wanted."""

    chunk: Chunk
    dtype: str
    shape: Shape

    def inputs(self) -> tuple[Source, ...]:
        return (self.chunk.file,)

    def resolved_inputs(self) -> tuple[Source, ...]:
        return (_saved_tensor(self).source,)

    def read_into(self, out: memoryview, offset: int) -> None:
        tensor = _saved_tensor(self)
        tensor.source.read_into(out, tensor.offset + offset)


@lru_cache(maxsize=1024)
def _saved_tensor(values: ChunkValues) -> Tensor:
    """Return the tensor in a chunk's archive, which must have the dtype and shape that the table gives it."""
    tensor = values.chunk.read().tensors.get("")
    if tensor is None or (tensor.dtype, tensor.shape) != (values.dtype, values.shape):
        raise TensorloupeError("a chunk is not what .metadata says.", DOWNLOAD_AGAIN, where=values.chunk.file.path)
    return tensor


class _Tail(Blob, frozen=True, gc=False):
    """The last `size` bytes of a file."""

    whole: Blob

    def inputs(self) -> tuple[Source, ...]:
        return (self.whole,)

    def read_into(self, out: memoryview, offset: int) -> None:
        self.whole.read_into(out, self.whole.size - self.size + offset)


class _Table:
    """What the `.metadata` files of a folder say. There is one of them, or one for each rank."""

    def __init__(self, folder: Location) -> None:
        self.folder = folder
        self.files = [path.open_blob() for path in folders.files_in(folder) if path.name.endswith(".metadata")]
        self.entries: dict[str, list[dict[str, Any]]] = {}  # Each name has an entry from each table.
        self.keys: dict[str, Any] = {}  # These are the keys that led to each name in the nested state dict.
        self.chunks: dict[tuple[str, tiling.Corner], Chunk | Missing] = {}
        self.data_files: dict[Location, None] = {}
        self._safetensors: dict[Blob, Mapping[str, Tensor] | Missing | None] = {}
        self._data_file = cache(self._open_data_file)
        for file in self.files:
            with damage.parsing(file, "the table of chunks"):
                self._add(file)
        self.pieces_in_file = Counter(
            (name, chunk.file) for (name, _), chunk in self.chunks.items() if isinstance(chunk, Chunk)
        )

    def missing(self, cause: str, remedy: str = DOWNLOAD_AGAIN) -> Missing:
        """Return the source of values that cannot be read because of what the table says."""
        return Missing(cause, remedy, str(self.files[0].path))

    def safetensors_in(self, chunk: Chunk) -> Mapping[str, Tensor] | Missing | None:
        """Return the pieces in the data file of a tensor's chunk, or None if that file holds archives instead."""
        if chunk.file not in self._safetensors:
            tail = _Tail(chunk.file.path, chunk.file.size - chunk.start, chunk.file)
            try:
                is_safetensors = Safetensors().matches_start(tail.head(HEAD))
                self._safetensors[chunk.file] = safetensors.read(tail).tensors if is_safetensors else None
            except TensorloupeError as error:
                self._safetensors[chunk.file] = Missing.from_error(error)
        return self._safetensors[chunk.file]

    def _add(self, file: Blob) -> None:
        table = fields(result_of(file, machine.run(file, 0, file.size)).state)
        for name, entry in fields(table["state_dict_metadata"]).items():
            self.entries.setdefault(name, []).append(fields(entry.state))
        self.keys |= fields(table.get("planner_data"))
        for index_node, storage_node in jobs.paced(pairs(table["storage_data"])):
            index, storage = fields(index_node.state), fields(storage_node.state)
            name, corner = checked_text(index["fqn"]), checked_shape(index.get("offset") or ())
            data_file = self._data_file(checked_text(storage["relative_path"]))
            self.chunks[name, corner] = _chunk(data_file, storage)

    def _open_data_file(self, name: str) -> Blob | Missing:
        opened = open_data(self.folder, name, "this rank's file is missing.", reporting.COLLECT)
        if opened.path:
            self.data_files[opened.path] = None
        return opened.source


def _chunk(file: Blob | Missing, storage: dict[str, Any]) -> Chunk | Missing:
    """Return the chunk that the fields of one of torch's `_StorageInfo` objects place in a data file."""
    if isinstance(file, Missing):
        return file
    start, length = checked_shape((storage["offset"], storage["length"]))
    if storage.get("transform_descriptors") or file.path.suffix == ".safetensors":
        return Missing("its chunks are compressed or not saved by torch.", "Save it with the defaults.", str(file.path))
    if start + length > file.size:
        return Missing("the file is cut short.", DOWNLOAD_AGAIN, str(file.path))
    return Chunk(file, start, start + length)


def chunk_ranges(file: Blob) -> list[range]:
    """Return where the files inside a data file are, according to the table in its folder."""
    chunks = dict.fromkeys(_Table(file.path.parent).chunks.values())
    in_file = [chunk for chunk in chunks if isinstance(chunk, Chunk) and chunk.file.path == file.path]
    ranges = [range(chunk.start, chunk.end) for chunk in in_file]
    last = max((place.start for place in ranges), default=0)
    head = bytes(file.read(last, min(HEAD, file.size - last)))
    if Safetensors().matches_start(head):  # All of its tensors are listed at the start of this one file.
        return [*(place for place in ranges if place.start < last), range(last, file.size)]
    return ranges


def read_folder(folder: Location) -> Checkpoint:
    """Return the checkpoint of a folder, in which each tensor is joined from its chunks."""
    table = _Table(folder)
    tensors = []
    values: dict[str, Any] = {}
    for name, entries in jobs.paced(table.entries.items()):
        with damage.parsing(table.files[0], f"the entry of {name}"):
            if "size" in entries[0]:
                tensor = _tensor(name, entries, table)
                tensors.append(structs.replace(tensor, name=name, path=_container_path(name, table)))
            elif len(values) < MOST_VALUES:
                values |= _values(name, table)
    return Checkpoint(
        path=folder,
        format="torch-distributed",
        tensors=by_name(tensors),
        files=(*(file.path for file in table.files), *table.data_files),
        values=values,
        problems=tuple(reporting.lost_values(tensors)),
    )


def _values(name: str, table: _Table) -> dict[str, Any]:
    """Return the values of an entry that is not a tensor, or none if its chunk cannot be read."""
    chunk = table.chunks.get((name, ()))
    if isinstance(chunk, Chunk):
        with suppress(TensorloupeError):
            return {join_names(name, key): value for key, value in chunk.read().values.items()}
    return {}


def _container_path(name: str, table: _Table) -> ContainerPath:
    """Return the keys of the containers around a tensor, if the table has keys that spell its name."""
    keys = table.keys.get(name)
    if type(keys) is not tuple or len(keys) > limits.NESTING or any(type(key) not in (str, int) for key in keys):
        return ()
    return keys[:-1] if ".".join(map(str, keys)) == name else ()


def _tensor(name: str, entries: list[dict[str, Any]], table: _Table) -> Tensor:
    """Return the nameless tensor that the entries of all ranks describe together."""
    properties = entries[0]["properties"].state
    dtype_node = properties[0] if type(properties) is tuple else fields(properties)["dtype"]
    dtype, shape = dtype_node.attribute, checked_shape(entries[0]["size"])
    if dtype not in DTYPES or DTYPES[dtype].bits < 8:
        missing = table.missing(f"chunks of {dtype} are not supported.", damage.UPGRADE)
        return Tensor("", dtype if dtype in DTYPES else "unknown", shape, missing)
    if not numpy_types.array_bytes(dtype, shape):
        return Tensor("", dtype, shape, Memory(b""))
    tiles = {}  # Ranks that hold the same tile each list it.
    for node in jobs.paced(node for entry in entries for node in entry["chunks"]):
        description = fields(node.state)
        corner, tile_shape = checked_shape(description["offsets"]), checked_shape(description["sizes"])
        if 0 not in tile_shape:
            tiles[corner] = tiling.Tile(corner, _piece(table, name, corner, dtype, tile_shape))
    whole = tiling.assemble(list(tiles.values()), shape)
    if whole is None:
        return Tensor("", dtype, shape, table.missing("chunks do not add up to their tensor."))
    return whole


def _piece(table: _Table, name: str, corner: tiling.Corner, dtype: str, shape: Shape) -> Tensor:
    """Return the tile of a tensor that starts at `corner`."""
    chunk = table.chunks.get((name, corner)) or table.missing("a chunk is not stored.")
    if isinstance(chunk, Missing):
        return Tensor("", dtype, shape, chunk)
    pieces = table.safetensors_in(chunk)
    if pieces is None:
        return Tensor("", dtype, shape, ChunkValues(chunk, dtype, shape))
    if isinstance(pieces, Missing):
        return Tensor("", dtype, shape, pieces)
    piece = pieces.get(name)
    # A safetensors file has room for one piece of each name, so torch overwrites any others.
    is_alone = table.pieces_in_file[name, chunk.file] == 1
    if piece and is_alone and (piece.dtype, piece.shape) == (dtype, shape):
        return piece
    return Tensor(
        "", dtype, shape, Missing("a chunk is not what .metadata says.", DOWNLOAD_AGAIN, str(chunk.file.path))
    )
