"""Export: lay the files out, write them aside, have them checked, and only then give them their names."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import WRITE_OPTIONS, Conversion, conversion_from
from tensorloupe.engine.core.integrity import checking_checksums, refuse_known_damage
from tensorloupe.engine.core.tensor import announce_reading
from tensorloupe.engine.export import leftovers, staging, writer
from tensorloupe.engine.export.layout import Layout, lay_out, names_a_folder
from tensorloupe.engine.export.shards import Shard
from tensorloupe.engine.export.side_files import Policy, SideFile
from tensorloupe.engine.export.weight_sets import ADAPTER_STEMS, MODEL_STEMS
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights.cast_losses import checking_casts

DRY_RUN_NOTE = (
    "A dry run does not check for an overflow, a wrong checksum or a lack of space. Each can refuse the export."
)


class Export(Struct, frozen=True):
    """What an export wrote or, in a dry run, would write."""

    files: list[Path]
    tensors: int
    bytes: int
    notes: tuple[str, ...]  # What was left out or changed.
    written: bool
    target: Path
    side_files: list[SideFile]  # The source's other files, each carried or with the reason why it is not.


def export_checkpoint(checkpoint: AnyModel, target: str | os.PathLike[str], **options: Any) -> Export:
    """Write a checkpoint as safetensors, exactly right or not at all.

    Args:
        checkpoint: An opened model, its path, or the result of `remap_checkpoint`.
        target: A `.safetensors` file, or else a folder, which also gets the model's side files.
        options: The fields of `Conversion` from `max_shard_size` on.

    Returns:
        The files, their size, and notes on whatever was left out or changed.
    """
    return write_plan(as_checkpoint(checkpoint), Path(target), conversion_from(options, WRITE_OPTIONS))


def write_plan(
    checkpoint: Checkpoint,
    target: Path,
    conversion: Conversion,
    check_files: Callable[[list[Path]], None] | None = None,
) -> Export:
    """Apply those options of a conversion that decide the files, as `export_checkpoint` does.

    `check_files` is given the files that would be written or removed, and raises to refuse the export.
    """
    plan = checkpoint if isinstance(checkpoint, Remapped) else remap_checkpoint(checkpoint)
    policy = Policy(takes_code=not conversion.weights_only, carry=conversion.carry, leave=conversion.leave)
    with jobs.collector_paused():
        layout = lay_out(plan, DiskPath(target), conversion.max_shard_size, policy)
    _prepare(layout.target, conversion)
    affected = [*layout.files, *_outdated(layout)]
    if check_files:
        check_files(affected)
    leftovers.refuse_model_with_adapter(layout.files)
    if not conversion.force:
        staging.refuse_existing(affected)
    notes = (*plan.notes, *layout.notes)
    if layout.is_folder:
        notes += tuple(leftovers.notes_on(layout.files))
    if not conversion.ignore_checksums:
        refuse_known_damage(plan)
    notes += (DRY_RUN_NOTE,) if conversion.dry_run else _write(plan, layout, conversion)
    count = sum(len(shard.tensors) for shard in layout.shards.values())
    return Export(
        list(layout.files), count, layout.size, notes, not conversion.dry_run, layout.target, layout.side_files
    )


def refuse_early(target: Path, conversion: Conversion, *, is_adapter: bool) -> None:
    """Refuse a target that already holds a model, or an adapter, before the work of making a new one is done."""
    target = DiskPath(target)
    _prepare(target, conversion)
    if not conversion.force:
        stems = ADAPTER_STEMS if is_adapter else MODEL_STEMS
        in_folder = [path for stem in stems for path in _weights_called(stem, target)]
        staging.refuse_existing(in_folder if names_a_folder(target) else [target])


def _prepare(target: Path, conversion: Conversion) -> None:
    """Refuse a target that is of the wrong kind, and clear what a killed run left there."""
    if names_a_folder(target) != target.is_dir() and os.path.exists(target):
        kind = "folder" if target.is_dir() else "file"
        raise TensorloupeError(f"a {kind} of this name already exists.", "Choose another name.", where=target)
    if not conversion.dry_run:
        staging.recover(target)


def _write(plan: Remapped, layout: Layout, conversion: Conversion) -> tuple[str, ...]:
    """Write and commit the files, and return the notes on what the casts lost."""
    folder = layout.target if layout.is_folder else layout.target.parent
    announce_reading(plan.before_cast.get(name, tensor) for name, tensor in plan.tensors.items())
    with staging.staged(layout.target, folder, layout.size) as staging_folder:
        jobs.begin_phase(f"Writing {layout.target.name}", 2 * layout.size if conversion.verify else layout.size)
        # Checksums are judged first, since a flipped bit can be the cause of an overflow.
        with checking_casts(plan) as notes, checking_checksums(plan, conversion.ignore_checksums):
            for path, content in layout.files.items():
                if isinstance(content, Shard):
                    partial = staging_folder.add(path)
                    writer.write_shard(content, partial)
                    writer.check_header(content, partial)
                    if conversion.verify:
                        writer.check_values(content, partial)
                elif isinstance(content, bytes):
                    staging_folder.write(path, [content])
                else:
                    writer.copy(content, staging_folder.add(path))
        jobs.breathe()
        staging_folder.commit(conversion.force, lambda: _outdated(layout))
    return tuple(notes)


def _outdated(layout: Layout) -> list[Path]:
    """Return the older shards and indexes that a loader would mix with the new ones or prefer to them.

    The indexes come first, so that no index outlives a shard that it names.
    """
    if not layout.is_folder:
        return []
    sets = {(file_names.stem_of(path.name), path.parent) for path in layout.shards}
    outdated = [path for stem, folder in sets for path in _weights_called(stem, folder) if path not in layout.files]
    return sorted(outdated, key=lambda path: path.suffix != ".json")


def _weights_called(stem: str, folder: Path) -> list[Path]:
    """Return the file, the shards and the index that a folder has under one name."""
    pattern = re.compile(rf"{re.escape(stem)}(-[0-9]+-of-[0-9]+)?\.safetensors(\.index\.json)?")
    names = DiskPath(folder).list_names().files if folder.is_dir() else ()
    return [folder / name for name in names if pattern.fullmatch(name)]
