"""A lock on a folder, which lets one export at a time rename files into it and leaves no file behind."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

PATIENCE = 30.0  # Seconds. A holder only renames files, so a longer wait means that a lock file was left by a crash.


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold the lock on an existing folder. The system releases it if this process is killed."""
    descriptor = _acquire(folder)
    try:
        yield
    finally:
        os.close(descriptor)


if sys.platform == "win32":

    def _acquire(folder: Path) -> int:
        """Windows cannot lock a folder, but it deletes a temporary file when the last handle to it closes."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                return os.open(folder / ".tensorloupe-lock", os.O_CREAT | os.O_EXCL | os.O_TEMPORARY)
            except (FileExistsError, PermissionError):  # The second means that its deletion is under way.
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.01)

else:

    def _acquire(folder: Path) -> int:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        deadline = time.monotonic() + PATIENCE
        with suppress(OSError):  # Some network file systems cannot lock a folder.
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.01)
        return descriptor
