"""What changes whenever a file does: device, inode, size, and the times of its last write and last change."""

import os
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine.locate import roles
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.subfolders import MODULES
from tensorloupe.engine.readers.common.json_files import CONFIG_NAMES
from tensorloupe.engine.support.errors import TensorloupeError

Stamp = tuple[str, int, int, int, int, int]


def stamp(path: str | Path) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return str(path), 0, 0, 0, 0, 0
    return str(path), status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def of_model(model: LocatedModel) -> list[Stamp]:
    """Return a stamp for every file that is known to bear on a model before it is read, present or not."""
    files = [model.entry]
    with suppress(TensorloupeError):
        files += roles.every_file(model)
    configs = (os.path.join(model.entry.parent, name) for name in (*CONFIG_NAMES, MODULES))
    return [*map(stamp, dict.fromkeys(files)), *map(stamp, configs)]
