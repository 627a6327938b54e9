"""The Metadata tab: a model's metadata, the values saved beside its tensors, and its config."""

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.gui.detail.value_tree import ValueTree
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.layouts import column


class MetadataView(View[Checkpoint]):
    """Shows all three as one tree."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.values = ValueTree("Metadata", worker)
        self.setLayout(column(self.values))

    def present(self, subject: Checkpoint) -> None:
        groups = {"Metadata": subject.metadata, "Saved values": subject.values, "Config": subject.config}
        filled = {title: entries for title, entries in groups.items() if entries}
        self.values.present(filled, subject.metadata_types)
        if not filled:
            self.failed.emit("This model has no metadata, no config and no values other than its tensors.")
