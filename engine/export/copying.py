"""Copying a model with every file that belongs to it: all of them, or none."""

import os
from collections.abc import Mapping
from pathlib import Path

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.model_files import ModelFiles
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.export import leftovers, side_files, staging, writer
from tensorloupe.engine.locate import weight_sets
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.errors import TensorloupeError


class Copied(list[Path]):
    """The files that a copy made. Its `notes` name the code that it carried and the files that stayed behind."""

    notes: tuple[str, ...] = ()


def copy_checkpoint(checkpoint: AnyModel, folder: str | os.PathLike[str], *, force: bool = False) -> Copied:
    """Copy a model's weights as they are, with the side files that an export would carry and its training state.

    Args:
        checkpoint: The model, or its path.
        folder: The folder to copy it into, which need not exist.
        force: Whether files that are already there may be replaced.

    Returns:
        The files that were made.
    """
    checkpoint = as_checkpoint(checkpoint)
    for problem in checkpoint.problems:
        if problem.kind == "lost":
            raise TensorloupeError(f"{problem.cause} Nothing was copied.", "Get the whole model.", where=problem.where)
    if checkpoint.archives:  # The archive is all of the model.
        archive = checkpoint.path
        checkpoint = Checkpoint(
            path=archive, format=checkpoint.format, tensors={}, files=(archive,), model_files=ModelFiles(archive.parent)
        )
    target, model_files = DiskPath(folder), checkpoint.model_files
    if os.path.exists(target) and not target.is_dir():
        raise TensorloupeError("this is not a folder.", "Name a folder to copy into.", where=target)
    if target.identity() == model_files.home.identity():
        raise TensorloupeError("the model is already in this folder.", "Name another.", where=target)
    others = side_files.choose(model_files, set(checkpoint.files), side_files.Policy(takes_training_state=True))
    # The file that the model is opened by takes its name last.
    paths = [*(file.path for file in others if file.is_carried), *reversed(checkpoint.files)]
    files: dict[Path, Blob] = {target / path.name_from(model_files.home): path.open_blob() for path in paths}
    leftovers.refuse_model_with_adapter(files)
    if not force:
        staging.refuse_existing(files)
    _refuse_preferred_weights(checkpoint, files)
    size = sum(file.size for file in files.values())
    fetching.announce(sum(file.size for file in files.values() if file.fetches()))
    with staging.staged(target, target, size) as staging_folder:
        jobs.begin_phase(f"Copying {checkpoint.path.name}", size)
        for path, file in files.items():
            writer.copy(file, staging_folder.add(path))
        staging_folder.commit(force)
    copied = Copied(files)
    copied.notes = tuple(side_files.notes_on(model_files, others))
    if checkpoint.config_file:
        copied.notes += tuple(leftovers.notes_on(files))
    return copied


def _refuse_preferred_weights(checkpoint: Checkpoint, copies: Mapping[Path, Blob]) -> None:
    """Refuse a copy if the target has other weights that the model's library would load in its place."""
    entries = {part.files[0] for part in (checkpoint, *checkpoint.parts.values()) if part.config_file}
    for copy, source in copies.items():
        if source.path not in entries or not copy.parent.is_dir() or file_names.is_for_another_runtime(copy.name):
            continue
        if file_names.variant_of(copy.name):  # A variant is only ever loaded when it is asked for.
            continue
        twins = weight_sets.sets_in(DiskPath(copy.parent)).get(file_names.set_name(copy.name), [])
        for name in (twin.entry.name for twin in twins):
            if file_names.preference(name) < file_names.preference(copy.name) and copy.with_name(name) not in copies:
                raise TensorloupeError(
                    f"a library would load these older weights in place of the copy's {copy.name}.",
                    "Move them away, or name another folder.",
                    where=copy.with_name(name),
                )
