"""Streaming one safetensors file to disk, in blocks, on several threads."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from io import FileIO
from pathlib import Path

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export import reference
from tensorloupe.engine.export.shards import Shard
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

BLOCK = 8 << 20
WRITEBACK = 128 << 20

Piece = tuple[Source, int, int]  # a source, an offset in it, and a length
Block = tuple[int, list[Piece]]  # a position in the file, and what goes there


def write_shard(shard: Shard, path: Path) -> None:
    size = shard.size
    with open(path, "xb") as file:
        file.write(shard.header)
        file.flush()
        if hasattr(os, "posix_fallocate") and size > BLOCK:
            try:
                os.posix_fallocate(file.fileno(), 0, size)
            except OSError as error:
                if error.errno not in (errno.EINVAL, errno.EOPNOTSUPP):  # some file systems cannot reserve space
                    raise

        def write(position: int, data: memoryview) -> None:
            with FileIO(path, "r+") as stream:
                stream.seek(position)
                end = position + len(data)
                while len(data):
                    data = data[stream.write(data) :]
            if hasattr(os, "posix_fadvise"):
                # Starts writing to disk now and recycles the pages, where one sync at the end would take as long again.
                os.posix_fadvise(file.fileno(), max(0, end - WRITEBACK), min(end, WRITEBACK), os.POSIX_FADV_DONTNEED)

        _each_block(shard, write)
        os.fsync(file.fileno())


def copy(file: Blob, path: Path) -> None:
    write_shard(Shard(b"", [Tensor("", "uint8", (file.size,), file)]), path)


def check_header(shard: Shard, path: Path) -> None:
    """Have the reference library open what was written."""
    reference.check_names(path, {tensor.name for tensor in jobs.paced(shard.tensors)}, len(shard.header))


def check_values(shard: Shard, path: Path) -> None:
    def compare(position: int, data: memoryview) -> None:
        with open(path, "rb") as stream:
            stream.seek(position)
            if not stream.read(len(data)).startswith(data):
                raise TensorloupeError(f"{path}: what was read back is not what was written. Check the disk.")

    _each_block(shard, compare)


def _each_block(shard: Shard, use: Callable[[int, memoryview], None]) -> None:
    buffers = threading.local()

    def produce(block: Block) -> None:
        position, pieces = block
        length = sum(piece[2] for piece in pieces)
        if len(getattr(buffers, "data", b"")) < length:
            buffers.data = memoryview(bytearray(length))
        at = 0
        with many_reads():
            for source, offset, size in jobs.paced(pieces):
                source.read_into(buffers.data[at : at + size], offset)
                at += size
        use(position, buffers.data[:length])
        jobs.advance(length)

    jobs.parallel(produce, list(_blocks(shard)))


def _blocks(shard: Shard) -> Iterator[Block]:
    position, filled = len(shard.header), 0
    pieces: list[Piece] = []
    for tensor in jobs.paced(shard.tensors):
        for start, length in tensor.pieces(BLOCK):
            if pieces and filled + length > BLOCK:
                yield position, pieces
                position, filled, pieces = position + filled, 0, []
            source, offset, filled = tensor.source, tensor.offset + start, filled + length
            if pieces and pieces[-1][0] is source and pieces[-1][1] + pieces[-1][2] == offset:  # one read for both
                pieces[-1] = source, pieces[-1][1], pieces[-1][2] + length
            else:
                pieces.append((source, offset, length))
    if pieces:
        yield position, pieces
