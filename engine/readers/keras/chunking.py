"""Joining and unpacking the chunks of an HDF5 dataset."""

import math
import zlib
from collections.abc import Callable, Iterator
from itertools import groupby

from msgspec import Struct

from tensorloupe.engine.core.sources.spilled import Spilled
from tensorloupe.engine.readers.keras.hdf5 import Chunk
from tensorloupe.engine.support import jobs

_CHECKSUM_SIZE = 4


class Layout(Struct, frozen=True, cache_hash=True):
    """The chunks of a dataset in row-major order, and the filters that were applied to them in turn."""

    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    item: int
    filters: tuple[int, ...]
    chunks: tuple[Chunk, ...]


class Chunked(Spilled, frozen=True, gc=False):
    """The row-major bytes of a chunked dataset in `base`."""

    layout: Layout

    def produce(self) -> Iterator[bytes]:
        import numpy as np

        shape, chunk_shape, item = self.layout.shape, self.layout.chunk_shape, self.layout.item
        for first_row, chunks in groupby(self.layout.chunks, lambda chunk: chunk.corner[0]):
            slab = np.empty((min(chunk_shape[0], shape[0] - first_row), *shape[1:], item), np.uint8)
            for chunk in chunks:
                jobs.breathe()
                block = np.frombuffer(self._unpacked(chunk), np.uint8).reshape(*chunk_shape, item)
                starts = zip((0, *chunk.corner[1:]), chunk_shape, strict=True)
                place = slab[tuple(slice(start, start + length) for start, length in starts)]
                place[...] = block[tuple(map(slice, place.shape))]  # A chunk at an edge reaches past the dataset.
            yield slab.tobytes()

    def _unpacked(self, chunk: Chunk) -> bytes:
        layout = self.layout
        size = layout.item * math.prod(layout.chunk_shape)
        data = bytes(self.base.read(chunk.start, chunk.size))
        try:
            for position, number in reversed(list(enumerate(layout.filters))):
                if not chunk.skipped >> position & 1:
                    data = FILTERS[number](data, size + _CHECKSUM_SIZE, layout.item)
        except (zlib.error, ValueError, IndexError) as fault:
            raise self.damaged("a chunk cannot be unpacked, or fails its checksum") from fault
        if len(data) != size:
            raise self.damaged("a chunk does not have the size that it declares")
        return data


def _inflated(data: bytes, largest: int, item: int) -> bytes:
    inflater = zlib.decompressobj()
    result = inflater.decompress(data, largest + 1)
    if not inflater.eof:
        raise ValueError
    return result


def _unshuffled(data: bytes, largest: int, item: int) -> bytes:
    """Undo the filter that stores the first byte of every value, then the second of every value, and so on."""
    import numpy as np

    whole = len(data) // item * item
    return np.frombuffer(data, np.uint8, whole).reshape(item, -1).T.tobytes() + data[whole:]


def _checked(data: bytes, largest: int, item: int) -> bytes:
    """Take off a Fletcher-32 checksum, which is two running sums of big-endian words."""
    import numpy as np

    body = data[:-_CHECKSUM_SIZE]
    sums = np.cumsum(np.frombuffer(body + bytes(len(body) % 2), ">u2"), dtype=np.uint64) % 65535
    found = [int(sums[-1]), int(sums.sum()) % 65535]
    stored = data[-_CHECKSUM_SIZE:]
    if found != [int.from_bytes(half, "little") % 65535 for half in (stored[:2], stored[2:])]:
        raise ValueError
    return body


def _unlzfed(data: bytes, largest: int, item: int) -> bytes:
    """Unpack h5py's LZF, in which each control byte starts a literal or a copy of earlier bytes."""
    out, at = bytearray(), 0
    for _ in jobs.paced(range(len(data))):
        if at >= len(data) or len(out) > largest:
            break
        length, low = divmod(data[at], 32)
        at += 1
        if not length:
            out += data[at : at + low + 1]
            at += low + 1
            continue
        if length == 7:
            length += data[at]
            at += 1
        length, distance = length + 2, (low << 8 | data[at]) + 1
        at += 1
        if distance > len(out):
            raise ValueError
        start = len(out) - distance
        out += (out[start : start + length] * (length // distance + 1))[:length]
    return bytes(out)


# Each undoes one filter, given the bytes, the most that they can unpack to, and the size of a value.
FILTERS: dict[int, Callable[[bytes, int, int], bytes]] = {1: _inflated, 2: _unshuffled, 3: _checked, 32000: _unlzfed}
