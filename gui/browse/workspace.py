"""The main workspace. The file tree picks the model, the structure tree narrows the table, the table picks a tensor."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QLineEdit, QStackedWidget, QWidget

from tensorloupe.engine.api.browsing import LocatedModel
from tensorloupe.engine.api.core import Checkpoint, Location, Option, Problem, Tensor
from tensorloupe.gui.browse.banner import Banner
from tensorloupe.gui.detail.details import model_details, tensor_details
from tensorloupe.gui.detail.pane import DetailPane
from tensorloupe.gui.detail.subjects import TensorSubject
from tensorloupe.gui.detail.view import Action
from tensorloupe.gui.document import Document, DocumentLoader
from tensorloupe.gui.files.scan_queue import ScanQueue
from tensorloupe.gui.files.tree import FileItem, FileTree
from tensorloupe.gui.files.watcher import FolderWatcher
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.structure.tree import StructureTree
from tensorloupe.gui.table.pane import TablePane
from tensorloupe.gui.widgets import context_menus
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import STRETCH, Panel, column, row, splitter
from tensorloupe.gui.widgets.tab_bar import TabBar
from tensorloupe.gui.workspace import Shell, Workspace

if TYPE_CHECKING:
    from tensorloupe.gui.library.view import Library


def _import_library() -> "type[Library]":
    from tensorloupe.gui.library.view import Library

    return Library


def _captioned(widget: QWidget, left: str, right: str = "") -> Panel:
    caption = row(Label(left, "caption"), STRETCH, Label(right, "caption"), margins=(12, 12, 10, 6))
    return Panel(layout=column(caption, widget))


class BrowseWorkspace(Workspace):
    """Shows the file tree's current item: a model with its tensors, or a folder as a library."""

    title = "Browse"
    changed = Signal()  # Another item was chosen, or more of its document has arrived.

    def __init__(self, shell: Shell) -> None:
        super().__init__(shell, name="")
        self.item: FileItem | None = None
        self.document: Document | None = None
        self.library: Library | None = None  # This is made when a folder is first shown.
        self.awaited: tuple[Location, str] | None = None  # This tensor is selected once its model has opened.
        self._awaited_branch = ""  # The branch with this prefix is chosen once the current model's tree is built.
        self._usual_sizes: list[int] = []  # The panes had these widths before statistics widened the table.
        self.loader = DocumentLoader(shell.worker)
        self.files = FileTree()
        self.scans = ScanQueue(self.files, shell.worker)
        self.watcher = FolderWatcher(self.files, self.scans, shell.worker)
        self.structure = StructureTree()
        self.banner = Banner(shell, lambda: self.show_model("Safety"))
        self.tensors = TablePane(shell.worker)
        self.detail = DetailPane(shell.worker)
        self._lay_out()
        self._connect()

    def _lay_out(self) -> None:
        self.structure_panel = _captioned(self.structure, "STRUCTURE", "PARAMETERS")
        trees = splitter("trees", (_captioned(self.files, "FILES"), 270), (self.structure_panel, 450), vertical=True)
        self.panes = splitter("panes", (self.tensors, 610), (self.detail, 460))
        self.model_page = Panel("content", column(self.banner, self.panes, grow=self.panes))
        self.stack = QStackedWidget()
        self.stack.addWidget(self.model_page)
        sides = splitter("sides", (Panel("sidebar", column(trees)), 290), (self.stack, 1060))
        sides.setStretchFactor(1, 1)
        self.setLayout(column(sides))
        self.splitters = [trees, self.panes, sides]

    def _connect(self) -> None:
        self.files.chosen.connect(self.load)
        self.files.renamed.connect(self._rename_document)
        self.watcher.current_changed.connect(self.load)
        self.loader.changed.connect(self._on_loaded)
        self.structure.chosen.connect(self.tensors.narrow)
        self.tensors.chosen.connect(self._show_details)
        self.tensors.counted.connect(self.show_count)
        self.tensors.outgrown.connect(self._widen_table)
        self.tensors.shrunk.connect(self._narrow_table)
        self.detail.left_tensor.connect(self.show_model)
        self.detail.tensor_chosen.connect(self.reveal)
        self.detail.branch_chosen.connect(self.structure.reveal)
        self.detail.asked.connect(self._act)
        self.detail.node_chosen.connect(self.shell.graph)
        context_menus.attach(self.tensors.table, self._tensor_menu)
        context_menus.attach(self.files, lambda: self._file_menu(self.item))

    def load(self, item: FileItem | None) -> None:
        """Show a model, a folder, or nothing."""
        previous, self.item = self.item, item
        if previous is not item:
            self._restore_panes()
            self._awaited_branch = ""
            self.show_count("")
        if previous and previous is not item and previous.model and not previous.entry:
            self.scans.add([previous])  # It was left before its verdict arrived.
        self.loader.channel.drop()
        self.document = self.loader.load(item.model, self.files.name_of(item.model)) if item and item.model else None
        self._present_document()
        if item and not item.model:
            self.loader.channel.submit(importer(_import_library), partial(self._show_library, item))
        else:
            self.stack.setCurrentWidget(self.model_page)

    def reload(self) -> None:
        """Read the current model again or, for a folder, scan the models that still have no verdict."""
        if self.item:
            self.item.path.refresh()
        if self.item and not self.item.model:
            self.scans.add(self.files.below(self.item))
            self.watcher.look_now()
        if library := self._visible_library():
            library.reload()
        self.load(self.item)

    def checkpoint(self) -> Checkpoint | None:
        return self.document.checkpoint if self.document else None

    def can_export(self) -> bool:
        """Return whether it shows tensors, or a folder in which models can be selected."""
        return bool(self.document.tensors if self.document else self.item)

    def subject_name(self) -> str:
        return self.document.name if self.document else self.item.name if self.item else ""

    def return_to(self, path: Location, tensor: str | None, query: str, branch: str) -> None:
        """Show a listed model or folder again, with the filter, the branch and the tensor that it had."""
        item = self.files.items_by_path[path]
        if item is not self.item:
            self.files.choose(item)
            self.tensors.filter.setText(query)
            self.awaited = None if tensor is None else (path, tensor)
            self._awaited_branch = branch
        elif tensor is not None:
            self.reveal(tensor)

    def enlarger(self) -> EnlargeButton:
        library = self._visible_library()
        return library.enlarger if library else self.detail.enlarger

    def tab_bar(self) -> TabBar:
        library = self._visible_library()
        return library.bar if library else self.detail.bar

    def step_back(self) -> bool:
        """Return from a model, with no tensor chosen, to the library that it is in."""
        if not (self.item and self.item.model) or self.tensors.table.selectionModel().hasSelection():
            return False
        last = self.library.folder if self.library else None
        folder = last if last and self.files.lists(last) and self.item.is_below(last.path) else self.item.parent()
        if not isinstance(folder, FileItem):
            return False
        self.files.choose(folder)
        folder.setExpanded(False)  # The sidebar would only repeat the table.
        return True

    def filter_box(self) -> QLineEdit:
        library = self._visible_library()
        return library.filter if library else self.tensors.filter

    def selected_models(self) -> list[LocatedModel]:
        """Return the models that are selected in the library or, if that is not in view, in the file tree."""
        if library := self._visible_library():
            return [item.model for item in library.table.selected() if item.model]
        return self.files.selected_models()

    def show_model(self, tab: str = "") -> None:
        """Deselect the tensor, so that the detail pane describes the model. `tab` is the title of a tab to open."""
        if self.detail.isHidden():
            self._restore_panes()
        self.tensors.table.selectionModel().clear()
        self._show_details(None, tab=tab)

    def reveal(self, name: str, position: tuple[int, ...] | None = None) -> None:
        """Select a tensor by name, even if a filter hides it. With a position, show the value that is there."""
        tensors = self.document.tensors if self.document else ()
        number = next((number for number, tensor in enumerate(tensors) if tensor.name == name), None)
        if number is None:
            return
        branch = self.tensors.branch
        if branch and not branch.start <= number < branch.stop:
            self.structure.choose_all()
        self.tensors.reveal(number)
        self._show_details(tensors[number], position, "Values" if position else "")

    def _restore_panes(self) -> None:
        for button in self.findChildren(EnlargeButton):
            button.restore()

    def _visible_library(self) -> "Library | None":
        return self.library if self.stack.currentWidget() is self.library else None

    def _show_library(self, folder: FileItem, library_class: "type[Library]") -> None:
        if not self.library:
            self.library = library = library_class(self.files, self.shell)
            self.scans.changed.connect(library.refresh_soon)
            self.watcher.changed.connect(library.on_disk_changed)
            library.counted.connect(self.show_count)
            library.commands.finished.connect(self.watcher.look_now)
            self.stack.addWidget(library)
        self.stack.setCurrentWidget(self.library)
        self.library.present(folder)

    def _on_loaded(self, document: Document) -> None:
        assert self.item
        self.item.entry = document.entry or self.item.entry
        self.item.problem = Problem.from_error(document.error) if document.error else None
        self.item.redraw()
        self._present_document()
        if self.awaited and document.checkpoint:
            (path, name), self.awaited = self.awaited, None
            if path in (document.model.path, document.checkpoint.path):
                self.reveal(name)
        if self._awaited_branch and document.tree:
            self.structure.reveal(document.tree.below(self._awaited_branch))
            self._awaited_branch = ""
        # The tree is the step after the verdict, so this turns to Safety only once.
        if document.entry and document.entry.verdict == "dangerous" and document.tree is None:
            self.show_model("Safety")

    def _rename_document(self) -> None:
        if self.document and self.document.name != (name := self.files.name_of(self.document.model)):
            self.document.name = name
            self._present_document()

    def _present_document(self) -> None:
        self.banner.present(self.document)
        self.tensors.present(self.document)
        document = self.document
        is_empty = bool(document and (document.error or document.checkpoint) and not document.tensors)
        self.structure_panel.setHidden(is_empty or not document)
        if not self.detail.enlarger.hidden:
            self.tensors.setHidden(is_empty)
        self.structure.present(self.document.tree if self.document else None)
        self._show_details(self.tensors.table.current())
        self.changed.emit()

    def _show_details(self, tensor: Tensor | None, position: tuple[int, ...] | None = None, tab: str = "") -> None:
        """Show a tensor in the detail pane or, without one, the model."""
        document = self.document
        if document is None:
            self.detail.present(None)
        elif tensor and document.checkpoint:
            subject = TensorSubject(
                tensor,
                document.stats,
                position,
                checkpoint=document.checkpoint,
                recovered=document.checkpoint.recovered.get(tensor.name),
            )
            self.detail.present(tensor_details(subject, has_graph=bool(document.checkpoint.read_graph)), tab)
        else:
            self.detail.present(model_details(document, self.tensors.branch), tab)

    def _act(self, action: Action) -> None:
        shell = self.shell
        actions: dict[Action, Callable[[], None]] = {
            "export weights": shell.export,
            "export whole tensors": self._export_whole_tensors,
            "make loadable": partial(shell.export, tab="Config"),
            "copy": shell.copy_model,
            "prune": self.prune,
            "halve": partial(self.prune, halves=True),
            "dequantise": partial(shell.export, options=[Option("dequantise")]),
            "bake": shell.bake,
            "lower rank": shell.extract,
        }
        actions[action]()

    def _export_whole_tensors(self) -> None:
        """Open Export with the damaged tensors left out."""
        if checkpoint := self.checkpoint():

            def choose_options() -> list[Option]:
                from tensorloupe.engine.api.export import without_damage

                return without_damage(checkpoint)

            self._export_with(choose_options)

    def prune(self, halves: bool = False) -> None:
        """Open Export on the model's main weights, without its training state."""
        document = self.document
        if not (document and (entry := document.entry) and (checkpoint := document.checkpoint)):
            return

        def choose_options() -> list[Option]:
            from tensorloupe.engine.api.keeping import pruning

            root, drop = pruning(checkpoint) if entry.spare.training else (None, [])
            values = {"root": root, "drop": "|".join(drop), "dtype": "float16" if halves else None}
            return [Option(name, value) for name, value in values.items() if value]

        self._export_with(choose_options)

    def _export_with(self, choose_options: Callable[[], list[Option]]) -> None:
        """Open Export with the options that a function gives on the worker, unless the model is left meanwhile."""
        document = self.document

        def export(options: list[Option]) -> None:
            if self.document is document:
                self.shell.export(options=options)

        self.shell.worker.submit("open", choose_options, export)

    def _widen_table(self, pixels: int) -> None:
        table_width, detail_width = self.panes.sizes()
        self._usual_sizes = self._usual_sizes or [table_width, detail_width]
        self.panes.setSizes([table_width + pixels, max(1, detail_width - pixels)])

    def _narrow_table(self) -> None:
        if self._usual_sizes:
            self.panes.setSizes(self._usual_sizes)
        self._usual_sizes = []

    def _tensor_menu(self) -> context_menus.Entries:
        tensor = self.tensors.table.current()
        if not (tensor and self.item):
            return {}
        entries = context_menus.for_tensor(self.tensors.parts.as_stored(tensor), self.item.path)
        return {**entries, "Show in the &Graph": lambda: self.shell.graph()}

    def _file_menu(self, item: FileItem | None) -> context_menus.Entries:
        return context_menus.for_file(item.path) if item else {}
