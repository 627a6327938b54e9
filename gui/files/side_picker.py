"""The combo box that picks one side of a comparison."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFileDialog

from tensorloupe.engine.api.browsing import display_name
from tensorloupe.engine.api.core import DiskPath, Location, as_location
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.labels import cell_text

MOST_LISTED = 500
_ANOTHER_FILE = "browse"  # This is the data of the last item. The first has None, and the others have a path.


class SidePicker(QComboBox):
    """Offers the models of the file tree, and a file dialog for any other."""

    picked = Signal()

    def __init__(self, name: str, listed: Sequence[Location]) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setAccessibleName(name)
        self.addItem("Drop a file, or choose…", None)
        self.addItem("Another file…", _ANOTHER_FILE)
        for path in listed[:MOST_LISTED]:
            self._index_for(path)
        self.activated.connect(self._on_activated)

    def path(self) -> str:
        """Return the chosen model's path, which is empty while none is chosen."""
        return self.currentData() or ""

    def choose(self, path: Location) -> None:
        """Choose a model, without emitting `picked`."""
        self.setCurrentIndex(self._index_for(path))

    def _index_for(self, path: Location) -> int:
        """Return the index of a path's item, after adding one if there is none."""
        if self.findData(str(path)) < 0:
            self.insertItem(self.count() - 1, cell_text(display_name(as_location(path))), str(path))
        return self.findData(str(path))

    def _on_activated(self) -> None:
        if self.currentData() == _ANOTHER_FILE:
            name, _ = QFileDialog.getOpenFileName(self, "Compare", dialogs.last_folder())
            self.setCurrentIndex(self._index_for(DiskPath(name)) if name else 0)
        self.picked.emit()
