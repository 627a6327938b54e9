"""A comparison as a document, whose tensors are the differences, so that the usual views can show them."""

from dataclasses import dataclass, field

from msgspec import structs

from tensorloupe.engine import jobs, structure
from tensorloupe.engine.analysis import chunks
from tensorloupe.engine.analysis.comparison import Comparison, Pair, compare
from tensorloupe.engine.analysis.difference import subtracted
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers.folders import Model
from tensorloupe.engine.tensor import Tensor
from tensorloupe.gui.document import Document


@dataclass(frozen=True)
class Row:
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
        if a and b and a.shape == b.shape and chunks.is_readable(a) and chunks.is_readable(b):
            return subtracted(a, b)
        either = a or b
        assert either
        return either


@dataclass(eq=False, kw_only=True)
class Compared(Document):
    comparison: Comparison
    rows: list[Row]
    current: Row = field(default_factory=lambda: Row(None, None))

    @property
    def name(self) -> str:
        return "The comparison"


def compared(a: Checkpoint, b: Checkpoint) -> Compared:
    """For the worker."""
    comparison = compare(a, b)
    pairs = {pair.a: pair for pair in comparison.pairs}
    tensors = structure.in_reading_order(a.tensors.values())
    rows = [Row(t, b.tensors[p.b], p) if (p := pairs.get(t.name)) else Row(t, None) for t in jobs.paced(tensors)]
    rows += [Row(None, tensor) for tensor in structure.in_reading_order(b.tensors[name] for name in comparison.only_b)]
    nameless = structs.replace(a, tensors={})  # a difference belongs to no adapter module
    return Compared(Model(a.path, a.path), nameless, tensors, comparison=comparison, rows=rows)
