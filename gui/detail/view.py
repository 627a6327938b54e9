"""The base class of the detail pane's views."""

from collections.abc import Callable
from typing import Generic, Literal, TypeVar

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tensorloupe.engine.api.core import TensorloupeError
from tensorloupe.gui.services.worker import Channel, Lane, Worker

S = TypeVar("S")
Action = Literal[
    "export weights",
    "export whole tensors",
    "make loadable",
    "copy",
    "prune",
    "halve",
    "dequantise",
    "bake",
    "lower rank",
]


class View(QWidget, Generic[S]):
    """The contents of one tab. It is made once, and then shows one subject of the type `S` after another."""

    tensor_chosen = Signal(str, object)  # A tensor's name, and a position in it or None.
    branch_chosen = Signal(object)
    node_chosen = Signal(object)  # A node to show in the graph.
    asked = Signal(str)  # An `Action` on the current model.
    failed = Signal(str)  # A message that the pane shows in place of the view.

    def __init__(self, worker: Worker, lane: Lane = "measure") -> None:
        super().__init__()
        self.worker = worker
        self.channel = Channel(worker, lane, self)  # Its request is dropped when the pane moves on.

    def present(self, subject: S) -> None:
        """Show a subject. Whatever has to be read or computed goes through `channel`."""
        raise NotImplementedError

    def fail(self, error: TensorloupeError) -> None:
        self.failed.emit(str(error))


ViewFactory = Callable[[Worker], View[S]]
