"""The main workspace. The file tree picks the model, the structure tree narrows the table, the table picks a tensor."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QSplitter, QStackedWidget

from tensorloupe.engine.api.browsing import LocatedModel
from tensorloupe.engine.api.core import Tensor
from tensorloupe.gui.browse.banner import Banner
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.document import Document, Loader
from tensorloupe.gui.files.survey import Survey
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.structure.tree import StructureTree
from tensorloupe.gui.table.pane import TablePane
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row, splitter
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.library.view import Library


class Browser(Workspace):
    changed = Signal()
    counted = Signal(str)

    def __init__(self, worker: Worker, export: Callable[[], None], export_weights_only: Callable[[], None]) -> None:
        super().__init__()
        self.document: Document | None = None
        self.item: FileItem | None = None
        self.export = export
        self.worker, self.loader = worker, Loader(worker)
        self.library: Library | None = None
        self.files, self.structure = FileTree(), StructureTree()
        self.survey = Survey(self.files, worker)
        self.banner = Banner(lambda: self.show_model("Safety"), export, export_weights_only)
        self.tensors, self.detail = TablePane(worker), DetailPane(worker)

        def captioned(widget: Panel | FileTree | StructureTree, left: str, right: str = "") -> Panel:
            caption = row(Label(left, "caption"), STRETCH, Label(right, "caption"), margins=(12, 12, 10, 6))
            return Panel(layout=column(caption, widget))

        self.outline = captioned(self.structure, "STRUCTURE", "PARAMETERS")
        trees = (captioned(self.files, "FILES"), 270), (self.outline, 450)
        sidebar = Panel("sidebar", column(splitter("trees", *trees, vertical=True)))
        panes = splitter("panes", (self.tensors, 610), (self.detail, 460))
        self.content = Panel("content", column(self.banner, panes, grow=panes))
        self.stack = QStackedWidget()
        self.stack.addWidget(self.content)
        sides = splitter("sides", (sidebar, 290), (self.stack, 1060))
        sides.setStretchFactor(1, 1)
        self.setLayout(column(sides))

        self.splitters = [sidebar.findChildren(QSplitter)[0], panes, sides]

        self.files.chosen.connect(self.load)
        self.survey.replaced.connect(self.load)
        self.tensors.counted.connect(self.counted)
        self.detail.export_asked.connect(export_weights_only)
        self.loader.changed.connect(self._on_loaded)
        self.structure.chosen.connect(self.tensors.narrow)
        self.tensors.chosen.connect(self._on_tensor)
        self.detail.left_tensor.connect(self.show_model)
        self.tensors.outgrown.connect(
            lambda more: panes.setSizes([panes.sizes()[0] + more, max(1, panes.sizes()[1] - more)])
        )
        self.detail.branch_chosen.connect(self.structure.reveal)
        self.detail.asked_for.connect(self.reveal)
        context_menus.attach(self.tensors.table, self._tensor_menu)
        context_menus.attach(self.files, lambda: self._file_menu(self.item))

    def _tensor_menu(self) -> context_menus.Entries:
        tensor = self.tensors.table.current()
        return context_menus.for_tensor(tensor, self.item.path) if tensor and self.item else {}

    def _file_menu(self, item: FileItem | None) -> context_menus.Entries:
        return context_menus.for_file(item.path) if item else {}

    def load(self, item: FileItem | None) -> None:
        if self.item and self.item.model and not self.item.entry and self.item is not item:
            self.survey.enqueue(self.item)
        self.item = item
        self.loader.channel.drop()
        self.document = self.loader.load(item.model) if item and item.model else None
        self._present()
        self.outline.setVisible(bool(self.document))
        if item and not item.model:
            self.loader.channel.submit(
                importer("tensorloupe.gui.library.view"), lambda view: self._show_library(view.Library)
            )
        else:
            self.stack.setCurrentWidget(self.content)

    def _show_library(self, kind: "type[Library]") -> None:
        assert self.item
        if not self.library:
            self.library = kind(self.files, self.worker)
            self.library.chosen.connect(self.files.choose)
            self.library.export_asked.connect(self.export)
            self.library.counted.connect(self.counted)
            self.survey.changed.connect(self.library.refresh_soon)
            table = self.library.table
            context_menus.attach(table, lambda: self._file_menu(table.current()))
            self.stack.addWidget(self.library)
        self.stack.setCurrentWidget(self.library)
        self.library.present(self.item)

    def reload(self) -> None:
        """Of a folder, that goes on with a scan that was cancelled."""
        if self.item and not self.item.model:
            self.survey.enqueue(*self.files.below(self.item))
        self.load(self.item)

    def recount(self) -> None:
        self.library.refresh() if self.library and self.library.isVisible() else self.tensors.refilter()

    def tab_bar(self) -> TabBar:
        return self.detail.bar

    def filter_box(self) -> QLineEdit:
        return self.library.filter if self.library and self.library.isVisible() else self.tensors.filter

    def selected_models(self) -> list[LocatedModel]:
        if self.library and self.library.isVisible():
            return [item.model for item in self.library.table.selected() if item.model]
        return self.files.selected_models()

    def show_model(self, tab: str = "") -> None:
        self.tensors.table.selectionModel().clear()
        self.detail.present(Subject(self.document, branch=self.tensors.branch) if self.document else None, tab)

    def reveal(self, name: str, position: tuple[int, ...] | None = None) -> None:
        tensors = self.document.tensors if self.document else ()
        number = next((number for number, tensor in enumerate(tensors) if tensor.name == name), None)
        if self.document and number is not None:
            if (branch := self.tensors.branch) and not branch.start <= number < branch.stop:
                self.structure.reset_choice()
            self.tensors.reveal(number)
            self.detail.present(Subject(self.document, tensors[number], position), "Values" if position else "")

    def _on_loaded(self, document: Document) -> None:
        assert self.item
        newly_judged = document.entry is not None and document.tree is None
        self.item.entry, self.item.error = document.entry or self.item.entry, str(document.error or "")
        self.item.redraw()
        self._present()
        if newly_judged and document.entry and document.entry.verdict == "dangerous":
            self.show_model("Safety")

    def _present(self) -> None:
        self.banner.present(self.document)
        self.tensors.present(self.document)
        self.structure.present(self.document.tree if self.document else None)
        self._on_tensor(self.tensors.table.current())
        self.changed.emit()

    def _on_tensor(self, tensor: Tensor | None) -> None:
        self.detail.present(Subject(self.document, tensor, branch=self.tensors.branch) if self.document else None)
