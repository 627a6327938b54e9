"""What the detail pane's views have in common."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.core import Section, Tensor, TensorloupeError, jobs
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Channel, Lane, Worker

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats


@dataclass(frozen=True)
class Subject:
    """A model, one of its tensors, or a position in that."""

    document: Document
    tensor: Tensor | None = None
    position: tuple[int, ...] | None = None
    branch: Branch | None = None  # the structure tree's
    section: Section | None = None  # what the chosen tab shows, if it is one of the format's own

    def stats(self) -> "Stats":
        """For the worker."""
        from tensorloupe.engine.api.analysis import measure

        assert self.tensor
        for leaf in self.tensor.source.leaves():
            leaf.read(0, 0)  # what was measured before does not stand for a file that has changed
        if self.tensor.name not in self.document.stats:
            jobs.begin_phase("Measuring", self.tensor.count)
            self.document.stats[self.tensor.name] = measure(self.tensor)
        return self.document.stats[self.tensor.name]


class View(QWidget):
    asked_for = Signal(str, object)  # a tensor's name, and a position in it or None
    failed = Signal(str)
    export_asked = Signal()
    copy_asked = Signal()
    branch_chosen = Signal(object)

    def __init__(self, worker: Worker, lane: Lane = "measure") -> None:
        super().__init__()
        self.worker, self.channel = worker, Channel(worker, lane, self)

    def present(self, subject: Subject) -> None:
        raise NotImplementedError

    def fail(self, error: TensorloupeError) -> None:
        self.failed.emit(str(error))
