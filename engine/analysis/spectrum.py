"""Singular values: of a weight, with its first axis against the rest, or of an adapter module's update."""

import math

import numpy as np
from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identifying import adapter_modules
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

LONGEST_SHORT_SIDE = 4096  # Memory grows with the square of a matrix's short side, and time with its cube.
BAND = 1 << 21  # This many values are read at a time.
LARGEST_FACTOR = 1 << 25  # An adapter's factors are held whole, and may have this many values.


class Spectrum(Struct, frozen=True, eq=False):
    """Singular values, largest first."""

    values: Array

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the singular values' shares."""
        shares = self.values[self.values > 0] / (self.values.sum() or 1)
        return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0

    def rank_for(self, share: float) -> int:
        """Return how many singular values it takes to hold a share of the squared norm."""
        if not self.values[0]:
            return 0
        energy = np.cumsum((self.values / self.values[0]) ** 2)
        return int(np.searchsorted(energy, share * energy[-1])) + 1


def of_part(checkpoint: Checkpoint, tensor: Tensor) -> tuple[Spectrum, str]:
    """Return the spectrum of a tensor, or of the update of the adapter module that it is in, and words for which."""
    module = next((module for module in adapter_modules(checkpoint) if tensor in module.parts.values()), None)
    update = module and update_spectrum(module, bool((checkpoint.config or {}).get("use_rslora")))
    if not (module and update):
        return spectrum(tensor), "The weight"
    if "magnitude" in module.parts:
        return update, "The low-rank update, before DoRA rescales it by its magnitude,"
    return update, "The whole module's update"


def spectrum(tensor: Tensor) -> Spectrum:
    """Return the singular values of a weight's first axis against the rest.

    They come from the Gram matrix of the short side, which is summed in float64 a band at a time, so the long side has
    no limit.
    """
    matrix = ops.reshape(tensor, (next(length for length in tensor.shape if length > 1), -1))
    rows, columns = matrix.shape
    short, long = sorted(matrix.shape)
    if short > LONGEST_SHORT_SIDE:
        limit = f"one side of at most {LONGEST_SHORT_SIDE:,} values"
        raise TensorloupeError(f"{tensor.name} is too large: a spectrum needs {limit}.")
    gram: Array = np.zeros((short, short))
    jobs.begin_phase("Finding the singular values", 2 * long)
    band_length = max(1, BAND // short)
    for start in range(0, long, band_length):
        band = range(start, min(start + band_length, long))
        if rows >= columns:
            part = _in_double_precision(ops.box(matrix, (band, range(columns))))
        else:
            part = _in_double_precision(ops.box(matrix, (range(rows), band))).T
        with np.errstate(all="ignore"):
            gram = np.add(gram, part.T.conj() @ part, out=None if np.iscomplexobj(part) else gram)
        jobs.advance(len(band))
    eigenvalues = np.linalg.eigvalsh(_finite(gram, tensor.name))[::-1]
    return Spectrum(np.sqrt(np.maximum(eigenvalues, 0)))


def update_spectrum(module: AdapterModule, rank_stabilised: bool = False) -> Spectrum | None:
    """Return the spectrum of what a module adds to its weight, or None for an algorithm that adds no matrix.

    The update is scaled by alpha over the rank or, if it is `rank_stabilised`, over the rank's square root.
    """
    if "diff" in module.parts:
        return spectrum(module.parts["diff"]) if is_matrix(module.parts["diff"]) else None
    if module.algorithm in ("ia3", "oft"):
        return None
    sizes = [tensor.count for tensor in module.parts.values()]
    if module.algorithm == "loha":  # Only its update has to be built in full.
        sizes.append(math.prod(module.target))
    if max(sizes) > LARGEST_FACTOR:
        raise TensorloupeError(f"The module {module.name} is too large for its update to be worked out.")
    parts = {part: _finite(_in_double_precision(tensor), tensor.name) for part, tensor in module.parts.items()}
    try:
        values = _singular_values(parts)
    except (ValueError, KeyError) as error:
        raise TensorloupeError(f"The factors of the module {module.name} do not fit each other.") from error
    if module.alpha is not None and module.rank:
        divisor = math.sqrt(module.rank) if rank_stabilised else module.rank
        values = values * abs(module.alpha / divisor)
    return Spectrum(np.sort(values)[::-1])


def _singular_values(parts: dict[str, Array]) -> Array:
    """Return the singular values of the unscaled update of a LoRA, LoHa or LoKr module, in any order."""
    if "down" in parts:
        down = _as_matrix(parts["down"])
        if "mid" in parts:
            mid = parts["mid"]
            down = _as_matrix(np.einsum("ijk,jq->iqk", mid.reshape(*mid.shape[:2], -1), down))
        # The triangular factor of `up` gives the same singular values as `up` does, and a much thinner product.
        return _svd(np.linalg.qr(_as_matrix(parts["up"]), mode="r") @ down)
    if "hada_w1_a" in parts:
        return _svd(_factor(parts, "hada_w1", "hada_t1") * _factor(parts, "hada_w2", "hada_t2"))
    # A Kronecker product's singular values are the products of those of its factors.
    return np.outer(_svd(_factor(parts, "lokr_w1")), _svd(_factor(parts, "lokr_w2", "lokr_t2"))).reshape(-1)


def _factor(parts: dict[str, Array], name: str, core: str = "") -> Array:
    """Return a factor that is stored whole, as a low-rank pair, or as such a pair around a Tucker core."""
    if name in parts:
        return parts[name]
    a, b = parts[f"{name}_a"], parts[f"{name}_b"]
    if core in parts:
        return np.asarray(np.einsum("ijk,ip,jq->pqk", parts[core].reshape(len(a), len(b), -1), a, b, optimize=True))
    return np.asarray(a @ _as_matrix(b))


def _svd(array: Array) -> Array:
    return np.linalg.svd(_as_matrix(array), compute_uv=False)


def _as_matrix(array: Array) -> Array:
    return array.reshape(len(array), -1)


def _in_double_precision(tensor: Tensor) -> Array:
    values = computable(tensor.numpy())
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)


def _finite(array: Array, name: str) -> Array:
    """Return an array as it is, or raise if it holds a NaN or Inf."""
    if not np.isfinite(array).all():
        raise TensorloupeError(f"{name} holds NaN, Inf or values near them, so it has no singular values.")
    return array
