"""Choosing a colouring, with the input sizes or the other model that it needs, and working it out."""

from collections.abc import Mapping
from functools import partial

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QSpinBox

from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Location, TensorloupeError
from tensorloupe.engine.api.graph import COLOURINGS, Baseline, Colouring, Diagram, colour_by, usual_lengths
from tensorloupe.engine.api.text import shorten
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.files.side_picker import SidePicker
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets.controls import combo_box
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import Panel, row
from tensorloupe.gui.widgets.styling import restyle

_MOST_LENGTHS = 6  # Any further symbols keep their usual lengths, which the legend states.


class ColourChooser(Panel):
    """A bar with the settings of the chosen colouring. The workspace places `choice` in its own bar."""

    changed = Signal()

    def __init__(self, worker: Worker, subject: GraphSubject) -> None:
        super().__init__("bar")
        self.subject = subject
        self.channel = Channel(worker, "long", self)
        self.colouring: Colouring | None = None
        self.choice = combo_box("Colour by")
        self.choice.setMinimumContentsLength(17)
        self.choice.addItem("Colour by kind", None)
        for name, title in COLOURINGS.items():
            if name != "multiply-adds" or subject.checkpoint.read_graph:
                self.choice.addItem(title, name)
        self.lengths: dict[str, int] = {}
        self.spin_boxes: dict[str, QSpinBox] = {}
        self.sizes = Panel(layout=row())
        self.other = SidePicker("The model to compare with")
        self.other.setMinimumWidth(280)
        self.against = Panel(layout=row(Label("Changes since", "muted"), self.other))
        self.state = ElidedLabel("muted")
        self.setLayout(row(self.sizes, self.against, self.state, margins=(14, 6, 14, 6), spacing=14, grow=self.state))
        if subject.baseline:
            self.other.choose(subject.baseline.path)
        self.choice.setCurrentIndex(max(0, self.choice.findData(subject.colour)))
        self.choice.currentIndexChanged.connect(self.work_out)
        self.other.picked.connect(self.work_out)
        self.setMinimumWidth(1)  # Many lengths must not widen the window.
        self.hide()

    def compare_with(self, path: Location) -> None:
        self.other.choose(path)
        self.choice.setCurrentIndex(self.choice.findData("difference"))
        self.work_out()

    def work_out(self) -> None:
        """Start on the chosen colouring. Until it is ready, the picture has none."""
        name = self.subject.colour = self.choice.currentData()
        diagram, had_one = self.subject.diagram, self.colouring is not None
        self.channel.drop()
        self.colouring = None
        if diagram and name == "multiply-adds" and not self.lengths:
            self._offer_lengths(usual_lengths(diagram.graph))
        if name == "difference" and not self.other.path():
            self._say("Choose a model, or drop one here.")
        elif diagram and name:
            self._say("Working it out…" if name not in ("parameters", "bytes") else "")
            lengths = self.lengths | {symbol: box.value() for symbol, box in self.spin_boxes.items()}
            work = partial(_colouring, self.subject, diagram, name, lengths, self.other.path())
            self.channel.submit(work, self._on_done, self._on_failed)
        else:
            self._say("")
        if had_one:
            self.changed.emit()

    def _offer_lengths(self, lengths: dict[str, int]) -> None:
        self.lengths = lengths
        layout = self.sizes.layout()
        assert layout
        for symbol, length in list(lengths.items())[:_MOST_LENGTHS]:
            box = self.spin_boxes[symbol] = QSpinBox(minimum=0, maximum=9_999_999, value=length)
            box.setKeyboardTracking(False)
            box.setFixedWidth(92)
            box.setAccessibleName(symbol)
            box.valueChanged.connect(self.work_out)
            layout.addWidget(Label(shorten(symbol, 22), "muted"))
            layout.addWidget(box)

    def _say(self, text: str, role: str = "muted") -> None:
        name = self.choice.currentData()
        has_sizes = name == "multiply-adds" and bool(self.spin_boxes)
        self.sizes.setVisible(has_sizes)
        self.against.setVisible(name == "difference")
        self.state.setText(text)
        restyle(self.state, role=role)
        self.setVisible(has_sizes or name == "difference" or role == "error")

    def _on_done(self, colouring: Colouring) -> None:
        self.colouring = colouring
        self._say("")
        self.changed.emit()

    def _on_failed(self, error: TensorloupeError) -> None:
        self._say(str(error), "error")


def _colouring(
    subject: GraphSubject, diagram: Diagram, name: str, lengths: Mapping[str, int], other: Location | None
) -> Colouring:
    """Work out a colouring, from what is known already where that is possible. This runs on the worker."""
    if name == "difference" and other and not (subject.baseline and subject.baseline.path == other):
        subject.baseline = Baseline(other, open_checkpoint(other))
    return colour_by(diagram, name, lengths, subject.baseline, subject.stats)
