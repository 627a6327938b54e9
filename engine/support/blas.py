"""Keeping NumPy's matrix products on the thread that asks for them."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def single_threaded() -> Iterator[None]:
    """Turn off BLAS' own threads while any thread is inside such a block.

    The engine brings its own. With both, they wait for each other, and many small products take ten times as long.
    """
    global _users
    with _lock:
        if not _users and os.environ.get("OPENBLAS_NUM_THREADS") != "1":
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
