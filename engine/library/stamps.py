"""What changes whenever a file does: device, inode, size, and the times of its last write and last change."""

import os
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers import folders
from tensorloupe.engine.readers.side_files import CONFIG_NAMES

Stamp = tuple[str, int, int, int, int, int]


def stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return str(path), 0, 0, 0, 0, 0
    return str(path), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def of_model(model: folders.Model) -> list[Stamp]:
    """Of every file that is known to bear on a model before it is read, those that are not there included."""
    files = [model.entry, *folders.weight_files(model)]
    with suppress(TensorloupeError):
        files += folders.side_files(model, every=True)
    folder = os.path.dirname(model.entry)
    return [*map(stamp, dict.fromkeys(files)), *(stamp(os.path.join(folder, name)) for name in CONFIG_NAMES)]
