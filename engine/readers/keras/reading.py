"""The readers of Keras's files: HDF5, an index of shards, and a config with either in a zip or a folder."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.graph import built_once
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sections import Text, TextsSection
from tensorloupe.engine.core.sources.base import Memory, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.derived import Joined
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.places import folders
from tensorloupe.engine.places.tree import file_tree
from tensorloupe.engine.readers.common import damage, impostors, json_files, limits
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.formats.keras import CONFIG, HDF5_MAGIC, INDEX_SUFFIX, WEIGHTS
from tensorloupe.engine.readers.keras import datasets, hdf5, layers, variables
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import natural, shorten, some

_MODEL_CONFIG = "model_config"
_CONFIG_ATTRIBUTES = (_MODEL_CONFIG, "training_config")
# KerasHub builds a model's other parts from these.
_OTHER_CONFIGS = re.compile(r"(task|preprocessor|tokenizer|image_converter|audio_converter)\.json")


def read_weights(file: Blob) -> Checkpoint:
    """Return the checkpoint of an HDF5 file, or of the shards that an index lists."""
    return _described(_weights(file, {}))


def read_zip(archive: ZipArchive) -> Checkpoint:
    """Return the checkpoint of a `.keras` file."""
    file = archive.file
    if archive.is_cut and not any(name in archive.names() for name in WEIGHTS):
        return _cut_in_weights(file)
    members = {member.name: member.source for member in archive.members}
    checkpoint = _package(archive.as_folder(), members)
    problems = [*checkpoint.problems, *damage.repeated_members(file, archive.names()), *archive.trailing()]
    if archive.is_cut:
        problems.append(Problem("the archive is cut short after its weights.", DOWNLOAD_AGAIN, str(file.path)))
    attachments = (CONFIG, *(name for name in members if name.startswith("assets/") and not name.endswith("/")))
    return structs.replace(checkpoint, path=file.path, files=(), attachments=attachments, problems=tuple(problems))


def _cut_in_weights(file: Blob) -> Checkpoint:
    """Return what is left of the weights in a zip that ends among them. Keras stores them without compression."""
    start = file.head(limits.CONFIG_BYTES).find(HDF5_MAGIC)
    if start < 0:
        raise TensorloupeError("this Keras file is cut short before its weights.", DOWNLOAD_AGAIN, where=file.path)
    size = file.size - start
    folder = file_tree(str(file.path), {WEIGHTS[0]: (Joined((file,), (start,), (size,)), size)})
    checkpoint = read_weights((folder / WEIGHTS[0]).open_blob())
    problems = checkpoint.problems or (Problem("the archive is cut short.", DOWNLOAD_AGAIN, str(file.path), "lost"),)
    return structs.replace(checkpoint, path=file.path, format="keras", problems=problems)


def read_folder(folder: Location) -> Checkpoint:
    """Return the checkpoint of a folder with the contents of a `.keras` file."""
    return _package(folder, {})


class _Weights(msgspec.Struct):
    """What HDF5 files hold, before a config explains it."""

    checkpoint: Checkpoint
    configs: dict[str, bytes]
    group_names: dict[str, str]


def _package(folder: Location, members: Mapping[str, Source]) -> Checkpoint:
    """Read a config and its weights. In an archive, values come straight from the `members`, with their checksums."""
    names = folder.list_names().files
    name = next((name for name in WEIGHTS if name in names), WEIGHTS[0])
    if name.endswith(".npz"):
        raise impostors.unsupported("Keras (with weights in NumPy's format)").as_error((folder / name).open_blob())
    file = folders.inside(folder, name).open_blob()
    if not name.endswith(INDEX_SUFFIX) and file.head(8) != HDF5_MAGIC:
        impostors.refuse(file)
    weights = _weights(file, members)
    for name in (CONFIG, *filter(_OTHER_CONFIGS.fullmatch, names)):
        config = folders.inside(folder, name).open_blob()
        limits.check(config, "config", config.size, limits.INDEX_BYTES, "bytes")
        weights.configs[name] = config.head(config.size)
    checkpoint = _described(weights)
    metadata, problems = dict(checkpoint.metadata), list(checkpoint.problems)
    try:
        if "metadata.json" in names:
            saved = json_files.read_json(folders.inside(folder, "metadata.json").open_blob())
            metadata |= {key: value for key, value in saved.items() if isinstance(value, str)}
    except TensorloupeError as error:
        problems.append(Problem.from_error(error))
    files = (file.path, *checkpoint.files)
    changes = {"metadata": metadata, "storage_metadata": tuple(metadata), "problems": tuple(problems)}
    return structs.replace(checkpoint, path=folder, format="keras", files=files, **changes)


def _weights(file: Blob, members: Mapping[str, Source]) -> _Weights:
    is_index = file.path.name.endswith(INDEX_SUFFIX) and file.head(8) != HDF5_MAGIC
    return _shards(file, members) if is_index else _one_file(file, members)


def _one_file(file: Blob, members: Mapping[str, Source]) -> _Weights:
    structure = hdf5.read_structure(file)
    source = members.get(file.path.name, file)
    tensors, faults = [], {}
    for dataset in jobs.paced(structure.datasets):
        try:
            tensors.append(datasets.tensor_of(dataset, file, source))
        except damage.MALFORMED as fault:
            faults[dataset.name] = fault
            shape = dataset.shape if limits.has_plausible_size(dataset.shape) else ()
            missing = damage.unreadable(file, dataset.name, fault)
            tensors.append(Tensor(dataset.name, datasets.dtype_of(dataset), shape, missing))
    problems = list(damage.unreadable_tensors(file, faults))
    cut = [tensor.name for tensor in tensors if tensor.missing and tensor.name not in faults]
    if cut or structure.full_size > file.size:
        full_size = max([structure.full_size, *map(datasets.end_of, structure.datasets)])
        problems.insert(0, damage.cut_short(file, full_size, cut))
    problems += damage.unless_padded(file, structure.full_size)
    # Several names may lead to one dataset, which is no overlap.
    runs = {(one.start, datasets.end_of(one)): one.name for one in structure.datasets if one.start is not None}
    problems += damage.overlaps(file, (damage.Extent(start, end, name) for (start, end), name in runs.items()))
    attributes = structure.attributes
    configs = {key: attributes.pop(key).encode() for key in _CONFIG_ATTRIBUTES if key in attributes}
    metadata = {key: shorten(text, 10_000) for key, text in attributes.items() if not key.startswith("layer_names")}
    checkpoint = Checkpoint(
        path=file.path,
        format="keras-h5",
        tensors=by_name(tensors),
        metadata=metadata,
        storage_metadata=("keras_version", "backend"),
        attachments=tuple(configs),
        problems=tuple(problems),
    )
    return _Weights(checkpoint, configs, structure.group_names)


def _shards(index: Blob, members: Mapping[str, Source]) -> _Weights:
    """Read the shards of an index, whose `weight_map` gives the files of each group of variables."""
    if b"{" not in index.head(16):
        impostors.refuse(index)
    with damage.parsing(index, "the index"):
        weight_map = json_files.read_json(index, limits.INDEX_BYTES).get("weight_map")
        listed = msgspec.convert(weight_map, dict[str, str | list[str]])
    groups_by_shard: dict[str, list[str]] = {}
    for group, names in jobs.paced(listed.items()):
        for name in [names] if isinstance(names, str) else names:
            groups_by_shard.setdefault(name, []).append(group.strip("/"))
    shards, files, problems = [], [], []
    for name in sorted(groups_by_shard, key=natural):
        try:
            files.append(folders.inside(index.path.parent, name))
            if not files[-1].is_present():
                raise TensorloupeError("this shard is missing.", "Download it into the folder.", where=files[-1])
            shard = _one_file(files[-1].open_blob(), members)
        except TensorloupeError as error:
            problems.append(Problem.from_error(error, "lost"))
            continue
        shards.append(shard)
        problems += shard.checkpoint.problems
        present = {tensor.rpartition("/")[0] for tensor in shard.checkpoint.tensors}
        if absent := [group for group in groups_by_shard[name] if present.isdisjoint((group, f"{group}/vars"))]:
            cause = f"{name} lacks {some(absent)}, which the index lists."
            problems.append(Problem(cause, "Download the index and the shards again.", str(index.path), "lost"))
    if not shards:
        no_shards = TensorloupeError("the index lists no shards.", "Get it again.", where=index.path)
        raise problems[0].as_error() if problems else no_shards
    tensors = [tensor for shard in shards for tensor in shard.checkpoint.tensors.values()]
    problems += damage.repeated_members(index, (tensor.name for tensor in tensors))
    checkpoint = Checkpoint(
        path=index.path, format="keras-h5", tensors=by_name(tensors), files=tuple(files), problems=tuple(problems)
    )
    configs = {f"{key} of {one.checkpoint.path.name}": text for one in shards for key, text in one.configs.items()}
    return _Weights(checkpoint, configs, {path: name for one in shards for path, name in one.group_names.items()})


def _described(weights: _Weights) -> Checkpoint:
    """Return a checkpoint with the roles, the names and the graph that its config gives."""
    checkpoint = weights.checkpoint
    text = weights.configs.get(CONFIG) or weights.configs.get(_MODEL_CONFIG) or b""
    config: dict[str, Any] = json_files.json_object(text.decode("utf-8-sig", "replace").strip()) or {}
    own_names = variables.own_names(checkpoint.tensors, layers.stored_names(config) | weights.group_names)
    tensors = {
        name: structs.replace(tensor, role=variables.role_of(tensor, own_names.get(name, name)))
        for name, tensor in jobs.paced(checkpoint.tensors.items())
    }
    texts = {name: _as_text(data) for name, data in weights.configs.items()}
    return structs.replace(
        checkpoint,
        tensors=tensors,
        own_names=own_names,
        sections=(TextsSection("Config", texts),) if texts else (),
        read_graph=built_once(partial(layers.graph_of, config, tensors)) if layers.layers_of(config) else None,
    )


def _as_text(config: bytes) -> Text:
    """Return a config for reading, with each setting on a line unless that would make it far longer."""
    try:
        if len(config) < limits.CONFIG_BYTES // 10 and b"[" * 50 not in config:
            config = msgspec.json.format(config, indent=1)
    except (ValueError, RecursionError):
        pass
    return Text(Memory(config), 0, len(config))
