"""A comparison as a document, whose tensors are the differences, so that the usual views can show them."""

from dataclasses import dataclass, field

from msgspec import structs

from tensorloupe.engine.api.analysis import Comparison, ComparisonRow, compare, rows_of
from tensorloupe.engine.api.browsing import LocatedModel
from tensorloupe.engine.api.core import Checkpoint, jobs
from tensorloupe.gui.document import Document


@dataclass(eq=False, kw_only=True)
class Compared(Document):
    comparison: Comparison
    rows: list[ComparisonRow]
    current: ComparisonRow = field(default_factory=lambda: ComparisonRow(None, None))

    @property
    def name(self) -> str:
        return "The comparison"


def compared(a: Checkpoint, b: Checkpoint) -> Compared:
    """For the worker."""
    comparison = compare(a, b)
    rows = rows_of(a, b, comparison)
    tensors = [row.a for row in jobs.paced(rows) if row.a]
    nameless = structs.replace(a, tensors={})  # a difference belongs to no adapter module
    return Compared(LocatedModel(a.path, a.path), nameless, tensors, comparison=comparison, rows=rows)
