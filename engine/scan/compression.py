"""A look inside a compressed file."""

from importlib import import_module

from tensorloupe.engine.sources.base import Source

LOOK = 16 << 20
_ZLIB = (b"\x1f\x8b", b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_OTHERS = {
    b"BZh": ("bz2", "BZ2Decompressor"),
    b"\xfd7zXZ": ("lzma", "LZMADecompressor"),
    b"]\0\0": ("lzma", "LZMADecompressor"),
}


def first_bytes(source: Source, start: int, end: int) -> tuple[bytes, bool] | None:
    """What the start unpacks to, and whether that is all of it; None if it is not compressed."""
    head = bytes(source.read(start, min(8, end - start)))
    kind = next((kind for magic, kind in _OTHERS.items() if head.startswith(magic)), None)
    if not (kind or head.startswith(_ZLIB)):
        return None
    import lzma
    import zlib

    unpacker = getattr(import_module(kind[0]), kind[1])() if kind else zlib.decompressobj(47)  # 47: gzip or zlib
    try:
        data = unpacker.decompress(source.read(start, min(LOOK, end - start)), LOOK)
    except (OSError, EOFError, MemoryError, lzma.LZMAError, zlib.error):
        return None
    return data, unpacker.eof and not unpacker.unused_data and end - start <= LOOK
