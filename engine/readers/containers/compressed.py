"""A file that is compressed as a whole, with gzip, zlib, bzip2 or xz."""

import io
from collections.abc import Iterator
from functools import lru_cache
from typing import BinaryIO

from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.spilled import PIECE, Spilled
from tensorloupe.engine.readers.common import limits
from tensorloupe.engine.support import jobs

_GZIP = b"\x1f\x8b"
_BZIP2 = b"BZh"
_LZMA = (b"\xfd7zXZ", b"]\0")
_SUFFIXES = {".gz": "", ".z": "", ".bz2": "", ".xz": "", ".lzma": "", ".tgz": ".tar", ".txz": ".tar", ".tbz2": ".tar"}
ALWAYS_UNPACKED = 1 << 30  # Up to this many bytes, any factor of compression is believed.


def is_compressed(head: bytes) -> bool:
    """Return whether bytes that start like this can be given to `pieces`."""
    return head.startswith((_GZIP, _BZIP2, *_LZMA)) or _is_zlib(head)


def _is_zlib(head: bytes) -> bool:
    return head.startswith(b"\x78") and int.from_bytes(head[:2]) % 31 == 0


def failures() -> tuple[type[Exception], ...]:
    """Return what `pieces` raises for damaged data. For data that is cut short, it raises `EOFError`."""
    import lzma
    import zlib

    return OSError, MemoryError, lzma.LZMAError, zlib.error


def pieces(packed: BinaryIO, piece_size: int) -> Iterator[bytes]:
    """Unpack with the classes that loaders use, which read on from one member or stream into the next."""
    import bz2
    import gzip
    import lzma

    head = packed.read(6)
    packed.seek(0)
    stream: io.BufferedIOBase
    if _is_zlib(head):
        yield from _zlib_pieces(packed, piece_size)
        return
    if head.startswith(_GZIP):
        stream = gzip.GzipFile(fileobj=packed)
    elif head.startswith(_BZIP2):
        stream = bz2.BZ2File(packed)
    else:
        stream = lzma.LZMAFile(packed)  # noqa: SIM115
    with stream:
        while piece := stream.read1(piece_size):
            yield piece


def _zlib_pieces(packed: BinaryIO, piece_size: int) -> Iterator[bytes]:
    import zlib

    unpacker = zlib.decompressobj()
    while not unpacker.eof:
        data = unpacker.unconsumed_tail or packed.read(piece_size)
        piece = unpacker.decompress(data, piece_size)
        if not (data or piece):
            raise EOFError
        yield piece


class Decompressed(Spilled, frozen=True, gc=False):
    """What a compressed file, which is `base`, unpacks to."""

    def produce(self) -> Iterator[bytes]:
        assert isinstance(self.base, Blob)
        try:
            yield from pieces(self.base.stream(), PIECE)
        except EOFError as error:
            raise self.damaged("it is cut short") from error
        except failures() as error:
            raise self.damaged("it cannot be unpacked") from error


@lru_cache(maxsize=8)
def decompressed(file: Blob) -> Decompressed:
    """Return what a file unpacks to. No such format states its size reliably, so this goes through it once."""
    jobs.begin_phase(f"Unpacking {file.path.name}")
    size = 0
    for piece in Decompressed(file, 0, str(file.path), "the compressed data").produce():
        jobs.breathe()
        size += len(piece)
        limits.check(file, "file", size, max(ALWAYS_UNPACKED, limits.EXPANSION * file.size), "bytes once unpacked")
    return Decompressed(file, size, str(file.path), "the compressed data")


def unpacked_name(name: str) -> str:
    """Return what a compressed file is called once it is unpacked, such as `model.tar` for `model.tgz`."""
    stem, dot, suffix = name.rpartition(".")
    return stem + _SUFFIXES[f".{suffix.lower()}"] if stem and f"{dot}{suffix.lower()}" in _SUFFIXES else name
