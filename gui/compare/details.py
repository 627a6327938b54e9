"""The tabs that the detail pane shows for a comparison, and for one of its rows."""

from dataclasses import replace
from typing import Any

from tensorloupe.engine.api.analysis import Comparison, ComparisonRow
from tensorloupe.engine.api.browsing import split_of
from tensorloupe.engine.api.core import Checkpoint, Tensor
from tensorloupe.gui.compare.result import ComparisonResult
from tensorloupe.gui.detail import lazy_views
from tensorloupe.gui.detail.details import Details, Tab
from tensorloupe.gui.detail.subjects import ValuesSubject
from tensorloupe.gui.detail.view import ViewFactory


def comparison_details(result: ComparisonResult, path_a: str) -> Details:
    """Return the details of a whole comparison."""
    tabs: list[Tab[Any]] = [
        Tab("Layers", _import_error_by_layer if result.comparison.bits else _import_change_by_layer, result),
        Tab("Metadata and Config", _import_metadata_differences, result.comparison),
    ]
    if result.comparison.not_compared:
        tabs.append(Tab("Not Compared", _import_not_compared, result.comparison))
    return Details(result, "The comparison", tabs, copied_text=path_a)


def row_details(row: ComparisonRow, a: Checkpoint) -> Details:
    """Return the details of one row: its two tensors and, where they can be subtracted, their difference."""
    shown = row.shown
    tabs: list[Tab[Any]] = [Tab("Pair", _import_pair, row)]
    if not (row.pair and row.pair.max_abs is not None and shown.count):
        return Details.of_tensor(shown, tabs)
    details = Details.of_tensor(shown, tabs + _difference_tabs(shown))
    return replace(details, split=split_of(a, shown.named(row.pair.a)), tabs_of_part=_difference_tabs)


def _difference_tabs(difference: Tensor) -> list[Tab[Any]]:
    subject = ValuesSubject(difference)
    return [Tab("Map of B − A", lazy_views.heat_map, subject), Tab("Values of B − A", lazy_views.values, subject)]


# These views import pyqtgraph, so they are imported as those of `lazy_views` are.


def _import_change_by_layer() -> ViewFactory[ComparisonResult]:
    from tensorloupe.gui.compare.views import ChangeByLayer

    return ChangeByLayer


def _import_error_by_layer() -> ViewFactory[ComparisonResult]:
    from tensorloupe.gui.compare.views import ErrorByLayer

    return ErrorByLayer


def _import_metadata_differences() -> ViewFactory[Comparison]:
    from tensorloupe.gui.compare.views import MetadataDifferences

    return MetadataDifferences


def _import_not_compared() -> ViewFactory[Comparison]:
    from tensorloupe.gui.compare.views import NotComparedView

    return NotComparedView


def _import_pair() -> ViewFactory[ComparisonRow]:
    from tensorloupe.gui.compare.views import PairView

    return PairView
