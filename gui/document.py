"""The model that is being browsed, and how the worker fills it in."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct, field
from PySide6.QtCore import QObject, Signal

from tensorloupe.engine.api.browsing import Branch, LocatedModel, build_tree, in_reading_order, open_model, places_of
from tensorloupe.engine.api.core import Checkpoint, Graph, Location, Tensor, TensorloupeError
from tensorloupe.gui.services.heartbeat import PAINTING_TIME
from tensorloupe.gui.services.worker import Channel, Stopped, Worker
from tensorloupe.gui.widgets.part_rows import PartRows

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Health, Stats
    from tensorloupe.engine.api.graph import Baseline, Diagram, View
    from tensorloupe.engine.api.library import LibraryEntry

T = TypeVar("T")


class GraphSubject(Struct, eq=False):
    """A model to draw, with how it was last drawn, so that one can leave its picture and come back to it."""

    name: str
    checkpoint: Checkpoint
    stats: "dict[str, Stats]" = {}
    colour: str | None = None  # This is the name of its colouring.
    baseline: "Baseline | None" = None
    diagram: "Diagram | None" = None
    view: "View | None" = None
    inferred: Graph | None = None


class Document(Struct, eq=False):
    """An open model, with all that has been found out about it so far."""

    model: LocatedModel
    name: str  # This tells it from other listed models of the same name.
    checkpoint: Checkpoint | None = None
    tensors: Sequence[Tensor] = ()  # These are its weights, in reading order.
    parts: PartRows = field(default_factory=PartRows)
    places: Mapping[str, str] = {}  # This says where each anonymous weight belongs.
    tree: Branch | None = None
    entry: "LibraryEntry | None" = None  # This has the verdict and the identity.
    error: TensorloupeError | None = None
    health: "Health | None" = None
    hashes: dict[Location, dict[str, str]] = {}
    stats: "dict[str, Stats]" = {}
    drawn: GraphSubject | None = None

    @property
    def is_adapter(self) -> bool:
        """Whether it is known by now to be an adapter."""
        return bool(self.entry and self.entry.identity.algorithm)

    @property
    def is_suspect(self) -> bool:
        """Whether loading it with the usual tools might run code."""
        return self.entry is not None and self.entry.verdict in ("dangerous", "unverified")


class DocumentLoader(QObject):
    """Fills in one document at a time: first the tensors, then the verdict and the identity, then the tree.

    The steps are methods, since closures that call each other make a cycle, which would keep a closed model in memory.
    """

    changed = Signal(Document)

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.channel = Channel(worker, "open")

    def load(self, model: LocatedModel, name: str) -> Document:
        """Return an empty document for a model, and start to fill it in. `changed` is emitted after each step."""
        document = Document(model, name)

        def read() -> tuple[Checkpoint, PartRows, dict[str, str]]:
            checkpoint = open_model(model)
            places = places_of(checkpoint)
            return checkpoint, PartRows(in_reading_order(checkpoint.weights.values(), places)), places

        self._submit(document, read, self._on_listed)
        return document

    def _submit(self, document: Document, work: Callable[[], T], on_done: Callable[[Document, T], None]) -> None:
        self.channel.submit(work, partial(on_done, document), partial(self._on_failed, document))

    def _on_listed(self, document: Document, result: tuple[Checkpoint, PartRows, dict[str, str]]) -> None:
        document.checkpoint, document.parts, document.places = result
        document.tensors = document.parts.weights
        self.changed.emit(document)
        self._submit(document, partial(_describe, document), self._on_described)

    def _on_described(self, document: Document, entry: "LibraryEntry") -> None:
        document.entry = entry
        self.changed.emit(document)
        self._submit(document, partial(build_tree, document.tensors, document.places), self._on_tree_built)

    def _on_tree_built(self, document: Document, tree: Branch) -> None:
        document.tree = tree
        self.changed.emit(document)

    def _on_failed(self, document: Document, error: TensorloupeError) -> None:
        failed_to_open = not (document.checkpoint or document.error or isinstance(error, Stopped))
        document.error = document.error or error
        self.changed.emit(document)
        if failed_to_open:  # A file that does not open is still scanned.
            self._submit(document, partial(_describe, document), self._on_described)


def _describe(document: Document) -> "LibraryEntry":
    time.sleep(PAINTING_TIME)
    from tensorloupe.engine.api.library import describe

    return describe(document.model, document.checkpoint or document.error)
