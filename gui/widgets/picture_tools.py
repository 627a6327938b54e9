"""The buttons in the top right corner of every plot and drawing."""

from collections.abc import Callable

from PySide6.QtWidgets import QBoxLayout, QWidget

from tensorloupe.gui.widgets.controls import IconButton
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row

HEIGHT = 26  # A picture keeps this many pixels at its top free of anything that matters.


class PictureTools(Panel):
    """Floats over a picture. Save is always its last button."""

    def __init__(self, picture: QWidget, save: Callable[[], object]) -> None:
        super().__init__("pictureTools")
        self.picture = picture
        self.save = IconButton("save", "Save as PNG or SVG", save)
        self.buttons = row(self.save, spacing=4)
        self.setLayout(self.buttons)
        self.overlay: QBoxLayout = column(row(STRETCH, self), STRETCH, margins=(0, 2, 11, 0))
        picture.setLayout(self.overlay)

    def add(self, *buttons: QWidget) -> None:
        for button in buttons:
            self.buttons.insertWidget(self.buttons.indexOf(self.save), button)
