"""Copying a model with every file that belongs to it: all of them, or none."""

import os
from pathlib import Path

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export import staging, writer
from tensorloupe.engine.export.companions import companions, stages
from tensorloupe.engine.sources.file import File


def copy_checkpoint(checkpoint: Checkpoint, folder: str | os.PathLike[str], *, force: bool = False) -> list[Path]:
    """Returns the files that it made."""
    for problem in checkpoint.problems:
        if problem.kind == "lost":
            raise TensorloupeError(f"{problem.message} Nothing was copied.")
    target, home = Path(folder), checkpoint.path if checkpoint.path.is_dir() else checkpoint.files[0].parent
    if os.path.exists(target) and not target.is_dir():
        raise TensorloupeError(f"{target}: this is not a folder. Name a folder to copy into.")
    configs = [part.config_file for part in (checkpoint, *checkpoint.components.values()) if part.config_file]
    # The file that the model is opened by takes its name last.
    paths = dict.fromkeys([*companions(checkpoint), *stages(checkpoint), *configs, *reversed(checkpoint.files)])
    files = {target / path.relative_to(home): File.at(path) for path in paths}
    if target.exists() and target.samefile(home):
        raise TensorloupeError(f"{target}: the model is already in this folder. Name another.")
    if not force:
        staging.refuse_existing(files)
    size = sum(file.size for file in files.values())
    with staging.staged(target, target, size) as stage:
        jobs.stage(f"Copying {checkpoint.path.name}", size)
        for path, file in files.items():
            writer.copy(file, stage.add(path))
        stage.commit(force)
    return list(files)
