"""The live table of an export: old name and shape beside new, with whatever needs a look counted above it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec import structs

from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.export import STATUSES, Preview, Row
from tensorloupe.engine.api.text import natural, shape_text
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import NEVER_FITS, Column, RecordTable, muted
from tensorloupe.gui.widgets.styling import restyle
from tensorloupe.gui.widgets.word_filter import with_words

SOURCES_SHOWN = 12
_STATUS_COLOURS = {"unmatched": "unverified", "dropped": "muted", "": "muted"}


def sources_text(names: Sequence[str]) -> str:
    """Return several names as one text, such as `a.{q, k, v}.weight` if they have equally many segments."""
    names = names[:SOURCES_SHOWN]
    split_names = [name.split(".") for name in names]
    if len({len(segments) for segments in split_names}) != 1:
        return " + ".join(names)
    merged = []
    for segments in zip(*split_names, strict=True):
        variants = list(dict.fromkeys(segments))
        merged.append(variants[0] if len(variants) == 1 else "{" + ", ".join(variants) + "}")
    return ".".join(merged)


def _old_shape(row: Row) -> str:
    if not row.old:
        return ""
    if len({tensor.shape for tensor in row.old}) > 1:
        return f"{len(row.old)} parts"
    shape = shape_text(row.old[0].shape)
    return f"{len(row.old)} of {shape}" if len(row.old) > 1 else shape


def _status_or_rule(row: Row) -> str:
    """Return a row's status if it needs a look, and otherwise its first rule's label without the brackets."""
    label, _, _ = row.rule.partition("] ")
    return row.status or label.strip("[]")


_COLUMNS: list[Column[Row]] = [
    Column("From", lambda row: sources_text([tensor.name for tensor in row.old]), colour=muted, is_key=True, needs=700),
    Column(
        "Shape",
        text=_old_shape,
        key=lambda row: sum(tensor.count for tensor in row.old),
        width="3 of 888×888",
        numeric=True,
        colour=muted,
        needs=1000,
    ),
    Column("New name", lambda row: row.name, key=lambda row: natural(row.name), is_name=True, is_key=True),
    Column(
        "Shape",
        text=lambda row: shape_text(row.new.shape) if row.new else "",
        key=lambda row: row.new.count if row.new else None,
        width="8888×8888",
        numeric=True,
    ),
    Column("Dtype", lambda row: row.new.dtype if row.new else "", width="float8_e4m3fn", colour=muted, needs=560),
    Column(
        "Rule",
        text=_status_or_rule,
        hint=lambda row: row.rule,
        width="wrong shape",
        colour=lambda row: _STATUS_COLOURS.get(row.status, "dangerous"),
    ),
]
# Where every tensor keeps its name, the columns on where it came from would only repeat the others.
_PLAIN_COLUMNS = [
    *(structs.replace(column, needs=NEVER_FITS) for column in _COLUMNS[:2]),
    structs.replace(_COLUMNS[2], title="Name"),
    *_COLUMNS[3:5],
    structs.replace(_COLUMNS[5], needs=NEVER_FITS),
]


class PreviewPane(Panel):
    """The preview's table. Above it, a count for each status filters it; below it are notes or an error."""

    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.status: str | None = None  # If this is set, only the rows with this status are shown.
        self.table = RecordTable("Export", _COLUMNS, worker)
        self.filter = SearchBox("Filter the preview", "Filter", self.table)
        self.counts = {status: button("", partial(self._toggle, status), "link") for status in STATUSES}
        self.notes = Label(role="muted", wrap=True)
        self.notes.setObjectName("notes")
        self.remedies = row(margins=(12, 0, 12, 0), spacing=8)
        self.filter.textChanged.connect(self._refilter)
        filters = row(self.filter, *self.counts.values(), EnlargeButton(self), margins=(10, 10, 8, 4), spacing=4)
        self.setLayout(column(filters, self.table, self.notes, self.remedies, grow=self.table))
        self.present(Preview())

    def present(self, preview: Preview) -> None:
        """Show a preview's rows. If it has none, as while a mistake is half typed, the last ones stay, greyed out."""
        self.table.setEnabled(bool(preview.rows))
        if self.rows and (not preview.rows or preview.rows is self.rows):
            return
        self.rows = preview.rows
        is_plain = not (preview.plan and preview.plan.origins) and not any(map(preview.counts.get, STATUSES))
        if (columns := _PLAIN_COLUMNS if is_plain else _COLUMNS) is not self.table.source.columns:
            self.table.set_columns(columns)
        if self.status and not preview.counts[self.status]:
            self.status = None
        for status, count in self.counts.items():
            count.setText(f"{preview.counts[status]:,} {status}")
            count.setVisible(preview.counts[status] > 0)
            count.setCheckable(True)
        self._refilter()

    def say(self, text: str, role: str, remedies: Mapping[str, Callable[[], None]] = {}) -> None:
        """Show notes or an error below the table, with a button for each of the remedies."""
        while item := self.remedies.takeAt(0):
            if old := item.widget():
                old.hide()
                old.deleteLater()
        for label, remedy in remedies.items():
            self.remedies.addWidget(button(label.replace("&", "&&"), remedy))
        self.remedies.addStretch()
        self.remedies.setContentsMargins(12, 0, 12, 10 if remedies else 0)
        self.notes.setText(text)
        self.notes.setVisible(bool(text))
        restyle(self.notes, role=role)

    def selected_names(self) -> list[str]:
        """Return the selected rows' new names in the order of their selection, which is the order for fusing."""
        return [row.name for row in self.table.selected(as_picked=True) if row.new]

    def _toggle(self, status: str) -> None:
        self.status = None if status == self.status else status
        self._refilter()

    def _refilter(self) -> None:
        rows, only_status, text = self.rows, self.status, self.filter.text()
        for status, count in self.counts.items():
            count.setChecked(status == only_status)

        def names(number: int) -> str:
            return " ".join([rows[number].name, *(tensor.name for tensor in rows[number].old)])

        def choose() -> Sequence[int]:
            numbered = jobs.paced(enumerate(rows))
            if only_status:
                numbers = [number for number, row in numbered if row.status == only_status]
            else:
                numbers = [number for number, row in numbered if row.status != "dropped"]
            return with_words(numbers, text, names)

        self.table.present(rows, choose)
