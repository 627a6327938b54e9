"""The model that is being looked at, filled in step by step by the worker."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject, Signal

from tensorloupe.engine import structure
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers.folders import Model
from tensorloupe.engine.readers.opening import open_model
from tensorloupe.engine.structure import Branch
from tensorloupe.engine.tensor import Tensor
from tensorloupe.gui.worker import Channel, Stopped, Worker

if TYPE_CHECKING:
    from tensorloupe.engine.analysis.health import Health
    from tensorloupe.engine.analysis.statistics import Stats
    from tensorloupe.engine.library.entries import Entry


@dataclass(eq=False)
class Document:
    model: Model
    checkpoint: Checkpoint | None = None
    tensors: Sequence[Tensor] = ()  # in reading order
    tree: Branch | None = None
    entry: "Entry | None" = None  # the verdict and the identity
    error: TensorloupeError | None = None
    health: "Health | None" = None
    hashes: dict[Path, dict[str, str]] = field(default_factory=dict)
    stats: "dict[str, Stats]" = field(default_factory=dict)

    @property
    def name(self) -> str:
        return display_name(self.model)


def display_name(model: Model) -> str:
    """A download cache calls a model's folder by a hash, and its name is two levels up."""
    path = model.path
    if path.parent.name == "snapshots" and path.parent.parent.name.startswith("models--"):
        return path.parent.parent.name.removeprefix("models--").replace("--", "/")
    return path.name or str(path)


class Loader(QObject):
    """Names come first, then the verdict and the identity, then the tree."""

    changed = Signal(Document)

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.channel = Channel(worker, "open")

    def load(self, model: Model) -> Document:
        document = Document(model)

        def read() -> tuple[Checkpoint, list[Tensor]]:
            checkpoint = open_model(model)
            return checkpoint, structure.in_reading_order(checkpoint.tensors.values())

        def listed(result: tuple[Checkpoint, list[Tensor]]) -> None:
            document.checkpoint, document.tensors = result
            self.changed.emit(document)
            self.channel.submit(describe, described, failed)

        def describe() -> "Entry":
            from tensorloupe.engine.library import entries

            return entries.describe(model, document.checkpoint or document.error)

        def described(entry: "Entry") -> None:
            document.entry = entry
            self.changed.emit(document)
            self.channel.submit(lambda: structure.build_tree(document.tensors), grown, failed)

        def grown(tree: Branch) -> None:
            document.tree = tree
            self.changed.emit(document)

        def failed(error: TensorloupeError) -> None:
            unread = not (document.checkpoint or document.error or isinstance(error, Stopped))
            document.error = document.error or error
            self.changed.emit(document)
            if unread:  # a file that does not open is still judged
                self.channel.submit(describe, described, failed)

        self.channel.submit(read, listed, failed)
        return document
