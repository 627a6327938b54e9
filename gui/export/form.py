"""The Options tab of an export: the weights, a selection, the dtype, shards, and a recipe with its fields."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QCheckBox, QFileDialog, QFormLayout, QLineEdit, QWidget

from tensorloupe.engine.api.core import EVERYTHING, Root
from tensorloupe.engine.api.export import TARGETS, Field, Recipe, parse_value, value_text
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.controls import button, combo_box, widen_for
from tensorloupe.gui.widgets.item_views import Role
from tensorloupe.gui.widgets.labels import Label, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row
from tensorloupe.gui.widgets.styling import restyle

OTHER_FILE = "other file"
SCALED_FP8 = {"Scaled FP8, for transformers": "transformers", "Scaled FP8, for ComfyUI": "comfyui"}
SHARD_SIZES = {"One file": None, **{f"Shards of {size} GB": size * 10**9 for size in (1, 2, 5, 10)}}


class FieldEditor(NamedTuple):
    """The box in which a recipe's field is overridden, and the label that says where its value came from."""

    box: QLineEdit
    origin: Label


def _caption(text: str, control: QWidget | None = None) -> QWidget:
    """Return a heading. Alt and its first letter move the focus to `control`."""
    caption = Label(text.upper(), "caption")
    if control:
        caption.setText(f"&{caption.text()}")
        caption.setBuddy(control)
    caption.setContentsMargins(0, 10, 0, 0)
    return caption


def _pattern_box(hint: str) -> QLineEdit:
    box = QLineEdit(placeholderText=hint)
    box.setAccessibleName(hint)
    box.setToolTip("A regular expression")
    return box


class ExportForm(Panel):
    """The controls for most fields of a `Conversion`."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__("content")
        self.root = combo_box("Weights")
        self.select = _pattern_box("Only names that match…")
        self.drop = _pattern_box("Leave out names that match…")
        self.dtype = combo_box("Precision")
        self.dtype.addItem("Same precision", None)
        for dtype in TARGETS:
            self.dtype.addItem(dtype, dtype)
        self.dtype.addItems(list(SCALED_FP8))
        self.dequantise = QCheckBox("Dequantise: write the quantised weights as floats")
        self.shards = combo_box("Shards")
        self.shards.addItems(list(SHARD_SIZES))
        self.keep_dtype = _pattern_box("Do not cast names that match…")
        self.ignore_checksums = QCheckBox("Export even where a checksum is wrong")
        self.recipe = combo_box("Recipe")
        self.recipe.addItem("None: keep the names", None)
        self.about_recipe = Label(role="muted", wrap=True)
        self.editors: dict[str, FieldEditor] = {}
        self.settled: dict[str, str] = {}  # The fields that stand in for a missing quantisation config.
        self.fields = QFormLayout(verticalSpacing=4)
        self.fields_caption = _caption("Config")
        self._lay_out()
        self._connect()

    def _lay_out(self) -> None:
        weights = (_caption("Weights", self.root), self.root, self.select, self.drop)
        precision = row(self.dtype, self.shards)
        precision.setStretchFactor(self.dtype, 3)
        precision.setStretchFactor(self.shards, 2)
        output = (_caption("Output", self.dtype), precision, self.keep_dtype)
        switches = (self.dequantise, self.ignore_checksums)
        recipe = (_caption("Recipe", self.recipe), self.recipe, self.about_recipe, self.fields_caption, self.fields)
        self.setLayout(column(*weights, *output, *switches, *recipe, STRETCH, margins=(16, 4, 16, 12), spacing=7))
        self.fields_caption.hide()
        self.keep_dtype.hide()
        self.dequantise.hide()  # It appears for a quantised model.
        self.ignore_checksums.hide()  # It appears once an export has met such a checksum.

    def _connect(self) -> None:
        for menu in (self.root, self.dtype, self.shards):
            menu.currentIndexChanged.connect(self.changed)
        for box in (self.select, self.drop, self.keep_dtype):
            box.textChanged.connect(self.changed)
        self.dequantise.toggled.connect(self._on_dequantise)
        self.ignore_checksums.toggled.connect(self.changed)
        self.recipe.currentIndexChanged.connect(self._on_recipe)
        self.dtype.currentIndexChanged.connect(lambda index: self.keep_dtype.setVisible(index > 0))

    def offer_roots(self, roots: Sequence[Root], total: int, parts: Sequence[str]) -> None:
        """Fill the menu of weights, without emitting `changed`. A choice that is still among them stays.

        Args:
            roots: The checkpoint's sets of weights. If there are several, the user has to choose one.
            total: How many tensors the checkpoint has.
            parts: The names of the components and further sets that can be exported alone.
        """
        must_choose, chosen = len(roots) > 1, self.root.currentData()
        with QSignalBlocker(self):
            self.root.clear()
            if must_choose:
                self.root.addItem("Choose a set of weights…", None)
            for root in roots:
                name = "The weights" if root.key == EVERYTHING else cell_text(root.key)
                self.root.addItem(f"{name} ({plural(len(root.tensors), 'tensor')})", root.key if must_choose else None)
            if roots[0].depth or len(roots[0].tensors) < total:
                self.root.addItem(f"Everything ({plural(total, 'tensor')})", EVERYTHING)
            for name in parts:
                self.root.addItem(cell_text(f"Only {name}"), name)
            self.root.setCurrentIndex(max(0, self.root.findData(chosen)) if chosen else 0)

    def offer_recipes(self, recipes: Sequence[tuple[Recipe, bool]]) -> None:
        """Fill the menu of recipes. Each is given with whether it suits the model, and those that do come first."""
        self._add_recipes([recipe for recipe, suits in recipes if suits])
        self._add_recipes([recipe for recipe, suits in recipes if not suits])
        self.recipe.insertSeparator(self.recipe.count())
        self.recipe.addItem("From a file…", OTHER_FILE)

    def _add_recipes(self, recipes: Sequence[Recipe]) -> None:
        if recipes:
            self.recipe.insertSeparator(self.recipe.count())
        for recipe in recipes:
            index = self.recipe.count()
            self.recipe.addItem(cell_text(recipe.title or recipe.name), recipe.name)
            self.recipe.setItemData(
                index, f"{recipe.title} ({recipe.name})" if recipe.title else "", Role.WhatsThisRole
            )
            self.recipe.setItemData(index, tooltip(recipe.name), Role.ToolTipRole)

    def options(self) -> dict[str, Any]:
        """Return the fields of a `Conversion` that this form sets."""
        recipe = self.recipe.currentData()
        typed = {name: editor.box.text() for name, editor in self.editors.items()}
        options = {
            "root": self.root.currentData(),
            "steps": [] if recipe in (None, OTHER_FILE) else [recipe],
            "max_shard_size": SHARD_SIZES[self.shards.currentText()],
            "ignore_checksums": self.ignore_checksums.isChecked(),
            "dtype": self.dtype.currentData(),
            "scaled_fp8": SCALED_FP8.get(self.dtype.currentText()),
            "dequantise": self.dequantise.isChecked(),
            "overrides": {name: parse_value(text) for name, text in (self.settled | typed).items() if text.strip()},
        }
        for option, box in (("select", self.select), ("drop", self.drop), ("keep_dtype", self.keep_dtype)):
            if box.text():
                options[option] = [box.text()]
        return options

    def show_fields(self, fields: Sequence[Field], needed: str | None) -> None:
        """Show a box for each of a recipe's fields, with its value as the placeholder. The `needed` one is marked."""
        self.fields_caption.setVisible(bool(fields))
        for field in fields:
            if field.name not in self.editors:
                self._add_editor(field.name)
            editor = self.editors[field.name]
            if not editor.box.text().strip():
                editor.box.setPlaceholderText(cell_text(value_text(field.value)))
            widen_for(editor.box, editor.box.placeholderText())
            editor.origin.setText(field.origin)
            restyle(editor.box, invalid=field.name == needed)

    def _add_editor(self, name: str) -> None:
        box, origin = QLineEdit(), Label(role="muted", wrap=True)
        box.setFixedWidth(box.fontMetrics().averageCharWidth() * 12)
        box.setAccessibleName(name)
        box.textChanged.connect(self.changed)
        line = row(box, origin, grow=origin)
        if name.endswith("_from"):
            line.insertWidget(1, button("Choose…", partial(self._choose_folder, box), "link"))
        self.fields.addRow(Label(name), line)
        self.editors[name] = FieldEditor(box, origin)

    def _choose_folder(self, box: QLineEdit) -> None:
        if folder := QFileDialog.getExistingDirectory(self, "Choose a Pipeline", dialogs.last_folder()):
            box.setText(folder)

    def settle(self, field: str, value: str) -> None:
        """Take the user's word for a field of a missing quantisation config, until dequantising is switched off."""
        self.settled[field] = value
        self.changed.emit()

    def _on_dequantise(self) -> None:
        self.settled.clear()
        self.changed.emit()

    def _on_recipe(self) -> None:
        if self.recipe.currentData() == OTHER_FILE:
            self._choose_recipe_file()
            return
        self.about_recipe.setText(self.recipe.currentData(Role.WhatsThisRole) or "")
        self.editors.clear()
        self.fields_caption.hide()
        while self.fields.rowCount():
            self.fields.removeRow(0)
        self.changed.emit()

    def _choose_recipe_file(self) -> None:
        """Ask for a recipe's file and choose it, or choose no recipe if the user cancels."""
        path, _ = QFileDialog.getOpenFileName(self, "Open a Recipe", "", "Recipes (*.toml)")
        if path:
            self.recipe.addItem(cell_text(Path(path).name), path)
        self.recipe.setCurrentIndex(self.recipe.count() - 1 if path else 0)
