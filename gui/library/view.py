"""The library: every model below a folder, with its verdict and what it is."""

import operator
from collections import Counter
from collections.abc import Sequence
from functools import partial

from PySide6.QtCore import Qt, QTimer

from tensorloupe.engine.api.browsing import narrowed
from tensorloupe.engine.api.core import LEVELS, Location
from tensorloupe.engine.api.library import find_duplicates, serialise, total_size, word_matches
from tensorloupe.engine.api.text import natural, plural, size_text
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.library.columns import FACT_COLUMNS, VERDICT_COLUMN
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.workspace import Shell


class Library(Panel):
    """A table of the file tree's models below one folder, with a summary above it."""

    def __init__(self, files: FileTree, shell: Shell) -> None:
        super().__init__("content")
        self.files = files
        self.shell = shell
        self.channel = Channel(shell.worker, "long")
        self.folder: FileItem | None = None
        self.duplicate_sets: dict[Location, int] = {}  # While only duplicates are shown, the number of each one's set.
        self.title = ElidedLabel("headline")
        self.summary = ElidedLabel("muted")
        self.duplicates = button("Find duplicates", self.toggle_duplicates)
        self.export = button("Export…", shell.export)
        self.export.setEnabled(False)
        self.table = RecordTable("Models", self._columns(), shell.worker)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.activated.connect(self._open_current)
        self.table.selectionModel().selectionChanged.connect(self._on_selection)
        self.table.on_shown = self._on_shown
        self.filter = SearchBox("Filter the models", "Filter: kind:adapter family:sdxl -verdict:safe", self.table)
        self.filter.textChanged.connect(self.refresh)
        self.throttle = QTimer(self, singleShot=True, interval=300)
        self.throttle.timeout.connect(self.refresh)
        texts = column(self.title, self.summary, spacing=2)
        save = button("Save the table…", self.save)
        head = Panel("bar", row(texts, self.duplicates, save, self.export, margins=(16, 10, 12, 10), grow=texts))
        self.setLayout(column(head, row(self.filter, margins=(10, 10, 10, 4)), self.table))

    def present(self, folder: FileItem) -> None:
        if folder is not self.folder:
            self.folder = folder
            self.channel.drop()
            self._show_only([])
        self.title.setText(folder.text(0))
        self.refresh()

    def refresh_soon(self) -> None:
        """Refresh after a moment, once for however many verdicts arrive meanwhile."""
        if self.isVisible() and not self.throttle.isActive():
            self.throttle.start()

    def refresh(self) -> None:
        """Bring the table and the summary up to date with the file tree and the filter."""
        if not self.folder or self.folder.path not in self.files.items_by_path:
            return
        items = self._models_below(self.folder)
        text, sets = self.filter.text(), self.duplicate_sets
        numbers: Sequence[int] = range(len(items))
        if sets:
            numbers = [number for number in numbers if items[number].path in sets]
            numbers.sort(key=lambda number: sets[items[number].path])

        def matches(word: str, number: int) -> bool:
            return word_matches(word, items[number].path, items[number].entry)

        self.table.present(items, lambda: narrowed(numbers, text, lambda word: partial(matches, word)))
        self.summary.setText(self.folder.problem.message if self.folder.problem else _summary(items))

    def toggle_duplicates(self) -> None:
        """Find the models that hold the same tensor data and show only those, or show all models again."""
        if self.duplicate_sets:
            self._show_only([])
            return
        paths = [item.path for item in self.table.records if not item.entry or item.entry.format]
        self.channel.submit(lambda: find_duplicates(paths), self._on_duplicates)

    def save(self) -> None:
        """Save the rows that are shown, as CSV or JSON."""
        source = self.table.source
        items = [source.record(row) for row in range(source.rowCount())]
        entries = [item.entry for item in items if item.entry]
        file_types = "CSV (*.csv);;JSON (*.json)"
        saving.ask_and_save(
            self, self.shell.worker, "models.csv", file_types, lambda suffix: [serialise(entries, suffix)]
        )

    def _models_below(self, folder: FileItem) -> Sequence[FileItem]:
        """Return a folder's models. If they have not changed, this is the table's own list, which keeps its place."""
        items = [item for item in self.files.below(folder) if item.model]
        shown = self.table.records
        if len(items) == len(shown) and all(map(operator.is_, items, shown)):
            return shown
        return items

    def _columns(self) -> list[Column[FileItem]]:
        name = Column[FileItem](
            "Name",
            text=self._name,
            key=lambda item: natural(self._name(item).lower()),
            hint=lambda item: str(item.path),
            is_name=True,
        )
        columns = [VERDICT_COLUMN, name, *FACT_COLUMNS]
        if sets := self.duplicate_sets:
            set_number = Column[FileItem](
                "Set",
                text=lambda item: str(sets.get(item.path, "")),
                key=lambda item: sets.get(item.path),
                width="88",
                numeric=True,
            )
            columns.insert(0, set_number)
        return columns

    def _name(self, item: FileItem) -> str:
        """Return the name that a model's owner gave it, or else its path from the library's folder."""
        if item.model and item.model.name != item.path.name:
            return item.model.name
        if self.folder and item.path.is_relative_to(self.folder.path):
            return item.path.name_from(self.folder.path)
        return item.path.name

    def _open_current(self) -> None:
        if item := self.table.current():
            self.files.choose(item)

    def _on_selection(self) -> None:
        self.export.setEnabled(self.table.selectionModel().hasSelection())

    def _on_shown(self, _error: str | None) -> None:
        self.table.viewport().update()
        if self.isVisible():
            self.shell.status.show_count(self.table.count("model"))

    def _on_duplicates(self, sets: list[list[Location]]) -> None:
        self._show_only(sets)
        if not sets:
            self.shell.status.tell("No two models here hold the same tensor data.")

    def _show_only(self, sets: list[list[Location]]) -> None:
        """Show only these sets of duplicates or, if there are none, every model."""
        self.duplicate_sets = {path: number for number, paths in enumerate(sets, 1) for path in paths}
        self.duplicates.setText("Show all" if sets else "Find duplicates")
        self.table.set_columns(self._columns())
        self.refresh()


def _summary(items: Sequence[FileItem]) -> str:
    """Return the number of models, their size, and how many have each verdict."""
    entries = [item.entry for item in items if item.entry]
    verdicts = Counter(entry.verdict for entry in entries)
    facts = [plural(len(items), "model"), size_text(total_size(entries))]
    facts += [f"{verdicts[level]:,} {level}" for level in reversed(LEVELS) if verdicts[level]]
    if unchecked := len(items) - len(entries):
        facts.append(f"{unchecked:,} not checked")
    return "  ·  ".join(facts)
