"""What a model's files say about it: metadata, the values saved beside the tensors, and the config."""

from tensorloupe.gui.detail.value_tree import ValueTree
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets.layouts import column


class Metadata(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.values = ValueTree("Metadata", worker)
        self.setLayout(column(self.values))

    def present(self, subject: Subject) -> None:
        checkpoint = subject.document.checkpoint
        assert checkpoint
        sections = {"Metadata": checkpoint.metadata, "Saved values": checkpoint.values, "Config": checkpoint.config}
        self.values.present(
            {title: entries for title, entries in sections.items() if entries},
            checkpoint.metadata_types,
        )
        if not any(sections.values()):
            self.failed.emit("This model has no metadata, no config and no values other than its tensors.")
