"""The choices of an export: root, recipe and its fields, dtype and target."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QFormLayout, QLineEdit, QWidget

from tensorloupe.engine.api.core import EVERYTHING, Root
from tensorloupe.engine.api.export import TARGETS, Field, Recipe, parse_value, value_text
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.item_views import Role
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row
from tensorloupe.gui.widgets.styling import restyle

OTHER_FILE = "other file"
SHARD_SIZES = {"One file": None, **{f"Shards of {size} GB": size * 10**9 for size in (1, 2, 5, 10)}}


class ExportForm(Panel):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__("content")
        self.root, self.recipe, self.dtype, self.shards = map(combo_box, ("Weights", "Recipe", "Precision", "Shards"))
        self.recipe.addItem("None: keep the names", None)
        self.dtype.addItem("Same precision", None)
        for dtype in TARGETS:
            self.dtype.addItem(dtype, dtype)
        self.shards.addItems(list(SHARD_SIZES))
        self.keep_dtype = QLineEdit(placeholderText="Do not cast names that match…")
        self.select = QLineEdit(placeholderText="Only names that match…")
        self.drop = QLineEdit(placeholderText="Leave out names that match…")
        self.ignore_checksums = QCheckBox("Export even where a checksum is wrong")
        self.ignore_checksums.toggled.connect(self.changed)
        self.about_recipe = Label(role="muted", wrap=True)
        self.editors: dict[str, tuple[QLineEdit, Label]] = {}
        self.fields = QFormLayout(verticalSpacing=4)
        self.fields_caption = self._caption("Config")
        self.fields_caption.hide()
        for menu in (self.root, self.dtype, self.shards):
            menu.currentIndexChanged.connect(self.changed)
        self.recipe.currentIndexChanged.connect(self._on_recipe)
        self.dtype.currentIndexChanged.connect(lambda index: self.keep_dtype.setVisible(index > 0))
        for box in (self.select, self.drop, self.keep_dtype):
            box.setAccessibleName(box.placeholderText())
            box.setToolTip("A regular expression")
            box.textChanged.connect(self.changed)
        parts: list[Any] = [self._caption("Weights", self.root), self.root, self.select, self.drop]
        parts += [
            self._caption("Output", self.dtype),
            row(self.dtype, self.shards),
            self.keep_dtype,
            self.ignore_checksums,
        ]
        parts += [
            self._caption("Recipe", self.recipe),
            self.recipe,
            self.about_recipe,
            self.fields_caption,
            self.fields,
            STRETCH,
        ]
        self.setLayout(column(*parts, margins=(16, 4, 16, 12), spacing=7))
        self.keep_dtype.hide()
        self.ignore_checksums.hide()  # It appears once an export has met such a checksum.

    @staticmethod
    def _caption(text: str, control: QWidget | None = None) -> QWidget:
        caption = Label(text.upper(), "caption")
        if control:  # Alt and its first letter go there
            caption.setText(f"&{caption.text()}")
            caption.setBuddy(control)
        caption.setContentsMargins(0, 10, 0, 0)
        return caption

    def offer(
        self, roots: Sequence[Root], recipes: Sequence[tuple[Recipe, bool]], total: int, components: Sequence[str]
    ) -> None:
        """Each recipe with whether it suits the model."""
        self.blockSignals(True)
        if len(roots) > 1:
            self.root.addItem("Choose a set of weights…", None)
        for root in roots:
            name = "The weights" if root.key == EVERYTHING else cell_text(root.key)
            self.root.addItem(f"{name} ({plural(len(root.tensors), 'tensor')})", root.key if len(roots) > 1 else None)
        if roots[0].depth or len(roots[0].tensors) < total:
            self.root.addItem(f"Everything ({plural(total, 'tensor')})", EVERYTHING)
        for name in components:
            self.root.addItem(cell_text(f"Only {name}"), name)
        for group in ([recipe for recipe, suits in recipes if suits is wanted] for wanted in (True, False)):
            if group:
                self.recipe.insertSeparator(self.recipe.count())
            for recipe in group:
                self.recipe.addItem(cell_text(recipe.name), recipe.name)
                self.recipe.setItemData(self.recipe.count() - 1, recipe.title, Role.WhatsThisRole)
                self.recipe.setItemData(self.recipe.count() - 1, tooltip(recipe.title), Role.ToolTipRole)
        self.recipe.insertSeparator(self.recipe.count())
        self.recipe.addItem("From a file…", OTHER_FILE)
        self.blockSignals(False)

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this form sets."""
        recipe = self.recipe.currentData()
        patterns = {"select": self.select, "drop": self.drop, "keep_dtype": self.keep_dtype}
        return {
            "root": self.root.currentData(),
            "steps": [] if recipe in (None, OTHER_FILE) else [recipe],
            "max_shard_size": SHARD_SIZES[self.shards.currentText()],
            "ignore_checksums": self.ignore_checksums.isChecked(),
            "dtype": self.dtype.currentData(),
            "overrides": {
                name: parse_value(box.text()) for name, (box, _) in self.editors.items() if box.text().strip()
            },
            **{option: [box.text()] for option, box in patterns.items() if box.text()},
        }

    def show_fields(self, fields: Sequence[Field], needed: str | None) -> None:
        """What is typed overrides the value, which otherwise shows in its place."""
        self.fields_caption.setVisible(bool(fields))
        for field in fields:
            if field.name not in self.editors:
                box, origin = self.editors[field.name] = QLineEdit(), Label(role="muted", wrap=True)
                box.setFixedWidth(72)
                box.setAccessibleName(field.name)
                box.textChanged.connect(self.changed)
                self.fields.addRow(Label(field.name), row(box, origin, grow=origin))
            box, origin = self.editors[field.name]
            if not box.text().strip():
                box.setPlaceholderText(cell_text(value_text(field.value)))
            origin.setText(field.origin)
            restyle(box, invalid=field.name == needed)

    def _on_recipe(self) -> None:
        if self.recipe.currentData() == OTHER_FILE:
            path, _ = QFileDialog.getOpenFileName(self, "Open a Recipe", "", "Recipes (*.toml)")
            if path:
                self.recipe.addItem(cell_text(Path(path).name), path)
            return self.recipe.setCurrentIndex(self.recipe.count() - 1 if path else 0)
        self.about_recipe.setText(self.recipe.currentData(Role.WhatsThisRole) or "")
        self.editors.clear()
        self.fields_caption.hide()
        while self.fields.rowCount():
            self.fields.removeRow(0)
        self.changed.emit()
