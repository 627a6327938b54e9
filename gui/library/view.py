"""The library: every model below a folder, with its verdict and what it is."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from PySide6.QtCore import Qt, QTimer, Signal

from tensorloupe.engine.api.browsing import narrowed
from tensorloupe.engine.api.core import LEVELS, Location
from tensorloupe.engine.api.library import FIELDS, find_duplicates, serialise, total_size, word_matches
from tensorloupe.engine.api.text import count_text, natural, plural, size_text
from tensorloupe.gui.files.tree import FileItem, FileTree, cause
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets import saving
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.labels import ElidedLabel
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable


def _field(title: str, name: str, width: str = "", text: Callable[[Any], str] = str, **more: Any) -> Column[FileItem]:
    def value(item: FileItem) -> Any:
        return (FIELDS[name](item.entry) or None) if item.entry else None

    return Column(title, lambda item: "" if (found := value(item)) is None else text(found), value, width, **more)


def _level(item: FileItem) -> str:
    return item.entry.verdict if item.entry else "muted"


def _remark(item: FileItem) -> str:
    if not (entry := item.entry):
        return ""
    if entry.verdict == "dangerous":
        return f"Calls {entry.findings[0].name}"
    guess = entry.possible_triggers and f"{', '.join(entry.possible_triggers)} (a guess)"
    return cause(entry.problems[0], item.path) if entry.problems else entry.trigger_phrase or guess or ""


def _remark_colour(item: FileItem) -> str | None:
    return "dangerous" if item.entry and (item.entry.problems or item.entry.verdict == "dangerous") else None


class Library(Panel):
    chosen = Signal(object)  # a FileItem
    counted = Signal(str)
    export_asked = Signal()

    def __init__(self, files: FileTree, worker: Worker) -> None:
        super().__init__("content")
        self.files, self.worker, self.finder = files, worker, Channel(worker, "long")
        self.folder: FileItem | None = None
        self.twins: dict[Location, int] | None = None  # the number of each duplicate's group, while those are shown
        self.title, self.summary = ElidedLabel("headline"), ElidedLabel("muted")
        self.duplicates = button("Find duplicates", self.toggle_duplicates)
        self.table = RecordTable("Models", self._columns(), worker)
        self.filter = SearchBox("Filter the models", "Filter: kind:adapter family:sdxl -verdict:safe", self.table)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.table.activated.connect(lambda: self.chosen.emit(self.table.current()))
        self.export = button("Export…", self.export_asked.emit)
        self.export.setEnabled(False)
        self.table.selectionModel().selectionChanged.connect(
            lambda: self.export.setEnabled(self.table.selectionModel().hasSelection())
        )
        self.table.on_shown = self._on_shown
        self.filter.textChanged.connect(self.refresh)
        self.throttle = QTimer(self, singleShot=True, interval=300)
        self.throttle.timeout.connect(self.refresh)
        words = column(self.title, self.summary, spacing=2)
        head = Panel(
            "bar",
            row(
                words,
                self.duplicates,
                button("Save the table…", self.save),
                self.export,
                margins=(16, 10, 12, 10),
                grow=words,
            ),
        )
        self.setLayout(column(head, row(self.filter, margins=(10, 10, 10, 4)), self.table))

    def _columns(self) -> list[Column[FileItem]]:
        muted: dict[str, Any] = {"colour": lambda _: "muted"}
        group = Column[FileItem](
            "Set", lambda item: str((self.twins or {}).get(item.path, "")), self._group, "88", True
        )
        return [
            *([group] if self.twins else []),
            Column(
                "Verdict",
                lambda item: item.entry.verdict.capitalize() if item.entry else "",
                lambda item: item.entry and LEVELS.index(item.entry.verdict),
                "Unreadable ---",
                colour=_level,
                icon=lambda item: item.entry.verdict if item.entry else "pending",
            ),
            Column(
                "Name",
                self._name,
                lambda item: natural(self._name(item).lower()),
                hint=lambda item: str(item.path),
                is_name=True,
            ),
            _field("Kind", "kind", "language-model", lambda kind: "" if kind == "unknown" else kind),
            _field("Family", "family", "sd1, sd2, sdxl"),
            _field("Format", "format", "torch-mobile", **muted),
            _field("Params", "parameters", "88.8 M", count_text, numeric=True),
            _field("Type", "dtype", "GPTQ 4-bit", needs=1080, **muted),
            _field("Size", "size", "88.8 MB", size_text, numeric=True),
            _field("Modified", "modified", "8888-88-88", lambda text: text[:10], needs=1220, **muted),
            Column("Problem or trigger", _remark, colour=_remark_colour),
        ]

    def _group(self, item: FileItem) -> int | None:
        return (self.twins or {}).get(item.path)

    def _name(self, item: FileItem) -> str:
        short = item.model.name if item.model else item.path.name
        folder = self.folder.path if self.folder else item.path.parent
        return short if short != item.path.name or not item.path.is_relative_to(folder) else item.path.name_from(folder)

    def present(self, folder: FileItem) -> None:
        if folder is not self.folder:
            self.folder = folder
            self.finder.drop()
            self._show_twins(None)
        self.title.setText(folder.text(0))
        self.refresh()

    def refresh_soon(self) -> None:
        if self.isVisible() and not self.throttle.isActive():
            self.throttle.start()

    def refresh(self) -> None:
        if not self.folder or self.folder.path not in self.files.items_by_path:
            return
        found = [item for item in self.files.below(self.folder) if item.model]
        same = len(found) == len(self.table.records) and all(
            a is b for a, b in zip(found, self.table.records, strict=True)
        )
        items, text, twins = self.table.records if same else found, self.filter.text(), self.twins
        rows: Sequence[int] = range(len(items))
        if twins:
            rows = sorted((row for row in rows if items[row].path in twins), key=lambda row: twins[items[row].path])
        self.table.present(
            items,
            lambda: narrowed(
                rows, text, lambda word: lambda row: word_matches(word, items[row].path, items[row].entry)
            ),
        )
        levels = Counter(item.entry.verdict for item in items if item.entry)
        size = size_text(total_size(item.entry for item in items if item.entry))
        verdicts = (f"{levels[level]:,} {level}" for level in reversed(LEVELS) if levels[level])
        unchecked = [f"{left:,} not checked"] if (left := len(items) - levels.total()) else []
        facts = (plural(len(items), "model"), size, *verdicts, *unchecked)
        self.summary.setText(self.folder.error or "  ·  ".join(facts))

    def _on_shown(self, error: str | None) -> None:
        self.table.viewport().update()
        self.counted.emit(self.table.count("model"))

    def toggle_duplicates(self) -> None:
        if self.twins:
            return self._show_twins(None)
        paths = [item.path for item in self.table.records if not item.entry or item.entry.format]
        self.finder.submit(lambda: find_duplicates(paths), self._show_twins)

    def _show_twins(self, groups: list[list[Location]] | None) -> None:
        self.twins = {path: number for number, group in enumerate(groups or (), 1) for path in group}
        self.duplicates.setText("Show all" if groups else "Find duplicates")
        self.table.set_columns(self._columns())
        self.refresh()
        if groups == []:
            self.worker.succeeded.emit("No two models here hold the same tensor data.")

    def save(self) -> None:
        shown = [self.table.source.record(row).entry for row in range(self.table.source.rowCount())]
        entries = [entry for entry in shown if entry]

        saving.ask_and_save(
            self, self.worker, "models.csv", "CSV (*.csv);;JSON (*.json)", lambda suffix: [serialise(entries, suffix)]
        )
