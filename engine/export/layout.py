"""What an export will consist of: every file that it writes, and every file of the source that stays behind."""

import codecs
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export import shards, side_files
from tensorloupe.engine.export.metadata import metadata_for
from tensorloupe.engine.export.shards import Shard
from tensorloupe.engine.export.side_files import Policy, SideFile
from tensorloupe.engine.export.weight_sets import (
    ADAPTER_STEMS,
    WeightSet,
    is_adapter_config,
    is_whole_pipeline,
    weight_sets,
)
from tensorloupe.engine.locate.opening import CONFIG_KEY
from tensorloupe.engine.locate.subfolders import MODULES
from tensorloupe.engine.locate.weight_sets import WEIGHTS_FILE_KEY
from tensorloupe.engine.readers.common import file_names, limits
from tensorloupe.engine.readers.common.json_files import (
    CONFIG_NAMES,
    json_object,
    json_text,
    read_json,
    read_json_value,
)
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import some, wide_encoding

SUFFIX = ".safetensors"
_CODE_KEYS = ("auto_map", "custom_pipelines")  # Through these a config names Python code.

Content = Shard | bytes | Blob


class Layout(Struct, frozen=True):
    """The files of an export, by their final paths.

    They take their names in this order, so whatever a loader starts from comes last.
    """

    target: Path
    is_folder: bool
    files: dict[Path, Content]
    side_files: list[SideFile]
    notes: tuple[str, ...]

    @property
    def size(self) -> int:
        return sum(len(content) if isinstance(content, bytes) else content.size for content in self.files.values())

    @property
    def shards(self) -> dict[Path, Shard]:
        return {path: content for path, content in self.files.items() if isinstance(content, Shard)}


def names_a_folder(target: Path) -> bool:
    """Return whether a target is a folder, and not one file. The name of another format's file is refused."""
    is_folder = target.suffix.lower() != SUFFIX
    if is_folder and file_names.has_model_suffix(target.name):
        raise TensorloupeError(
            "only safetensors is written.", f"End the name in {SUFFIX}, or name a folder.", where=target
        )
    return is_folder


def lay_out(plan: Remapped, target: Path, max_shard_size: int | None, policy: Policy) -> Layout:
    """Work out an export without writing anything.

    Args:
        plan: The tensors to write, under their final names.
        target: A `.safetensors` file, or else a folder.
        max_shard_size: The most bytes of tensors in one file, if there is a limit.
        policy: The user's choices among the side files.
    """
    is_folder = names_a_folder(target)
    if not plan.tensors:
        raise TensorloupeError("there are no tensors to export.", "Choose another file.", where=plan.path)
    if is_folder and (refusal := plan.folder_refusal):
        raise TensorloupeError(refusal.cause, refusal.remedy, where=plan.path, options=refusal.options)
    tensors, notes = shards.storable(plan)
    if is_folder:
        layout = _Folder(plan, target, max_shard_size, policy).lay_out(tensors)
    else:
        layout = _one_file(plan, tensors, target, max_shard_size, policy)
    notes += layout.notes
    notes += side_files.notes_on(plan.model_files, layout.side_files)
    return structs.replace(layout, notes=tuple(notes))


def _one_file(
    plan: Remapped, tensors: Mapping[str, Tensor], target: Path, max_shard_size: int | None, policy: Policy
) -> Layout:
    """Lay out the main weights as one file, which has no place for side files or further sets of weights."""
    main_names, further_names = plan.split_further_sets()
    parts = shards.divide([tensors[name] for name in main_names], max_shard_size)
    if len(parts) > 1:
        raise TensorloupeError(f"{len(parts)} shards cannot be one file.", "Name a folder instead.", where=target)
    metadata, notes = metadata_for(plan, parts)
    written = set(plan.files)
    for prefix in further_names:
        written -= set(plan.further_sets[prefix].files)
    config_file = plan.config_file
    if config_file and plan.config is None and config_file.name == "adapter_config.json":
        _parsed(config_file)  # An adapter's weights mean nothing without its alpha, so this refuses the export.
    if plan.config and (not config_file or is_adapter_config(plan.config)):
        metadata.setdefault(CONFIG_KEY, json_text(plan.config))
        written.update([config_file] if config_file else [])
    policy = structs.replace(policy, reason_for_all="only an export to a folder takes these")
    chosen = side_files.choose(plan.model_files, written, policy)
    return Layout(target, False, {target: shards.make_shard(parts[0], metadata, target)}, chosen, tuple(notes))


class _Folder:
    """Lays out an export to a folder."""

    def __init__(self, plan: Remapped, target: Path, max_shard_size: int | None, policy: Policy) -> None:
        self.plan, self.target, self.max_shard_size, self.policy = plan, target, max_shard_size, policy
        self.files: dict[Path, Content] = {}
        self.notes: list[str] = []
        self.stripped: list[str] = []  # The configs that named code which is not carried.

    def lay_out(self, tensors: Mapping[str, Tensor]) -> Layout:
        plan = self.plan
        sets = weight_sets(plan, tensors)
        written = {path for each in sets for path in each.checkpoint.files}
        pipeline_index = plan.files[0] if plan.components and not plan.made_files else None
        written.update(plan.files if plan.made_files else ())
        is_pipeline = is_whole_pipeline(plan)
        if pipeline_index and is_pipeline:
            written.add(pipeline_index)
        elif pipeline_index:
            written.discard(pipeline_index)
        policy = structs.replace(self.policy, ruled_out=dict(self._unused_configs(sets)))
        chosen = side_files.choose(plan.model_files, written, policy)
        carried = {file.path: file for file in chosen if file.is_carried}
        for file in carried.values():
            self.files[self.target / file.name] = self._side_file(file)
        for each in sets:
            source = each.checkpoint.config_file
            self._add_set(each, with_config=source is None or source in carried)
        if pipeline_index and is_pipeline:
            self.files[self.target / pipeline_index.name] = pipeline_index.open_blob()
        if is_pipeline:
            self.files |= {self.target / name: content for name, content in plan.made_files.items()}
        if self.stripped:
            self.notes.append(f"Removed the references to code from {some(dict.fromkeys(self.stripped))}.")
        return Layout(self.target, True, self.files, chosen, tuple(dict.fromkeys(self.notes)))

    def _unused_configs(self, sets: list[WeightSet]) -> Iterator[tuple[Location, str]]:
        """Yield the configs that would not be true of the result, each with the reason."""
        plan = self.plan
        used = {each.checkpoint.config_file for each in sets}
        if plan.config_file is None and not plan.components:
            for entry in plan.model_files.with_role("config"):
                is_main_config = entry.path.name in CONFIG_NAMES and entry.path.parent in self._main_folders()
                if is_main_config and entry.path not in used:
                    yield entry.path, "no longer the config of these weights"
        for entry in plan.model_files.entries:
            if entry.path.name in plan.untrue_files:
                yield entry.path, "no longer the config of these weights"
        for part in plan.parts.values():
            if part.config_file and part.config_file not in used and part.config_file != plan.config_file:
                yield part.config_file, "its weights are not exported"

    def _main_folders(self) -> tuple[Location, Location]:
        files = self.plan.model_files
        return files.home, files.home / files.weights_folder

    def _side_file(self, file: SideFile) -> Content:
        """Return what to write for a side file: its bytes, unless it is a config that has to change to be loaded."""
        source = file.path.open_blob()
        if file.role != "config":
            return source
        config = _parsed(file.path, file.name)
        true_config = self._without_code(config, file.name) if isinstance(config, dict) else config
        head = source.head(32)
        is_plain_utf8 = not (head.startswith(codecs.BOM_UTF8) or wide_encoding(head))  # Libraries read no other.
        return source if is_plain_utf8 and true_config is config else _json_file(true_config)

    def _without_code(self, config: Mapping[str, Any], name: str) -> Mapping[str, Any]:
        if self.policy.takes_code or config.keys().isdisjoint(_CODE_KEYS):
            return config
        self.stripped.append(name)
        return {key: value for key, value in config.items() if key not in _CODE_KEYS}

    def _add_set(self, weights: WeightSet, with_config: bool) -> None:
        # Libraries load a further set from one file only.
        parts = shards.divide(weights.tensors, None if weights.is_further else self.max_shard_size)
        if len(parts) > 1 and weights.stem in ADAPTER_STEMS:
            raise TensorloupeError(
                "an adapter in shards could not be loaded.", "Write it without a shard size.", where=self.target
            )
        metadata, notes = metadata_for(weights.checkpoint, parts)
        self.notes += notes
        if json_object(metadata.get(CONFIG_KEY)):  # It moves to a file, and a copy would outlive edits to that.
            del metadata[CONFIG_KEY]
        folder = self.target / weights.folder
        files = _weight_files(folder, weights.stem, parts, metadata)
        if taken := [str(path) for path in files if path in self.files]:
            raise TensorloupeError(
                f"two sets of weights would both be written to {taken[0]}.",
                "Export them one at a time.",
                where=self.plan.path,
                options=[Option("root")],
            )
        config = weights.checkpoint.config
        if config and with_config:
            name = "adapter_config.json" if is_adapter_config(config) else "config.json"
            config = self._without_code(config, (weights.folder / name).as_posix())
            if WEIGHTS_FILE_KEY in config:
                config = {**config, WEIGHTS_FILE_KEY: list(files)[-1].name}
            self.files[folder / name] = _json_file(config)
        self.files.update(files)


def _weight_files(
    folder: Path, stem: str, parts: list[list[Tensor]], metadata: Mapping[str, str]
) -> dict[Path, Content]:
    """Return one file, or Hugging Face's shards followed by their index."""
    if len(parts) == 1:
        path = folder / f"{stem}{SUFFIX}"
        return {path: shards.make_shard(parts[0], metadata, path)}
    files: dict[Path, Content] = {}
    weight_map = {}
    for number, part in enumerate(parts, 1):
        path = folder / f"{stem}-{number:05}-of-{len(parts):05}{SUFFIX}"
        files[path] = shards.make_shard(part, metadata, path)
        weight_map.update({tensor.name: path.name for tensor in part})
    totals = {
        "total_parameters": sum(tensor.count for part in parts for tensor in part),
        "total_size": sum(tensor.nbytes for part in parts for tensor in part),
    }
    index = {"metadata": totals, "weight_map": dict(sorted(weight_map.items()))}
    return {**files, folder / f"{stem}{SUFFIX}.index.json": _json_file(index)}


def _parsed(config: Location, name: str | None = None) -> Any:
    """Return what a config holds. One that does not parse refuses the export, unless it is left behind by `name`."""
    try:
        read = read_json_value if config.name == MODULES else read_json
        return read(config.open_blob(), limits.INDEX_BYTES)  # A tokenizer's config can list a whole vocabulary.
    except TensorloupeError as error:
        if name is None:
            raise
        remedy = "Mend it, get it again, or export without it."
        raise TensorloupeError(error.cause, remedy, where=error.where, options=[Option("leave", name)]) from error


def _json_file(value: object) -> bytes:
    return (json_text(value, indent=2) + "\n").encode()
