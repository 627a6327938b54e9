"""What the user has chosen in Browse, as the subject that each other workspace would open on."""

from collections.abc import Sequence

from tensorloupe.engine.api.core import Location
from tensorloupe.engine.api.text import natural
from tensorloupe.gui.browse.workspace import BrowseWorkspace


class Choices:
    """Each `for_` method returns a value to compare with an earlier one, or None if nothing definite is chosen."""

    def __init__(self, browser: BrowseWorkspace) -> None:
        self.browser = browser
        self.last_opened: Sequence[Location] = []

    def listed(self) -> list[Location]:
        return [path for path, item in self.browser.files.items_by_path.items() if item.model]

    def selected(self) -> list[Location]:
        return [model.path for model in self.browser.selected_models()]

    def pair(self) -> list[Location]:
        """Return the selected models, completed to a pair if two were opened together or only two are listed."""
        listed, selected = self.listed(), self.selected()[:2]
        opened = self.last_opened if len(self.last_opened) == 2 else ()
        opened_together = [model for path in opened for model in listed if model.is_relative_to(path)]
        for pair in (selected, opened_together, listed):
            if len(pair) == 2 and set(selected) <= set(pair):
                return pair
        return selected

    def run(self) -> list[Location]:
        """Return the selected checkpoints in order, or else the folder that is in view or holds the model."""
        item, selected = self.browser.item, self.selected()
        if len(selected) > 1:
            return sorted(selected, key=lambda path: natural(str(path)))
        return [item.path.parent if item.model else item.path] if item else []

    def for_graph(self) -> object:
        item, tensor = self.browser.item, self.browser.tensors.table.current()
        return (item.path, tensor and tensor.name) if item and item.model else None

    def for_pair(self) -> object:
        pair = self.pair()
        return set(pair) if len(pair) == 2 else None

    def for_run(self) -> object:
        item = self.browser.item
        return self.run() if len(self.selected()) > 1 or (item and not item.model) else None

    def for_export(self) -> object:
        document, selected = self.browser.document, self.selected()
        return (selected, bool(document and document.is_suspect)) if selected else None
