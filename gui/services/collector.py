"""When Python's cycle collector runs.

Left to itself, it could run on one of the worker's threads, and there stall the window or destroy a widget. So the
application disables it, and this module runs it on the window's thread while the worker is idle.
"""

import gc

from PySide6.QtCore import QTimer

from tensorloupe.gui.services.worker import Worker

INTERVAL_MILLISECONDS = 3000
FLOOD = 150_000  # More new objects than this mean that a large model has been opened.


def start(worker: Worker) -> None:
    """Collect at intervals for as long as the worker exists."""
    timer = QTimer(worker, interval=INTERVAL_MILLISECONDS)
    timer.timeout.connect(lambda: collect_if_idle(worker))
    timer.start()


def collect_if_idle(worker: Worker) -> None:
    """Collect the young generations, unless the worker is busy or they hold a large model."""
    if worker.busy:
        return
    new_objects, _, _ = gc.get_count()
    if new_objects > FLOOD:
        gc.freeze()  # A model has no cycles, and looking through it would stall the window.
    else:
        gc.collect(generation=1)
