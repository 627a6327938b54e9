"""The status bar: what is shown, what is being worked on, and Cancel."""

import time

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from tensorloupe.gui.services.worker import Request, Worker
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import Panel, row
from tensorloupe.gui.widgets.styling import restyle

PATIENCE = 0.25  # seconds of work that pass without a progress bar


class StatusBar(QStatusBar):
    def __init__(self, worker: Worker) -> None:
        super().__init__(sizeGripEnabled=False)
        self.worker, self.busy_since, self.count = worker, 0.0, ""
        self.line, self.activity = ElidedLabel("muted"), Label(role="muted")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedWidth(150)
        self.bar.setAccessibleName("Progress")
        self.cancel = button("Cancel", self.cancel_shown, "link")
        self.progress = Panel(layout=row(self.activity, self.bar, self.cancel))
        self.line.setContentsMargins(10, 5, 10, 5)
        self.addWidget(self.line, 1)
        self.addPermanentWidget(self.progress)
        self.progress.hide()
        self.fader = QTimer(self, singleShot=True, interval=12_000)
        self.fader.timeout.connect(lambda: self.show_count(self.count))
        worker.progressed.connect(self.refresh)
        worker.failed.connect(lambda message: self.tell(message, "error"))
        worker.succeeded.connect(self.tell)

    def show_count(self, text: str) -> None:
        self.count = text
        self.line.setText(text)
        restyle(self.line, role="muted")

    def tell(self, message: str, role: str = "success") -> None:
        self.line.setText(message)
        restyle(self.line, role=role)
        self.fader.start()

    def shown_request(self) -> Request | None:
        labelled = [request for request in self.worker.requests if request.label and not request.cancelled]
        return min(labelled, key=lambda request: request.lane != "write", default=None)

    def cancel_shown(self) -> None:
        if request := self.shown_request():
            request.cancel()

    def refresh(self) -> None:
        request = self.shown_request()
        if not self.worker.busy:
            self.busy_since = 0
            self.progress.hide()
        elif request:
            self.busy_since = self.busy_since or time.monotonic()
            share = min(1, request.done / request.total) if request.total else None
            self.activity.setText(request.label + ("…" if share is None else f"  {share:.0%}"))
            self.bar.setRange(0, 0 if share is None else 1000)
            self.bar.setValue(round((share or 0) * 1000))
            self.progress.setVisible(time.monotonic() - self.busy_since > PATIENCE)
