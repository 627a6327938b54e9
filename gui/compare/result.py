"""The result that the Compare workspace shows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tensorloupe.engine.api.adapters import Effect, base_and_adapter, effect_of
from tensorloupe.engine.api.analysis import Comparison, ComparisonRow, compare, rows_of
from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Checkpoint, Location, Tensor, find_roots, jobs
from tensorloupe.engine.api.export import remap_checkpoint


@dataclass(frozen=True)
class Side:
    """A model's path, and the one of its sets of weights to take, or None for all."""

    path: Location
    root: str | None = None


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """A comparison, and its tensors side by side as the rows of the table."""

    comparison: Comparison
    rows: list[ComparisonRow]
    a: Checkpoint
    b: Checkpoint
    is_of_adapter: bool = False  # Then A and B have the weights that an adapter changes, before and after.
    a_as_opened: Checkpoint | None = None  # This is A before any recipe or root.
    tensors: Sequence[Tensor] = ()  # These are A's, and then those of B that have other names.


Opened = Mapping[Location, Checkpoint]


def open_sides(paths: Sequence[Location | None]) -> tuple[Opened, list[list[str]]]:
    """Open the chosen models. For each side, also return the keys of its sets of weights if it has several."""
    opened = {path: open_checkpoint(path) for path in dict.fromkeys(paths) if path}
    roots = [find_roots(opened[path].tensors.values()) if path else [] for path in paths]
    return opened, [[root.key for root in rivals] if len(rivals) > 1 else [] for rivals in roots]


def compare_sides(side_a: Side, side_b: Side, recipe: str | None, opened: Opened) -> ComparisonResult:
    """Compare two checkpoints, after applying any recipe to A. Those that were not just `opened` are opened anew."""
    a, b = (opened.get(side.path) or open_checkpoint(side.path) for side in (side_a, side_b))
    a_as_opened = a
    if recipe or side_a.root:
        a = remap_checkpoint(a, *filter(None, [recipe]), root=side_a.root)
    if side_b.root:
        b = remap_checkpoint(b, root=side_b.root)
    if not recipe and (pair := base_and_adapter(a, b)):
        return result_of_effect(effect_of(*pair))
    comparison = compare(a, b)
    rows = rows_of(a, b, comparison)
    return ComparisonResult(comparison, rows, a, b, a_as_opened=a_as_opened, tensors=_tensors_of(rows))


def result_of_effect(effect: Effect) -> ComparisonResult:
    """Return what an adapter does to its base as a comparison. This runs on the worker."""
    rows = rows_of(effect.before, effect.after, effect.comparison)
    return ComparisonResult(
        effect.comparison, rows, effect.before, effect.after, is_of_adapter=True, tensors=_tensors_of(rows)
    )


def _tensors_of(rows: Sequence[ComparisonRow]) -> list[Tensor]:
    named = {row.a.name: row.a for row in jobs.paced(rows) if row.a}
    return [*named.values(), *(row.b for row in jobs.paced(rows) if row.b and row.b.name not in named)]
