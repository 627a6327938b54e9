"""The working folder can be deleted under a running program. Absolute paths go on working then; relative ones fail."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tensorloupe.engine.support.errors import TensorloupeError


def is_deleted() -> bool:
    """Return whether the working folder no longer exists."""
    try:
        os.getcwd()
    except FileNotFoundError:
        return True
    return False


@contextmanager
def explained() -> Iterator[None]:
    """Raise a `TensorloupeError` that says so when a path fails because the working folder was deleted."""
    try:
        yield
    except (FileNotFoundError, TensorloupeError) as error:
        missing = error if isinstance(error, FileNotFoundError) else error.__context__
        if not (isinstance(missing, FileNotFoundError) and is_deleted()) or os.path.isabs(missing.filename or ""):
            raise
        raise TensorloupeError(
            "The working folder has been deleted, so a relative path leads nowhere.",
            "Give full paths, or start again from a folder that exists.",
            where=missing.filename,
        ) from error
