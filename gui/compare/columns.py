"""The columns of the Compare workspace's table."""

from collections.abc import Callable
from typing import Any

from msgspec import structs

from tensorloupe.engine.api.analysis import ComparisonRow
from tensorloupe.engine.api.core import Tensor
from tensorloupe.engine.api.text import natural, shape_text
from tensorloupe.gui.compare.result import ComparisonResult
from tensorloupe.gui.widgets.records import Column, muted

_STATUS_COLOURS = {
    "same": "muted",
    "renamed": "accent",
    "transposed": "accent",
    "rounded": "accent",
    "changed": "unverified",
    "not compared": "unreadable",
}
_NON_FINITE = "At {:,} of its values, only one side is NaN or Inf. The numbers in this row leave those out."


def row_name(row: ComparisonRow) -> str:
    """Return a row's name, or both names if A's and B's differ. A name that a graph shows comes first."""
    names = dict.fromkeys(tensor.name for tensor in (row.a, row.b) if tensor)
    text = "  →  ".join(names)
    return f"{row.pair.recovered} ({text})" if row.pair and row.pair.recovered else text


def row_status(row: ComparisonRow) -> str:
    return "NaN or Inf" if row.pair and row.pair.non_finite else row.word


def _difference_column(title: str, field: str, digits: int) -> Column[ComparisonRow]:
    """Return the column for one number of a pair, which is empty unless the pair has changed."""

    def value(row: ComparisonRow) -> Any:
        return getattr(row.pair, field) if row.pair and row.pair.status == "changed" else None

    def text(row: ComparisonRow) -> str:
        number = value(row)
        return "" if number is None else f"{number:.{digits}g}"

    return Column(title, text, value, width="8.88e-08", numeric=True)


def _error(row: ComparisonRow) -> float | None:
    return row.pair.relative_norm if row.pair and row.pair.status == "changed" else None


def _bits(row: ComparisonRow) -> float | None:
    return row.pair.bits if row.pair else None


PAIR_COLUMNS: list[Column[ComparisonRow]] = [
    Column("Key", row_name, key=lambda row: natural(row_name(row)), is_key=True),
    Column(
        "Status",
        row_status,
        width="not compared",
        colour=lambda row: _STATUS_COLOURS.get(row_status(row), "dangerous"),
        hint=lambda row: _NON_FINITE.format(row.pair.non_finite) if row.pair and row.pair.non_finite else row.word,
    ),
    _difference_column("Largest change", "max_abs", digits=3),
    _difference_column("Relative change", "relative_norm", digits=3),
    _difference_column("Cosine", "cosine", digits=6),
]


def _name_column(title: str, side: Callable[[ComparisonRow], Tensor | None]) -> Column[ComparisonRow]:
    def name(row: ComparisonRow) -> str:
        return tensor.name if (tensor := side(row)) else ""

    return Column(title, name, key=lambda row: natural(name(row)), is_key=True)


# These are for two models that name most of their tensors differently, where no value has changed and where some has.
RENAMED_COLUMNS = [_name_column("In A", lambda row: row.a), _name_column("In B", lambda row: row.b), PAIR_COLUMNS[1]]
RENAMED_AND_CHANGED_COLUMNS = [
    *RENAMED_COLUMNS,
    structs.replace(PAIR_COLUMNS[2], needs=1000),
    PAIR_COLUMNS[3],
    structs.replace(PAIR_COLUMNS[4], needs=1100),
]

# These are for a model and its quantised form.
ERROR_COLUMN: Column[ComparisonRow] = Column(
    "Error", lambda row: "" if (error := _error(row)) is None else f"{error:.2%}", _error, width="888.88%", numeric=True
)
QUANTISED_COLUMNS: list[Column[ComparisonRow]] = [
    *PAIR_COLUMNS[:2],
    Column("Stored as", lambda row: (row.pair and row.pair.scheme) or "", width="FP8 by channel", colour=muted),
    Column("Bits", lambda row: f"{bits:.3g}" if (bits := _bits(row)) else "", _bits, width="88.8", numeric=True),
    ERROR_COLUMN,
    *(structs.replace(column, needs=900) for column in PAIR_COLUMNS[2::2]),
]


def _update_size(row: ComparisonRow) -> str:
    if not (row.pair and row.pair.max_abs is not None):
        return "replaced" if row.a else "added"
    if (size := _error(row)) is None:
        return ""
    return f"{size:,.0%}" if size >= 0.9995 else f"{100 * size:#.3g}%"


# These are for an adapter and its base.
UPDATE_COLUMNS: list[Column[ComparisonRow]] = [
    PAIR_COLUMNS[0],
    Column(
        "Shape", lambda row: shape_text(row.b.shape) if row.b else "", width="8888×8888×3×3", numeric=True, colour=muted
    ),
    Column("‖ΔW‖ / ‖W‖", _update_size, _error, width="‖ΔW‖ / ‖W‖", numeric=True),
    PAIR_COLUMNS[2],
]


def columns_for(result: ComparisonResult) -> list[Column[ComparisonRow]]:
    """Return the columns that suit a comparison."""
    if result.is_of_adapter:
        return UPDATE_COLUMNS
    if result.comparison.bits:
        return QUANTISED_COLUMNS
    if 2 * result.renamed <= len(result.comparison.pairs):
        return PAIR_COLUMNS
    return RENAMED_AND_CHANGED_COLUMNS if result.words["changed"] or result.words["rounded"] else RENAMED_COLUMNS
