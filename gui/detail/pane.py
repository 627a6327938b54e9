"""The detail pane: a title, the tabs that suit its subject, and one view at a time."""

from collections.abc import Callable
from dataclasses import replace
from importlib.util import resolve_name

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QSizePolicy, QStackedWidget

from tensorloupe.gui.detail.tabs import Tab, tabs_for
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.importing import importer
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets.controls import IconButton
from tensorloupe.gui.widgets.labels import ElidedLabel, Label, copy_text
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.tab_bar import TabBar


class DetailPane(Panel):
    left_tensor = Signal()
    asked_for = Signal(str, object)
    export_asked = Signal()
    copy_asked = Signal()
    branch_chosen = Signal(object)

    def __init__(self, worker: Worker, tabs: Callable[[Subject], list[Tab]] = tabs_for) -> None:
        super().__init__("detailPane")
        self.worker, self.importer, self.tabs_for = worker, Channel(worker, "measure", self), tabs
        self.subject: Subject | None = None
        self.tabs: list[Tab] = []
        self.views: dict[str, View] = {}
        self.preferred: dict[bool, str] = {}  # the tab last chosen for a tensor, and for a model
        self.title = ElidedLabel("title", Qt.TextElideMode.ElideMiddle)
        self.back = IconButton("back", "Back to the model (Esc)", self.left_tensor.emit)
        self.copy_button = IconButton("copy", "Copy the name", self._copy_name)
        self.bar = TabBar()
        self.bar.chosen.connect(self._on_tab)
        self.message = Label(role="muted", wrap=True)
        self.message.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message.setMargin(24)
        self.stack = QStackedWidget()
        self.stack.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.stack.addWidget(self.message)
        self.setMinimumWidth(340)
        heading = row(self.back, self.title, self.copy_button, margins=(6, 2, 2, 0), spacing=4, grow=self.title)
        self.head = Panel("bar", column(heading, self.bar, margins=(8, 8, 8, 1), spacing=2))
        self.setLayout(column(self.head, self.stack, grow=self.stack))
        self.head.hide()

    def present(self, subject: Subject | None, tab: str = "") -> None:
        previous, self.subject = self.subject, subject
        if (
            subject
            and previous
            and subject.tensor
            and subject.tensor is previous.tensor
            and not (tab or subject.position)
        ):
            return
        self.head.setVisible(subject is not None)
        if subject is None:
            return self.say("")
        tensor = subject.tensor
        self.title.setText((tensor.name or "(no name)") if tensor else subject.document.name)
        self.back.setVisible(tensor is not None)
        self.tabs = self.tabs_for(subject)
        titles = [tab.title for tab in self.tabs]
        wanted = tab or self.preferred.get(tensor is not None)
        if tab and tensor:
            self.preferred[True] = tab
        elif not tab and previous and not (tensor or previous.tensor) and previous.document is subject.document:
            wanted = self.bar.titles[self.bar.currentIndex()] if self.bar.titles else None
        self.bar.present(titles, titles.index(wanted) if wanted in titles else 0)
        self._show_view()

    def say(self, message: str) -> None:
        self.worker.forget(self)
        self.message.setText(message)
        self.stack.setCurrentWidget(self.message)

    def _on_tab(self, number: int) -> None:
        if self.subject:
            if self.tabs[number].sticks:
                self.preferred[self.subject.tensor is not None] = self.tabs[number].title
            self._show_view()

    def _show_view(self) -> None:
        assert self.subject
        tab = self.tabs[self.bar.currentIndex()]
        if view := self.views.get(tab.view):
            self.worker.forget(self)  # whatever the last view was still waiting for
            self.stack.setCurrentWidget(view)
            return view.present(replace(self.subject, section=tab.section) if tab.section else self.subject)
        module, name = tab.view.rsplit(".", 1)
        self.say("")
        if self.subject.document.checkpoint or self.subject.document.error:  # the table comes first
            load = importer(resolve_name(f".{module}", __package__))
            self.importer.submit(load, lambda loaded: self._add(tab, getattr(loaded, name)))

    def _add(self, tab: Tab, kind: Callable[[Worker], View]) -> None:
        view = self.views[tab.view] = kind(self.worker)
        view.asked_for.connect(self.asked_for)
        view.export_asked.connect(self.export_asked)
        view.copy_asked.connect(self.copy_asked)
        view.setAccessibleName(tab.title)
        view.branch_chosen.connect(self.branch_chosen)
        view.failed.connect(self.say)
        self.stack.addWidget(view)
        self._show_view()

    def _copy_name(self) -> None:
        if subject := self.subject:
            copy_text(subject.tensor.name if subject.tensor else str(subject.document.model.path))
