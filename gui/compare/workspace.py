"""Tools ▸ Compare: two checkpoints, one sentence, and every pair."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QCheckBox, QFileDialog, QLineEdit

from tensorloupe.engine.api.analysis import ComparisonRow
from tensorloupe.engine.api.browsing import display_name, narrowed, open_checkpoint
from tensorloupe.engine.api.core import DiskPath, Location, TensorloupeError, as_location
from tensorloupe.engine.api.export import recipe_files, remap_checkpoint
from tensorloupe.engine.api.learning import learn_recipe
from tensorloupe.engine.api.text import natural
from tensorloupe.gui.compare.learnt import LearntDialog
from tensorloupe.gui.compare.result import Compared, compared
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.tabs import Tab
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.services.worker import Channel, Stopped
from tensorloupe.gui.widgets import context_menus, dialogs
from tensorloupe.gui.widgets.controls import IconButton, SearchBox, button, combo_box
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, cell_text
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.styling import restyle
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.shell.window import Window

BROWSE = "browse"
_COLOURS = {
    "same": "muted",
    "renamed": "accent",
    "rounded": "accent",
    "changed": "unverified",
    "not compared": "unreadable",
}


def _name(row: ComparisonRow) -> str:
    return "  →  ".join(dict.fromkeys(tensor.name for tensor in (row.a, row.b) if tensor))


def _number(title: str, field: str, digits: int) -> Column[ComparisonRow]:
    def value(row: ComparisonRow) -> Any:
        return getattr(row.pair, field) if row.pair and row.pair.status == "changed" else None

    return Column(title, lambda row: "" if value(row) is None else f"{value(row):.{digits}g}", value, "8.88e-08", True)


COLUMNS = [
    Column[ComparisonRow]("Key", _name, lambda row: natural(_name(row))),
    Column[ComparisonRow](
        "Status", lambda row: row.word, width="not compared", colour=lambda row: _COLOURS.get(row.word, "dangerous")
    ),
    _number("Largest", "max_abs", 3),
    _number("Relative", "relative_norm", 3),
    _number("Cosine", "cosine", 6),
]


def _tabs(subject: Subject) -> list[Tab]:
    assert isinstance(subject.document, Compared)
    if not subject.tensor:
        tabs = [Tab("Layers", ".compare.views.Change"), Tab("Metadata and Config", ".compare.views.Settings")]
        if subject.document.comparison.not_compared:
            tabs.append(Tab("Not Compared", ".compare.views.NotCompared"))
        return tabs
    pair = subject.document.current.pair
    of_difference = [Tab("Map of B − A", "map.Map"), Tab("Values of B − A", "values.Values")]
    return [
        Tab("Pair", ".compare.views.PairView"),
        *(of_difference if pair and pair.max_abs is not None and subject.tensor.count else ()),
    ]


class CompareWorkspace(Workspace):
    def __init__(self, paths: Sequence[Location], known: Sequence[Location], window: "Window") -> None:
        super().__init__("workspace")
        self.host, self.channel = window, Channel(window.worker, "long", self)
        self.result: Compared | None = None
        self.sides, self.recipe = (
            (combo_box("Checkpoint A"), combo_box("Checkpoint B")),
            combo_box("Recipe to apply to A first"),
        )
        self.table, self.detail = RecordTable("Pairs", COLUMNS, window.worker), DetailPane(window.worker, _tabs)
        self.sentence, self.filter = (
            ElidedLabel("headline"),
            SearchBox("Filter the pairs", "Filter: attention changed", self.table),
        )
        self.only_different = QCheckBox("Only differences")
        self.learn = button("Learn Recipe…", self._learn)
        self.learn.setToolTip("Work out the recipe that turns A into B, from their values")
        self.recipe.addItem("No recipe", None)
        window.worker.submit("view", recipe_files, self._offer_recipes).owner = self
        for number, side in enumerate(self.sides):
            side.addItem("Drop a file, or choose…", None)
            side.addItem("Another file…", BROWSE)
            for path in known[:500]:
                self._item_for(number, path)
            side.activated.connect(lambda _, number=number: self._on_side(number))
        self._lay_out()
        self.recipe.activated.connect(self.compare)
        self.filter.textChanged.connect(self._filter)
        self.only_different.toggled.connect(self._filter)
        self.table.selectionModel().currentRowChanged.connect(self._on_row)
        self.table.on_shown = self._on_shown
        self.detail.left_tensor.connect(self.table.selectionModel().clear)
        self.detail.asked_for.connect(self._reveal)
        context_menus.attach(self.table, self._row_menu)
        self.setFocusProxy(self.filter if len(paths) > 1 else self.sides[len(paths)])
        self.take(paths)

    def step_back(self) -> bool:
        had_row = self.table.current() is not None
        self.table.selectionModel().clear()
        return had_row

    def filter_box(self) -> QLineEdit:
        return self.filter

    def tab_bar(self) -> TabBar:
        return self.detail.bar

    def _row_menu(self) -> context_menus.Entries:
        if not ((current := self.table.current()) and (tensor := current.a or current.b)):
            return {}
        remapped = current.a and self.recipe.currentData()  # then no file holds it under that name
        path = None if remapped else DiskPath(self.sides[current.a is None].currentData())
        return context_menus.for_tensor(tensor, path)

    def _lay_out(self) -> None:
        a, b = self.sides
        top = row(IconButton("back", "Back (Esc)", self.host.back), self.sentence, self.learn, grow=self.sentence)
        picks = row(
            Label("A", "title"),
            a,
            self.recipe,
            button("Swap", self._swap, "link"),
            Label("B", "title"),
            b,
            margins=(34, 0, 0, 0),
        )
        for box, share in ((a, 3), (self.recipe, 1), (b, 3)):
            picks.setStretchFactor(box, share)
        head = Panel("bar", column(top, picks, margins=(10, 12, 14, 12), spacing=8))
        pairs = Panel(
            layout=column(row(self.filter, self.only_different, margins=(10, 10, 10, 4), spacing=14), self.table)
        )
        body = splitter("", (pairs, 860), (self.detail, 540))
        self.setLayout(column(head, body, grow=body))

    def _offer_recipes(self, recipes: dict[str, Path]) -> None:
        for name in recipes:
            self.recipe.addItem(cell_text(f"after {name}"), name)

    def _item_for(self, number: int, path: Location) -> int:
        side = self.sides[number]
        if side.findData(str(path)) < 0:
            side.insertItem(side.count() - 1, cell_text(display_name(as_location(path))), str(path))
        return side.findData(str(path))

    def take(self, paths: Sequence[Location]) -> bool:
        """Two are A and B. One is B, unless there is no A yet."""
        first = int(len(paths) == 1 and self.sides[0].currentData() is not None)
        for number, path in enumerate(paths[:2], first):
            self.sides[number].setCurrentIndex(self._item_for(number, path))
        self.compare()
        return True

    def _on_side(self, number: int) -> None:
        if self.sides[number].currentData() == BROWSE:
            name = QFileDialog.getOpenFileName(self, "Compare", dialogs.last_folder())[0]
            self.sides[number].setCurrentIndex(self._item_for(number, DiskPath(name)) if name else 0)
        self.compare()

    def _swap(self) -> None:
        if all(paths := [side.currentData() for side in reversed(self.sides)]):
            self.take([DiskPath(path) for path in paths])

    def compare(self) -> None:
        (a, b), recipe = (side.currentData() for side in self.sides), self.recipe.currentData()

        def work() -> Compared:
            first = open_checkpoint(a)
            return compared(remap_checkpoint(first, recipe) if recipe else first, open_checkpoint(b))

        self.channel.drop()
        self._show(
            None,
            "Comparing…"
            if a and b
            else "Drop a second checkpoint here, or choose it as B"
            if a
            else "Drop two checkpoints here",
        )
        if a and b:
            self.channel.submit(work, lambda result: self._show(result, result.comparison.summary), self._fail)

    def _learn(self) -> None:
        a, b = (side.currentData() for side in self.sides)
        self.channel.submit(
            lambda: learn_recipe(open_checkpoint(a), open_checkpoint(b)),
            lambda learnt: LearntDialog(learnt, self, self.host.worker).open(),
            lambda error: None if isinstance(error, Stopped) else dialogs.warn(self, str(error)),
        )

    def _fail(self, error: TensorloupeError) -> None:
        self._show(None, "They could not be compared")
        self.detail.say(str(error))

    def _show(self, result: Compared | None, sentence: str) -> None:
        self.result = result
        self.learn.setEnabled(result is not None)
        self.sentence.setText(sentence)
        self._filter()
        self._on_row()

    def _filter(self) -> None:
        rows, text, only_different = (
            self.result.rows if self.result else (),
            self.filter.text(),
            self.only_different.isChecked(),
        )

        def choose() -> Sequence[int]:
            numbers = [number for number, row in enumerate(rows) if not only_different or row.word != "same"]
            return narrowed(
                numbers, text, lambda word: lambda n: word.lower() in f"{_name(rows[n])} {rows[n].word}".lower()
            )

        self.table.present(rows, choose)

    def _on_shown(self, error: str | None) -> None:
        restyle(self.filter, invalid=bool(error))
        self.host.status.show_count(self.table.count("row") if self.result else "")
        if self.result and not self.table.current():
            self._on_row()

    def _on_row(self) -> None:
        current = self.table.current()
        if self.result and current:
            self.result.current = current
            self.result.stats = {}
        self.detail.present(Subject(self.result, current.shown if current else None) if self.result else None)

    def _reveal(self, name: str) -> None:
        self.filter.clear()
        self.only_different.setChecked(False)
        self.table.wanted = next((n for n, row in enumerate(self.table.records) if row.a and row.a.name == name), None)
        self.table.refresh()
