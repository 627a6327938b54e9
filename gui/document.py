"""The model that is being looked at, filled in step by step by the worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from PySide6.QtCore import QObject, Signal

from tensorloupe.engine.api.browsing import Branch, LocatedModel, build_tree, in_reading_order, open_model
from tensorloupe.engine.api.core import Checkpoint, Location, Tensor, TensorloupeError
from tensorloupe.gui.services.worker import Channel, Stopped, Worker

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Health, Stats
    from tensorloupe.engine.api.library import LibraryEntry

T = TypeVar("T")


@dataclass(eq=False)
class Document:
    model: LocatedModel
    checkpoint: Checkpoint | None = None
    tensors: Sequence[Tensor] = ()  # in reading order
    tree: Branch | None = None
    entry: "LibraryEntry | None" = None  # the verdict and the identity
    error: TensorloupeError | None = None
    health: "Health | None" = None
    hashes: dict[Location, dict[str, str]] = field(default_factory=dict)
    stats: "dict[str, Stats]" = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.model.name


class Loader(QObject):
    """Names come first, then the verdict and the identity, then the tree."""

    changed = Signal(Document)

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.channel = Channel(worker, "open")

    def load(self, model: LocatedModel) -> Document:
        document = Document(model)

        def read() -> tuple[Checkpoint, list[Tensor]]:
            checkpoint = open_model(model)
            return checkpoint, in_reading_order(checkpoint.tensors.values())

        self._then(document, read, self._listed)
        return document

    # Methods, since closures that call each other make a cycle, which would keep a closed model in memory.
    def _then(self, document: Document, work: Callable[[], T], done: Callable[[Document, T], None]) -> None:
        self.channel.submit(work, partial(done, document), partial(self._failed, document))

    def _listed(self, document: Document, result: tuple[Checkpoint, list[Tensor]]) -> None:
        document.checkpoint, document.tensors = result
        self.changed.emit(document)
        self._then(document, partial(_describe, document), self._described)

    def _described(self, document: Document, entry: "LibraryEntry") -> None:
        document.entry = entry
        self.changed.emit(document)
        self._then(document, partial(build_tree, document.tensors), self._grown)

    def _grown(self, document: Document, tree: Branch) -> None:
        document.tree = tree
        self.changed.emit(document)

    def _failed(self, document: Document, error: TensorloupeError) -> None:
        unread = not (document.checkpoint or document.error or isinstance(error, Stopped))
        document.error = document.error or error
        self.changed.emit(document)
        if unread:  # a file that does not open is still judged
            self._then(document, partial(_describe, document), self._described)


def _describe(document: Document) -> "LibraryEntry":
    from tensorloupe.engine.api.library import describe

    return describe(document.model, document.checkpoint or document.error)
