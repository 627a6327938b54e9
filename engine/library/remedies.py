"""Keeping a library in order. No function here replaces a file or deletes one outright."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.export import staging, writer
from tensorloupe.engine.export.costs import cast_costs
from tensorloupe.engine.export.exporting import export_checkpoint
from tensorloupe.engine.library import stores
from tensorloupe.engine.library.belongings import Guard, belongings_of, on_disk
from tensorloupe.engine.library.duplicates import duplicates_among, find_duplicates
from tensorloupe.engine.library.file_versions import are_current
from tensorloupe.engine.library.hashes import same_bytes
from tensorloupe.engine.library.losses import difference
from tensorloupe.engine.library.waste import Waste, files_now, slimmer_path
from tensorloupe.engine.locate.companions import companions_of
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.locate.searching import find_models
from tensorloupe.engine.places import housekeeping
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.weights.cast_losses import exactly
from tensorloupe.engine.weights.counting import tally

T = TypeVar("T")

MOST_ERROR = 0.01  # Rounding to float16 costs at most 0.05% of a tensor's norm, unless its values are too small.

_LOOK_AGAIN = "Look for wasted space again."
_BAD_NAME = re.compile(
    r'[\x00-\x1f<>:"/\\|?*]|^[. ]|[. ]$|^$|^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)', re.IGNORECASE
)


class Outcome(Struct, frozen=True):
    """What was done to some models, and what was refused, each as a sentence."""

    done: list[str]
    refused: list[str]


def apply_remedies(chosen: Sequence[Waste], library: Sequence[Location]) -> Outcome:
    """Carry out the remedy of each finding. `library` are the folders whose links must go on working."""
    guard = Guard(library)
    halved = {waste.path for waste in chosen if waste.remedy == "halve"}  # Halving prunes too.

    def apply(waste: Waste) -> str:
        if waste.remedy == "trash":
            return _trash_waste(waste, guard)
        if waste.remedy is None:
            raise TensorloupeError("this is left alone.", waste.note, where=waste.path)
        return _write_slimmer(waste.model, halves=waste.remedy == "halve")

    return _each(apply, [waste for waste in chosen if not (waste.remedy == "prune" and waste.path in halved)])


def trash_models(
    models: Sequence[LocatedModel], library: Sequence[Location], duplicate_sets: Sequence[Sequence[Location]] = ()
) -> Outcome:
    """Send models to the trash, with the side files that no other model needs.

    A model that was chosen as one of `duplicate_sets` goes only if it still equals one of its set that stays.
    """
    guard = Guard(library)
    chosen = {model.path for model in models}
    staying = {
        path: [other for other in paths if other not in chosen]
        for paths in duplicate_sets
        for path in paths
        if path in chosen
    }

    def trash(model: LocatedModel) -> str:
        going = belongings_of(model).own
        guard.require_free(going)
        inside = find_models(model.path) if model.is_folder else ()
        if others := [other.path.name_from(model.path) for other in inside if other.path not in chosen]:
            cause = f"this folder holds other models too ({some(others)}), so it stays."
            raise TensorloupeError(cause, "Select them as well, or move them out first.", where=model.path)
        if (copies := staying.get(model.path)) and not any(_are_duplicates(model, copy) for copy in copies):
            cause = f"{some(map(str, copies))} no longer holds the same data as this, so this stays."
            raise TensorloupeError(cause, "Find the duplicates again.", where=model.path)
        housekeeping.send_to_trash(going)
        return f"{model.name} is in the trash."

    # What lies inside a folder goes before that folder does.
    return _each(trash, sorted(models, key=lambda model: -len(model.path.parents)))


def move_models(models: Sequence[LocatedModel], folder: Location, library: Sequence[Location]) -> Outcome:
    """Move models into a folder with their side files. From another drive, the originals then go to the trash."""
    return _each(partial(_relocate, folder=on_disk(folder), stem=None, guard=Guard(library)), models)


def rename_model(model: LocatedModel, stem: str, library: Sequence[Location]) -> Outcome:
    """Give a model and its side files another name. A file keeps its suffix."""
    return _each(partial(_relocate, folder=on_disk(model.path).parent, stem=stem, guard=Guard(library)), [model])


def _each(act: Callable[[T], str], items: Iterable[T]) -> Outcome:
    outcome = Outcome([], [])
    for item in items:
        jobs.breathe()
        try:
            outcome.done.append(act(item))
        except TensorloupeError as error:
            outcome.refused.append(str(error))
    return outcome


def _are_duplicates(model: LocatedModel, other: Location) -> bool:
    return other.is_present() and bool(find_duplicates([model.path, other]))


def _trash_waste(waste: Waste, guard: Guard) -> str:
    """Trash a finding, if all that it was offered on is still true."""
    jobs.begin_phase(f"Checking {waste.path.name}")
    going = belongings_of(waste.model).own if waste.kept else (on_disk(waste.path),)
    guard.require_free(going)
    if waste.kept:
        _require_still_a_copy(waste, waste.kept)
    # This comes last, to see a change that was made during the comparison too.
    if not (dict(files_now(going)).items() <= dict(waste.versions).items() and going[0].is_present()):
        raise TensorloupeError("this has changed since it was judged, so it stays.", _LOOK_AGAIN, where=waste.path)
    housekeeping.send_to_trash(going)
    return f"{waste.model.name} is in the trash."


def _require_still_a_copy(waste: Waste, kept: LocatedModel) -> None:
    before = files_now([on_disk(path) for path in kept.weight_files()])
    going = belongings_of(waste.model)
    if before and {path.identity() for path, _ in before}.isdisjoint(path.identity() for path, _ in waste.versions):
        found = difference(waste.model, going, kept)
        has_same_data = found.has_same_bytes or duplicates_among([kept, waste.model])
        if has_same_data and set(found.losses) <= set(waste.losses) and are_current(before):
            return
    raise TensorloupeError(f"{kept.path} is no longer a copy of this, so this stays.", _LOOK_AGAIN, where=waste.path)


def pruning(checkpoint: Checkpoint) -> tuple[str | None, list[str]]:
    """Return the `root` and the `drop` that leave a model's main weights, without its training state."""
    root = roots.find_roots(checkpoint.tensors.values())[0]
    spare = {tensor.name for tensor in tally(checkpoint.tensors.values()).others}
    is_spare = {tensor.name[root.prefix_length :]: tensor.name in spare for tensor in root.tensors}
    kept_branches = {name.partition(".")[0] for name, goes in is_spare.items() if not goes}
    patterns: dict[str, None] = {}
    for name in filter(is_spare.get, is_spare):
        branch, dot, _ = name.partition(".")
        is_whole_branch = dot and branch not in kept_branches
        patterns[re.escape(branch + dot) if is_whole_branch else re.escape(name) + "$"] = None
    return root.key if root.depth else None, [f"^({'|'.join(patterns)})"] if patterns else []


def _write_slimmer(model: LocatedModel, halves: bool) -> str:
    """Write a model's main weights beside it as safetensors, under a new name and with its side files."""
    path, target = on_disk(model.path), slimmer_path(model, halves)
    stem = target.name if model.is_folder else target.stem
    checkpoint = open_model(model)
    root, drop = pruning(checkpoint)
    plan = remap_checkpoint(checkpoint, root=root, drop=drop, dtype="float16" if halves else None)
    notes = []
    if faint := [cost.name for cost in cast_costs(plan) if cost.relative_norm > MOST_ERROR and not cost.overflows]:
        plan = remap_checkpoint(checkpoint, root=root, drop=drop, dtype="float16", keep_dtype=[exactly(faint)])
        notes.append(f"Kept the dtype of {some(faint)}, whose values are too small for float16.")
    notes += export_checkpoint(plan, target, verify=True).notes
    copies = {on_disk(file): path.with_name(stem + file.name.removeprefix(path.stem)) for file in companions_of(path)}
    # A hash in a side file would be that of the original.
    _copy(
        {file: copy for file, copy in copies.items() if file.suffix != ".sha256" and not copy.is_present()}, path.parent
    )
    return " ".join([f"Wrote {target.name}; {model.name} is unchanged.", *notes])


def _relocate(model: LocatedModel, folder: DiskPath, stem: str | None, guard: Guard) -> str:
    """Move a model's files into a folder and, with a `stem`, rename them."""
    files = belongings_of(model)
    path = files.weights[0]
    guard.require_free(files.own)
    _check_destination(model, len(files.weights), folder, stem)

    def target_of(file: DiskPath) -> DiskPath:
        if stem is None:
            return folder / file.name_from(path.parent)
        return folder / (stem if model.is_folder else stem + file.name.removeprefix(path.stem))

    # A namesake that was moved just before has left copies of the side files that the two shared.
    has_arrived = [file for file in (*files.side_files, *files.shared) if _is_copied(file, target_of(file))]
    moves = {file: target_of(file) for file in files.own if file not in has_arrived}
    copies = {file: target_of(file) for file in files.shared if file not in has_arrived}
    for source, target in (moves | copies).items():
        housekeeping.refuse_taken(source, target)
    try:
        housekeeping.rename_all(moves)
    except housekeeping.OtherDrive:
        _move_by_copying(moves, folder)
    _copy(copies, folder)
    return f"{model.name} is now {target_of(path)}."


def _check_destination(model: LocatedModel, file_count: int, folder: DiskPath, stem: str | None) -> None:
    if stem is not None and _BAD_NAME.search(stem):
        raise TensorloupeError(f"{stem!r} is not a name that every system allows.", "Choose another.", where=model.path)
    if stem is not None and file_count > 1:
        cause = "this model's files refer to one another by their names."
        raise TensorloupeError(cause, "Move it into a folder of the new name instead.", where=model.path)
    if not folder.is_dir():
        raise TensorloupeError("there is no such folder.", "Choose another.", where=folder)
    if manager := stores.manager_of(folder):
        raise TensorloupeError(f"{manager} manages this folder, and may clear it.", "Choose another.", where=folder)
    if folder.resolved().is_relative_to(on_disk(model.path).resolved()):
        raise TensorloupeError("a model cannot be moved into itself.", "Choose another folder.", where=folder)


def _is_copied(file: DiskPath, target: DiskPath) -> bool:
    return file.identity() != target.identity() and same_bytes(file, target)


def _move_by_copying(moves: Mapping[DiskPath, DiskPath], folder: DiskPath) -> None:
    before = files_now(list(moves))
    _copy({file: new / file.name_from(old) for old, new in moves.items() for file in housekeeping.walk(old)}, folder)
    if files_now(list(moves)) != before:
        raise TensorloupeError("the model changed as it was copied here, so the original stays too.", where=folder)
    try:
        housekeeping.send_to_trash(list(moves))
    except TensorloupeError as error:
        raise TensorloupeError(
            f"it was copied to {folder}, but {error.cause}", error.remedy, where=error.where
        ) from error


def _copy(copies: Mapping[DiskPath, DiskPath], folder: Path) -> None:
    """Copy files into a folder, all or none, and compare each copy with its source before it takes its name."""
    if not copies:
        return
    blobs = {target: source.open_blob() for source, target in copies.items()}
    size = sum(blob.size for blob in blobs.values())
    with staging.staged(next(iter(blobs)), folder, size) as staging_folder:
        jobs.begin_phase("Copying", size)
        for target, blob in blobs.items():
            writer.copy(blob, written := staging_folder.add(target))
            if not same_bytes(blob.path, DiskPath(written)):
                raise TensorloupeError("the copy differs from its source.", "Check the disk.", where=target)
        staging_folder.commit(force=False)
