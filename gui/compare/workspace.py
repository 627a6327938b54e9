"""Tools ▸ Compare: two checkpoints, one sentence on how they differ, and every pair of tensors."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QCheckBox

from tensorloupe.engine.api.core import Location, Option, Tensor, TensorloupeError
from tensorloupe.engine.api.export import recipe_files
from tensorloupe.engine.api.graph import Baseline
from tensorloupe.gui.compare.columns import ERROR_COLUMN, PAIR_COLUMNS, columns_for, row_name, row_status
from tensorloupe.gui.compare.details import comparison_details, row_details
from tensorloupe.gui.compare.frame import PairWorkspace
from tensorloupe.gui.compare.learnt_dialog import LearntDialog
from tensorloupe.gui.compare.result import ComparisonResult, Opened, Side, compare_sides, open_sides
from tensorloupe.gui.compare.root_picker import RootPicker
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.services.worker import Channel, Stopped
from tensorloupe.gui.widgets import context_menus, dialogs
from tensorloupe.gui.widgets.controls import button, combo_box
from tensorloupe.gui.widgets.labels import Label, cell_text
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.styling import restyle
from tensorloupe.gui.widgets.word_filter import with_words
from tensorloupe.gui.workspace import ExportSubject, Shell

if TYPE_CHECKING:
    from tensorloupe.engine.api.learning import Learnt

FIRST_ROWS = 20  # About this many are in view.


def _starts_with_no_news(result: ComparisonResult) -> bool:
    """Return whether the models differ, but most of the rows that are in view at first do not."""
    same_at_first = sum(row.word == "same" for row in result.rows[:FIRST_ROWS])
    return same_at_first > FIRST_ROWS // 2 and result.words["same"] < len(result.rows)


class CompareWorkspace(PairWorkspace):
    """Compares checkpoints A and B whenever both are chosen."""

    title = "Compare"

    def __init__(self, shell: Shell, paths: Sequence[Location]) -> None:
        """Start with up to two `paths` as A and B."""
        super().__init__(shell, ("Checkpoint A", "Checkpoint B"), "Pairs", "attention changed")
        self.result: ComparisonResult | None = None
        self.root_a = RootPicker("The weights of A")
        self.root_b = RootPicker("The weights of B")
        self.recipe = combo_box("Recipe to apply to A first")
        self.recipe.addItem("No recipe", None)
        self.sentence = Label(role="headline", wrap=True)
        self.bake = button("Bake It In…", self._bake, "primary")
        self.learn = button("Learn Recipe…", self._learn)
        self.learn.setToolTip("Work out the recipe that turns A into B, from their values")
        self.graph = button("Draw the Changes", self._draw)
        self.graph.setToolTip("Draw B, and mark what was added, removed or changed since A")
        self.table.set_columns(PAIR_COLUMNS)
        self.only_different = QCheckBox("Only differences")
        self._lay_out()
        self._connect()
        Channel(shell.worker, "view", self).submit(recipe_files, self._offer_recipes)
        if len(paths) > 1:
            self.setFocusProxy(self.filter)
        else:
            self.setFocusProxy(self.second if paths else self.first)
        self.take(paths)

    def _lay_out(self) -> None:
        top = row(self.sentence, self.graph, self.learn, self.bake, grow=self.sentence)
        label_a, label_b, swap = Label("A", "title"), Label("B", "title"), button("Swap", self._swap, "link")
        sides = row(label_a, self.first, self.root_a, self.recipe, swap, label_b, self.second, self.root_b)
        for box, share in ((self.first, 3), (self.root_a, 1), (self.recipe, 1), (self.second, 3), (self.root_b, 1)):
            sides.setStretchFactor(box, share)
        head = Panel("bar", column(top, sides, margins=(16, 12, 14, 12), spacing=8))
        body = self.body(860, self.only_different)
        self.setLayout(column(head, body, grow=body))

    def _connect(self) -> None:
        self.first.picked.connect(self._find_roots)
        self.second.picked.connect(self._find_roots)
        for menu in (self.root_a, self.root_b, self.recipe):
            menu.activated.connect(self.compare)
        self.filter.textChanged.connect(self._filter)
        self.only_different.toggled.connect(self._filter)
        self.table.selectionModel().currentRowChanged.connect(self._show_details)
        self.table.on_shown = self._on_shown
        self.detail.tensor_chosen.connect(self.reveal)
        context_menus.attach(self.table, self._row_menu)

    def take(self, paths: Sequence[Location]) -> bool:
        self.choose(paths)
        self._find_roots()
        return True

    def reload(self) -> None:
        self.files.watch(self.paths())
        self.compare()

    def _find_roots(self) -> None:
        """Offer each side's sets of weights, and then compare."""
        paths = self.first.path(), self.second.path()
        self.files.watch(self.paths())
        self._show(None, "Comparing…")
        self.channel.submit(partial(open_sides, paths), lambda result: self._offer_roots(*result), self._on_failed)

    def _offer_roots(self, opened: Opened, keys: list[list[str]]) -> None:
        """A lone file with several sets, such as raw weights and their average, is compared with itself."""
        of_a, of_b = keys
        if of_a and not self.second.path() and (a := self.first.path()):
            self.second.choose(a)
            of_b = of_a
        is_one_file = self.first.path() == self.second.path()
        self.root_a.offer(of_a, 0 if is_one_file or not of_b else None)
        if is_one_file:
            self.root_b.offer(of_b, 1)
        else:
            self.root_b.offer(of_b, None if of_a else 0)
        self._compare(opened)

    def compare(self) -> None:
        """Start comparing the chosen sides, or say which is still missing."""
        self._compare({})

    def _compare(self, opened: Opened) -> None:
        a, b = self.first.path(), self.second.path()
        self.channel.drop()
        if not a:
            self._show(None, "Drop two checkpoints here")
        elif not b:
            self._show(None, "Drop a second checkpoint here, or choose it as B")
        else:
            self._show(None, "Comparing…")
            sides = Side(a, self.root_a.currentData()), Side(b, self.root_b.currentData())
            work = partial(compare_sides, *sides, self.recipe.currentData(), opened)
            self.channel.submit(work, lambda result: self._show(result, result.comparison.summary), self._on_failed)

    def _swap(self) -> None:
        a, b = self.first.path(), self.second.path()
        if a and a == b:
            of_a, of_b = self.root_a.currentIndex(), self.root_b.currentIndex()
            self.root_a.setCurrentIndex(of_b)
            self.root_b.setCurrentIndex(of_a)
            self.compare()
        elif a and b:
            self.take([b, a])

    def _offer_recipes(self, recipes: dict[str, Path]) -> None:
        for name in recipes:
            self.recipe.addItem(cell_text(f"after {name}"), name)

    def _draw(self) -> None:
        if (result := self.result) and (a := self.first.path()):
            baseline = Baseline(a, result.a, result.comparison)
            name = self.second.currentText()
            self.shell.graph(subject=GraphSubject(name, result.b, colour="difference", baseline=baseline))

    def _bake(self) -> None:
        self.shell.bake(self.paths())

    def _learn(self) -> None:
        """Work out the recipe that turns A into B, and show it in a dialog."""
        if not (self.result and self.result.source):
            return
        name, source, target = self.first.currentText(), self.result.source, self.result.b

        def work() -> "Learnt":
            from tensorloupe.engine.api.learning import learn_recipe

            return learn_recipe(source, target)

        def on_done(learnt: "Learnt") -> None:
            dialog = LearntDialog(learnt.summary, learnt.text, self, self.shell.worker)
            options = [Option("root", learnt.root)] if learnt.root else []
            subject = ExportSubject(name, source, steps=learnt.text, options=options)
            dialog.accepted.connect(partial(self.shell.export_result, subject))
            dialog.open()

        def on_error(error: TensorloupeError) -> None:
            if not isinstance(error, Stopped):
                dialogs.warn(self, str(error))

        self.channel.submit(work, on_done, on_error)

    def _on_failed(self, error: TensorloupeError) -> None:
        self._show(None, "They could not be compared")
        self.detail.say(str(error))

    def _show(self, result: ComparisonResult | None, sentence: str) -> None:
        self.result = result
        is_of_adapter = bool(result and result.is_of_adapter)
        self.bake.setVisible(is_of_adapter)
        for tool in (self.learn, self.graph):
            tool.setVisible(not is_of_adapter)
        self.learn.setEnabled(result is not None)
        self.graph.setEnabled(result is not None)
        self.sentence.setText(sentence)
        if result:
            self.only_different.setChecked(_starts_with_no_news(result))
        self._filter()
        if result:
            self._choose_columns(result)
        self._show_details()

    def _choose_columns(self, result: ComparisonResult) -> None:
        """Show the columns that suit a comparison. A quantised model's worst error comes first."""
        columns = columns_for(result)
        if columns is not self.table.source.columns:
            self.table.set_columns(columns)
            section = columns.index(ERROR_COLUMN) if ERROR_COLUMN in columns else -1
            self.table.horizontalHeader().setSortIndicator(section, Qt.SortOrder.DescendingOrder)

    def _filter(self) -> None:
        rows = self.result.rows if self.result else ()
        text, only_different = self.filter.text(), self.only_different.isChecked()

        def choose() -> Sequence[int]:
            numbers = [number for number, row in enumerate(rows) if not only_different or row.word != "same"]
            return with_words(numbers, text, lambda number: f"{row_name(rows[number])} {row_status(rows[number])}")

        self.table.present(rows, choose)

    def _on_shown(self, error: str | None) -> None:
        restyle(self.filter, invalid=bool(error))
        self.show_count(self.table.count("row") if self.result else "")
        if self.result and not self.table.current():
            self._show_details()

    def _show_details(self) -> None:
        current = self.table.current()
        if self.result is None:
            self.detail.present(None)
        elif current:
            self.detail.present(row_details(current, self.result))
        else:
            self.detail.present(comparison_details(self.result, str(self.first.path())))

    def findable(self) -> tuple[Sequence[Tensor], Callable[[str], None]] | None:
        return (self.result.tensors, self.reveal) if self.result else None

    def reveal(self, name: str) -> None:
        self.only_different.setChecked(False)
        super().reveal(name)

    def _row_menu(self) -> context_menus.Entries:
        current = self.table.current()
        if current and current.a:
            # After a recipe, no file holds A's tensor under this name.
            path = None if self.recipe.currentData() or self.root_a.currentData() else self.first.path()
            return context_menus.for_tensor(current.a, path)
        if current and current.b:
            return context_menus.for_tensor(current.b, None if self.root_b.currentData() else self.second.path())
        return {}
