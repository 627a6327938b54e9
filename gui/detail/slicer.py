"""Choosing a plane of a tensor of any rank: two axes to look along, and an index on each of the others."""

from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtWidgets import QComboBox, QSpinBox

from tensorloupe.engine.api.analysis import Plane
from tensorloupe.engine.api.core import Tensor
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, row

SPIN_BOX_LIMIT = 2**31 - 1


class Slicer(Panel):
    """The controls that choose a plane. They are hidden for a tensor that has only one."""

    changed = Signal(Plane)

    def __init__(self) -> None:
        super().__init__()
        self.plane: Plane | None = None
        self.down, self.across = QComboBox(), QComboBox()
        self.indexes: list[QSpinBox] = []  # There is one for each axis of the highest rank so far.
        self.box = row(Label("Axes", "muted"), self.down, self.across, STRETCH, margins=(12, 6, 10, 0), spacing=5)
        self.setLayout(self.box)
        for name, axis_box in (("Axis down", self.down), ("Axis across", self.across)):
            axis_box.setAccessibleName(name)
            axis_box.activated.connect(self._on_change)

    def present(self, tensor: Tensor, position: tuple[int, ...] | None) -> Plane:
        """Return the plane to show, through `position` if given. The last choice is kept for the same shape."""
        previous = self.plane
        if previous is None or previous.tensor.shape != tensor.shape:
            previous = Plane.of(tensor)
        self.plane = plane = Plane(tensor, previous.axes, position or previous.fixed)
        long_axes = [length for length in tensor.shape if length > 1]
        self.setVisible(len(long_axes) > 2)
        for axis_box, axis, arrow in zip((self.down, self.across), plane.axes, "↓→", strict=False):
            axis_box.clear()
            axis_box.addItems([f"{arrow} {number}" for number in range(len(tensor.shape))])
            axis_box.setCurrentIndex(axis)
        while len(self.indexes) < len(tensor.shape):
            self._add_index_box()
        for spin_box, length, index in zip(self.indexes, tensor.shape, plane.fixed, strict=False):
            with QSignalBlocker(spin_box):
                spin_box.setMaximum(min(max(length - 1, 0), SPIN_BOX_LIMIT))
                spin_box.setValue(min(index, spin_box.maximum()))
        self._show_index_boxes(plane)
        return plane

    def _add_index_box(self) -> None:
        axis = len(self.indexes)
        spin_box = QSpinBox(prefix=f"{axis}: ")
        spin_box.setAccessibleName(f"Index on axis {axis}")
        spin_box.setToolTip(spin_box.accessibleName())
        spin_box.valueChanged.connect(self._on_change)
        self.box.insertWidget(self.box.count() - 1, spin_box)
        self.indexes.append(spin_box)

    def _show_index_boxes(self, plane: Plane) -> None:
        """Show the spin boxes of the axes that are held fixed and have more than one index."""
        shape = plane.tensor.shape
        for axis, spin_box in enumerate(self.indexes):
            spin_box.setVisible(axis < len(shape) and shape[axis] > 1 and axis not in plane.axes)

    def _on_change(self) -> None:
        assert self.plane
        down, across = self.down.currentIndex(), self.across.currentIndex()
        if down == across:  # Choosing the other box's axis swaps the two.
            across, down = self.plane.axes
            self.down.setCurrentIndex(down)
            self.across.setCurrentIndex(across)
        fixed = tuple(spin_box.value() for spin_box in self.indexes[: len(self.plane.fixed)])
        self.plane = Plane(self.plane.tensor, (down, across), fixed)
        self._show_index_boxes(self.plane)
        self.changed.emit(self.plane)
