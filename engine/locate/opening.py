"""Opening a model from all of its files: its weights, its config, and the list of everything else."""

from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import AnyPath, Location
from tensorloupe.engine.locate import roles
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import locate
from tensorloupe.engine.locate.weight_sets import no_variant
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names, json_files
from tensorloupe.engine.readers.format import Format, ModelFolder
from tensorloupe.engine.readers.ranks.finding import RankFiles, rank_files
from tensorloupe.engine.support import jobs, log
from tensorloupe.engine.support.errors import Problem, TensorloupeError
from tensorloupe.engine.weights.ungathered import ungathered_problems

CONFIG_KEY = "config"  # An export to one file keeps its config under this key of the metadata.
_NOT_KNOWN_AS_PART = "It lies in the model's folder, but is not known to be part of the model. Open it on its own."


def open_checkpoint(path: AnyPath, variant: str | None = None) -> Checkpoint:
    """Describe a model. Only headers are read, and nothing is run.

    Args:
        path: A file, a shard, an index or a model's folder.
        variant: In a folder, the tag of the twin to open, such as `fp16`.

    Returns:
        The checkpoint, with any damage listed in its `problems`.
    """
    return open_model(locate(as_location(path), variant))


def open_model(model: LocatedModel) -> Checkpoint:
    """Describe a model that has been located, as `open_checkpoint` does."""
    jobs.begin_phase("Reading")
    log.write(log.INFO, "Opening %r", str(model.path))
    try:
        with jobs.collector_paused():
            checkpoint = _whole_or_packed(model)
    except TensorloupeError as error:
        log.write(log.WARNING, "Failed to open %r: %r; metadata: %.2000r", str(model.path), str(error), error.metadata)
        raise
    described = checkpoint.format, len(checkpoint.tensors), len(checkpoint.problems), checkpoint.metadata
    log.write(log.INFO, "Opened %r: %s, %d tensors, %d problems; metadata: %.2000r", str(model.path), *described)
    return checkpoint


def _whole_or_packed(model: LocatedModel) -> Checkpoint:
    try:
        return _whole_model(model)
    except registry.Packed as packed:
        if packed.file.blob.path != model.path:
            raise
        from tensorloupe.engine.locate.archives import open_packed

        return open_packed(packed.file, _whole_model)


def _whole_model(model: LocatedModel) -> Checkpoint:
    checkpoint = _one_set(model)
    without_tensors: set[Location] = set()
    if model.owns_config:
        from tensorloupe.engine.locate import further_sets

        checkpoint, without_tensors = further_sets.with_further_sets(checkpoint, model, _listed_set)
    checkpoint = _with_files(checkpoint, model, without_tensors)
    if not model.is_folder:
        return checkpoint
    unopened = dict.fromkeys(roles.other_weights(checkpoint.model_files), _NOT_KNOWN_AS_PART)
    return structs.replace(checkpoint, unopened={**checkpoint.unopened, **unopened})


def _listed_set(model: LocatedModel) -> Checkpoint:
    """Open one part of a model, so that it can also be exported on its own."""
    return _with_files(_one_set(model), model, set())


def _with_files(checkpoint: Checkpoint, model: LocatedModel, without_tensors: set[Location]) -> Checkpoint:
    return structs.replace(checkpoint, model_files=roles.list_files(model, checkpoint, without_tensors))


def _one_set(model: LocatedModel) -> Checkpoint:
    checkpoint = _with_config(structs.replace(_weights(model), path=model.path), model)
    if any(key.endswith("param_groups.0.params") for key in checkpoint.plain_values):
        from tensorloupe.engine.locate.optimisers import with_named_states

        checkpoint = with_named_states(checkpoint, model, _weights)
    return structs.replace(checkpoint, problems=(*checkpoint.problems, *ungathered_problems(checkpoint)))


def _weights(model: LocatedModel) -> Checkpoint:
    if model.folder_format:
        return _folder(model, registry.named(model.folder_format))
    if hub_cache.is_download_in_progress(model.entry):
        raise TensorloupeError("this download has not finished.", "Wait for it, or start it again.", where=model.entry)
    if ranks := rank_files(model.entry):
        return _joined(ranks, model)
    numbered = file_names.numbered_shards(model.entry)
    if numbered and file_names.is_meta_shard(model.entry):
        from tensorloupe.engine.locate import meta_shards

        return meta_shards.read_joined(numbered)
    if model.is_index or numbered:
        from tensorloupe.engine.locate import shards

        return shards.read_numbered(numbered) if numbered else shards.read_indexed(model.entry)
    checkpoint = registry.read_file(model.entry.open_blob())
    return structs.replace(checkpoint, files=(model.entry, *checkpoint.files))


def _joined(ranks: RankFiles, model: LocatedModel) -> Checkpoint:
    """Read the files of a run's ranks. Trainers keep the config in the folder above them, or in `huggingface/`."""
    from tensorloupe.engine.readers.ranks.reading import read_ranks

    if own := _config_beside(model):
        return read_ranks(ranks, _readable_config(own))
    folder = model.entry.normalised().parent
    nearby = _readable_config(folder / "huggingface/config.json") or _readable_config(folder.parent / "config.json")
    checkpoint = read_ranks(ranks, None)
    is_its_own = nearby is not None and json_files.agrees(nearby, checkpoint.tensors.values())
    return structs.replace(checkpoint, config=nearby) if is_its_own else checkpoint


def _readable_config(path: Location) -> dict[str, Any] | None:
    try:
        return json_files.read_json(path.open_blob())
    except TensorloupeError:
        return None


def _folder(model: LocatedModel, format: Format) -> Checkpoint:
    """Read a model whose format is a whole folder. Those of its parts that have the chosen variant are opened in it."""
    parts_with_variant = []

    def open_part(folder: Location) -> Checkpoint:
        try:
            part = locate(folder, model.variant)
            parts_with_variant.append(part)
        except TensorloupeError:
            part = locate(folder)
        return _listed_set(part)

    checkpoint = format.read_folder(ModelFolder(model.path, model.entry, open_part))
    if checkpoint.components and not parts_with_variant:
        raise no_variant(model.path, model.variant)
    return checkpoint


def _with_config(checkpoint: Checkpoint, model: LocatedModel) -> Checkpoint:
    if embedded := json_files.json_object(checkpoint.metadata.get(CONFIG_KEY)):
        return structs.replace(checkpoint, config=embedded)
    path = _config_beside(model)
    if path is None:
        return checkpoint
    try:
        config = json_files.read_json(path.open_blob())
    except TensorloupeError as error:
        if not model.owns_config:
            return checkpoint
        return structs.replace(checkpoint, config_file=path, problems=(*checkpoint.problems, Problem.from_error(error)))
    if model.owns_config or json_files.agrees(config, checkpoint.tensors.values()):
        return structs.replace(checkpoint, config=config, config_file=path)
    return checkpoint


def _config_beside(model: LocatedModel) -> Location | None:
    """Return the config that goes with a model's weights. An adapter's and a full model's may share a folder."""
    is_adapter = model.entry.name.startswith("adapter")
    names = sorted(json_files.CONFIG_NAMES, key=lambda name: name.startswith("adapter") != is_adapter)
    candidates = (folder / name for folder in (model.entry.parent, model.home) for name in names)
    return next((path for path in candidates if path.is_file()), None)
