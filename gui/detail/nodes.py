"""The nodes of a graph: all of them, or those that use one weight."""

from functools import partial

from tensorloupe.engine.api.core import Node, jobs
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import Page
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable

COLUMNS = [
    Column[Node]("Operator", lambda node: node.operator, width="LayerNormalization"),
    Column[Node]("Name", lambda node: node.name, is_name=True),
]


class Nodes(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.subject: Subject | None = None
        self.table, self.page, self.count = RecordTable("Nodes", COLUMNS, worker), Page("Node"), Label(role="muted")
        self.search = SearchBox("Search the nodes", "Operator, name, input or output", self.table)
        self.search.textChanged.connect(self._filter)
        context_menus.for_copying(self.table, "Name", self.table.copy)
        self.table.on_shown = self._on_shown
        self.table.selectionModel().currentRowChanged.connect(self._describe)
        parts = splitter("", (self.table, 400), (self.page, 180), vertical=True)
        self.setLayout(column(row(self.search, self.count, margins=(12, 8, 12, 2)), parts, grow=parts))

    def present(self, subject: Subject) -> None:
        self.subject = subject
        self._filter()

    def _filter(self) -> None:
        assert self.subject and self.subject.document.checkpoint
        nodes, tensor, words = (
            self.subject.document.checkpoint.nodes,
            self.subject.tensor,
            self.search.text().lower().split(),
        )

        def fits(node: Node) -> bool:
            text = " ".join((node.operator, node.name, *node.inputs, *node.outputs)).lower()
            return (tensor is None or tensor.name in node.inputs) and all(word in text for word in words)

        self.table.present(nodes, lambda: [number for number, node in jobs.paced(enumerate(nodes)) if fits(node)])

    def _on_shown(self, _: str | None) -> None:
        self.count.setText(plural(self.table.source.rowCount(), "node"))
        if not self.table.current():
            self.table.setCurrentIndex(self.table.source.index(0, 0))
        self._describe()

    def _describe(self) -> None:
        assert self.subject and self.subject.document.checkpoint
        page, weights = self.page, self.subject.document.checkpoint.tensors
        page.start()
        if node := self.table.current():
            page.heading(node.operator)
            links = (
                page.link(name, partial(self.asked_for.emit, name, None)) if name in weights else name
                for name in node.inputs
            )
            page.facts([*(("Input", link) for link in links), *(("Output", name) for name in node.outputs)])
        page.finish()
