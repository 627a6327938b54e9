"""Telling that one matrix is another's transpose, as a linear layer's weight is in ONNX and in torch."""

import numpy as np

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor

_CORNER = 16
_MUCH_CLOSER = 0.5  # Unrelated matrices are further apart than either is from zero.


def transposed(matrix: Tensor) -> Tensor:
    """Return a matrix's values turned, under its name."""
    return ops.permute(matrix.values, (1, 0)).named(matrix.name)


def can_turn(a: Tensor, b: Tensor) -> bool:
    """Return whether two tensors are matrices of numbers, one of which has the shape of the other's transpose."""
    fits = len(a.shape) == 2 and a.shape == b.shape[::-1] and min(a.shape) > 1
    return fits and chunks.is_readable(a) and chunks.is_readable(b)


def looks_transposed(a: Tensor, b: Tensor) -> bool:
    """Return whether a corner of one matrix is close to the other's when that is turned, and only then."""
    if not can_turn(a, b):
        return False
    side = min(_CORNER, *a.shape)
    x, y = (matrix[:side, :side].real.astype(np.float64) for matrix in (a, b))
    with np.errstate(all="ignore"):
        return bool(np.linalg.norm(x - y.T) < _MUCH_CLOSER * min(np.linalg.norm(x), np.linalg.norm(x - y)))
