"""The live table of an export: old name and shape beside new, with whatever needs a look counted above it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tensorloupe.engine.api.browsing import narrowed
from tensorloupe.engine.api.core import jobs
from tensorloupe.engine.api.export import STATUSES, Preview, Row
from tensorloupe.engine.api.text import natural, shape_text
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.styling import restyle

_COLOURS = {"unmatched": "unverified", "dropped": "muted", "": "muted"}


def sources_text(names: Sequence[str]) -> str:
    """`a.{q, k, v}.weight` for names that differ in one place."""
    parts = [name.split(".") for name in names[:12]]
    if len({len(part) for part in parts}) != 1:
        return " + ".join(names[:12])
    options = (list(dict.fromkeys(segments)) for segments in zip(*parts, strict=True))
    return ".".join(each[0] if len(each) == 1 else f"{{{', '.join(each)}}}" for each in options)


def _old_shape(row: Row) -> str:
    return (f"{len(row.old)} of " if len(row.old) > 1 else "") + shape_text(row.old[0].shape) if row.old else ""


COLUMNS = [
    Column[Row](
        "From", lambda row: sources_text([tensor.name for tensor in row.old]), colour=lambda _: "muted", needs=700
    ),
    Column[Row](
        "Shape",
        _old_shape,
        lambda row: sum(t.count for t in row.old),
        "3 of 888×888",
        True,
        lambda _: "muted",
        needs=700,
    ),
    Column[Row]("New name", lambda row: row.name, lambda row: natural(row.name), is_name=True),
    Column[Row](
        "Shape",
        lambda row: shape_text(row.new.shape) if row.new else "",
        lambda row: row.new and row.new.count,
        "8888×8888",
        True,
    ),
    Column[Row](
        "Type", lambda row: row.new.dtype if row.new else "", width="bfloat16", colour=lambda _: "muted", needs=560
    ),
    Column[Row](
        "Rule",
        lambda row: row.status or row.rule.partition("] ")[0].rstrip("]").strip("["),
        hint=lambda row: row.rule,
        width="wrong shape",
        colour=lambda row: _COLOURS.get(row.status, "dangerous"),
    ),
]


class PreviewPane(Panel):
    def __init__(self, worker: Worker) -> None:
        super().__init__()
        self.rows: Sequence[Row] = ()
        self.status: str | None = None  # the only one shown
        self.table = RecordTable("Export", COLUMNS, worker)
        self.filter = SearchBox("Filter the preview", "Filter", self.table)
        self.counts = {status: button("", partial(self._toggle, status), "link") for status in STATUSES}
        self.notes = Label(role="muted", wrap=True)
        self.notes.setObjectName("notes")
        self.remedies = row(margins=(12, 0, 12, 0), spacing=8)
        self.filter.textChanged.connect(self._refilter)
        self.setLayout(
            column(
                row(self.filter, *self.counts.values(), margins=(10, 10, 10, 4), spacing=4),
                self.table,
                self.notes,
                self.remedies,
                grow=self.table,
            )
        )
        self.present(Preview())

    def present(self, preview: Preview) -> None:
        """A mistake that is half typed leaves the last rows in view, greyed out."""
        self.table.setEnabled(bool(preview.rows))
        if self.rows and (not preview.rows or preview.rows is self.rows):
            return
        self.rows = preview.rows
        self.status = self.status if preview.counts[self.status or "all"] else None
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
        """In the order in which they were picked, which is the order in which they would be fused."""
        return [row.name for row in self.table.selected(as_picked=True) if row.new]

    def _toggle(self, status: str) -> None:
        self.status = None if status == self.status else status
        self._refilter()

    def _refilter(self) -> None:
        rows, status, text = self.rows, self.status, self.filter.text()
        for each, count in self.counts.items():
            count.setChecked(each == status)

        def has(word: str, number: int) -> bool:
            return any(
                word in name.lower() for name in (rows[number].name, *(tensor.name for tensor in rows[number].old))
            )

        def choose() -> Sequence[int]:
            shown = [
                n
                for n, row in jobs.paced(enumerate(rows))
                if (row.status == status if status else row.status != "dropped")
            ]
            return narrowed(shown, text, lambda word: partial(has, word.lower()))

        self.table.present(rows, choose)
