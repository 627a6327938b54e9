"""The sets of weights in one folder, and which of them the model's library would load."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from msgspec import structs

from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.locate import subfolders
from tensorloupe.engine.locate.model import LocatedModel, shard_names
from tensorloupe.engine.places import folders, hub_cache
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names, limits
from tensorloupe.engine.readers.common.json_files import CONFIG_NAMES, read_json
from tensorloupe.engine.readers.format import Format
from tensorloupe.engine.readers.ranks import finding
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

WEIGHTS_FILE_KEY = "transformers_weights"  # With this field of its config, a model names its own weights file.
# Weights up to this size, or up to a quarter of the main weights, are too small to be a rival model.
SMALL_SET = 1 << 20


def loose_models(folder: Location) -> Iterator[LocatedModel]:
    """Yield each index, set of shards or ranks, and single file of weights that lies directly in a folder."""
    files = folders.files_in(folder)
    taken: set[str] = set()
    for path in files:
        if file_names.is_index(path.name) and (shards := shard_names(path)):
            taken |= shards
            yield LocatedModel(path, path, is_index=True)
    for path in files:
        jobs.breathe()
        if entry := registry.entry_for(path):
            if entry.name not in taken:
                taken.add(entry.name)
                yield LocatedModel(entry, entry)
        elif path.name not in taken and _looks_like_model(path):
            taken.add(path.name)
            ranks = finding.rank_files(path)
            taken.update(shard.name for shard in (ranks.files if ranks else file_names.numbered_shards(path) or ()))
            yield LocatedModel(path, path)


def sets_in(folder: Location) -> dict[str, list[LocatedModel]]:
    """Return the weights in a folder, without training state. Twins are grouped under the name that they share."""
    sets = defaultdict(list)
    for model in loose_models(folder):
        if not (file_names.is_training_file(model.entry.name) or file_names.is_archive(model.entry.name)):
            sets[file_names.set_name(model.entry.name)].append(model)
    return dict(sets)


def preferred(twins: Iterable[LocatedModel]) -> LocatedModel:
    """Return the twin that the model's library would load."""
    return min(twins, key=lambda model: file_names.preference(model.entry.name))


def is_small_beside(other: LocatedModel, main: LocatedModel) -> bool:
    """Return whether some weights are small enough to be a part of the main model, such as a head."""
    size = _size(other)
    return size <= SMALL_SET or size <= _size(main) // 4


def folder_model(folder: Location, variant: str | None = None) -> LocatedModel | None:
    """Return the model that a folder is, or None if it is only a place to look for models.

    Raises:
        TensorloupeError: The folder cannot be listed, or its model has no such `variant`.
    """
    listing = folder.list_names()
    if model := _marked_model(folder, listing, variant, registry.BUILT_IN):
        return model
    twins = _main_set(folder) if any(map(describes_model, listing.files)) else None
    if not twins:
        model = None if variant else _model_of_ranks(folder, listing)
        return model or _marked_model(folder, listing, variant, registry.added_formats())
    if variant:
        twins = [model for model in twins if file_names.variant_of(model.entry.name) == variant]
    if not twins:
        raise no_variant(folder, variant)
    chosen = (not variant and _named_by_config(folder)) or preferred(twins)
    return structs.replace(chosen, path=folder, is_folder=True, variant=variant)


def describes_model(name: str) -> bool:
    """Return whether a file is a config or an index, from which a library would load its folder as a model."""
    return name.lower() in (*CONFIG_NAMES, subfolders.MODULES) or file_names.is_index(name)


def no_variant(folder: Location, variant: str | None) -> TensorloupeError:
    """Return the error for a variant that a model's folder does not have."""
    return TensorloupeError(
        f"there is no {variant} variant of the weights.", "Open it without a variant.", where=folder
    )


def _marked_model(
    folder: Location, listing: Listing, variant: str | None, formats: Iterable[Format]
) -> LocatedModel | None:
    """Return the model of a folder that one of some formats recognises by a marker file."""
    for format in formats:
        if marker := format.find_marker(folder, listing):
            return LocatedModel(folder, marker, is_folder=True, variant=variant, folder_format=format.name)
    return None


def _model_of_ranks(folder: Location, listing: Listing) -> LocatedModel | None:
    """Return the model of a folder whose only weights are the files of a run's ranks, in it or in its latest step."""
    step = finding.latest_step(folder) if "latest" in listing.files else None
    if not step and not any(map(finding.is_named_as_rank, listing.files)):
        return None
    entries = [model.entry for twins in sets_in(folder).values() for model in twins]
    if step and not entries and (ranks := finding.zero_files(step)):
        return LocatedModel(folder, ranks.files[0], is_folder=True)
    if len(entries) == 1 and finding.rank_files(entries[0]):
        return LocatedModel(folder, entries[0], is_folder=True)
    return None


def _main_set(folder: Location) -> list[LocatedModel] | None:
    """Return the twins of a folder's main weights, or None if it has none or has rivals for them."""
    sets = sets_in(folder)
    if named := _named_by_config(folder):
        return sets.get(file_names.set_name(named.entry.name), [named])
    if not sets:
        return _main_set_below(folder)
    indexed = [name for name, twins in sets.items() if any(model.is_index for model in twins)]
    own_name = "model" if (folder / "config.json").is_present() or "adapter_model" not in sets else "adapter_model"
    if own_name in indexed:
        return sets[own_name]
    if own_name in sets and _has_no_rival(own_name, sets):
        return sets[own_name]
    candidates = indexed or list(sets)
    return sets[candidates[0]] if len(candidates) == 1 else None


def _main_set_below(folder: Location) -> list[LocatedModel] | None:
    """Return the main weights of a model that keeps them in a module's folder, or only in `onnx/`."""
    for name in (*subfolders.listed_modules(folder), "onnx"):
        with suppress(TensorloupeError):
            sets = sets_in(folders.inside(folder, name))
            if "model" in sets and _has_no_rival("model", sets):
                return sets["model"]
    return None


def _has_no_rival(name: str, sets: dict[str, list[LocatedModel]]) -> bool:
    """Return whether no other set of weights could as well be the folder's main one."""
    main = preferred(sets[name])
    is_for_pytorch = not file_names.is_for_another_runtime(main.entry.name)
    for other in (model for other_name, twins in sets.items() if other_name != name for model in twins):
        is_converted = is_for_pytorch and file_names.is_for_another_runtime(other.entry.name)
        if not (is_converted or file_names.is_twin(other.entry.name, main.entry.name) or is_small_beside(other, main)):
            return False
    return True


def _named_by_config(folder: Location) -> LocatedModel | None:
    """Return the weights that a folder's config names, if it does."""
    with suppress(TensorloupeError):
        config = (folder / "config.json").open_blob()
        if WEIGHTS_FILE_KEY.encode() not in config.head(limits.CONFIG_BYTES):  # Parsing would slow a library's search.
            return None
        name = read_json(config).get(WEIGHTS_FILE_KEY)
        if isinstance(name, str):
            path = folders.inside(folder, name)
            return LocatedModel(path, path, is_index=path.suffix == ".json")
    return None


def _size(model: LocatedModel) -> int:
    return sum(version.size for path in model.weight_files() if (version := path.version()))


def _looks_like_model(path: Location) -> bool:
    """Judge by the suffix, so that a broken download is not passed over, or else by the content."""
    if file_names.has_model_suffix(path.name):
        return True
    if path.name.lower().endswith(file_names.NEVER_MODELS) or hub_cache.is_download_in_progress(path):
        return False
    try:
        return registry.looks_like_model(path.open_blob())
    except TensorloupeError:
        return False
