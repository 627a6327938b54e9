"""The Nodes and Used By tabs: the nodes of a graph, or those that use one weight."""

from collections.abc import Container, Sequence
from functools import partial

from tensorloupe.engine.api.core import Node, jobs
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import Page
from tensorloupe.gui.detail.subjects import NodesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.controls import SearchBox
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column, row, splitter
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.word_filter import with_words

_COLUMNS: list[Column[Node]] = [
    Column("Operator", lambda node: node.operator, width="LayerNormalization"),
    Column("Name", lambda node: node.name, is_name=True),
]


class NodesView(View[NodesSubject]):
    """A searchable table of nodes, with the current node's inputs and outputs below it."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.nodes: list[Node] = []
        self.tensor_names: Container[str] = ()  # The inputs that are among these become links.
        self.weight: str | None = None
        self.table = RecordTable("Nodes", _COLUMNS, worker)
        self.table.on_shown = self._on_shown
        self.table.selectionModel().currentRowChanged.connect(self._describe_current)
        context_menus.attach_copy(self.table, "Name", self.table.copy)
        self.page = Page("Node")
        self.count = Label(role="muted")
        self.search = SearchBox("Search the nodes", "Operator, name, input or output", self.table)
        self.search.textChanged.connect(self._filter)
        parts = splitter("", (self.table, 400), (self.page, 180), vertical=True)
        self.setLayout(column(row(self.search, self.count, margins=(12, 8, 12, 2)), parts, grow=parts))

    def present(self, subject: NodesSubject) -> None:
        def list_nodes() -> list[Node]:
            graph = subject.checkpoint.graph()
            return list(graph.all_nodes()) if graph else []

        self.tensor_names, self.weight = subject.checkpoint.tensors, subject.weight
        self.channel.submit(list_nodes, self._on_listed, self.fail)

    def _on_listed(self, nodes: list[Node]) -> None:
        self.nodes = nodes
        self._filter()

    def _filter(self) -> None:
        nodes, weight, query = self.nodes, self.weight, self.search.text()

        def text_of(number: int) -> str:
            node = nodes[number]
            return " ".join((node.operator, node.name, *node.inputs, *node.outputs))

        def choose() -> Sequence[int]:
            users = [number for number, node in jobs.paced(enumerate(nodes)) if weight is None or weight in node.inputs]
            return with_words(users, query, text_of)

        self.table.present(nodes, choose)

    def _on_shown(self, _error: str | None) -> None:
        self.count.setText(plural(self.table.source.rowCount(), "node"))
        if not self.table.current():
            self.table.setCurrentIndex(self.table.source.index(0, 0))
        self._describe_current()

    def _describe_current(self) -> None:
        self.page.start()
        if node := self.table.current():
            inputs = [("Input", self._link_if_tensor(name)) for name in node.inputs]
            outputs = [("Output", name) for name in node.outputs]
            self.page.heading(node.operator)
            self.page.paragraph(self.page.link("Show in the graph", partial(self.node_chosen.emit, node)))
            self.page.facts(inputs + outputs)
        self.page.finish()

    def _link_if_tensor(self, name: str) -> str:
        if name in self.tensor_names:
            return self.page.link(name, partial(self.tensor_chosen.emit, name, None))
        return name
