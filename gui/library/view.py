"""The library: every model below a folder as a table or a gallery, and what wastes space there."""

import operator
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from msgspec import structs
from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QKeySequence, QShortcut
from PySide6.QtWidgets import QStackedWidget

from tensorloupe.engine.api.browsing import narrowed
from tensorloupe.engine.api.core import Location, jobs
from tensorloupe.engine.api.library import duplicates_among, serialise, word_matches
from tensorloupe.engine.api.text import natural
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.library.actions import Actions
from tensorloupe.gui.library.columns import FACT_COLUMNS, VERDICT_COLUMN
from tensorloupe.gui.library.filtering import CellFilter, Summary, Totals, add_up
from tensorloupe.gui.library.gallery import Gallery
from tensorloupe.gui.library.selection import SelectionStrip
from tensorloupe.gui.library.thumbnails import Thumbnails
from tensorloupe.gui.library.waste import WastePage
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import context_menus, saving
from tensorloupe.gui.widgets.controls import SearchBox, button
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row
from tensorloupe.gui.widgets.records import NEVER_FITS, Column, RecordTable
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Shell

TABS = ["Models", "Gallery", "Wasted space"]
SHORTEST_PAUSE = 300  # The milliseconds between two refreshes while verdicts arrive.
MODELS_PER_MILLISECOND = 10  # A longer library is refreshed less often, so that the work stays linear.


class Library(Panel):
    """The file tree's models below one folder, with a summary above them."""

    counted = Signal(str)  # How many models are shown.

    def __init__(self, files: FileTree, shell: Shell) -> None:
        super().__init__("content")
        self.files = files
        self.shell = shell
        self.channel = Channel(shell.worker, "long")
        self.listing = Channel(shell.worker, "view", self)
        self.folder: FileItem | None = None
        self.duplicate_sets: dict[Location, int] = {}  # While only duplicates are shown, the number of each one's set.
        self.compared: dict[Location, object] = {}  # These are the versions of those models' files when they matched.
        self.empty_columns: set[str] = set()
        self.commands = Actions(self, files, shell)
        self.title = ElidedLabel("headline")
        self.summary = Summary()
        self.duplicates = button("Find duplicates", self.toggle_duplicates)
        self.export = button("Export…", shell.export)
        self.export.setEnabled(False)
        self.table = RecordTable("Models", self._columns(), shell.worker)
        self.table.setTextElideMode(Qt.TextElideMode.ElideRight)
        self.filter = SearchBox("Filter the models", "Filter: kind:adapter family:sdxl -verdict:safe", self.table)
        thumbnails = Thumbnails(shell.worker, self)
        self.gallery = Gallery(self.table, thumbnails)
        self.strip = SelectionStrip(self.commands, thumbnails)
        self.waste = WastePage(self.commands)
        self.nothing = Label("", "muted", wrap=True)
        self.clear = button("Clear the filter", self.filter.clear)
        self.enlarger = EnlargeButton(self)
        self.throttle = QTimer(self, singleShot=True)
        self._lay_out()
        self._connect()

    def _lay_out(self) -> None:
        self.bar = TabBar()
        self.bar.present(TABS, 0)
        self.nothing.setAlignment(Qt.AlignmentFlag.AlignCenter)
        centred = row(STRETCH, self.clear, STRETCH)
        self.empty_page = Panel(layout=column(STRETCH, self.nothing, centred, STRETCH, margins=24, spacing=12))
        self.views, self.pages = QStackedWidget(), QStackedWidget()
        for view in (self.table, self.gallery, self.empty_page):
            self.views.addWidget(view)
        models = column(row(self.filter, margins=(10, 10, 10, 4)), self.views, self.strip, grow=self.views)
        self.pages.addWidget(Panel(layout=models))
        self.pages.addWidget(self.waste)
        texts = column(self.title, self.summary)
        save = button("Save the table…", self.save)
        top = row(texts, self.duplicates, save, self.export, margins=(16, 10, 12, 2), grow=texts)
        head = Panel("bar", column(top, row(self.bar, self.enlarger, margins=(8, 0, 8, 0), grow=self.bar)))
        self.setLayout(column(head, self.pages, grow=self.pages))

    def _connect(self) -> None:
        self.table.on_shown = self._on_shown
        self.table.selectionModel().selectionChanged.connect(self._on_selection)
        self.filter.textChanged.connect(self.refresh)
        self.throttle.timeout.connect(self.refresh)
        self.bar.chosen.connect(self._turn)
        self.summary.chosen.connect(self.toggle_word)
        CellFilter(self.table).chosen.connect(self.toggle_word)
        self.gallery.copy_asked.connect(self.commands.copy_triggers)
        self.strip.fit_chosen.connect(lambda path: self._open(self.files.items_by_path.get(path)))
        self.commands.finished.connect(self.reload)
        for view in (self.table, self.gallery):
            view.activated.connect(lambda: self._open(self.table.current()))
            context_menus.attach(view, self._menu)
            for keys, title in (("F2", "&Rename…"), ("Delete", "Send to the &Trash…")):
                QShortcut(
                    QKeySequence(keys), view, partial(self._run, title), context=Qt.ShortcutContext.WidgetShortcut
                )

    def present(self, folder: FileItem) -> None:
        if folder is not self.folder:
            self.folder = folder
            self.channel.drop()
            self.waste.forget()
            self.bar.setCurrentIndex(0)
            self.table.present(())
            self.filter.clear()
            self._show_only([])
        self.title.setText(folder.text(0))
        self.refresh()

    def on_disk_changed(self) -> None:
        """Take the models that have changed or gone out of their sets of duplicates, and refresh."""
        self.waste.mark_outdated()
        sets = defaultdict(list)
        for path, number in self.duplicate_sets.items():
            if (item := self.files.items_by_path.get(path)) and item.versions == self.compared[path]:
                sets[number].append(path)
        remaining = [paths for paths in sets.values() if len(paths) > 1]
        if sum(map(len, remaining)) < len(self.duplicate_sets):
            self._show_only(remaining)
        self.refresh_soon()

    def reload(self) -> None:
        """Look for wasted space again, now or when its tab is next shown."""
        self.waste.forget()
        self._turn()

    def refresh_soon(self) -> None:
        """Refresh after a moment, once for however many verdicts arrive meanwhile."""
        if not self.isHidden() and not self.throttle.isActive():
            self.throttle.start(max(SHORTEST_PAUSE, len(self.table.records) // MODELS_PER_MILLISECOND))

    def refresh(self) -> None:
        """Bring the table and the summary up to date with the file tree and the filter."""
        if not self.folder or not self.files.lists(self.folder):
            return
        listed, shown, folder = list(self.files.items_by_path.values()), self.table.records, self.folder.path

        def gather() -> tuple[Sequence[FileItem], Totals]:
            items = [item for item in jobs.paced(listed) if item.model and item.is_below(folder)]
            is_same = len(items) == len(shown) and all(map(operator.is_, items, shown))
            return shown if is_same else items, add_up(items, FACT_COLUMNS)

        self.listing.submit(gather, lambda result: self._show(*result))

    def toggle_word(self, word: str) -> None:
        """Add a word to the filter in place of any for the same field, or remove it if it is there."""
        words = self.filter.text().split()
        others = [other for other in words if not other.startswith(word.partition(":")[0] + ":")]
        self.filter.setText(" ".join(others if word in words else [*others, word]))
        if self.pages.currentWidget() is self.waste:
            self.bar.setCurrentIndex(0)

    def toggle_duplicates(self) -> None:
        """Find the models that hold the same tensor data and show only those, or show all models again."""
        self.bar.setCurrentIndex(0)
        if self.duplicate_sets:
            self._show_only([])
            return
        listed, folder = list(self.files.items_by_path.values()), self.folder
        self.compared = {item.path: item.versions for item in listed}

        def find() -> list[list[Location]]:
            items = [item for item in jobs.paced(listed) if folder and item.is_below(folder.path)]
            return duplicates_among(
                [item.model for item in items if item.model and (not item.entry or item.entry.format)]
            )

        self.channel.submit(find, self._on_duplicates)

    def save(self) -> None:
        """Save the rows that are shown, as CSV or JSON."""
        source = self.table.source
        items = [source.record(row) for row in range(source.rowCount())]
        entries = [item.entry for item in items if item.entry]
        file_types = "CSV (*.csv);;JSON (*.json)"
        saving.ask_and_save(
            self, self.shell.worker, "models.csv", file_types, lambda suffix: [serialise(entries, suffix)]
        )

    def _show(self, items: Sequence[FileItem], totals: Totals) -> None:
        text, sets = self.filter.text(), self.duplicate_sets

        def matches(word: str, number: int) -> bool:
            return word_matches(word, items[number].path, items[number].entry)

        def choose() -> Sequence[int]:
            numbers: Sequence[int] = range(len(items))
            if sets:
                numbers = [number for number in jobs.paced(numbers) if items[number].path in sets]
                numbers = jobs.sorted_rows(numbers, lambda number: sets[items[number].path])
            return narrowed(numbers, text, lambda word: partial(matches, word))

        self.summary.present(totals)
        self.table.present(items, choose if text or sets else None)
        self.table.measure_cells()  # The cells of the same items fill as their verdicts arrive.
        if totals.empty_columns != self.empty_columns:
            self.empty_columns = totals.empty_columns
            self.table.set_columns(self._columns())

    def _columns(self) -> list[Column[FileItem]]:
        name = Column[FileItem](
            "Name",
            text=self._name,
            key=lambda item: natural(self._name(item).lower()),
            hint=lambda item: str(item.path),
            is_name=True,
        )
        facts = [
            structs.replace(fact, needs=NEVER_FITS) if fact.title in self.empty_columns else fact
            for fact in FACT_COLUMNS
        ]
        columns = [VERDICT_COLUMN, name, *facts]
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
        """Return the name that a store gives a model, or else its path from the folder, after any side file's name."""
        if item.model and item.model.name != item.path.name:
            return item.model.name
        name = (
            item.path.name_from(self.folder.path) if self.folder and item.is_below(self.folder.path) else item.path.name
        )
        return f"{item.entry.side.name}  ·  {name}" if item.entry and item.entry.side.name else name

    def _menu(self) -> context_menus.Entries:
        item, commands = self.table.current(), self.commands
        models = [item.model for item in self.table.selected() if item.model]
        if not (item and models):
            return {}
        entries = context_menus.for_file(item.path)
        if item.entry and item.entry.trigger_phrase:
            entries["&Copy the Triggers"] = partial(commands.copy_triggers, item)
        if len(models) == 1:
            entries["&Rename…"] = partial(commands.rename, models[0])
        return entries | {
            "&Move To…": partial(commands.move, models),
            "Send to the &Trash…": partial(commands.trash, models),
        }

    def _run(self, title: str) -> None:
        """Carry out an entry of the context menu, if it is on offer."""
        if command := self._menu().get(title):
            command()

    def _open(self, item: FileItem | None) -> None:
        if item and self.files.lists(item):
            self.files.choose(item)

    def _turn(self) -> None:
        """Show the chosen tab or, in place of an empty table or gallery, the reason why it is empty."""
        tab = self.bar.currentIndex()
        if self.folder and TABS[tab] == "Wasted space":
            if self.waste.is_outdated and self.pages.currentWidget() is not self.waste:
                self.waste.forget()
            self.pages.setCurrentWidget(self.waste)
            self.waste.present(self.folder.path)
            return
        text = self.filter.text().strip()
        problem = self.folder.problem if self.folder else None
        is_empty = not self.table.source.rowCount() and bool(text or problem)
        self.nothing.setText(problem.message if problem else f"No model here matches “{text}”.")
        self.clear.setVisible(not problem)
        self.pages.setCurrentIndex(0)
        self.views.setCurrentIndex(self.views.indexOf(self.empty_page) if is_empty else tab)

    def _on_selection(self) -> None:
        selected = self.table.selected()
        self.export.setEnabled(bool(selected))
        self.strip.present(selected, self.table.records)

    def _on_shown(self, _error: str | None) -> None:
        self.table.viewport().update()
        self.gallery.viewport().update()
        self._turn()
        if self.strip.items and not self.table.selectionModel().hasSelection():  # New rows clear it without a signal.
            self._on_selection()
        if not self.isHidden():
            self.counted.emit(self.table.count("model"))

    def _on_duplicates(self, sets: list[list[Location]]) -> None:
        self._show_only(sets)
        if not sets:
            self.shell.status.tell("No two models here hold the same tensor data.")

    def _show_only(self, sets: list[list[Location]]) -> None:
        """Show only these sets of duplicates or, if there are none, every model."""
        self.duplicate_sets = {path: number for number, paths in enumerate(sets, 1) for path in paths}
        self.commands.duplicate_sets = sets
        self.duplicates.setText("Show all" if sets else "Find duplicates")
        self.table.set_columns(self._columns())
        self.refresh()
