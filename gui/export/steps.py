"""The user's own steps. Their recipe text is the one record of them, so its undo and redo serve every kind of edit."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QShowEvent, QTextCursor, QTextFormat
from PySide6.QtWidgets import QInputDialog, QMenu, QPlainTextEdit, QPushButton, QTextEdit, QTreeWidgetItem

from tensorloupe.engine.api.browsing import Branch, build_tree
from tensorloupe.engine.api.core import Tensor, TensorloupeError
from tensorloupe.engine.api.export import TARGETS, Edit, edits
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.structure.tree import BranchItem, StructureTree
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row, splitter


class Steps(Panel):
    changed = Signal()
    refused = Signal(str)

    def __init__(self, worker: Worker, selected: Callable[[], list[str]], save: Callable[[], object]) -> None:
        super().__init__()
        self.selected, self.grower = selected, Channel(worker, "view", self)
        self.tensors: Sequence[Tensor] = ()
        self.tree, self.editor = StructureTree(editable=True), QPlainTextEdit(edits.HEADER)
        self.tree.setObjectName("")
        self.tree.itemChanged.connect(self._on_renamed)
        self.editor.setObjectName("editor")
        self.editor.setAccessibleName("The steps, as a recipe")
        self.editor.setFont(theme.monospace())
        self.editor.setTabChangesFocus(True)
        self.editor.textChanged.connect(self.changed)
        self.menu = QMenu(self)
        for title, command in self._commands().items():
            self.menu.addAction(title, partial(self.run, command))
        add = QPushButton("Add a step")
        add.setMenu(self.menu)
        self.undo, self.redo = button("Undo", self.editor.undo, "link"), button("Redo", self.editor.redo, "link")
        for each, available in ((self.undo, self.editor.undoAvailable), (self.redo, self.editor.redoAvailable)):
            each.setEnabled(False)
            available.connect(each.setEnabled)
        hint = Label("Double-click a branch, or press F2, to rename it.", "muted")
        tools = row(add, self.undo, self.redo, STRETCH, button("Save as recipe…", save, "link"), spacing=2)
        text = Panel(layout=column(tools, self.editor, margins=12, spacing=8))
        self.setLayout(
            column(
                splitter(
                    "",
                    (Panel(layout=column(hint, self.tree, margins=(12, 10, 12, 0), spacing=6)), 240),
                    (text, 420),
                    vertical=True,
                )
            )
        )

    def present(self, tensors: Sequence[Tensor]) -> None:
        """The tree of a large model takes a while, so it is grown only where it can be seen."""
        self.tensors = tensors
        self.grower.drop()
        self.tree.present(None)
        if self.isVisible():
            self.grower.submit(lambda: build_tree(tensors), self.tree.present)

    def showEvent(self, event: QShowEvent) -> None:
        if not self.tree.root:
            self.present(self.tensors)

    def add(self, steps: Iterable[Edit]) -> None:
        text, cursor = "".join(step.text for step in steps), self.editor.textCursor()
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.beginEditBlock()
        cursor.insertText(edits.HEADER * (not self.editor.toPlainText().strip()) + text)
        cursor.endEditBlock()
        self.editor.setTextCursor(cursor)

    def run(self, command: Callable[[], Iterable[Edit]]) -> None:
        try:
            self.add(command())
        except TensorloupeError as error:
            self.refused.emit(str(error))

    def mark(self, message: str | None) -> None:
        """Highlight the line that a message is about."""
        line = edits.line_of(message, self.editor.toPlainText()) if message else None
        marks = []
        if line is not None:
            marks.append(mark := QTextEdit.ExtraSelection())
            mark.cursor = QTextCursor(self.editor.document().findBlockByNumber(line))
            mark.format.setBackground(theme.colour("dangerous", 0.25))
            mark.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
        self.editor.setExtraSelections(marks)

    def _on_renamed(self, item: QTreeWidgetItem) -> None:
        if isinstance(item, BranchItem) and item.text(0) != item.branch.title:
            branch: Branch = item.branch
            label = item.text(0).removesuffix(f" ×{branch.repeats}").strip()
            outer = branch.prefix[: -len(branch.label) - 1]
            self.add([edits.change_prefix(branch.prefix, outer + (label and label + branch.prefix[-1]))])

    def _ask(self, question: str, suggestion: str = "") -> list[str]:
        """The answer, or nothing if it was cancelled."""
        text, accepted = QInputDialog.getText(self, "Add a Step", question, text=suggestion, flags=Qt.WindowType.Dialog)
        return [text] if accepted else []

    def _names(self) -> list[str]:
        if not (names := self.selected()):
            raise TensorloupeError("Select the tensors in the table first. The step then applies in every layer.")
        return names

    def _commands(self) -> dict[str, Callable[[], Iterable[Edit]]]:
        ask, names = self._ask, self._names

        def shared_prefix() -> str:
            ends = (tensor.name for tensor in (*self.tensors[:1], *self.tensors[-1:]))  # they are in order
            prefixes = {name[: name.find(".") + 1] for name in ends}
            return prefixes.pop() if len(prefixes) == 1 else ""

        def cast() -> list[Edit]:
            chosen = names()
            dtype, accepted = QInputDialog.getItem(self, "Add a Step", "Cast to:", TARGETS, editable=False)
            return edits.transform(chosen, f"cast('{dtype}')") if accepted else []

        return {
            "Strip a Prefix…": lambda: [
                edits.change_prefix(text, "") for text in ask("Prefix to strip:", shared_prefix()) if text
            ],
            "Add a Prefix…": lambda: [edits.change_prefix("", text) for text in ask("Prefix to add:") if text],
            "Find and Replace…": lambda: [
                edits.find_and_replace(old, new)
                for old in ask("Find (a regular expression):")
                for new in ask("Replace by:")
            ],
            "Rename the Selected…": lambda: [edits.rename(names()[0], new) for new in ask("New name:", names()[0])],
            "Drop the Selected": lambda: edits.drop(names()),
            "Transpose the Selected": lambda: edits.transform(names(), "transpose()"),
            "Fuse the Selected…": lambda: [
                edits.fuse(names(), new) for new in ask("Join their rows, in the order picked, as:", names()[0])
            ],
            "Split the Selected…": lambda: [
                edits.split(names()[0], [name.strip() for name in text.split(",")])
                for text in ask("Cut its rows into equal parts called (with commas):", f"{names()[0]}, {names()[0]}")
            ],
            "Cast the Selected…": cast,
        }
