"""Having the engine's kernels compiled in the background, so that the first plot or health check need not wait."""

import threading

from PySide6.QtCore import QTimer

DELAY_MILLISECONDS = 1500  # The launch and the first file have the processor to themselves for this long.


def start() -> None:
    """Fill the cache of kernels soon. It has a thread of its own, because the worker would count as busy."""
    QTimer.singleShot(DELAY_MILLISECONDS, threading.Thread(target=_warm, daemon=True).start)


def _warm() -> None:
    from tensorloupe.engine.api.warming import warm_cache

    warm_cache()
