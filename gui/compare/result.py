"""The result that the Compare workspace shows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorloupe.engine.api.adapters import Effect, base_and_adapter, effect_of
from tensorloupe.engine.api.analysis import Comparison, compare, rows_of
from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Checkpoint, Location, find_roots, jobs
from tensorloupe.engine.api.export import remap_checkpoint


@dataclass(frozen=True)
class Side:
    """A model's path, and the one of its sets of weights to take, or None for all."""

    path: Location
    root: str | None = None


class ComparisonResult:
    """A comparison, and its tensors side by side as the rows of the table. It is made on the worker.

    Attributes:
        source: A as it was opened, before any recipe or root. It is None if A and B are the weights that an adapter
            changes, before and after.
        tensors: A's tensors, and then those of B that have other names.
        words: The number of rows with each status.
        renamed: The number of pairs with two names, and none that a graph shows.
        has_gaps: Whether anything was not compared.
    """

    def __init__(self, comparison: Comparison, a: Checkpoint, b: Checkpoint, source: Checkpoint | None) -> None:
        self.comparison, self.a, self.b, self.source = comparison, a, b, source
        self.rows = rows = rows_of(a, b, comparison)
        in_a = {row.a.name: row.a for row in jobs.paced(rows) if row.a}
        self.tensors = [*in_a.values(), *(row.b for row in jobs.paced(rows) if row.b and row.b.name not in in_a)]
        self.words = Counter(row.word for row in jobs.paced(rows))
        self.renamed = sum(pair.a != pair.b and not pair.recovered for pair in jobs.paced(comparison.pairs))
        self.has_gaps = bool(comparison.not_compared)

    @property
    def is_of_adapter(self) -> bool:
        return self.source is None


Opened = Mapping[Location, Checkpoint]


def open_sides(paths: Sequence[Location | None]) -> tuple[Opened, list[list[str]]]:
    """Open the chosen models. For each side, also return the keys of its sets of weights if it has several."""
    opened = {path: open_checkpoint(path) for path in dict.fromkeys(paths) if path}
    roots = [find_roots(opened[path].tensors.values()) if path else [] for path in paths]
    return opened, [[root.key for root in rivals] if len(rivals) > 1 else [] for rivals in roots]


def compare_sides(side_a: Side, side_b: Side, recipe: str | None, opened: Opened) -> ComparisonResult:
    """Compare two checkpoints, after applying any recipe to A. Those that were not just `opened` are opened anew."""
    a, b = (opened.get(side.path) or open_checkpoint(side.path) for side in (side_a, side_b))
    source = a
    if recipe or side_a.root:
        a = remap_checkpoint(a, *filter(None, [recipe]), root=side_a.root)
    if side_b.root:
        b = remap_checkpoint(b, root=side_b.root)
    if not recipe and (pair := base_and_adapter(a, b)):
        return result_of_effect(effect_of(*pair))
    return ComparisonResult(compare(a, b), a, b, source)


def result_of_effect(effect: Effect) -> ComparisonResult:
    """Return what an adapter does to its base as a comparison. This runs on the worker."""
    return ComparisonResult(effect.comparison, effect.before, effect.after, source=None)
