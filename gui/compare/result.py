"""The result that the Compare workspace shows."""

from dataclasses import dataclass

from tensorloupe.engine.api.analysis import Comparison, ComparisonRow, compare, rows_of
from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.export import remap_checkpoint


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """A comparison, and its tensors side by side as the rows of the table."""

    comparison: Comparison
    rows: list[ComparisonRow]
    a: Checkpoint
    b: Checkpoint


def compare_paths(path_a: str, path_b: str, recipe: str | None) -> ComparisonResult:
    """Open two checkpoints, apply the recipe to A if there is one, and compare them. This runs on the worker."""
    a = open_checkpoint(path_a)
    if recipe:
        a = remap_checkpoint(a, recipe)
    b = open_checkpoint(path_b)
    comparison = compare(a, b)
    return ComparisonResult(comparison, rows_of(a, b, comparison), a, b)
