"""Choosing a plane of a tensor of any rank: two axes to look along, and an index on each of the others."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QSpinBox

from tensorloupe.engine.api.analysis import Plane
from tensorloupe.engine.api.core import Tensor
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, row


class Slicer(Panel):
    changed = Signal(Plane)

    def __init__(self) -> None:
        super().__init__()
        self.plane: Plane | None = None
        self.down, self.across = QComboBox(), QComboBox()
        self.indexes: list[QSpinBox] = []
        self.box = row(Label("Axes", "muted"), self.down, self.across, STRETCH, margins=(12, 6, 10, 0), spacing=5)
        self.setLayout(self.box)
        for name, choice in (("Axis down", self.down), ("Axis across", self.across)):
            choice.setAccessibleName(name)
            choice.activated.connect(self._on_change)

    def present(self, tensor: Tensor, position: tuple[int, ...] | None) -> Plane:
        """The choice stays for the next tensor of the same shape."""
        kept = self.plane if self.plane and self.plane.tensor.shape == tensor.shape else Plane.of(tensor)
        self.plane = plane = Plane(tensor, kept.axes, position or kept.fixed)
        self.setVisible(sum(length > 1 for length in tensor.shape) > 2)
        for choice, axis, arrow in zip((self.down, self.across), plane.axes, "↓→", strict=False):
            choice.clear()
            choice.addItems([f"{arrow} {number}" for number in range(len(tensor.shape))])
            choice.setCurrentIndex(axis)
        while len(self.indexes) < len(tensor.shape):
            spin = QSpinBox(prefix=f"{len(self.indexes)}: ")
            spin.setAccessibleName(f"Index on axis {len(self.indexes)}")
            spin.setToolTip(spin.accessibleName())
            spin.valueChanged.connect(self._on_change)
            self.box.insertWidget(self.box.count() - 1, spin)
            self.indexes.append(spin)
        for spin, length, index in zip(self.indexes, tensor.shape, plane.fixed, strict=False):
            spin.blockSignals(True)
            spin.setMaximum(min(max(length - 1, 0), 2**31 - 1))
            spin.setValue(min(index, spin.maximum()))
            spin.blockSignals(False)
        self._show_indexes()
        return plane

    def _show_indexes(self) -> None:
        assert self.plane
        shape = self.plane.tensor.shape
        for axis, spin in enumerate(self.indexes):
            spin.setVisible(axis < len(shape) and shape[axis] > 1 and axis not in self.plane.axes)

    def _on_change(self) -> None:
        assert self.plane
        axes = self.down.currentIndex(), self.across.currentIndex()
        if axes[0] == axes[1]:  # choosing the other's axis swaps the two
            axes = self.plane.axes[1], self.plane.axes[0]
            self.down.setCurrentIndex(axes[0])
            self.across.setCurrentIndex(axes[1])
        fixed = tuple(spin.value() for spin in self.indexes[: len(self.plane.fixed)])
        self.plane = Plane(self.plane.tensor, axes, fixed)
        self._show_indexes()
        self.changed.emit(self.plane)
