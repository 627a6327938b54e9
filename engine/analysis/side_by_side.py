"""A comparison as rows in reading order, each with its two tensors."""

from msgspec import Struct

from tensorloupe.engine.analysis.comparison import Comparison, Pair
from tensorloupe.engine.analysis.difference import are_comparable, subtracted
from tensorloupe.engine.analysis.originals import lined_up
from tensorloupe.engine.analysis.transposes import transposed
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights import structure
from tensorloupe.engine.weights.recovery import places_of
from tensorloupe.engine.weights.unpacking import unpacked


class ComparisonRow(Struct, frozen=True, gc=False):
    """A pair of tensors, or a tensor that only one side has."""

    a: Tensor | None
    b: Tensor | None
    pair: Pair | None = None

    @property
    def word(self) -> str:
        """The status as it is shown."""
        if self.pair:
            return self.pair.word
        return "only in A" if self.a else "only in B"

    @property
    def shown(self) -> Tensor:
        """The tensor to show for this row: `b - a` if they can be compared, and otherwise one of the two."""
        a, b = self.a, self.b
        if b and self.pair and self.pair.transposed:
            b = transposed(b)
        if a and b and are_comparable(a, b) and self.word != "not compared":
            return subtracted(a, b)
        either = a or b
        assert either
        return either


def rows_of(a: Checkpoint, b: Checkpoint, comparison: Comparison) -> list[ComparisonRow]:
    """Return a row for each tensor of A, and then for those that only B has."""
    a, b, *_ = lined_up(unpacked(a), unpacked(b))
    pairs = {pair.a: pair for pair in comparison.pairs}
    rows = []
    for tensor in jobs.paced(structure.in_reading_order(a.tensors.values(), places_of(a))):
        pair = pairs.get(tensor.name)
        rows.append(ComparisonRow(tensor, b.tensors[pair.b] if pair else None, pair))
    unpaired = (*comparison.only_b, *comparison.constants.get("B", ()))
    only_b = structure.in_reading_order((b.tensors[name] for name in unpaired), places_of(b))
    return rows + [ComparisonRow(None, tensor) for tensor in only_b]
