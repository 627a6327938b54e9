"""The variables of a checkpoint: where its index places them, and what they are for."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.dtypes import byte_count
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources import checksums, crc32c
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Role, Tensor
from tensorloupe.engine.readers.common import damage, decoding, limits, tiling
from tensorloupe.engine.readers.common.cursor import Cursor
from tensorloupe.engine.readers.common.data_files import open_data
from tensorloupe.engine.readers.common.protobuf import Message, Wire, next_varint
from tensorloupe.engine.readers.tensorflow import tensors
from tensorloupe.engine.readers.tensorflow.table import Table
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"  # This entry is no variable, but says whose each one is.
_VALUE = "/.ATTRIBUTES/VARIABLE_VALUE"
_SHARD_COUNT, _IS_BIG_ENDIAN = 1, 2  # These are fields of the header.
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE, _CHECKSUM, _SLICES = range(1, 8)  # These are fields of an entry.
_OPTIMISER = re.compile(
    r"/\.OPTIMIZER_SLOT/|(^|/)(\w+_)?optimizer/|(^|/)beta[12]_power(_\d+)?$"
    r"|/(Adam\w*|Momentum|RMSProp|Adagrad|Adadelta|Ftrl|adam_[mv])(_\d+)?$"
)
_BOOKKEEPING = re.compile(r"(keras_api/metrics/|save_counter/|(global_)?step(/\.|$))")
_STATISTICS = re.compile(r"/moving_(mean|variance)(/\.|$)")


def read(index: Blob) -> Checkpoint:
    """Return the variables of the checkpoint that an index describes, or that a file of the first version holds."""
    table = Table(index)
    with many_reads(), damage.parsing_whole(index, "the index"):
        entries = table.entries()
        key, header = next(entries, (None, None))
        if key != b"" or header is None:
            raise TensorloupeError("this table is not a TensorFlow checkpoint.", "Choose a model.", where=index.path)
        variables = _Variables(index)
        if header.places(1):
            variables.read_first_version(header, entries)
        else:
            variables.read_bundle(header, entries)
        own_names = variables.own_names()
    problems = [*variables.problems(), *damage.unless_padded(index, table.end)]
    if table.has_wrong_checksum:
        cause = "the checksum of the index is wrong, so the file is damaged."
        problems.append(Problem(cause, DOWNLOAD_AGAIN, str(index.path), "corrupt", options=(checksums.IGNORE,)))
    listed = (tensor for tensor in jobs.paced(variables.tensors) if tensor.name != _OBJECT_GRAPH)
    return Checkpoint(
        path=index.path,
        format="tf-checkpoint",
        tensors=by_name(structs.replace(tensor, role=_role(tensor)) for tensor in listed),
        files=tuple(variables.files),
        own_names=own_names,
        problems=tuple(problems),
    )


class _Variables:
    def __init__(self, index: Blob) -> None:
        self.index = index
        self.tensors: list[Tensor] = []
        self.files: list[Location] = []
        self._shards: list[Blob | Missing] = []
        self._extents: dict[int, list[damage.Extent]] = defaultdict(list)
        self._tiles: dict[str, list[tiling.Tile]] = defaultdict(list)
        self._faults: dict[str, Exception] = {}
        self._is_big_endian = False
        self._object_graph: tuple[Blob, int, int] | None = None

    def read_bundle(self, header: Message, entries: Iterator[tuple[bytes, Message]]) -> None:
        """Read an index of data files. The keys of slices start with a zero, so they come before their variables."""
        count = header.integer(_SHARD_COUNT)
        limits.check(self.index, "checkpoint", count, limits.RANKS, "shards")
        self._shards = [self._open_shard(number, count) for number in jobs.paced(range(count))]
        self._is_big_endian = bool(header.integer(_IS_BIG_ENDIAN))
        for key, entry in entries:
            name, corner = _slice_of(key) if key.startswith(b"\0") else (key.decode(errors="replace"), None)
            try:
                if corner is not None:
                    self._tiles[name].append(tiling.Tile(corner, self._stored(name, entry)))
                elif _SLICES in entry:
                    self._add_joined(name, entry.integer(_DTYPE), entry.message(_SHAPE))
                else:
                    self.tensors.append(self._stored(name, entry))
            except damage.MALFORMED as fault:
                self._faults.setdefault(name, fault)
                if corner is None:
                    self._add_unreadable(name)

    def read_first_version(self, header: Message, entries: Iterator[tuple[bytes, Message]]) -> None:
        """Read a table whose header lists the variables, and whose other entries hold their slices."""
        listed = {variable.text(1): variable for variable in header.message(1).messages(1)}
        for _, entry in entries:
            saved = entry.message(2)
            name = saved.text(1)
            try:
                whole = tensors.stored_shape(listed[name].message(2))
                extents = list(zip(saved.message(2).messages(1), whole, strict=True))
                corner = tuple(extent.integer(1) for extent, _ in extents)
                shape = tuple(extent.integer(2) if 2 in extent else length for extent, length in extents)
                if not all(0 <= part <= length for part, length in zip(shape, whole, strict=True)):
                    raise ValueError("a slice does not fit its shape")
                tile = tensors.inline(name, saved.message(3), listed[name].integer(3), shape)
                self._tiles[name].append(tiling.Tile(corner, tile))
            except damage.MALFORMED as fault:
                self._faults[name] = fault
        for name, variable in jobs.paced(listed.items()):
            try:
                self._add_joined(name, variable.integer(3), variable.message(2))
            except damage.MALFORMED as fault:
                self._faults.setdefault(name, fault)
                self._add_unreadable(name)

    def _open_shard(self, number: int, count: int) -> Blob | Missing:
        name = f"{self.index.path.name.removesuffix('.index')}.data-{number:05}-of-{count:05}"
        opened = open_data(self.index.path.parent, name, "this data file is missing.", "Put it beside the index.")
        self.files += filter(None, [opened.path])
        return opened.source

    def _stored(self, name: str, entry: Message) -> Tensor:
        """Return the variable or the slice whose bytes an entry places."""
        type_number, shape = entry.integer(_DTYPE), tensors.stored_shape(entry.message(_SHAPE))
        number, start, size = entry.integer(_SHARD), entry.integer(_OFFSET), entry.integer(_SIZE)
        if min(number, start, size) < 0 or number >= len(self._shards):
            raise ValueError("it lies outside the data files")
        shard = self._shards[number]
        self._extents[number].append(damage.Extent(start, start + size, name))
        if name == _OBJECT_GRAPH and isinstance(shard, Blob):
            self._object_graph = shard, start, start + size
        if opaque := tensors.without_values(name, type_number, shape):
            return opaque
        dtype = tensors.dtype_name(type_number).removeprefix("q")  # A checkpoint has no scales for such codes.
        if size != byte_count(dtype, math.prod(shape)):
            raise ValueError("its size does not fit its shape")
        if isinstance(shard, Missing):
            return Tensor(name, dtype, shape, shard)
        if start + size > shard.size:
            return Tensor(name, dtype, shape, damage.cut_off(shard, name))
        stored = entry.fixed(_CHECKSUM, "I")
        checksum = crc32c.unmasked(int(stored[-1])) if stored else 0
        tensor = Tensor(name, dtype, shape, crc32c.Crc32cRange(shard, size, checksum, start))
        return decoding.from_big_endian(tensor) if self._is_big_endian else tensor

    def _add_joined(self, name: str, type_number: int, shape_proto: Message) -> None:
        shape = tensors.stored_shape(shape_proto)
        tensor = tensors.without_values(name, type_number, shape) or tiling.assemble(self._tiles[name], shape)
        if tensor is None:
            raise ValueError("its slices do not fill its shape")
        self.tensors.append(tensor)

    def _add_unreadable(self, name: str) -> None:
        self.tensors.append(Tensor(name, "unknown", (), damage.unreadable(self.index, name, self._faults[name])))

    def problems(self) -> Iterator[Problem]:
        yield from damage.unreadable_tensors(self.index, self._faults)
        yield from damage.repeated_members(self.index, (tensor.name for tensor in self.tensors))
        for number, extents in sorted(self._extents.items()):
            shard = self._shards[number]
            if isinstance(shard, Missing):
                yield damage.lost_tensors(shard, dict.fromkeys(extent.name for extent in extents))
                continue
            yield from damage.overlaps(shard, extents)
            end = max(extent.end for extent in extents)
            if end > shard.size:
                cut = dict.fromkeys(extent.name for extent in extents if extent.end > shard.size)
                yield damage.cut_short(shard, end, cut)
            elif end + 4096 < shard.size and not self._faults:  # A writer may pad for alignment.
                yield damage.trailing(shard, end)

    def own_names(self) -> dict[str, str]:
        """Return the name that each variable had in its model, which an object-based checkpoint keeps apart."""
        names = {}
        with suppress(EOFError, *damage.MALFORMED):  # Only the names are lost, and the index is judged on its own.
            names = self._full_names()
        claims = Counter(names.values())
        own_names = {}
        for tensor in jobs.paced(self.tensors):
            if tensor.name.endswith(_VALUE):
                name = names.get(tensor.name, "")
                own_names[tensor.name] = name if name and claims[name] == 1 else tensor.name.removesuffix(_VALUE)
        return own_names

    def _full_names(self) -> dict[str, str]:
        if not self._object_graph:
            return {}
        shard, start, end = self._object_graph
        cursor = Cursor(shard, start)
        next_varint(cursor)  # A string starts with its length, and the checksum of that.
        objects = Message(Wire(shard), range(cursor.at + 4, end)).messages(1)
        return {value.text(3): value.text(2) for node in objects for value in node.messages(2)}


def _role(tensor: Tensor) -> Role:
    if _OPTIMISER.search(tensor.name):
        return "optimiser"
    if _BOOKKEEPING.match(tensor.name):
        return "attribute"
    return "buffer" if _STATISTICS.search(tensor.name) else tensor.role


def _slice_of(key: bytes) -> tuple[str, tiling.Corner]:
    """Return the variable and the first index of a slice, from a key in the code that keeps numbers in order."""
    name, _, numbers = key[1:].partition(b"\0\x01")
    at = 1 + numbers[0]  # The rank comes first, after its own length.
    values = []
    while at < len(numbers):
        value, at = _ordered_number(numbers, at)
        values.append(value)
    return name.decode(errors="replace"), tuple(values[::2])  # Each axis has a start and a length.


def _ordered_number(data: bytes, at: int) -> tuple[int, int]:
    """Return a number, which has as many leading ones as it has bytes, and its end. Only -1 is ever negative."""
    if data[at] < 0x80:
        return -1, at + 1
    size = 16 - (int.from_bytes(data[at : at + 2].ljust(2, b"\0")) ^ 0xFFFF).bit_length()
    return int.from_bytes(data[at : at + size]) % (1 << 7 * size), at + size
