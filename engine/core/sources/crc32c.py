"""Ranges of a file that were saved with a CRC-32C, as TensorFlow's variables are."""

from collections.abc import Sequence
from functools import lru_cache

import google_crc32c

from tensorloupe.engine.core.sources.checksums import BLOCK, Checksummed

_POLYNOMIAL = 0x82F63B78
_ONE = 1 << 31  # A polynomial's lowest power is its highest bit.


class Crc32cRange(Checksummed, frozen=True, gc=False):
    """The `size` bytes of `base` from `start` on."""

    start: int

    def fill(self, out: memoryview, offsets: Sequence[int], length: int) -> None:
        self.base.read_runs(out, [self.start + offset for offset in offsets], length)

    def crc(self, data: memoryview | bytearray, previous: int = 0) -> int:
        return extend(data, previous)

    def combine(self, first: int, second: int, second_size: int) -> int:
        return _product(first, _shift(second_size)) ^ second


def extend(data: memoryview | bytearray, crc: int = 0) -> int:
    """Return the CRC of some bytes, given that of the bytes before them."""
    for start in range(0, len(data), BLOCK // 8):  # The library takes only `bytes`, and small copies stay in the cache.
        crc = google_crc32c.extend(crc, bytes(data[start : start + BLOCK // 8]))
    return crc


def unmasked(stored: int) -> int:
    """Return the CRC that LevelDB and TensorFlow store rotated and offset."""
    rotated = (stored - 0xA282EAD8) & 0xFFFFFFFF
    return (rotated >> 17 | rotated << 15) & 0xFFFFFFFF


def _product(a: int, b: int) -> int:
    """Multiply two polynomials, modulo the CRC's."""
    product = 0
    for power in range(32):
        if a & _ONE >> power:
            product ^= b
        b = b >> 1 ^ _POLYNOMIAL * (b & 1)
    return product


@lru_cache(maxsize=1024)
def _shift(size: int) -> int:
    """Return the polynomial by which `size` further bytes multiply a CRC."""
    if size < 2:
        return _ONE >> 8 * size
    half = _shift(size // 2)
    return _product(_product(half, half), _shift(size % 2))
