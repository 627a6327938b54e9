"""The detail pane: a title, a row of tabs, and one view at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from PySide6.QtCore import QSignalBlocker, Qt, Signal
from PySide6.QtWidgets import QSizePolicy, QStackedWidget

from tensorloupe.engine.api.browsing import Split
from tensorloupe.gui.detail.details import Details, Tab
from tensorloupe.gui.detail.view import View, ViewFactory
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets.controls import IconButton, combo_box
from tensorloupe.gui.widgets.enlarging import EnlargeButton
from tensorloupe.gui.widgets.keys import KeyLabel
from tensorloupe.gui.widgets.labels import Label, capitalised, copy_text
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.tab_bar import TabBar


class DetailPane(Panel):
    """Shows `Details`. It imports and makes each view on first use, and passes on the views' signals."""

    left_tensor = Signal()  # The back button was pressed.
    tensor_chosen = Signal(str, object)
    branch_chosen = Signal(object)
    node_chosen = Signal(object)
    asked = Signal(str)

    def __init__(self, worker: Worker) -> None:
        super().__init__("detailPane")
        self.worker = worker
        self.channel = Channel(worker, "measure", self)
        self.details: Details | None = None
        self.views: dict[Callable[[], ViewFactory[Any]], View[Any]] = {}  # The key is a tab's `import_view`.
        self.last_tensor_tab = ""
        self.last_model_tab = ""
        self.title = KeyLabel("title")
        self.back = IconButton("back", "Back to the model (Esc)", self.left_tensor.emit)
        self.copy_button = IconButton("copy", "Copy the name", self._copy_name)
        self.enlarger = EnlargeButton(self)
        self.part_box = combo_box("Head or expert")
        self.part_box.currentIndexChanged.connect(self._on_part)
        self.tabs: Sequence[Tab[Any]] = ()  # These are the tabs of the details, or of their chosen part.
        self.bar = TabBar()
        self.bar.chosen.connect(self._on_tab)
        self.message = Label(role="muted", wrap=True)
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message.setMargin(24)
        self.stack = QStackedWidget()
        self.stack.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.stack.addWidget(self.message)
        self.setMinimumWidth(340)
        controls = self.back, self.title, self.part_box, self.copy_button, self.enlarger
        heading = row(*controls, margins=(6, 2, 2, 0), spacing=4, grow=self.title)
        self.head = Panel("bar", column(heading, self.bar, margins=(8, 8, 8, 1), spacing=2))
        self.setLayout(column(self.head, self.stack, grow=self.stack))
        self.head.hide()

    def present(self, details: Details | None, tab: str = "") -> None:
        """Show details, or nothing.

        Args:
            details: What to show.
            tab: The title of the tab to open. By default the open tab stays if the details are about the same thing
                as before, and otherwise it is the one last chosen for a tensor or for a model.
        """
        is_same_thing = bool(details and self.details and details.about is self.details.about)
        if details and details.is_tensor and is_same_thing and not tab:
            return  # Unlike a model, a tensor gains nothing over time, so its view is left as the user has it.
        self.details = details
        self.tabs = details.tabs if details else ()
        self.head.setVisible(details is not None)
        if details is None:
            self.enlarger.restore()  # Its button has just been hidden.
            self.say("")
            return
        self.title.setText(details.title)
        self.back.setVisible(details.is_tensor)
        self._offer_parts(details.split)
        if details.is_tensor:
            tab = self.last_tensor_tab = tab or self.last_tensor_tab
        elif not tab:
            tab = self.bar.titles[self.bar.currentIndex()] if is_same_thing else self.last_model_tab
        self._open_tab(tab)

    def say(self, message: str) -> None:
        """Show a message in place of the view."""
        self.worker.forget(self)
        self.message.setText(message)
        self.stack.setCurrentWidget(self.message)

    def _open_tab(self, title: str) -> None:
        titles = [offered.title for offered in self.tabs]
        self.bar.present(titles, titles.index(title) if title in titles else 0)
        self._show_view()

    def _offer_parts(self, split: Split | None) -> None:
        self.part_box.setVisible(split is not None)
        with QSignalBlocker(self.part_box):
            self.part_box.clear()
            if split:
                self.part_box.addItems([f"All {split.kind}s", *map(capitalised, split.labels)])
                self.part_box.setMinimumContentsLength(max(8, len(split.labels[-1]) - 2))

    def _on_part(self, choice: int) -> None:
        """Show one head or expert in every tab or, for the first choice, the whole tensor."""
        assert self.details and self.details.split
        self.tabs = self.details.tabs_of_part(self.details.split.part(choice - 1)) if choice else self.details.tabs
        self._open_tab(self.last_tensor_tab)

    def _on_tensor_chosen(self, name: str, position: tuple[int, ...] | None) -> None:
        """Pass on a view's choice. A position in a part is given as one in the whole tensor."""
        split, number = self.details and self.details.split, self.part_box.currentIndex() - 1
        if split and number >= 0 and position:
            name, position = split.tensor.name, split.position_in_whole(number, position)
        self.tensor_chosen.emit(name, position)

    def _on_tab(self, number: int) -> None:
        if self.details is None:
            return
        tab = self.tabs[number]
        if tab.is_remembered and self.details.is_tensor:
            self.last_tensor_tab = tab.title
        elif tab.is_remembered:
            self.last_model_tab = tab.title
        self._show_view()

    def _show_view(self) -> None:
        assert self.details
        tab = self.tabs[self.bar.currentIndex()]
        if view := self.views.get(tab.import_view):
            self.worker.forget(self)  # The previous view may still be waiting for an answer.
            self.stack.setCurrentWidget(view)
            view.present(tab.subject)
            return
        self.say("Loading…")
        if not self.details.is_loading:
            self.channel.submit(importer(tab.import_view), partial(self._add_view, tab))

    def _add_view(self, tab: Tab[Any], make_view: ViewFactory[Any]) -> None:
        view = self.views[tab.import_view] = make_view(self.worker)
        view.setAccessibleName(tab.title)
        view.tensor_chosen.connect(self._on_tensor_chosen)
        view.branch_chosen.connect(self.branch_chosen)
        view.node_chosen.connect(self.node_chosen)
        view.asked.connect(self.asked)
        view.failed.connect(self.say)
        self.stack.addWidget(view)
        self._show_view()

    def _copy_name(self) -> None:
        if self.details:
            copy_text(self.details.copied_text)
