"""The Steps tab, which edits the user's own recipe.

The recipe's text is the one record of it, so the user's comments survive and the editor's undo serves every kind of
change. Commands add `Step` values to that text, and the list shows the steps that are parsed from it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QKeySequence, QShortcut, QShowEvent, QTextCursor, QTextFormat
from PySide6.QtWidgets import (
    QInputDialog,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QPlainTextEdit,
    QPushButton,
    QTextEdit,
    QTreeWidgetItem,
)

from tensorloupe.engine.api.browsing import build_tree
from tensorloupe.engine.api.core import Tensor, TensorloupeError
from tensorloupe.engine.api.export import (
    OWN_RECIPE,
    TARGETS,
    RecipeError,
    Step,
    WrittenStep,
    describe,
    edits,
    step_text,
)
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.structure.tree import BranchItem, StructureTree
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label, cell_text
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row, splitter

MOST_LISTED = 1000  # Any further steps are only in the text.


class StepsPane(Panel):
    """The tree of the result's names, the list of the user's steps, and those steps as TOML.

    Args:
        worker: Builds the tree and parses the text.
        selected: Returns the names that are selected in the preview, in the order in which they were picked.
        save: Carries out Save as Recipe.
    """

    changed = Signal()
    refused = Signal(object)  # the TensorloupeError of a command that added nothing

    def __init__(self, worker: Worker, selected: Callable[[], list[str]], save: Callable[[], object]) -> None:
        super().__init__()
        self.selected = selected
        self.tensors: Sequence[Tensor] = ()
        self.written: list[WrittenStep] | None = []  # None while the list is out of step with the text
        self.tree_builder = Channel(worker, "view", self)
        self.parser = Channel(worker, "view", self)

        self.tree = StructureTree(editable=True)
        self.tree.setObjectName("")
        self.tree.itemChanged.connect(self._on_branch_renamed)

        self.list = QListWidget()
        self.list.setObjectName("editor")
        self.list.setWordWrap(True)
        self.list.setSpacing(2)
        self.list.setAccessibleName("The steps")
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.currentRowChanged.connect(self._on_step_chosen)
        delete = QShortcut(QKeySequence.StandardKey.Delete, self.list, self.remove_chosen)
        delete.setContext(Qt.ShortcutContext.WidgetShortcut)
        self.remove = button("Remove", self.remove_chosen, "link")
        self.remove.setEnabled(False)

        self.editor = QPlainTextEdit(step_text.HEADER)
        self.editor.setObjectName("editor")
        self.editor.setAccessibleName("The steps, as a recipe")
        self.editor.setFont(theme.monospace())
        self.editor.setTabChangesFocus(True)
        self.editor.textChanged.connect(self._on_text_changed)
        self.undo = button("Undo", self.editor.undo, "link")
        self.redo = button("Redo", self.editor.redo, "link")
        for control, available in ((self.undo, self.editor.undoAvailable), (self.redo, self.editor.redoAvailable)):
            control.setEnabled(False)
            available.connect(control.setEnabled)

        self.menu = QMenu(self)
        for title, command in self._commands().items():
            self.menu.addAction(title, partial(self._run, command))
        self._lay_out(save)

    def _lay_out(self, save: Callable[[], object]) -> None:
        add = QPushButton("Add a step")
        add.setMenu(self.menu)
        hint = Label("Double-click a branch, or press F2, to rename it.", "muted")
        list_tools = row(add, self.remove, STRETCH, self.undo, self.redo, spacing=2)
        text_tools = row(Label("As a recipe", "muted"), STRETCH, button("Save as recipe…", save, "link"))
        tree = Panel(layout=column(hint, self.tree, margins=(12, 10, 12, 0), spacing=6))
        steps = Panel(layout=column(list_tools, self.list, margins=(12, 12, 12, 4), spacing=8))
        text = Panel(layout=column(text_tools, self.editor, margins=(12, 4, 12, 12), spacing=4))
        self.setLayout(column(splitter("", (tree, 220), (steps, 200), (text, 240), vertical=True)))

    def present(self, tensors: Sequence[Tensor]) -> None:
        """Show the tree of the result's tensors. That takes a while, so it is built only while the tab is visible."""
        self.tensors = tensors
        self.tree_builder.drop()
        self.tree.present(None)
        if self.isVisible():
            self.tree_builder.submit(lambda: build_tree(tensors), self.tree.present)

    def showEvent(self, event: QShowEvent) -> None:
        if not self.tree.root:
            self.present(self.tensors)

    def add(self, steps: Iterable[Step]) -> None:
        """Append steps to the recipe, as one change for Undo."""
        if not (text := step_text.as_tables(steps)):
            return
        if not self.editor.toPlainText().strip():
            text = step_text.HEADER + text
        cursor = self.editor.textCursor()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.beginEditBlock()
        cursor.insertText(text)
        cursor.endEditBlock()
        self.editor.setTextCursor(cursor)

    def replace(self, text: str) -> None:
        """Make another text the recipe. Undo brings back the one that was there."""
        self.editor.selectAll()
        self.editor.insertPlainText(text)
        self.editor.moveCursor(QTextCursor.MoveOperation.Start)

    def remove_chosen(self) -> None:
        """Delete the table of the step that is chosen in the list. Comments above and below it stay."""
        if not (lines := self._chosen_lines()):
            return
        document = self.editor.document()
        first, last = document.findBlockByNumber(lines[0]), document.findBlockByNumber(lines[-1])
        if not first.previous().text().strip():  # The blank line that set it apart goes too.
            first = first.previous()
        cursor = QTextCursor(first)
        end = min(last.position() + last.length(), document.characterCount() - 1)
        cursor.setPosition(end, QTextCursor.MoveMode.KeepAnchor)
        cursor.beginEditBlock()
        cursor.removeSelectedText()
        cursor.endEditBlock()

    def mark(self, error: TensorloupeError | None) -> None:
        """Highlight the line at fault if an error is in this recipe, and otherwise none."""
        line = None
        if isinstance(error, RecipeError) and error.recipe == OWN_RECIPE:
            line = step_text.line_of(error, self.editor.toPlainText())
        if line is None:
            self.editor.setExtraSelections([])
            return
        mark = QTextEdit.ExtraSelection()
        mark.cursor = QTextCursor(self.editor.document().findBlockByNumber(line))
        mark.format.setBackground(theme.colour("dangerous", 0.25))
        mark.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
        self.editor.setExtraSelections([mark])

    def _on_text_changed(self) -> None:
        text = self.editor.toPlainText()
        self.written = None
        self.remove.setEnabled(False)

        def parse() -> tuple[list[WrittenStep], int]:
            return step_text.written_steps(text, OWN_RECIPE), step_text.count_rules(text, OWN_RECIPE)

        # While the text does not parse, the last steps stay in view, greyed out. The preview reports the mistake.
        self.parser.submit(parse, lambda parsed: self._show_steps(*parsed), lambda _: self.list.setEnabled(False))
        self.changed.emit()

    def _show_steps(self, written: list[WrittenStep], rules: int) -> None:
        self.list.clear()
        for number, entry in enumerate(written[:MOST_LISTED], 1):
            self.list.addItem(cell_text(f"{number}. {describe(entry.step)}"))
        if rules:
            remark = QListWidgetItem(f"The text below has {plural(rules, 'rule')} outside any step.", self.list)
            remark.setFlags(Qt.ItemFlag.NoItemFlags)
        self.list.setEnabled(True)
        self.written = written

    def _chosen_lines(self) -> range | None:
        position = self.list.currentRow()
        return self.written[position].lines if self.written and position >= 0 else None

    def _on_step_chosen(self) -> None:
        lines = self._chosen_lines()
        self.remove.setEnabled(bool(lines))
        if lines:
            self.editor.setTextCursor(QTextCursor(self.editor.document().findBlockByNumber(lines[0])))
            self.editor.centerCursor()

    def _on_branch_renamed(self, item: QTreeWidgetItem) -> None:
        if not isinstance(item, BranchItem) or item.text(0) == item.branch.title:
            return
        branch = item.branch
        label = item.text(0).removesuffix(f" ×{branch.repeats}").strip()
        separator = branch.prefix[-1]
        parent_prefix = branch.prefix[: -len(branch.label + separator)]
        new_prefix = parent_prefix + label + separator if label else parent_prefix
        self.add([edits.change_prefix(branch.prefix, new_prefix)])

    # Each command returns the steps to add, which are none if the user cancels.

    def _commands(self) -> dict[str, Callable[[], list[Step]]]:
        return {
            "Strip a Prefix…": self._strip_prefix,
            "Add a Prefix…": self._add_prefix,
            "Find and Replace…": self._find_and_replace,
            "Rename the Selected…": self._rename,
            "Drop the Selected": lambda: edits.drop(self._selected_names()),
            "Transpose the Selected": lambda: edits.transform(self._selected_names(), "transpose()"),
            "Fuse the Selected…": self._fuse,
            "Split the Selected…": self._split,
            "Cast the Selected…": self._cast,
        }

    def _run(self, command: Callable[[], list[Step]]) -> None:
        try:
            self.add(command())
        except TensorloupeError as error:
            self.refused.emit(error)

    def _ask(self, question: str, suggestion: str = "") -> str | None:
        """Return the user's answer, or None if the dialog was cancelled."""
        text, accepted = QInputDialog.getText(self, "Add a Step", question, text=suggestion, flags=Qt.WindowType.Dialog)
        return text if accepted else None

    def _selected_names(self) -> list[str]:
        if not (names := self.selected()):
            raise TensorloupeError("Select the tensors in the table first.", "The step then applies in every layer.")
        return names

    def _shared_prefix(self) -> str:
        """Return the first segment of the names, with its dot, if they all have the same."""
        if not self.tensors:
            return ""
        # The tensors are in reading order, so what the first and the last share, all do.
        segment, dot, _ = self.tensors[0].name.partition(".")
        return segment + dot if dot and self.tensors[-1].name.startswith(segment + dot) else ""

    def _strip_prefix(self) -> list[Step]:
        prefix = self._ask("Prefix to strip:", self._shared_prefix())
        return [edits.change_prefix(prefix, "")] if prefix else []

    def _add_prefix(self) -> list[Step]:
        prefix = self._ask("Prefix to add:")
        return [edits.change_prefix("", prefix)] if prefix else []

    def _find_and_replace(self) -> list[Step]:
        expression = self._ask("Find (a regular expression):")
        if expression is None:
            return []
        replacement = self._ask("Replace by:")
        return [] if replacement is None else [edits.find_and_replace(expression, replacement)]

    def _rename(self) -> list[Step]:
        old = self._selected_names()[0]
        new = self._ask("New name:", old)
        return [edits.rename(old, new)] if new else []

    def _fuse(self) -> list[Step]:
        names = self._selected_names()
        new = self._ask("Join their rows, in the order picked, as:", names[0])
        return [edits.fuse(names, new)] if new else []

    def _split(self) -> list[Step]:
        old = self._selected_names()[0]
        answer = self._ask("Cut its rows into equal parts called (with commas):", f"{old}, {old}")
        return [edits.split(old, [name.strip() for name in answer.split(",")])] if answer else []

    def _cast(self) -> list[Step]:
        names = self._selected_names()
        dtype, accepted = QInputDialog.getItem(self, "Add a Step", "Cast to:", TARGETS, editable=False)
        return edits.transform(names, f"cast('{dtype}')") if accepted else []
