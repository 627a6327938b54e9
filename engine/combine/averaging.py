"""Weighted averages of whole models. Adding a difference is the average with the weights `w` and `-w`."""

import math
import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from msgspec import structs

from tensorloupe.engine.combine.adapter import is_adapter, read_adapter, scale_of
from tensorloupe.engine.combine.config_agreement import differing_settings
from tensorloupe.engine.combine.inputs import check_weights, float_weights, with_tensors
from tensorloupe.engine.combine.updates import read_factor
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.dtypes import DTYPES, item_size
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.kernels import numbers, sums
from tensorloupe.engine.kernels.numbers import Array
from tensorloupe.engine.locate.arguments import AnyModel
from tensorloupe.engine.locate.distinct_names import distinct_names
from tensorloupe.engine.locate.model import display_name
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.safeguards import content_key
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, some
from tensorloupe.engine.weights import casting

STEP = 1 << 16  # The sums of this many values stay in the processor's cache.
_LEAST_COSINE = 0.2  # The steps of one run start from the same random factors. Those of two runs have a cosine near 0.
_MODULES_SAMPLED = 8
_COUNTER = re.compile(
    r"(^|[._/])(num_batches_tracked|num_updates|n_averaged|steps?|epochs?|iter(ation)?s?|count(er)?)$"
)


def average(models: Sequence[AnyModel], weights: Sequence[float] | None = None, *, root: str | None = None) -> Remapped:
    """Return the weighted average of models that have the same names and shapes. Its floats are read when needed.

    The result has the first model's dtypes, config and side files. Integers are kept, and must be equal in all the
    models, except for counters such as `num_batches_tracked`. Quantised weights are dequantised.

    Args:
        models: Opened models, or their paths.
        weights: The share of each model after the first, which has the rest. By default all have equal shares.
            `average([a, b, c], [w, -w])` is `a + w * (b - c)`.
        root: The set of weights to take from each, if they have several.

    Raises:
        TensorloupeError: The names, the shapes or the integers of the models differ, or their configs give their
            rows different meanings.
    """
    if not models:
        raise TensorloupeError("There is nothing to average.", "Choose some models.")
    shares = [1 / len(models)] * (len(models) - 1) if weights is None else check_weights(weights, len(models) - 1)
    first, *others = (float_weights(model, root) for model in models)
    for other in others:
        _require_alike(first, other)
        if is_adapter(first):
            _require_one_run(first, other)
    tensors, counters = {}, []
    made: dict[Hashable, Tensor] = {}  # Tensors that are tied in every model stay tied.
    for name, tensor in jobs.paced(first.tensors.items()):
        partners = [other.tensors[name] for other in others]
        if _is_continuous(tensor):
            key = tuple(map(content_key, (tensor, *partners)))
            tensor = made.setdefault(key, _averaged(tensor, partners, shares)).named(name)
        elif unlike := next((other for other in others if not _is_equal(tensor, other.tensors[name])), None):
            if not _COUNTER.search(name):
                raise TensorloupeError(
                    f"{name} differs from that of {first.path}, and {tensor.dtype} values cannot be averaged.",
                    "Leave it out of the models first, or choose models that agree on it.",
                    where=unlike.path,
                )
            counters.append(name)
        tensors[name] = tensor
    paths = [model.path for model in (first, *others)]
    names = distinct_names(paths, list(map(display_name, paths)))
    terms = zip([1 - math.fsum(shares), *shares], names, strict=True)
    notes = [f"Averaged {some((f'{share:.4g} × {name}' for share, name in terms), 8)}."]
    for name, other in zip(names[1:], others, strict=True):
        notes += [f"{name}: {note}" for note in other.notes if note not in first.notes]
        if bool(first.config) != bool(other.config):
            notes.append(f"Only one of {names[0]} and {name} has a config, so their settings were not compared.")
        elif not is_adapter(first) and (settings := differing_settings(first, other)):
            notes.append(f"The config of {name} differs in {some(settings, 8)}. The result has that of {names[0]}.")
    if is_adapter(first):
        notes.append("These are adapters. Their factors were averaged, which suits the steps of one run only.")
    if counters:
        notes.append(f"Kept {plural(len(counters), 'counter')} from {names[0]}: {some(counters)}.")
    problems = tuple(problem for model in (first, *others) for problem in model.problems)
    return structs.replace(with_tensors(first, tensors, *notes), problems=problems)


def _require_alike(first: Remapped, other: Remapped) -> None:
    """Refuse a model whose names, shapes or kinds of number are not those of the first."""
    faults = []
    if missing := [name for name in first.tensors if name not in other.tensors]:
        faults.append(f"it lacks {some(missing)}")
    if extra := [name for name in other.tensors if name not in first.tensors]:
        faults.append(f"it also has {some(extra)}")
    pairs = ((tensor, other.tensors.get(name, tensor)) for name, tensor in jobs.paced(first.tensors.items()))
    unlike = [
        f"{b.name} is {b.dtype} {shape_text(b.shape)} and not {a.dtype} {shape_text(a.shape)}"
        for a, b in pairs
        if a.shape != b.shape or _kind(a) != _kind(b)
    ]
    if unlike:
        faults.append(some(unlike))
    if faults:
        raise TensorloupeError(
            f"it does not match {first.path}: {'; '.join(faults)}.",
            "Compare the two, and convert one so that their names and shapes agree.",
            where=other.path,
        )


def _require_one_run(first: Remapped, other: Remapped) -> None:
    """Refuse adapters for which the average of the factors is nothing like the average of the updates."""
    a, b = read_adapter(first), read_adapter(other)
    scaled = [change for change in a.changes if change.is_scaled]
    sample = scaled[:: max(1, len(scaled) // _MODULES_SAMPLED)]
    products = np.zeros((2, 2))
    for down in jobs.paced([change.parts["down"] for change in sample if "down" in change.parts]):
        pair = np.stack([read_factor(each).ravel() for each in (down, b.checkpoint.tensors[down.name])])
        products += pair @ pair.T
    if products[0, 1] < _LEAST_COSINE * math.sqrt(products[0, 0] * products[1, 1]):
        reason = "its factors are unrelated to those"
    elif any(change.rank and scale_of(a, change, 1) != scale_of(b, change, 1) for change in sample):
        reason = "its alpha is not that"
    else:
        return
    raise TensorloupeError(
        f"{reason} of {first.path.name}, so their average would have the effect of neither.",
        "Bake both into their base, and extract a LoRA from the result.",
        where=other.path,
    )


def _kind(tensor: Tensor) -> str:
    return DTYPES[(tensor.decoded or tensor).dtype].kind


def _is_continuous(tensor: Tensor) -> bool:
    return _kind(tensor) in ("float", "complex")


def _is_equal(a: Tensor, b: Tensor) -> bool:
    if a.dtype == b.dtype:
        return a.sha256() == b.sha256()
    ranges = ((start, min(start + STEP, a.count)) for start in jobs.paced(range(0, a.count, STEP)))
    return all(np.array_equal(a.flat(*part), b.flat(*part)) for part in ranges)


def _averaged(first: Tensor, others: Sequence[Tensor], shares: Sequence[float]) -> Tensor:
    terms = [(other.values, share) for other, share in zip(others, shares, strict=True) if share]
    first = first.values
    if not terms:
        return first
    tensors, weights = zip(*terms, strict=True)
    if first.dtype == "float64" or _kind(first) == "complex":
        return ops.elementwise(_wide_average, [first, *tensors], first.dtype, weights, first.name)
    exact = structs.replace(first, dtype="float32", source=_Averaged(first, tensors, weights), offset=0)
    return casting.rounded(exact, first.dtype)


def _wide_average(first: Array, *rest: Any) -> Array:
    """Average values that float32 cannot hold. After the arrays come the others' weights, and the tensor's name."""
    *others, weights, name = rest
    _require_alike_where_not_finite([first, *others], name)
    terms = (
        np.where(other == first, 0, weight * (other - first)) for other, weight in zip(others, weights, strict=True)
    )
    return np.asarray(first + sum(terms), first.dtype)


def _require_alike_where_not_finite(arrays: Sequence[Array], name: str) -> None:
    """Refuse a NaN or an Inf that only some of the models have, since it would take the place of their average."""
    first, *others = arrays
    for other in others:
        places = ~(np.isfinite(first) & np.isfinite(other))
        if not np.array_equal(first[places], other[places], equal_nan=True):
            raise TensorloupeError(
                f"{name} holds NaN or Inf in some of the models, and their average would too.",
                "Check the health of each, and leave out those that have diverged.",
            )


class _Averaged(Source, frozen=True, gc=False):
    """The float32 values of `first + sum(weight * (other - first))`. The others share one buffer."""

    first: Tensor
    others: tuple[Tensor, ...]
    weights: tuple[float, ...]

    def inputs(self) -> tuple[Source, ...]:
        return tuple(tensor.source for tensor in (self.first, *self.others))

    def read_into(self, out: memoryview, offset: int) -> None:
        result = np.frombuffer(out, np.float32)
        step = max(STEP, self.least_read() // 4)
        buffer = np.empty(8 * min(step, len(result)), np.uint8)
        for done in range(0, len(result), step):
            part, start = result[done : done + step], offset // 4 + done
            numbers.decoded(_stored(self.first, start, len(part), buffer), self.first.dtype, part)
            total = part.astype(np.float64)
            for other, weight in zip(self.others, self.weights, strict=True):
                data, encoding = numbers.for_kernels(_stored(other, start, len(part), buffer), other.dtype)
                sums.add_difference(total, part, data, encoding, weight, numbers.tiles.narrow[0])
            part[:] = total
            if not np.isfinite(part).all():
                arrays = [tensor.flat(start, start + len(part)) for tensor in (self.first, *self.others)]
                _require_alike_where_not_finite([array.astype(np.float64) for array in arrays], self.first.name)


def _stored(tensor: Tensor, start: int, count: int, buffer: Array) -> Array:
    """Read the bytes of `count` values into the front of a buffer, and return that part of it."""
    size = item_size(tensor.dtype)
    tensor.source.read_into(buffer[: count * size].data, tensor.offset + start * size)
    return buffer[: count * size]
