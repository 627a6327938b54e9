"""The leading singular values and vectors of a matrix that is read a band of rows at a time."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.support import blas, jobs

BAND = 1 << 17  # This many values stay in the processor's cache between their two products.
HELD = 1 << 24  # A matrix of at most this many values is read once. A larger one is read on each pass.
PASSES = 3
SPARE = 8  # Each pass follows this many more directions than the rank asks for.

Fill = Callable[[Array, int], None]  # It writes the rows from the given one on into a float32 matrix.


class LowRank(Struct, frozen=True, eq=False):
    """A matrix as `left @ diag(values) @ right`, and its squared norm, which also has what the values leave out."""

    left: Array
    values: Array
    right: Array
    energy: float

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.left), self.right.shape[1]

    def kept(self, rank: int) -> float:
        """Return the share of the squared norm that the first `rank` values hold."""
        return min(1.0, float(np.square(self.values[:rank]).sum()) / self.energy) if self.energy else 1.0

    def factors(self, rank: int) -> tuple[Array, Array]:
        """Return two factors of exactly this rank that share the values evenly. Zeros make up for missing values."""
        roots = np.sqrt(self.values[:rank]).astype(np.float32)
        missing = rank - len(roots)
        left, right = self.left[:, :rank] * roots, roots[:, None] * self.right[:rank]
        return np.pad(left, ((0, 0), (0, missing))), np.pad(right, ((0, missing), (0, 0)))

    def transposed(self) -> "LowRank":
        return LowRank(self.right.T, self.values, self.left.T, self.energy)


@blas.single_threaded()
def of_rows(fill: Fill, shape: tuple[int, int], rank: int) -> LowRank:
    """Return the best approximation of this rank within a block Krylov space. The same matrix gives the same result.

    Each pass multiplies the matrix by the latest directions, and its transpose by that product, which gives the next.
    The energy is NaN or Inf, with no values, if the matrix is not finite.
    """
    rows, columns = shape
    step = max(16, BAND // columns)
    is_held = rows * columns <= HELD
    memory = np.empty((rows if is_held else step, columns), np.float32)
    directions = _orthonormal(np.random.default_rng(0).standard_normal((rank + SPARE, columns), np.float32))
    basis, images, energy = np.empty((0, columns), np.float32), [], 0.0
    for number in range(PASSES):
        image, following = np.empty((rows, len(directions)), np.float32), np.zeros_like(directions)
        upright = np.ascontiguousarray(directions.T)
        for first in range(0, rows, step):
            band = (memory[first:] if is_held else memory)[: min(step, rows - first)]
            if number == 0 or not is_held:
                fill(band, first)
            if number == 0:
                energy += float(np.vdot(band, band))
            part = np.matmul(band, upright, out=image[first : first + len(band)])
            if number < PASSES - 1:
                following += part.T @ band
            jobs.advance(band.size)
        if not (energy and np.isfinite(energy)):
            jobs.advance((PASSES - 1) * rows * columns)
            return LowRank(np.empty((rows, 0), np.float32), np.empty(0), basis, energy)
        basis = np.concatenate([basis, directions])
        images.append(image)
        directions = _orthonormal(following, basis)
    return _within(basis, np.concatenate(images, axis=1), rank, energy)


@blas.single_threaded()
def of_product(left: Array, right: Array) -> LowRank:
    """Return the exact decomposition of `left @ right`, without multiplying it out."""
    basis = _orthonormal(right)
    image = left @ (right @ basis.T)
    return _within(basis, image, len(basis), float(np.square(image, dtype=np.float64).sum()))


def _within(basis: Array, image: Array, rank: int, energy: float) -> LowRank:
    """Return the leading part of `image @ basis`, where the rows of `basis` are orthonormal."""
    values, turn = _principal(image.T)
    values, turn = values[:rank], turn[:rank]
    return LowRank(image @ (turn.T / values).astype(np.float32), values, turn.astype(np.float32) @ basis, energy)


def _orthonormal(vectors: Array, against: Array | None = None) -> Array:
    """Return orthonormal rows that span what these rows add to those of `against`."""
    for attempt in range(2):  # The second mends what rounding leaves of the first.
        if against is not None:
            vectors = vectors - (vectors @ against.T) @ against
        # A unit vector that the second projection has halved was only rounding, and lies within `against`.
        values, turn = _principal(vectors, least=0.5 * attempt)
        vectors = (turn / values[:, None]).astype(np.float32) @ vectors
    return vectors


def _principal(vectors: Array, least: float = 0) -> tuple[Array, Array]:
    """Return the singular values of some rows that stand above rounding and `least`, and the mixes that give them."""
    gram = np.zeros((len(vectors), len(vectors)))
    for first in range(0, vectors.shape[1], 4096):
        wide = vectors[:, first : first + 4096].astype(np.float64)
        gram += wide @ wide.T
    squares, mixes = np.linalg.eigh(gram)
    kept = np.flatnonzero(squares > max(least**2, 1e-13 * squares.max(initial=0)))[::-1]
    return np.sqrt(squares[kept]), mixes.T[kept]
