"""The combo box that picks one side of a comparison."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QComboBox, QFileDialog

from tensorloupe.engine.api.browsing import display_name, distinct_names
from tensorloupe.engine.api.core import DiskPath, Location, as_location
from tensorloupe.gui.widgets import dialogs
from tensorloupe.gui.widgets.address_dialog import AddressDialog
from tensorloupe.gui.widgets.labels import cell_text

MOST_LISTED = 500
_ANOTHER_FILE, _AN_ADDRESS = "browse", "address"  # These are the data of the last two items.


class SidePicker(QComboBox):
    """Offers the models of the file tree, and dialogs for any other."""

    picked = Signal()

    def __init__(self, name: str) -> None:
        super().__init__(sizeAdjustPolicy=QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.setAccessibleName(name)
        self.addItem("Drop a file, or choose…", None)
        self.addItem("Another file…", _ANOTHER_FILE)
        self.addItem("An address…", _AN_ADDRESS)
        self.locations: list[Location] = []  # These follow the first item. An address's text may not be all of it.
        self.activated.connect(self._on_activated)

    def offer(self, listed: Sequence[Location]) -> None:
        """Add those of some models that are not on offer yet."""
        offered = set(self.locations)
        if new := [path for path in listed[:MOST_LISTED] if path not in offered]:
            self._add(new)

    def path(self) -> Location | None:
        """Return the chosen model's location, if one is chosen."""
        number = self.currentIndex() - 1
        return self.locations[number] if 0 <= number < len(self.locations) else None

    def choose(self, path: Location) -> None:
        """Choose a model, without emitting `picked`."""
        self.setCurrentIndex(self._index_for(as_location(path)))

    def _index_for(self, path: Location) -> int:
        """Return the index of a path's item, after adding one if there is none."""
        if path not in self.locations:
            self._add([path])
        return self.locations.index(path) + 1

    def _add(self, paths: Sequence[Location]) -> None:
        """Add items for paths, and name all items so that no two are alike."""
        for path in paths:
            self.locations.append(path)
            self.insertItem(len(self.locations), "", str(path))
        names = distinct_names(self.locations, list(map(display_name, self.locations)))
        for index, name in enumerate(names, start=1):
            self.setItemText(index, cell_text(name))

    def _on_activated(self) -> None:
        if self.currentData() == _ANOTHER_FILE:
            name, _ = QFileDialog.getOpenFileName(self, "Compare", dialogs.last_folder())
            self.setCurrentIndex(self._index_for(DiskPath(name)) if name else 0)
        elif self.currentData() == _AN_ADDRESS:
            self.setCurrentIndex(0)
            AddressDialog(self, self._pick).open()
        self.picked.emit()

    def _pick(self, path: Location) -> None:
        self.choose(path)
        self.picked.emit()
