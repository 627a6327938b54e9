"""The page of a selected box: its attributes, its weights with their histograms, and what it takes and gives."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QRectF
from PySide6.QtGui import QColor, QImage, QPainter

from tensorloupe.engine.api.analysis import Stats, histogram, measure_once
from tensorloupe.engine.api.core import Node, Tensor, TensorloupeError, jobs
from tensorloupe.engine.api.graph import Block, Remark, setting_text
from tensorloupe.engine.api.text import count_text, number_text, plural, shape_text, shorten, size_text
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.graph.selection import Selection, commonest_operators, write_remarks, write_values
from tensorloupe.gui.services.worker import Worker

_MOST_WEIGHTS, _MOST_HISTOGRAMS, _MOST_NODES = 24, 6, 24
_BINS, _PLOT_WIDTH, _PLOT_HEIGHT = 72, 576, 88
_BAR_COLOUR = "#5f7df0"  # This suits both themes.


class _Contents(NamedTuple):
    """What the worker finds in a selection without reading a weight."""

    facts: list[tuple[str, str]]
    weights: list[Tensor]  # The largest come first.
    inputs: list[str]
    outputs: list[str]
    nodes: list[Node]
    operators: list[tuple[str, int]]
    remarks: list[Remark]


def _contents(selection: Selection) -> _Contents:
    box, node, diagram = selection.box, selection.node, selection.diagram
    assert box
    if box.block is None:
        inputs, outputs = ([], list(box.values)) if box.kind == "input" else (list(box.values), [])
        return _Contents([], [], inputs, outputs, [], [], [])
    nodes = [node] if node else box.nodes
    inputs, outputs = selection.wiring.boundary(nodes)
    weights = diagram.weights_among(box.block.weights)
    others = [step.node for step in box.block.steps] if node is None else box.block.steps[0].tucked
    if node and box.block.steps[0].node is not node:  # It is tucked away, and the box's weights are not its own.
        weights = diagram.weights_among(name for name in inputs if name in box.block.weights)
        others = []
    names, inside = {weight.name for weight in weights}, set(map(id, box.nodes))
    inputs = [name for name in inputs if name not in diagram.weights or diagram.weights[name].name not in names]
    used = names.union(*(inner.inputs for inner in jobs.paced(nodes)))
    remarks = selection.colouring.remarks if selection.colouring else ()
    return _Contents(
        _facts(selection, weights),
        sorted(weights, key=lambda weight: -weight.count),
        inputs,
        outputs,
        others if diagram.is_wired else [],
        commonest_operators(others),
        [remark for remark in jobs.paced(remarks) if remark.weight in used or id(remark.node) in inside],
    )


def _facts(selection: Selection, weights: Sequence[Tensor]) -> list[tuple[str, str]]:
    box, node, diagram, colouring = selection.box, selection.node, selection.diagram, selection.colouring
    assert box and box.block
    scope = (node.scope or ()) if node else box.block.scope
    parameters = diagram.parameters(box.block) if weights else 0
    size = size_text(sum({weight.storage: weight.stored_bytes for weight in weights}.values()))
    facts = {
        "Operator": styled(node.operator, bold=True) if node and node.operator else "",
        "Domain": node.domain if node else "",
        "Module": ".".join(scope),
        "Class": diagram.graph.classes.get(scope, ""),
        "Copies": f"{box.repeats:,}, counted together here" if box.repeats > 1 else "",
        "Nodes": _node_count(box.block) if diagram.is_wired and not node else "",
        "Parameters": f"{count_text(parameters)}, in {size}" if parameters else "",
    }
    if colouring and colouring.title not in facts:
        facts[shorten(colouring.title, 20)] = colouring.read(box.block).text
    return [(label, text) for label, text in facts.items() if text]


def _node_count(block: Block) -> str:
    tucked = sum(len(step.tucked) for step in jobs.paced(block.steps))
    return f"{len(block.steps):,}" + (f", and {tucked:,} tucked in" if tucked else "")


def _plot(weight: Tensor, known: dict[str, Stats]) -> tuple[Stats, QImage | None]:
    """Measure a weight, and draw its histogram if it has one."""
    stats = measure_once(weight, known)
    counted = histogram(weight, stats, _BINS) if weight.count > 1 else None
    if counted is None:
        return stats, None
    image = QImage(_PLOT_WIDTH, _PLOT_HEIGHT, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    pitch = _PLOT_WIDTH / len(counted.counts)
    with QPainter(image) as painter:
        for number, share in enumerate((counted.counts / counted.counts.max()).tolist()):
            height = max(2, share * _PLOT_HEIGHT) if share else 0
            bar = QRectF(number * pitch, _PLOT_HEIGHT - height, pitch - (2 if pitch > 5 else 0), height)
            painter.fillRect(bar, QColor(_BAR_COLOUR))
    return stats, image


class BoxView(PageView[Selection]):
    """Describes a box at once, and then adds the histograms of its largest weights one by one."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.contents = _Contents([], [], [], [], [], [], [])
        self.plots: dict[str, tuple[Stats, QImage | None] | TensorloupeError] = {}

    def present(self, subject: Selection) -> None:
        self.channel.submit(partial(_contents, subject), partial(self._on_listed, subject), self.fail)

    def _on_listed(self, subject: Selection, contents: _Contents) -> None:
        self.contents = contents
        self.plots = {weight.name: self.plots[weight.name] for weight in self._plotted if weight.name in self.plots}
        super().present(subject)
        self._plot_next()

    @property
    def _plotted(self) -> list[Tensor]:
        return self.contents.weights[:_MOST_HISTOGRAMS]

    def _plot_next(self) -> None:
        assert self.subject
        if weight := next((weight for weight in self._plotted if weight.name not in self.plots), None):
            on_done = partial(self._on_plotted, weight)
            self.channel.submit(partial(_plot, weight, self.subject.model.stats), on_done, on_done)

    def _on_plotted(self, weight: Tensor, plot: tuple[Stats, QImage | None] | TensorloupeError) -> None:
        self.plots[weight.name] = plot
        self.rewrite()
        if not isinstance(plot, TensorloupeError):
            self._plot_next()

    def write(self, subject: Selection) -> None:
        page, contents, node = self.page, self.contents, subject.node
        page.facts(contents.facts)
        write_remarks(page, contents.remarks, subject)
        if node and node.attributes:
            page.heading("Attributes")
            page.facts((key, setting_text(value)) for key, value in node.attributes.items())
        if node:
            self._write_values(subject)
        self._write_weights(subject)
        if not node:
            self._write_values(subject)
        if len(contents.nodes) > _MOST_NODES:
            page.heading("Tucked in" if node else "Commonest operators")
            page.bars(contents.operators)
        elif contents.nodes:
            page.heading("Tucked in" if node else "Nodes")
            show = subject.show_node
            page.facts(
                (inner.operator, page.link(inner.name or "(no name)", partial(show, inner))) for inner in contents.nodes
            )

    def _write_values(self, subject: Selection) -> None:
        write_values(self.page, "Takes", self.contents.inputs, subject, onward=False)
        write_values(self.page, "Gives", self.contents.outputs, subject, onward=True)

    def _write_weights(self, subject: Selection) -> None:
        page, weights = self.page, self.contents.weights
        if weights:
            page.heading(plural(len(weights), "weight"))
        for weight in weights[:_MOST_WEIGHTS]:
            name = subject.weight_name(weight.name)
            stored_as = "" if weight.name.endswith(name) else f"  ·  {weight.name}"
            facts = styled(f"{weight.scheme} {shape_text(weight.shape)}{stored_as}", "muted")
            page.paragraph(
                page.link(name or "(no name)", partial(self.tensor_chosen.emit, weight.name, None)), LINE_BREAK, facts
            )
            plot = self.plots.get(weight.name)
            if isinstance(plot, TensorloupeError):
                page.paragraph(styled(str(plot), "dangerous"))
            elif plot:
                self._write_plot(*plot)
        if len(weights) > _MOST_WEIGHTS:
            page.paragraph(styled(f"And {len(weights) - _MOST_WEIGHTS:,} smaller ones.", "muted"))

    def _write_plot(self, stats: Stats, image: QImage | None) -> None:
        if image:
            self.page.picture(image)
        spread = f"{number_text(stats.min)} to {number_text(stats.max)}  ·  std {number_text(stats.std)}"
        bad = f"  {stats.nan:,} NaN, {stats.inf:,} Inf" if stats.nan or stats.inf else ""
        text = number_text(stats.min) if stats.count == 1 else spread
        self.page.paragraph(styled(text, "muted"), styled(bad, "dangerous", bold=True))
