"""Two checkpoints compared, whatever their formats and names."""

from collections.abc import Mapping
from typing import Any, Literal

from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.analysis.difference import Difference, are_comparable, differences
from tensorloupe.engine.analysis.pairing import Pairing
from tensorloupe.engine.checkpoint import Checkpoint, LongArray
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import plural


class Pair(Struct, frozen=True, gc=False):
    a: str
    b: str
    status: Literal["same", "changed", "reshaped"]
    max_abs: float | None = None  # this and the next two are over the positions that are finite on both sides
    relative_norm: float | None = None
    cosine: float | None = None
    non_finite: int = 0  # positions where a NaN or Inf has no like on the other side
    rounding: bool = False  # changed only by the rounding to another dtype

    @property
    def word(self) -> str:
        return "rounded" if self.rounding else "renamed" if self.status == "same" and self.a != self.b else self.status


class Comparison(Struct, frozen=True):
    summary: str
    pairs: list[Pair]
    only_a: list[str]
    only_b: list[str]
    metadata: dict[str, tuple[Any, Any]]  # the entries that differ; None on the side that lacks one
    config: dict[str, tuple[Any, Any]]

    @property
    def differs(self) -> bool:
        return bool(self.only_a or self.only_b) or any(pair.status != "same" or pair.a != pair.b for pair in self.pairs)


def compare(a: Checkpoint, b: Checkpoint) -> Comparison:
    for problem in (*a.problems, *b.problems):
        if problem.kind == "lost":
            raise TensorloupeError(problem.message)
    jobs.stage("Pairing tensors")
    pairing = Pairing(a.tensors, b.tensors)
    unmeasured = (pair for pair in jobs.paced(pairing.pairs) if pair[0].name not in pairing.measured)
    numeric = [(x, y) for x, y in unmeasured if are_comparable(x, y)]
    jobs.stage("Comparing", 2 * sum(x.count for x, _ in numeric))
    measured = {x.name: difference for (x, _), difference in zip(numeric, differences(numeric), strict=True)}
    measured |= pairing.measured
    by_name = {x.name: _pair(x, y, measured.get(x.name)) for x, y in jobs.paced(pairing.pairs)}
    pairs = [by_name[name] for name in a.tensors if name in by_name]
    only_a, only_b = list(pairing.only_a), list(pairing.only_b)
    dtypes = dict.fromkeys((x.dtype, y.dtype) for x, y in pairing.pairs if x.dtype != y.dtype)
    return Comparison(
        _summary(pairs, len(only_a), len(only_b), ", ".join(f"{old} to {new}" for old, new in dtypes)),
        pairs,
        only_a,
        only_b,
        _unequal({**a.values, **a.metadata}, {**b.values, **b.metadata}),
        _unequal(a.config or {}, b.config or {}),
    )


def _pair(a: Tensor, b: Tensor, difference: Difference | None) -> Pair:
    if a.shape != b.shape:
        return Pair(a.name, b.name, "reshaped")
    if difference is None:  # what has no numbers can only be compared as bytes; strings, not at all
        is_same = a.dtype == b.dtype and not (a.missing or b.missing) and (a.sha256() or 0) == b.sha256()
        return Pair(a.name, b.name, "same" if is_same else "changed")
    numbers = difference.max_abs, difference.relative_norm, difference.cosine, difference.non_finite
    if difference.is_none:
        return Pair(a.name, b.name, "same", *numbers)
    return Pair(a.name, b.name, "changed", *numbers, rounding=difference.within_rounding)


def _summary(pairs: list[Pair], only_a: int, only_b: int, dtypes: str) -> str:
    changed = sum(pair.status == "changed" and not pair.rounding for pair in pairs)
    reshaped = sum(pair.status == "reshaped" for pair in pairs)
    renamed = any(pair.a != pair.b for pair in pairs)
    if not pairs:
        parts = ["No tensor in common" if only_a or only_b else "Neither has any tensors"]
    elif changed or reshaped:
        total = plural(len(pairs), "tensor")
        parts = [f"{changed:,} of {total} changed" if changed else f"{reshaped:,} of {total} reshaped"]
        parts += [f"{reshaped:,} reshaped"] if changed and reshaped else []
        parts += ["under other names"] * renamed
    else:
        same = f"{plural(len(pairs), 'tensor')} the same" if only_a or only_b else "Same weights"
        how = " up to rounding" if any(pair.rounding for pair in pairs) else " in another dtype"
        parts = [same + " under other names" * renamed + (f"{how} ({dtypes})" if dtypes else "")]
    sides = [f"{count:,} only in {side}" for side, count in (("A", only_a), ("B", only_b)) if count]
    return ", ".join([*parts, *sides])


def _unequal(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    def plain(value: Any) -> str:
        return repr(list(value) if isinstance(value, LongArray) else value)  # as text, NaN equals itself

    differing = (key for key in {**a, **b} if a.get(key) != b.get(key) and plain(a.get(key)) != plain(b.get(key)))
    return {key: (a.get(key), b.get(key)) for key in differing}
