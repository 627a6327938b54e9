"""A comparison as rows in reading order, each with its two tensors."""

from msgspec import Struct

from tensorloupe.engine.analysis.comparison import Comparison, Pair
from tensorloupe.engine.analysis.difference import are_comparable, subtracted
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights import structure


class ComparisonRow(Struct, frozen=True, gc=False):
    a: Tensor | None
    b: Tensor | None
    pair: Pair | None = None

    @property
    def word(self) -> str:
        return self.pair.word if self.pair else "only in A" if self.a else "only in B"

    @property
    def shown(self) -> Tensor:
        """`b - a` where there is such a thing."""
        a, b = self.a, self.b
        if a and b and are_comparable(a, b) and self.word != "not compared":
            return subtracted(a, b)
        either = a or b
        assert either
        return either


def rows_of(a: Checkpoint, b: Checkpoint, comparison: Comparison) -> list[ComparisonRow]:
    pairs = {pair.a: pair for pair in comparison.pairs}
    tensors = structure.in_reading_order(a.tensors.values())
    rows = [
        ComparisonRow(t, b.tensors[p.b], p) if (p := pairs.get(t.name)) else ComparisonRow(t, None)
        for t in jobs.paced(tensors)
    ]
    return rows + [
        ComparisonRow(None, tensor)
        for tensor in structure.in_reading_order(b.tensors[name] for name in comparison.only_b)
    ]
