"""Streaming one safetensors file to disk, in blocks, on several threads."""

import errno
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from io import FileIO
from itertools import accumulate, groupby
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Tensor, remote_size
from tensorloupe.engine.export import reference
from tensorloupe.engine.export.shards import Shard
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import small_casts
from tensorloupe.engine.weights.cast_losses import Cast

BLOCK = 8 << 20  # A thread reads and writes about this many bytes at a time.
CASTS_TOGETHER = 256
FETCHING_THREADS = 12  # Most of them are waiting for a server at any time.
WRITEBACK = 128 << 20  # After each block, this many of the latest bytes are sent on to the disk.


class _Piece(Struct, gc=False):
    """A range of a source's bytes, which takes one read."""

    source: Source
    offset: int
    length: int
    cast: Cast | None  # It has this if it is all of a small cast.

    def cast_dtypes(self) -> tuple[str, str] | None:
        return (self.cast.tensor.dtype, self.cast.dtype) if self.cast else None


class _Block(Struct):
    """The pieces that go at one position in the file, which take one write."""

    position: int
    length: int = 0
    pieces: list[_Piece] = []

    def add(self, source: Source, offset: int, length: int) -> None:
        """Append a range of bytes. If it continues the last piece, one read serves both."""
        self.length += length
        last = self.pieces[-1] if self.pieces else None
        if last and last.source is source and last.offset + last.length == offset:
            last.length += length
        else:
            self.pieces.append(_Piece(source, offset, length, small_casts.small_cast(source, offset, length)))


def write_shard(shard: Shard, path: Path) -> None:
    """Write a shard to a new file, and wait until it is on the disk."""
    with open(path, "xb") as file:
        file.write(shard.header)
        file.flush()
        _reserve_space(file, shard.size)

        def write(position: int, data: memoryview) -> None:
            with FileIO(path, "r+") as stream:
                stream.seek(position)
                end = position + len(data)
                while len(data):
                    data = data[stream.write(data) :]
            if hasattr(os, "posix_fadvise"):
                # This starts the disk now and frees the pages. One sync at the end would take as long again.
                os.posix_fadvise(file.fileno(), max(0, end - WRITEBACK), min(end, WRITEBACK), os.POSIX_FADV_DONTNEED)

        _each_block(shard, write)
        os.fsync(file.fileno())


def _reserve_space(file: BinaryIO, size: int) -> None:
    if hasattr(os, "posix_fallocate") and size > BLOCK:
        try:
            os.posix_fallocate(file.fileno(), 0, size)
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # Some file systems cannot reserve space.
                raise


def copy(file: Blob, path: Path) -> None:
    """Copy any file, by writing it as a shard that has one tensor of bytes and no header."""
    write_shard(Shard(b"", [Tensor("", "uint8", (file.size,), file)], file.size), path)


def check_header(shard: Shard, path: Path) -> None:
    """Have the reference library open what was written."""
    reference.check_names(path, {tensor.name for tensor in jobs.paced(shard.tensors)}, len(shard.header))


def check_values(shard: Shard, path: Path) -> None:
    """Read a written shard back, and raise unless its bytes are those of its tensors."""

    def compare(position: int, data: memoryview) -> None:
        with open(path, "rb") as stream:
            stream.seek(position)
            if not stream.read(len(data)).startswith(data):
                raise TensorloupeError("what was read back is not what was written.", "Check the disk.", where=path)

    _each_block(shard, compare)


def _each_block(shard: Shard, use: Callable[[int, memoryview], None]) -> None:
    """Read a shard's blocks on several threads, and call `use` with the position and the bytes of each."""
    buffers = threading.local()

    def produce(block: _Block) -> None:
        if len(getattr(buffers, "data", b"")) < block.length:
            buffers.data = memoryview(bytearray(block.length))
        with many_reads():
            _read_pieces(block.pieces, buffers.data)
        use(block.position, buffers.data[: block.length])
        jobs.advance(block.length)

    jobs.parallel(produce, list(_blocks(shard)), FETCHING_THREADS if remote_size(shard.tensors) else None)


def _read_pieces(pieces: list[_Piece], out: memoryview) -> None:
    """Fill the start of `out` with some pieces. Small casts between the same dtypes are done together."""
    for start in range(0, len(pieces), CASTS_TOGETHER):
        for dtypes, alike in groupby(pieces[start : start + CASTS_TOGETHER], _Piece.cast_dtypes):
            run = list(alike)
            edges = [0, *accumulate(piece.length for piece in run)]
            alone: Sequence[int] = range(len(run))
            if dtypes and len(run) > 1:
                tensors = [piece.cast.tensor for piece in run if piece.cast]
                alone = small_casts.cast_together(tensors, dtypes[1], out[: edges[-1]])
            for place in alone:
                run[place].source.read_into(out[edges[place] : edges[place + 1]], run[place].offset)
            out = out[edges[-1] :]
        jobs.breathe()


def _blocks(shard: Shard) -> Iterator[_Block]:
    """Yield the blocks that follow a shard's header. Small tensors share a block, and a large one takes several."""
    block = _Block(len(shard.header))
    for tensor in jobs.paced(shard.tensors):
        for start, length in tensor.pieces(BLOCK):
            if block.pieces and block.length + length > BLOCK:
                yield block
                block = _Block(block.position + block.length)
            block.add(tensor.source, tensor.offset + start, length)
    if block.pieces:
        yield block
