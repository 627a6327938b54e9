"""View ▸ Graph: the picture of a model, with a search, colourings and the details of what is selected."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QCheckBox, QLineEdit

from tensorloupe.engine.api.browsing import open_checkpoint
from tensorloupe.engine.api.core import Checkpoint, Graph, Location, Node, TensorloupeError, ValueType, jobs
from tensorloupe.engine.api.graph import DARK, LIGHT, Baseline, Box, Diagram, Key, View, Wiring
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.document import GraphSubject
from tensorloupe.gui.files.change_watch import ChangeWatch
from tensorloupe.gui.graph import saving
from tensorloupe.gui.graph.breadcrumbs import Breadcrumbs
from tensorloupe.gui.graph.colours import ColourChooser
from tensorloupe.gui.graph.details import details_of
from tensorloupe.gui.graph.selection import Selection
from tensorloupe.gui.graph.sheet import Sheet
from tensorloupe.gui.graph.view import ZOOM_STEP, GraphView
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import IconButton, SearchBox
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import Panel, column, row, splitter
from tensorloupe.gui.widgets.picture_tools import PictureTools
from tensorloupe.gui.widgets.records import Column, RecordTable
from tensorloupe.gui.widgets.saving import ask_and_save
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import ExportSubject, Shell, Workspace

_NODE_COLUMNS: list[Column[Node]] = [
    Column("Operator", lambda node: node.operator, width="MatMulInteger"),
    Column("Name", lambda node: node.name, is_name=True),
]


class _Goal(NamedTuple):
    """What is to be drawn next.

    Attributes:
        anchor: The box that stays where it is on the screen.
        selected: The box to select. By default, the selection stays.
        node: The node that was asked for, which is then brought into view.
    """

    view: View
    anchor: Key | None = None
    selected: Key | None = None
    node: Node | None = None


_Plan = Callable[[Diagram, View], _Goal]  # The worker calls this with the view that is shown.


def _stay(_diagram: Diagram, view: View) -> _Goal:
    return _Goal(view)


def _to_node(node: Node | None, diagram: Diagram, view: View) -> _Goal:
    found = diagram.reveal(node, view) if node else None
    return _Goal(found[0], found[1], found[1], node) if found else _Goal(view)


def _to_weight(name: str, diagram: Diagram, view: View) -> _Goal:
    return _to_node(diagram.node_using(name), diagram, view)


class GraphWorkspace(Workspace):
    """Draws one model. Every picture is laid out on the worker, and the last one stays until the next is ready."""

    title = "Graph"

    def __init__(self, shell: Shell, subject: GraphSubject, at: Node | str | None) -> None:
        """`at` is a node or a weight's name to start at."""
        super().__init__(shell)
        self.subject = subject
        self.wiring: Wiring | None = None
        self.node: Node | None = None  # This is the node that a link or the search last led to.
        self._drawn_types: Mapping[str, ValueType] | None = None
        self._plan: _Plan = _stay  # This is what is being drawn, until it has been.
        self._start = at
        self.drawer = Channel(shell.worker, "layout", self)
        self.reopener = Channel(shell.worker, "open", self)
        self.is_outdated = False
        self.inferrer = Channel(shell.worker, "infer", self)
        self.view = GraphView(shell.worker)
        self.message = Label("Drawing…", "muted", wrap=True)
        self.crumbs = Breadcrumbs(subject.name)
        self.colours = ColourChooser(shell.worker, subject)
        self.flat = QCheckBox("Flat")
        self.flat.setToolTip("Show every node, with nothing folded (F)")
        self.results = RecordTable("Nodes", _NODE_COLUMNS, shell.worker)
        self.search = SearchBox("Search the graph", "Name, operator, weight or shape", self.results)
        self.detail = DetailPane(shell.worker)
        self.files = ChangeWatch(self, shell.worker, polls=True)
        self.files.watch(self.paths())
        self._lay_out()
        self._connect()
        self.setFocusProxy(self.view)
        self.drawer.submit(self._fold, self._on_folded, self._on_failed)

    def _lay_out(self) -> None:
        self.tools = PictureTools(self.view, self.save_picture)
        self.tools.add(
            IconButton("minus", "Zoom out (−)", partial(self.view.zoom_by, 1 / ZOOM_STEP)),
            IconButton("plus", "Zoom in (+)", partial(self.view.zoom_by, ZOOM_STEP)),
            IconButton("fit", "Fit the picture (0)", self.view.fit),
        )
        picture = Panel(layout=column(self.colours, self.view, grow=self.view))
        self.picture_enlarger = EnlargeButton(picture)
        self.search.setFixedWidth(270)
        tools = (self.crumbs, self.flat, self.colours.choice, self.search, self.picture_enlarger)
        bar = Panel("bar", row(*tools, margins=(10, 6, 10, 6), spacing=10, grow=self.crumbs))
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message.setMargin(40)
        self.tools.overlay.insertWidget(1, self.message, stretch=100)
        side = splitter("", (self.results, 240), (self.detail, 500), vertical=True)
        body = splitter("", (picture, 1000), (side, 380))
        body.setStretchFactor(0, 1)
        self.setLayout(column(bar, body, grow=body))
        self.results.hide()

    def _connect(self) -> None:
        self.view.selection_changed.connect(self._on_selected)
        self.view.toggled.connect(self._toggle)
        self.view.stepped.connect(self._step)
        self.view.flat_toggled.connect(self.flat.toggle)
        self.flat.toggled.connect(self._flatten)
        self.crumbs.chosen.connect(self._on_crumb)
        self.colours.changed.connect(self._draw)
        self.search.textChanged.connect(self._search)
        self.results.on_shown = lambda _error: self._count()
        self.results.selectionModel().currentRowChanged.connect(self._on_result)
        self.results.activated.connect(lambda: self.view.setFocus())
        self.detail.tensor_chosen.connect(lambda name: self.shell.show_tensor(self.subject.checkpoint, name))
        self.files.changed.connect(self.reload)
        theme.current.changed.connect(self._draw)

    def showEvent(self, event: QShowEvent) -> None:
        self.colours.other.offer(self.shell.listed_models())
        self.files.look()

    def subject_name(self) -> str:
        return self.subject.name

    def reload(self) -> None:
        old = self.subject

        def reopen() -> GraphSubject:
            baseline = old.baseline and Baseline(old.baseline.path, open_checkpoint(old.baseline.path))
            return GraphSubject(old.name, open_checkpoint(old.checkpoint.path), colour=old.colour, baseline=baseline)

        def draw(subject: GraphSubject) -> None:
            if self.isVisible():
                self.shell.graph(subject=subject)

        self.is_outdated = True
        self.reopener.submit(reopen, draw)

    def is_worth_keeping(self) -> bool:
        return not self.is_outdated

    def own_result(self) -> Checkpoint | None:
        """Return the drawn model, if Browse has chosen another."""
        checkpoint = self.subject.checkpoint
        return None if checkpoint.path in self.shell.selected_models() else checkpoint

    def export(self) -> None:
        self.shell.export_result(ExportSubject(self.subject.name, self.subject.checkpoint, source=self.own_result()))

    def paths(self) -> Sequence[Location]:
        baseline = self.subject.baseline
        return [self.subject.checkpoint.path, *([baseline.path] if baseline else [])]

    def enlarger(self) -> EnlargeButton:
        return self.picture_enlarger

    def filter_box(self) -> QLineEdit:
        return self.search

    def tab_bar(self) -> TabBar:
        return self.detail.bar

    def step_back(self) -> bool:
        """End the search, or else clear the selection."""
        is_searching, has_selection = bool(self.search.text()), self.view.selected is not None
        if is_searching:
            self.search.clear()
        elif has_selection:
            self.view.select(None)
        self.view.setFocus()
        return is_searching or has_selection

    def take(self, paths: Sequence[Location]) -> bool:
        """Compare with a dropped model, while a difference is shown."""
        is_wanted = self.subject.colour == "difference" and len(paths) == 1
        if is_wanted:
            self.colours.compare_with(paths[0])
        return is_wanted

    def save_picture(self) -> None:
        if sheet := self.view.sheet:
            content = partial(saving.encoded, sheet)
            ask_and_save(self, self.shell.worker, f"{self.subject.name}.svg", saving.FILE_TYPES, content)

    # Drawing.

    @property
    def types(self) -> Mapping[str, ValueType]:
        """The fullest types so far: those for the chosen input sizes, those inferred, or those that the file states."""
        assert self.subject.diagram
        sized = self.colours.colouring.types if self.colours.colouring else None
        return sized or (self.subject.inferred or self.subject.diagram.graph).values

    def _fold(self) -> tuple[Diagram, View]:
        jobs.begin_phase("Reading the graph")
        diagram = self.subject.diagram or Diagram(self.subject.checkpoint)
        return diagram, self.subject.view or diagram.first_view()

    def _on_folded(self, folded: tuple[Diagram, View]) -> None:
        self.subject.diagram, self.subject.view = folded
        if isinstance(self._start, str):
            self.show_weight(self._start)
        else:
            self.show_node(self._start)

    def show_node(self, node: Node | None) -> None:
        """Open whatever hides a node, and select it."""
        self._follow(partial(_to_node, node))

    def show_weight(self, name: str) -> None:
        """Show the first node that uses a weight."""
        self._follow(partial(_to_weight, name))

    def _follow(self, plan: _Plan) -> None:
        self._plan = plan
        self._draw()

    def _draw(self) -> None:
        """Draw what is planned, with the present shapes, colouring and theme."""
        diagram, view, plan = self.subject.diagram, self.subject.view, self._plan
        if diagram is None or view is None:
            return
        types, colouring, palette = self.types, self.colours.colouring, DARK if theme.current.dark else LIGHT
        shown = self.view.sheet if types is self._drawn_types else None

        def draw() -> tuple[_Goal, Sheet]:
            jobs.begin_phase("Laying out")
            goal = plan(diagram, view)
            if not (shown and shown.drawing.view == goal.view):
                return goal, Sheet(diagram.draw(goal.view, types), palette, colouring)
            is_current = shown.palette is palette and (shown.shading and shown.shading.colouring) is colouring
            return goal, shown if is_current else Sheet(shown.drawing, palette, colouring)

        self.drawer.submit(draw, lambda drawn: self._on_drawn(*drawn, types), self._on_failed)

    def _on_drawn(self, goal: _Goal, sheet: Sheet, types: Mapping[str, ValueType]) -> None:
        before, selected = self.view.sheet, self.view.selected
        if goal.view != self.subject.view or goal.node:
            self.node = goal.node
        if before and before.drawing.view.is_flat != goal.view.is_flat:
            selected = None  # Its key means another box now.
        self._plan, self._drawn_types, self.subject.view = _stay, types, goal.view
        self.message.setText("This model has no tensors or nodes to draw.")
        self.message.setVisible(not sheet.drawing.boxes)
        self._show_flatness()
        self.view.present(sheet, goal.anchor, goal.selected or (selected.key if selected else None))
        if goal.node:
            self.view.centre_on_selection()
        elif self._start and before is None:
            self.shell.status.tell("No box in the picture holds it.", "muted")
        if before is None:
            self._find_out_more()

    def _on_failed(self, error: TensorloupeError) -> None:
        """Say why there is no picture or, if there is an earlier one, why that stays."""
        self._plan = _stay
        self._show_flatness()
        if self.view.sheet:
            self.shell.worker.report(error)
        else:
            self.subject.view = None
            self.message.setText(f"The graph could not be drawn.\n{error}")

    def _show_flatness(self) -> None:
        with QSignalBlocker(self.flat):
            self.flat.setChecked(bool(self.subject.view and self.subject.view.is_flat))

    def _find_out_more(self) -> None:
        """Start on all that the first picture did not wait for."""
        assert self.subject.diagram
        self.inferrer.submit(partial(Wiring, self.subject.diagram.graph), self._on_wired)
        self.colours.work_out()

    def _on_wired(self, wiring: Wiring) -> None:
        assert self.subject.diagram
        self.wiring = wiring
        self._search()
        self._on_selected()
        if self.subject.inferred is None:
            self.inferrer.submit(self.subject.diagram.graph.with_shapes, self._on_inferred)

    def _on_inferred(self, graph: Graph) -> None:
        self.subject.inferred = graph
        self._draw()
        self._search()

    # What the user asks for.

    def _toggle(self, box: Box) -> None:
        def plan(_diagram: Diagram, view: View) -> _Goal:
            return _Goal(view.closing(box.key) if box.key in view.opened else view.opening(box.key), box.key, box.key)

        self._follow(plan)

    def _step(self, frame: Box, copy: int) -> None:
        self._follow(lambda _diagram, view: _Goal(view.showing(frame.key, copy), frame.key))

    def _flatten(self, is_flat: bool) -> None:
        box = self.view.selected
        node = self.node or (box.block.steps[0].node if box and box.block else None)
        self._follow(lambda diagram, view: _to_node(node, diagram, View(view.opened, view.copies, is_flat)))

    def _on_crumb(self, box: Box | None) -> None:
        self.view.setFocus()
        if box:
            self.view.go_to(box)
        else:
            self.view.select(None)
            self.view.fit()

    def _search(self) -> None:
        text, wiring, checkpoint = self.search.text().strip(), self.wiring, self.subject.checkpoint
        self.results.setVisible(bool(text))
        if text:
            self.picture_enlarger.restore()
        if wiring and text:
            types = self.types
            self.results.present(wiring.nodes, lambda: wiring.search(text, types, checkpoint.recovered))
        else:
            self.results.present(())

    def _count(self) -> None:
        if self.wiring and self.subject.diagram:
            noun = "node" if self.subject.diagram.is_wired else "module"
            is_searching = self.results.records is self.wiring.nodes
            self.show_count(self.results.count(noun) if is_searching else plural(len(self.wiring.nodes), noun))

    def _on_result(self) -> None:
        if (node := self.results.current()) and node is not self.node:
            self.show_node(node)

    def _on_selected(self) -> None:
        sheet, box, diagram = self.view.sheet, self.view.selected, self.subject.diagram
        self.crumbs.present([*sheet.frames_around(box), box] if sheet and box else ())
        step = box.block.steps[0] if box and box.block and box.block.kind == "step" else None
        if step is None or not any(tucked is self.node for tucked in step.tucked):
            self.node = step.node if step else None
        if diagram and self.wiring:
            known = (self.subject, diagram, self.wiring, self.types, self.colours.colouring)
            self.detail.present(details_of(Selection(*known, box, self.node, self.show_node, self.show_weight)))
