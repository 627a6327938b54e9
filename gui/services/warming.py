"""Having the engine's kernels compiled in the background, so that the first plot or health check need not wait."""

import threading

DELAY_SECONDS = 1.0  # The launch and the first file have the processor to themselves for this long.


def start() -> None:
    """Fill the cache of kernels soon. It has a thread of its own, because the worker would count as busy."""
    timer = threading.Timer(DELAY_SECONDS, _warm)
    timer.daemon = True
    timer.start()


def _warm() -> None:
    from tensorloupe.engine.api.warming import warm_cache

    warm_cache()
