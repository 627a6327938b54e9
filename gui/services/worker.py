"""The background worker. The window's thread reads no file and computes nothing."""

import threading
import time
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal, TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from tensorloupe.engine.api.core import Cancelled, Job, TensorloupeError, jobs, working_folder
from tensorloupe.gui.services.heartbeat import Heartbeat

T = TypeVar("T")
# Each lane is a thread with its own queue, so that a click never waits behind a long job.
Lane = Literal[
    "open",  # Finding models and listing their tensors.
    "view",  # Filtering, sorting and other quick answers.
    "measure",  # The values of one tensor.
    "columns",  # The table's statistics.
    "scan",  # The verdicts of a folder's models.
    "watch",  # Looking for changes on disk.
    "layout",  # Pictures of a graph.
    "infer",  # The shapes in a graph.
    "long",  # Work on a whole model.
    "pair",  # Work on two models. Like the next two, it goes on while its workspace is out of view.
    "run",  # Following a training run.
    "plan",  # The preview of an export.
    "write",  # Exports and other files.
]

REPORT_INTERVAL = 0.08  # The seconds between reports of progress.
FETCHED_UNASKED = 32 << 20  # Work that fetches more asks first.
FETCHED_UNASKED_FOR_A_TENSOR = 256 << 20  # A click on a tensor has asked for its bytes.


class Stopped(TensorloupeError):
    """The error that a request gets when the user cancels it."""


class Request(Job):
    """One piece of work for the worker, with the functions that receive its result or its error."""

    def __init__(
        self,
        lane: Lane,
        work: Callable[[], Any],
        on_done: Callable[[Any], Any],
        on_error: Callable[[TensorloupeError], Any],
        give_way: Callable[[], None],
    ) -> None:
        super().__init__(give_way)
        self.lane = lane
        self.work = work
        self.on_done = on_done
        self.on_error = on_error
        self.result: Any = None
        self.error: Exception | None = None
        self.owner: QObject | None = None  # The widget that wants the answer; see `Worker.forget`.
        self.outdated = False
        self.agreed_size = FETCHED_UNASKED_FOR_A_TENSOR if lane == "measure" else FETCHED_UNASKED

    def drop(self) -> None:
        """Cancel the work, and call neither `on_done` nor `on_error`."""
        self.outdated = True
        self.owner = None
        self.cancel()

    def release(self) -> None:
        """Let go of everything that could keep a closed model in memory."""
        del self.work, self.on_done, self.on_error, self.result, self.error
        self.before_fetching = None
        self.fetched.clear()


class FetchQuestion:
    """Whether a request may fetch `size` bytes. Its work waits for the answer."""

    def __init__(self, request: Request, size: int) -> None:
        self.request, self.size = request, size
        self.answered = threading.Event()

    def answer(self, may_fetch: bool) -> None:
        if may_fetch:
            self.request.agreed_size = 2 * self.size  # It asks again only if that was far too little.
        else:
            self.request.cancel()
        self.answered.set()


class Worker(QObject):
    """Runs work on background threads, and delivers the answers on the window's thread."""

    unexpected = Signal(object)  # An exception that is a bug in Tensorloupe.
    failed = Signal(str)  # An error for the status bar.
    succeeded = Signal(str)  # Good news for the status bar.
    progressed = Signal()
    wants_to_fetch = Signal(object)  # A `FetchQuestion` for the user.
    _answered = Signal(object)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.requests: dict[Request, None] = {}  # The unanswered requests, as an ordered set.
        self.heartbeat = Heartbeat(self)
        self._queues: dict[Lane, SimpleQueue[Request | None]] = {}
        self._threads: dict[Lane, threading.Thread] = {}
        self._last_report = 0.0
        self._answered.connect(self._deliver, Qt.ConnectionType.QueuedConnection)
        self.heartbeat.timeout.connect(self._report_progress)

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
        """Run `work` in the background.

        Args:
            lane: The thread to run it on, after that thread's earlier requests.
            work: The function to run. It must not touch a widget.
            on_done: Receives the result, on the window's thread.
            on_error: Receives the error instead. By default that goes to the status bar.

        Returns:
            The request, by which the work can be cancelled or dropped.
        """
        request = Request(lane, work, on_done, on_error or self.report, self.heartbeat.give_way)
        request.before_fetching = partial(self._ask_to_fetch, request)
        if not self.requests:
            self.heartbeat.resume()
        self.requests[request] = None
        if lane not in self._queues:
            self._start_lane(lane)
        self._queues[lane].put(request)
        return request

    def report(self, error: TensorloupeError) -> None:
        """Show an error in the status bar."""
        self.failed.emit(str(error))

    def forget(self, widget: QObject) -> None:
        """Drop the requests of a widget and of every widget inside it."""
        for request in self.requests:
            owner = request.owner
            while owner is not None and owner is not widget:
                owner = owner.parent()
            if owner is widget:
                request.drop()

    def stop(self) -> None:
        """Drop every request and end the threads."""
        for request in self.requests:
            request.drop()
        self.heartbeat.stop()
        for queue in self._queues.values():
            queue.put(None)
        for lane, thread in self._threads.items():
            thread.join(None if lane == "write" else 1)  # An export must first remove its partial files.
        self._queues.clear()
        self._threads.clear()

    def _ask_to_fetch(self, request: Request, size: int) -> None:
        """Hold a request's work, on its own thread, until the user has agreed to a large fetch."""
        if request.announced > request.agreed_size:
            question = FetchQuestion(request, request.announced)
            self.wants_to_fetch.emit(question)
            while not (question.answered.wait(0.05) or request.cancelled):
                pass
            jobs.breathe()

    def _start_lane(self, lane: Lane) -> None:
        self._queues[lane] = SimpleQueue()
        self._threads[lane] = threading.Thread(target=self._serve, args=(self._queues[lane],), name=lane, daemon=True)
        self._threads[lane].start()

    def _serve(self, queue: "SimpleQueue[Request | None]") -> None:
        """Run one lane's requests in turn, until its queue gives None."""
        while request := queue.get():
            try:
                with working_folder.explained():
                    request.result = request.run(request.work)
            except Exception as error:
                request.error = error
            self._answered.emit(request)
            del request  # While this thread waits, the request would keep a closed model in memory.

    def _deliver(self, request: Request) -> None:
        del self.requests[request]
        try:
            if not request.outdated:
                self._call_back(request)
        finally:
            request.release()
            if not self.requests:
                self.heartbeat.stop()
                self.progressed.emit()

    def _call_back(self, request: Request) -> None:
        error = request.error
        if error is None:
            request.on_done(request.result)
        elif isinstance(error, Cancelled):
            request.on_error(Stopped("Cancelled."))
        elif isinstance(error, TensorloupeError):
            request.on_error(error)
        else:
            request.on_error(TensorloupeError(f"Something went wrong in Tensorloupe: {error!r}"))
            self.unexpected.emit(error)

    def _report_progress(self) -> None:
        now = time.monotonic()
        if now - self._last_report > REPORT_INTERVAL:
            self._last_report = now
            self.progressed.emit()


class Channel:
    """A series of requests of which only the newest matters: each one drops the one before, and its answer."""

    def __init__(self, worker: Worker, lane: Lane, owner: QObject | None = None) -> None:
        self.worker = worker
        self.lane = lane
        self.owner = owner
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
        """Drop the previous request, and submit this one as `Worker.submit` does."""
        self.drop()
        self.request = self.worker.submit(self.lane, work, on_done, on_error)
        self.request.owner = self.owner

    def drop(self) -> None:
        if self.request:
            self.request.drop()
        self.request = None
