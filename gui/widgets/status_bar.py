"""The status bar: how many rows are shown, what is being worked on, and Cancel."""

import time

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QProgressBar, QStatusBar

from tensorloupe.engine.api.core import fetching
from tensorloupe.engine.api.text import size_text
from tensorloupe.gui.services.worker import Request, Worker
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import ElidedLabel, Label
from tensorloupe.gui.widgets.layouts import Panel, row
from tensorloupe.gui.widgets.styling import restyle

QUIET_SECONDS = 0.25  # Work that is done sooner shows no progress bar.
MESSAGE_MILLISECONDS = 12_000
BAR_STEPS = 1000


class StatusBar(QStatusBar):
    """Shows a count or a passing message on the left, and the worker's progress on the right."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(sizeGripEnabled=False)
        self.worker = worker
        self.busy_since: float | None = None
        self.count = ""
        self.line = ElidedLabel("muted")
        self.line.setContentsMargins(10, 5, 10, 5)
        self.activity = Label(role="muted")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setFixedWidth(150)
        self.bar.setAccessibleName("Progress")
        self.cancel = button("Cancel", self.cancel_shown, "link")
        self.progress = Panel(layout=row(self.activity, self.bar, self.cancel))
        self.addWidget(self.line, 1)
        self.addPermanentWidget(self.progress)
        self.fetched = Label(role="muted")
        self.fetched.setContentsMargins(10, 0, 10, 0)
        self.fetched.setToolTip("All that has come over the network since Tensorloupe was started")
        self.addPermanentWidget(self.fetched)
        self.fetched.hide()
        self.progress.hide()
        self.message_timer = QTimer(self, singleShot=True, interval=MESSAGE_MILLISECONDS)
        self.message_timer.timeout.connect(lambda: self.show_count(self.count))
        worker.progressed.connect(self._show_progress)
        worker.progressed.connect(self._show_fetched)
        worker.failed.connect(lambda message: self.tell(message, "error"))
        worker.succeeded.connect(self.tell)

    def show_count(self, text: str) -> None:
        """Show how many rows there are. This text returns after each message."""
        self.count = text
        self.line.setText(text)
        restyle(self.line, role="muted")

    def tell(self, message: str, role: str = "success") -> None:
        """Show a message for a while, in the style `success` or `error`."""
        self.line.setText(message)
        restyle(self.line, role=role)
        self.message_timer.start()

    def cancel_shown(self) -> None:
        """Cancel the work whose progress is shown."""
        if request := self._shown_request():
            request.cancel()

    def _shown_request(self) -> Request | None:
        """Return the oldest request that has a label for its progress. One that writes goes before the others."""
        labelled = [request for request in self.worker.requests if request.label and not request.cancelled]
        writing = [request for request in labelled if request.lane == "write"]
        return next(iter(writing or labelled), None)

    def _show_fetched(self) -> None:
        if total := fetching.total():
            self.fetched.setText(f"{size_text(total)} fetched")
            self.fetched.show()

    def _show_progress(self) -> None:
        if not self.worker.busy:
            self.busy_since = None
            self.progress.hide()
            return
        request = self._shown_request()
        if request is None:
            return  # What was shown last stays until the worker is idle, so that the bar does not flicker.
        done, total = request.done, request.total  # The worker may change them at any moment.
        if total:
            share = min(1, done / total)
            self.activity.setText(f"{request.label}  {share:.0%}")
            self.bar.setRange(0, BAR_STEPS)
            self.bar.setValue(round(share * BAR_STEPS))
        else:
            self.activity.setText(f"{request.label}…")
            self.bar.setRange(0, 0)  # Qt then shows a bar that moves to and fro.
        if self.busy_since is None:
            self.busy_since = time.monotonic()
        self.progress.setVisible(time.monotonic() - self.busy_since > QUIET_SECONDS)
