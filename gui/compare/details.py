"""The tabs that the detail pane shows for a comparison, and for one of its rows."""

from functools import partial
from typing import Any

from msgspec import structs

from tensorloupe.engine.api.analysis import Comparison, ComparisonRow
from tensorloupe.engine.api.browsing import split_of
from tensorloupe.engine.api.core import Tensor, is_matrix
from tensorloupe.gui.compare.result import ComparisonResult
from tensorloupe.gui.detail import lazy_views
from tensorloupe.gui.detail.details import Details, Tab
from tensorloupe.gui.detail.subjects import ValuesSubject
from tensorloupe.gui.detail.view import ViewFactory


def comparison_details(result: ComparisonResult, path_a: str) -> Details:
    """Return the details of a whole comparison."""
    if result.is_of_adapter:
        return Details(result, "What the adapter changes", [Tab("Layers", _import_update_by_layer, result)], path_a)
    tabs: list[Tab[Any]] = [
        Tab("Layers", _import_error_by_layer if result.comparison.bits else _import_change_by_layer, result),
        Tab("Metadata and Config", _import_metadata_differences, result.comparison),
    ]
    if result.has_gaps:
        tabs.append(Tab("Not Compared", _import_not_compared, result.comparison))
    return Details(result, "The comparison", tabs, copied_text=path_a)


def row_details(row: ComparisonRow, result: ComparisonResult) -> Details:
    """Return the details of one row: its two tensors and, where they can be subtracted, their difference."""
    shown = row.shown
    tabs: list[Tab[Any]] = [Tab("Pair", _import_pair, row)]
    if not (row.pair and row.pair.max_abs is not None and shown.count):
        return Details.of_tensor(shown, tabs)
    tabs_of_part = partial(_difference_tabs, name="ΔW" if result.is_of_adapter else "B − A")
    details = Details.of_tensor(shown, tabs_of_part(shown) if result.is_of_adapter else tabs + tabs_of_part(shown))
    return structs.replace(details, split=split_of(result.a, shown.named(row.pair.a)), tabs_of_part=tabs_of_part)


def _difference_tabs(difference: Tensor, name: str) -> list[Tab[Any]]:
    subject = ValuesSubject(difference)
    tabs: list[Tab[Any]] = [Tab(f"Map of {name}", lazy_views.heat_map, subject)]
    if is_matrix(difference):
        tabs.append(Tab("Spectrum", _import_spectrum, difference))
    return [*tabs, Tab(f"Values of {name}", lazy_views.values, subject)]


# These views import pyqtgraph, so they are imported as those of `lazy_views` are.


def _import_change_by_layer() -> ViewFactory[ComparisonResult]:
    from tensorloupe.gui.compare.views import ChangeByLayer

    return ChangeByLayer


def _import_error_by_layer() -> ViewFactory[ComparisonResult]:
    from tensorloupe.gui.compare.views import ErrorByLayer

    return ErrorByLayer


def _import_update_by_layer() -> ViewFactory[ComparisonResult]:
    from tensorloupe.gui.compare.views import UpdateByLayer

    return UpdateByLayer


def _import_spectrum() -> ViewFactory[Tensor]:
    from tensorloupe.gui.compare.views import DifferenceSpectrum

    return DifferenceSpectrum


def _import_metadata_differences() -> ViewFactory[Comparison]:
    from tensorloupe.gui.compare.views import MetadataDifferences

    return MetadataDifferences


def _import_not_compared() -> ViewFactory[Comparison]:
    from tensorloupe.gui.compare.views import NotComparedView

    return NotComparedView


def _import_pair() -> ViewFactory[ComparisonRow]:
    from tensorloupe.gui.compare.views import PairView

    return PairView
