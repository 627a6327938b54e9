"""Measuring one checkpoint of a run against the one before it, in one pass."""

from collections.abc import Mapping

from msgspec import Struct

from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.analysis.statistics import measure_all
from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.structure import in_reading_order


class Movement(Struct, frozen=True, gc=False):
    """A tensor at one step. Both norms are over its finite values.

    Attributes:
        distance: The norm of its difference from the step before, or None if there is nothing to compare it with.
        change: That distance as a share of the norm before. It is None too if the tensor was all zeros.
        is_bad: Whether it has a NaN or an Inf.
    """

    norm: float | None
    distance: float | None = None
    change: float | None = None
    is_bad: bool = False


def tracked_tensors(checkpoint: Checkpoint, root: str | None) -> dict[str, Tensor]:
    """Return the float tensors of a checkpoint's set of weights in reading order, or raise if any is lost."""
    for problem in checkpoint.problems:
        if problem.kind in ("lost", "ambiguous"):
            raise problem.as_error()
    weights = checkpoint.weights.values()
    chosen = roots.choose_root(weights, root) if root else roots.find_roots(weights)[0]
    floats = (tensor for tensor in chosen.renamed() if DTYPES[(tensor.decoded or tensor).dtype].kind == "float")
    return {tensor.name: tensor for tensor in in_reading_order(floats) if tensor.count and chunks.is_readable(tensor)}


def untracked_sets(checkpoint: Checkpoint, root: str | None) -> list[str]:
    """Return the keys of the sets of weights that `tracked_tensors` leaves out, if none was asked for."""
    return [] if root else [other.key for other in roots.find_roots(checkpoint.weights.values())[1:]]


def movements(
    tensors: Mapping[str, Tensor], earlier: Mapping[str, Tensor], before: Mapping[str, Movement]
) -> dict[str, Movement]:
    """Return how each tensor has moved.

    Args:
        tensors: The tensors at this step.
        earlier: Those at the step before, which are none at the first.
        before: What was measured of those.
    """
    paired = [name for name, tensor in tensors.items() if name in earlier and earlier[name].shape == tensor.shape]
    gaps = dict(zip(paired, differences([(earlier[name], tensors[name]) for name in paired]), strict=True))
    # A comparison gives the norm too, but only over the values that are finite on both sides.
    unsure = [name for name in tensors if name not in gaps or gaps[name].non_finite or before[name].is_bad]
    measured = dict(zip(unsure, measure_all([tensors[name] for name in unsure]), strict=True))
    result = {}
    for name in jobs.paced(tensors):
        gap, stats = gaps.get(name), measured.get(name)
        distance, change = (gap.norm, gap.relative_norm) if gap and not gap.non_finite else (None, None)
        if stats:
            result[name] = Movement(stats.norm, distance, change, is_bad=stats.first_bad is not None)
        else:
            result[name] = Movement(gaps[name].norm_b, distance, change)
    return result
