"""The sources that compute rows of a weight with one change applied, in float32."""

from functools import lru_cache

import numpy as np
from msgspec import Struct

from tensorloupe.engine.combine import updates
from tensorloupe.engine.combine.adapter import Change
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.derived import CACHED
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import numbers, sums
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.support import blas, jobs
from tensorloupe.engine.support.arithmetic import ceil_div

KEPT = 4 * jobs.THREADS  # The factors of this many modules stay in memory.


class Applied(Struct, frozen=True, eq=False):
    """A change at a strength, and the weight that it is applied to.

    Attributes:
        scale: The factor of its update at full strength.
        is_transposed: Whether the weight's rows are the change's inputs.
        weight: The weight before the change, as matrices that are stacked in the change's order.
    """

    change: Change
    scale: float
    strength: float
    is_transposed: bool
    weight: tuple[Tensor, ...]

    @property
    def scales_columns(self) -> bool:
        """Whether the scales or magnitudes are one for each stored column, and not for each stored row."""
        return self.change.on_inputs != self.is_transposed

    @property
    def has_lycoris_magnitude(self) -> bool:
        return "magnitude" in self.change.parts and not self.change.has_pefts_magnitude

    def results(self) -> list[Tensor]:
        """Return the lazy matrices that take the place of those of `weight`."""
        results, first = [], 0
        for before in self.weight:
            results.append(Tensor(before.name, "float32", before.shape, _ChangedRows(self, before, first)))
            first += len(before)
        return results


class _ChangedRows(Source, frozen=True, gc=False):
    """The matrix `before` with a change applied. Its first row is number `first` of the change's weight."""

    applied: Applied
    before: Tensor
    first: int

    def inputs(self) -> tuple[Source, ...]:
        return self.before.source, *(part.source for part in self.applied.change.parts.values())

    def least_read(self) -> int:
        return self.before.source.least_read()

    def read_into(self, out: memoryview, offset: int) -> None:
        result, width = np.frombuffer(out, np.float32), self.before.shape[1]
        start, stop = offset // 4, offset // 4 + len(result)
        step = max(1, max(CACHED, self.least_read()) // (4 * width)) + 1
        last = ceil_div(stop, width)
        for row in range(start // width, last, step):
            count = min(step, last - row)
            at = row * width - start
            if at >= 0 and at + count * width <= len(result):
                self._fill(result[at : at + count * width].reshape(count, width), row)
            else:  # Only whole rows can be computed, and the first or the last reaches beyond what was asked for.
                rows = np.empty((count, width), np.float32)
                self._fill(rows, row)
                wanted = rows.reshape(-1)[max(0, -at) : len(result) - at]
                result[max(0, at) : max(0, at) + len(wanted)] = wanted

    def _fill(self, out: Array, row: int) -> None:
        applied, first = self.applied, self.first + row
        with np.errstate(all="ignore"), blas.single_threaded():
            if applied.change.action == "multiply":
                out[:] = updates.read_rows(self.before, row, len(out))
            else:
                _add(applied, self.before, row, first, out)
                if "magnitude" not in applied.change.parts:
                    return
            if applied.scales_columns:
                factors = _column_factors(applied)
                out *= np.repeat(factors, out.shape[1] // len(factors))  # A convolution's input has several columns.
            else:
                stored = _vector(applied.change)[first : first + len(out)]
                out *= _factors(applied, stored, np.einsum("ij,ij->i", out, out))[:, None]


def _add(applied: Applied, before: Tensor, row: int, first: int, out: Array) -> None:
    """Fill `out` with the rows of `before` from `row` on, plus those of the update from `first` on."""
    _update(applied).fill(out, first)
    stored = before.flat(row * out.shape[1], row * out.shape[1] + out.size)
    sums.add_decoded(out.reshape(-1), *numbers.for_kernels(stored, before.dtype), numbers.tiles.narrow[0])


@lru_cache(maxsize=KEPT)
def _update(applied: Applied) -> updates.Update:
    # With a magnitude, LyCORIS keeps the whole update and lets the strength act on the rescaling.
    strength = 1 if applied.has_lycoris_magnitude else applied.strength
    update = updates.load_update(applied.change.parts, applied.scale * strength)
    return update.transposed() if applied.is_transposed else update


@lru_cache(maxsize=KEPT)
def _vector(change: Change) -> Array:
    """Return IA3's scales or DoRA's magnitudes."""
    return updates.read_factor(change.parts.get("scales") or change.parts["magnitude"]).reshape(-1)


def _factors(applied: Applied, stored: Array, squares: Array | None) -> Array:
    """Return what rows or columns are multiplied by, from their stored vector and the sums of their squares."""
    strength = np.float32(applied.strength)
    if applied.change.action == "multiply":
        offset = 0 if "on_input" in applied.change.parts else 1  # LyCORIS stores what is added to 1.
        return stored if offset and strength == 1 else np.asarray(1 + strength * (stored - offset))
    assert squares is not None
    factors = np.where(squares > 0, stored / np.sqrt(squares), 0).astype(np.float32)
    return np.asarray(1 + strength * (factors - 1)) if applied.has_lycoris_magnitude else factors


@lru_cache(maxsize=KEPT)
def _column_factors(applied: Applied) -> Array:
    """Return the factors of the columns. For DoRA, that takes a pass over the whole weight."""
    stored = _vector(applied.change)
    if applied.change.action == "multiply":
        return _factors(applied, stored, None)
    width, first = applied.weight[0].shape[1], 0
    squares, step = np.zeros(width), max(1, CACHED // (4 * width))
    for before in applied.weight:
        for row in range(0, len(before), step):
            rows = np.empty((min(step, len(before) - row), width), np.float32)
            _add(applied, before, row, first + row, rows)
            squares += np.einsum("ij,ij->j", rows, rows)
            jobs.breathe()
        first += len(before)
    return _factors(applied, stored, squares.reshape(len(stored), -1).sum(axis=1))
