"""A slider with a box for typing its number."""

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QDoubleSpinBox, QSlider, QWidget

from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import row


class NumberSlider(QWidget):
    """A named number. The box may allow a wider range than the slider covers."""

    changed = Signal()

    def __init__(self, name: str, step: float) -> None:
        super().__init__()
        self.step = step
        self.slider = QSlider(Qt.Orientation.Horizontal)
        self.box = QDoubleSpinBox(decimals=0 if step >= 1 else 2, singleStep=step)
        self.box.setKeyboardTracking(False)
        self.box.setAlignment(Qt.AlignmentFlag.AlignRight)
        for control in (self.slider, self.box):
            control.setAccessibleName(name)
        self.slider.valueChanged.connect(lambda steps: self.box.setValue(steps * step))
        self.box.valueChanged.connect(self._on_number)
        self.setLayout(row(Label(name, "title"), self.slider, self.box, spacing=10, grow=self.slider))

    def value(self) -> float:
        return self.box.value()

    def present(self, value: float, slid: tuple[float, float], typed: tuple[float, float] | None = None) -> None:
        """Set the number, the slider's range and the box's, without emitting `changed`."""
        with QSignalBlocker(self.slider), QSignalBlocker(self.box):
            self.slider.setRange(*(round(end / self.step) for end in slid))
            self.box.setRange(*typed or slid)
            self.box.setValue(value)
            self.slider.setValue(round(self.value() / self.step))

    def _on_number(self, number: float) -> None:
        with QSignalBlocker(self.slider):
            self.slider.setValue(round(number / self.step))
        self.changed.emit()
