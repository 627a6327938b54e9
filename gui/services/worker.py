"""The background worker. The window's thread reads no file and computes nothing."""

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Literal, TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from tensorloupe.engine.api.core import Cancelled, Job, TensorloupeError, working_folder

T = TypeVar("T")
# A thread each, so that a click is never queued behind a long job.
Lane = Literal["open", "view", "measure", "columns", "survey", "watch", "long", "write"]

BEAT = 0.004


class Request(Job):
    def __init__(self, worker: "Worker", lane: Lane, work: Callable[[], Any], *answers: Callable[[Any], Any]) -> None:
        super().__init__(worker.give_way)
        self.lane, self.work = lane, work
        self.on_done, self.on_error = answers
        self.answer: tuple[Any, Exception | None] = None, None
        self.owner: QObject | None = None
        self.outdated = False  # nobody wants its answer any more

    def drop(self) -> None:
        self.outdated, self.owner = True, None
        self.cancel()


class Worker(QObject):
    unexpected = Signal(object)  # an exception that is a fault of ours
    failed = Signal(str)  # a message that its requester has no place for
    succeeded = Signal(str)
    progressed = Signal()
    _answered = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.requests: dict[Request, None] = {}  # those not yet answered, oldest first
        self.lanes: dict[Lane, tuple[threading.Thread, SimpleQueue[Request | None]]] = {}
        self._answered.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.beat, self.last_beat, self.last_report = threading.Event(), 0.0, 0.0
        self.heart = QTimer(self, interval=round(BEAT * 1000), timerType=Qt.TimerType.PreciseTimer)
        self.heart.timeout.connect(self._on_beat)

    @property
    def busy(self) -> bool:
        return bool(self.requests)

    def submit(
        self,
        lane: Lane,
        work: Callable[[], T],
        on_done: Callable[[T], Any],
        on_error: Callable[[TensorloupeError], Any] | None = None,
    ) -> Request:
        """Run `work` in the background, and then one of the others on the window's thread."""
        request = Request(self, lane, work, on_done, on_error or (lambda error: self.failed.emit(str(error))))
        if not self.requests:
            self.last_beat = time.monotonic()
            self.heart.start()
        self.requests[request] = None
        if lane not in self.lanes:
            queue: SimpleQueue[Request | None] = SimpleQueue()
            self.lanes[lane] = threading.Thread(target=self._serve, args=(queue,), name=lane, daemon=True), queue
            self.lanes[lane][0].start()
        self.lanes[lane][1].put(request)
        return request

    def forget(self, widget: QObject) -> None:
        """Drop the requests of a widget and of all that is inside it."""
        for request in self.requests:
            owner = request.owner
            while owner is not None and owner is not widget:
                owner = owner.parent()
            if owner is widget:
                request.drop()

    def give_way(self) -> None:
        """A late beat means that the window is at work, and it works far faster with the interpreter to itself."""
        if time.monotonic() - self.last_beat > 1.5 * BEAT:
            self.beat.clear()
            if not self.beat.wait(0.05):
                self.last_beat = time.monotonic()

    def stop(self) -> None:
        for request in self.requests:
            request.drop()
        self.heart.stop()
        for _, queue in self.lanes.values():
            queue.put(None)
        for lane, (thread, _) in self.lanes.items():
            thread.join(None if lane == "write" else 1)  # an export removes its partial files first
        self.lanes.clear()

    def _serve(self, queue: "SimpleQueue[Request | None]") -> None:
        while request := queue.get():
            try:
                with working_folder.explained():
                    request.answer = request.run(request.work), None
            except Exception as error:
                request.answer = None, error
            self._answered.emit(request)
            del request  # and with it a model that may since have been closed

    def _deliver(self, request: Request) -> None:
        del self.requests[request]
        result, error = request.answer
        try:
            if request.outdated:
                pass
            elif error is None:
                request.on_done(result)
            elif isinstance(error, Cancelled):
                request.on_error(Stopped("Cancelled."))
            elif isinstance(error, TensorloupeError):
                request.on_error(error)
            else:
                request.on_error(TensorloupeError(f"Something went wrong in Tensorloupe: {error!r}"))
                self.unexpected.emit(error)
        finally:
            del request.work, request.on_done, request.on_error, request.answer
            if not self.requests:
                self.heart.stop()
                self.progressed.emit()

    def _on_beat(self) -> None:
        self.last_beat = time.monotonic()
        self.beat.set()
        if self.last_beat - self.last_report > 0.08:
            self.last_report = self.last_beat
            self.progressed.emit()


class Stopped(TensorloupeError):
    """The user cancelled."""


class Channel:
    """Requests of which only the newest matters: a new one drops the one before, and its answer."""

    def __init__(self, worker: Worker, lane: Lane, owner: QObject | None = None) -> None:
        self.worker, self.lane, self.owner = worker, lane, owner
        self.request: Request | None = None

    @property
    def busy(self) -> bool:
        return self.request in self.worker.requests

    def submit(
        self,
        work: Callable[[], T],
        on_done: Callable[[T], Any],
        on_error: Callable[[TensorloupeError], Any] | None = None,
    ) -> None:
        self.drop()
        self.request = self.worker.submit(self.lane, work, on_done, on_error)
        self.request.owner = self.owner

    def drop(self) -> None:
        if self.request:
            self.request.drop()
        self.request = None
