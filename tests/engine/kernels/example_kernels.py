"""Kernels for the tests of the mechanism."""

import numpy as np

from tensorloupe.engine.kernels.language import Matrix, Vector, inlined, kernel, require, summing


@inlined
def times(value, factor):
    return value * np.float32(factor)


@kernel
def scale(values: Vector[np.float32], factor: float, out: Vector[np.float32]) -> None:
    require(len(out) == len(values))
    for i in range(len(values)):
        out[i] = times(values[i], factor)


@summing
def total(values):
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@kernel
def row_sum(rows: Matrix[np.uint16], row: int, negate: bool) -> float:
    return -total(rows[row]) if negate else total(rows[row])


@kernel
def allocate(length: int) -> int:
    return len(np.zeros(length))
