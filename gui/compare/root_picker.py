"""The combo box that picks one of a file's sets of weights, for one side of a comparison."""

from collections.abc import Sequence

from PySide6.QtWidgets import QComboBox

from tensorloupe.gui.widgets.labels import cell_text


class RootPicker(QComboBox):
    """It is hidden unless there is a choice. Its data is a root's key, or None for the whole file."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self.hide()

    def offer(self, keys: Sequence[str], chosen: int | None) -> None:
        """Offer some keys, and choose the one at a position or, with None, the whole file."""
        self.clear()
        self.addItem("Everything", None)
        for key in keys:
            self.addItem(cell_text(key), key)
        self.setCurrentIndex(0 if chosen is None or not keys else chosen + 1)
        self.setVisible(bool(keys))
