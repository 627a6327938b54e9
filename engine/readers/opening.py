"""Opening a model: its weights, from one file or many, and its config."""

import logging
import os
from importlib import import_module
from pathlib import Path

from msgspec import structs

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import Problem, TensorloupeError
from tensorloupe.engine.readers import file_names, folders, side_files
from tensorloupe.engine.readers.formats import read_file
from tensorloupe.engine.readers.ungathered import ungathered_problems
from tensorloupe.engine.sources.file import File

_log = logging.getLogger("tensorloupe")
_log.addHandler(logging.NullHandler())

CONFIG_KEY = "config"  # where an export to one file keeps its config, in the metadata


def open_checkpoint(path: str | os.PathLike[str], variant: str | None = None) -> Checkpoint:
    """Describe the model in a file, a shard, an index or a folder. Only headers are read, and nothing is run."""
    return open_model(folders.locate(Path(path), variant))


def open_model(model: folders.Model) -> Checkpoint:
    jobs.stage("Reading")
    _log.info("Opening %r", str(model.path))
    try:
        with jobs.collector_paused():
            checkpoint = _with_config(_weights(model), model)
    except TensorloupeError as error:
        _log.warning("Failed to open %r: %r; metadata: %.2000r", str(model.path), str(error), error.metadata)
        raise
    checkpoint = structs.replace(checkpoint, problems=(*checkpoint.problems, *ungathered_problems(checkpoint)))
    described = checkpoint.format, len(checkpoint.tensors), len(checkpoint.problems), checkpoint.metadata
    _log.info("Opened %r: %s, %d tensors, %d problems; metadata: %.2000r", str(model.path), *described)
    return structs.replace(checkpoint, path=model.path, home=model.entry.parent if model.owns_folder else None)


def _weights(model: folders.Model) -> Checkpoint:
    if model.layout:
        whole: Checkpoint = import_module(f"{__package__}.{model.layout}").read_folder(model)
        return whole
    numbered = file_names.numbered_shards(model.entry)
    if numbered and file_names.is_meta_shard(model.entry):
        from tensorloupe.engine.readers import meta_shards

        return meta_shards.read_joined(numbered)
    if model.is_index or numbered:
        from tensorloupe.engine.readers import shards

        return shards.read_numbered(numbered) if numbered else shards.read_indexed(model.entry)
    checkpoint = read_file(File.at(model.entry))
    return structs.replace(checkpoint, files=(model.entry, *checkpoint.files))


def _with_config(checkpoint: Checkpoint, model: folders.Model) -> Checkpoint:
    if embedded := side_files.json_object(checkpoint.metadata.get(CONFIG_KEY)):
        return structs.replace(checkpoint, config=embedded)
    names = sorted(
        side_files.CONFIG_NAMES, key=lambda name: name.startswith("adapter") != model.entry.name.startswith("adapter")
    )
    path = next((path for name in names if (path := model.entry.with_name(name)).is_file()), None)
    if path is None:
        return checkpoint
    try:
        config = side_files.read_json(File.at(path))
    except TensorloupeError as error:
        problems = (*checkpoint.problems, Problem(str(error))) if model.owns_folder else checkpoint.problems
        return structs.replace(checkpoint, problems=problems)
    if model.owns_folder or side_files.agrees(config, checkpoint.tensors.values()):
        return structs.replace(checkpoint, config=config, config_file=path)
    return checkpoint
