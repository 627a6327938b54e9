"""What wastes space in a library, and what can be done about each thing. Nothing here changes a file."""

import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Literal

from msgspec import Struct, structs

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library import stores
from tensorloupe.engine.library.belongings import Guard, belongings_of, on_disk
from tensorloupe.engine.library.duplicates import duplicates_among
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.library.file_versions import Versions, versions_of
from tensorloupe.engine.library.losses import difference
from tensorloupe.engine.library.survey import describe_all
from tensorloupe.engine.locate import ollama, weight_sets
from tensorloupe.engine.locate.arguments import AnyModel, location_of, require_present
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.searching import find_models
from tensorloupe.engine.places import housekeeping
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

WasteKind = Literal["duplicate", "pickled twin", "training state", "float32", "unfinished download", "orphaned blob"]
_TRASH_FOLDER = re.compile(r"/(\$recycle\.bin|#recycle|@recycle|\.trash(es|-[0-9]+)?|trash/files)/", re.IGNORECASE)
STALLED_SECONDS = 3600  # A download that was written to more recently may still be going on.


class Waste(Struct, frozen=True):
    """One thing that takes space without need.

    Attributes:
        size: The bytes that would be saved. No byte is counted in two things.
        remedy: What `apply_remedies` does about it, or None if it is not offered.
        note: Why it is not offered, or why it is not ticked although nothing would be lost.
        losses: What the remedy would lose.
        is_ticked: Whether it is a byte-identical duplicate, which can go without a thought.
        kept: The model with the same tensor data that stays.
        versions: The files as they were when they were judged.
    """

    kind: WasteKind
    model: LocatedModel
    size: int
    remedy: Literal["trash", "prune", "halve"] | None = None
    note: str = ""
    losses: tuple[str, ...] = ()
    is_ticked: bool = False
    kept: LocatedModel | None = None
    versions: Versions = []

    @property
    def path(self) -> Location:
        return self.model.path


def find_waste(*paths: AnyModel, linked_from: Sequence[Location] = ()) -> list[Waste]:
    """Find what wastes space in some folders.

    Args:
        paths: The folders.
        linked_from: Further folders, whose links may lead into those.

    Returns:
        The findings, largest first. Their sizes add up to the total.
    """
    roots = [on_disk(location_of(path)) for path in paths]
    jobs.begin_phase("Searching")
    models = {}
    for root in roots:
        require_present(root)
        models.update({model.path: model for model in find_models(root) if isinstance(model, LocatedModel)})
    guard = Guard([*roots, *linked_from])
    found = list(_unfinished_downloads(roots, guard))
    for waste in found:
        models.pop(waste.path, None)
    entries = {entry.path: entry for entry in describe_all(list(models.values()))}
    found += _duplicates([models[path] for path, entry in entries.items() if not _is_doomed(entry)], entries, guard)
    counted = {identity for waste in found if waste.path in entries for identity in entries[waste.path].file_sizes}
    for path, entry in entries.items():
        jobs.breathe()
        if counted.isdisjoint(entry.file_sizes) and not os.path.islink(str(path)):
            found += _waste_in(models[path], entry, guard)
            counted.update(entry.file_sizes)
    return sorted(found, key=lambda waste: -waste.size)


def files_now(paths: Sequence[DiskPath]) -> Versions:
    """Return the version of each file at or below some paths."""
    return versions_of(file for path in paths for file in housekeeping.walk(path))


def _unfinished_downloads(roots: Sequence[DiskPath], guard: Guard) -> Iterator[Waste]:
    files = {path.identity(): path for root in roots for path in housekeeping.walk(root) if _is_unfinished(path)}
    for path in files.values():
        if not (version := path.version()):
            continue
        objection = guard.objection([path])
        note = f"{objection.cause} {objection.remedy}" if objection else ""
        if time.time() - version.modified / 1e9 < STALLED_SECONDS:
            note = "It may still be downloading."
        yield Waste(
            "unfinished download",
            LocatedModel(path, path),
            version.size,
            remedy=None if note else "trash",
            note=note,
            losses=() if note else ("the chance to resume the download",),
            versions=[(path, version)],
        )


def _is_unfinished(path: DiskPath) -> bool:
    """Return whether a file has the name that a downloader gives to a model until all of it has come."""
    if path.suffix.lower() in (".part", ".partial", ".crdownload", ".download"):
        return file_names.has_model_suffix(path.stem)
    return path.suffix == ".incomplete" or ollama.is_partial(path.name)


def _is_doomed(entry: LibraryEntry) -> bool:
    """Return whether a model will be cleared away by someone else, so that it cannot be the copy that stays."""
    return entry.is_orphan or _TRASH_FOLDER.search(str(entry.path.resolved()).replace(os.sep, "/")) is not None


def _duplicates(models: list[LocatedModel], entries: dict[Location, LibraryEntry], guard: Guard) -> Iterator[Waste]:
    """Yield every model of each set of duplicates but the one that is best kept."""
    by_path = {model.path: model for model in models}
    holders = {folder for path in jobs.paced(entries) for folder in path.parents}  # These have other models inside.
    groups = duplicates_among([model for model in models if entries[model.path].format])
    total, done = sum(map(len, groups)), 0
    for group in groups:
        fixed = {path for path in group if path in holders or not _can_go(by_path[path], guard)}
        owners = {path: next((folder for folder in path.parents if folder in entries), None) for path in group}
        ranks = {
            path: _rank(entries[path], path in fixed, is_loose=not (owners[path] or by_path[path].is_folder))
            for path in jobs.paced(group)
        }
        kept = min(group, key=ranks.__getitem__)
        for path in group:
            with jobs.subtask("Comparing bytes", done := done + 1, total), suppress(TensorloupeError):
                if path != kept and path not in fixed:
                    is_twin = _is_pickled(entries[path]) and not _is_pickled(entries[kept])
                    kind: WasteKind = "pickled twin" if is_twin else "duplicate"
                    yield _copy_of(by_path[kept], by_path[path], kind, owners[path])


def _can_go(model: LocatedModel, guard: Guard) -> bool:
    """Return whether a model may be trashed, and whether that would free its space, as it would not for a hard link."""
    try:
        going = belongings_of(model)
        return not guard.objection(going.own) and all(
            os.stat(file).st_nlink <= 1 for file in going.weights if file.is_file()
        )
    except (TensorloupeError, OSError):
        return False


def _rank(entry: LibraryEntry, is_fixed: bool, is_loose: bool) -> tuple[object, ...]:
    """Return a sort key that puts first the copy to keep: a safe one, that has to stay anyway, with most to lose."""
    has_trigger = bool(entry.trigger_phrase)
    is_doubtful = entry.verdict != "safe"
    least_to_lose = is_loose, not has_trigger, -len(entry.side.files)
    return is_doubtful, _is_pickled(entry), not is_fixed, least_to_lose, entry.modified


def _is_pickled(entry: LibraryEntry) -> bool:
    return bool(entry.format and registry.named(entry.format).may_hold_pickles)


def _copy_of(kept: LocatedModel, copy: LocatedModel, kind: WasteKind, owner: Location | None = None) -> Waste:
    """Return the finding for a copy. `owner` is the folder of another model, if the copy lies in one."""
    going = belongings_of(copy)
    versions = files_now(going.own)
    losses = difference(copy, going, kept).losses
    manager = stores.manager_of(kept.path)
    note = f"The copy that stays is managed by {manager}, which may remove it." if manager else ""
    if owner:
        note = f"It lies in the folder of the model {owner.name}, which may not load without it. {note}".strip()
    size = sum(version.size for _, version in versions if version)
    return Waste(kind, copy, size, "trash", note, losses, not (losses or note), kept, versions)


def _waste_in(model: LocatedModel, entry: LibraryEntry, guard: Guard) -> Iterator[Waste]:
    """Yield what is wasted in a model that is no duplicate."""
    if entry.is_orphan:
        yield Waste("orphaned blob", model, entry.size, note=stores.HOW_TO_REMOVE[stores.OLLAMA])
    elif entry.is_incomplete:
        yield Waste("unfinished download", model, entry.size, note="It is incomplete, but may be the only copy.")
    elif (model.is_folder or entry.spare.training or entry.spare.float32) and not stores.manager_of(model.path):
        if training := entry.spare.training:
            yield _unless_written(
                Waste("training state", model, training, "prune", losses=("EMA and optimiser state",))
            )
        if entry.spare.float32:
            losses = ("precision", "EMA and optimiser state") if training else ("precision",)
            yield _unless_written(Waste("float32", model, entry.spare.float32, "halve", losses=losses))
        if model.is_folder and not model.folder_format:
            with suppress(TensorloupeError):
                yield from _pickled_twins(entry, guard)


def slimmer_path(model: LocatedModel, halves: bool) -> DiskPath:
    """Return where a model is written when it is pruned or halved."""
    path, tag = on_disk(model.path), "fp16" if halves else "pruned"
    return path.with_name(
        f"{path.name}-{tag}" if model.is_folder else f"{file_names.stem_of(path.name)}-{tag}.safetensors"
    )


def _unless_written(waste: Waste) -> Waste:
    """Return a finding without its remedy if the file that the remedy would write is there already."""
    target = slimmer_path(waste.model, halves=waste.remedy == "halve")
    if not target.is_present():
        return waste
    return structs.replace(waste, remedy=None, losses=(), note=f"{target.name} lies beside it already.")


def _pickled_twins(entry: LibraryEntry, guard: Guard) -> Iterator[Waste]:
    """Yield the pickles in a model's folder that hold the same tensor data as the safetensors beside them."""
    for folder in dict.fromkeys(file.parent for file in entry.files):
        for twins in weight_sets.sets_in(folder).values():
            kept = weight_sets.preferred(twins)
            pickles = [twin for twin in twins if {"bin", "pt", "pth", "ckpt"} & set(twin.entry.name.split("."))]
            for twin in pickles if ".safetensors" in kept.entry.name else ():
                if _can_go(twin, guard) and duplicates_among([kept, twin]):
                    yield _copy_of(kept, twin, "pickled twin")
