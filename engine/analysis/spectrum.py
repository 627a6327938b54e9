"""Singular values: of a weight, with its first axis against the rest, or of an adapter module's update."""

import math

import numpy as np
from msgspec import Struct

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.kernels.widening import Array, computable
from tensorloupe.engine.probes.adapters import AdapterModule
from tensorloupe.engine.probes.identity import adapter_modules
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

LONGEST_SHORT_SIDE = 4096  # memory and time grow with its square and its cube
BAND = 1 << 21
LARGEST_FACTOR = 1 << 25


class Spectrum(Struct, frozen=True, eq=False):
    values: Array  # largest first

    @property
    def effective_rank(self) -> float:
        """The exponential of the entropy of the singular values' shares."""
        shares = self.values[self.values > 0] / (self.values.sum() or 1)
        return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0

    def rank_for(self, share: float) -> int:
        """How many singular values hold a share of the squared norm."""
        energy = np.cumsum((self.values / (self.values[0] or 1)) ** 2)
        return int(np.searchsorted(energy, share * energy[-1])) + bool(energy[-1])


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
    """From the Gram matrix of the short side, summed in float64 a band at a time: the long side has no limit."""
    matrix = ops.reshape(tensor, (next(length for length in tensor.shape if length > 1), -1))
    rows, columns = matrix.shape
    if min(rows, columns) > LONGEST_SHORT_SIDE:
        raise TensorloupeError(f"{tensor.name}: a spectrum needs one side of at most {LONGEST_SHORT_SIDE:,} values.")
    short, long = sorted(matrix.shape)
    gram: Array = np.zeros((short, short))
    jobs.begin_phase("Finding the singular values", 2 * long)
    for start in range(0, long, step := max(1, BAND // short)):
        band = range(start, min(start + step, long))
        part = _wide(ops.box(matrix, (band, range(columns)) if rows >= columns else (range(rows), band)))
        part = part if rows >= columns else part.T
        with np.errstate(all="ignore"):
            gram = np.add(gram, part.T.conj() @ part, out=None if np.iscomplexobj(part) else gram)
        jobs.advance(len(band))
    return Spectrum(np.sqrt(np.maximum(np.linalg.eigvalsh(_finite(gram, tensor.name))[::-1], 0)))


def update_spectrum(module: AdapterModule, rank_stabilised: bool = False) -> Spectrum | None:
    """Of what the module adds to its weight, scaled by alpha; None for the kinds that add nothing."""
    if "diff" in module.parts:
        return spectrum(module.parts["diff"]) if is_matrix(module.parts["diff"]) else None
    if module.algorithm in ("ia3", "oft"):
        return None
    if (
        max(math.prod(module.target) * (module.algorithm == "loha"), *(t.count for t in module.parts.values()))
        > LARGEST_FACTOR
    ):
        raise TensorloupeError(f"{module.name}: this module is too large for its update to be worked out.")
    parts = {role: _finite(_wide(tensor), tensor.name) for role, tensor in module.parts.items()}
    try:
        values = _singular_values(parts)
    except (ValueError, KeyError) as error:
        raise TensorloupeError(f"{module.name}: the factors of this module do not fit each other.") from error
    scale = (
        module.alpha / module.rank ** (0.5 if rank_stabilised else 1) if module.alpha is not None and module.rank else 1
    )
    return Spectrum(np.sort(values * abs(scale))[::-1])


def _singular_values(parts: dict[str, Array]) -> Array:
    def svd(matrix: Array) -> Array:
        return np.linalg.svd(_flat(matrix), compute_uv=False)

    def factor(stem: str, core: str) -> Array:
        if stem in parts:
            return parts[stem]
        a, b = parts[f"{stem}_a"], parts[f"{stem}_b"]
        return (
            np.einsum("ijk,ip,jq->pqk", parts[core].reshape(len(a), len(b), -1), a, b, optimize=True)
            if core in parts
            else a @ _flat(b)
        )

    if "down" in parts:  # the product has the singular values of its triangular factor's product, which is thin
        down = (
            np.einsum("ijk,jq->iqk", parts["mid"].reshape(*parts["mid"].shape[:2], -1), _flat(parts["down"]))
            if "mid" in parts
            else parts["down"]
        )
        return svd(np.linalg.qr(_flat(parts["up"]), mode="r") @ _flat(down))
    if "hada_w1_a" in parts:
        return svd(factor("hada_w1", "hada_t1") * factor("hada_w2", "hada_t2"))
    return np.outer(svd(factor("lokr_w1", "")), svd(factor("lokr_w2", "lokr_t2"))).reshape(-1)


def _flat(array: Array) -> Array:
    return array.reshape(len(array), -1)


def _wide(tensor: Tensor) -> Array:
    values = computable(tensor.numpy())
    return values.astype(np.complex128 if np.iscomplexobj(values) else np.float64)


def _finite(array: Array, name: str) -> Array:
    if not np.isfinite(array).all():
        raise TensorloupeError(f"{name} holds NaN, Inf or values near them, so it has no singular values.")
    return array
