"""Export: lay the files out, write them aside, have them checked, and only then give them their names."""

import os
import re
from pathlib import Path

from msgspec import Struct

from tensorloupe.engine import jobs
from tensorloupe.engine.analysis.integrity import checking_checksums
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export import staging, writer
from tensorloupe.engine.export.layout import SUFFIX, Layout, Shard, lay_out
from tensorloupe.engine.readers import folders
from tensorloupe.engine.remap.losses import checking_casts
from tensorloupe.engine.remap.plan import remap_checkpoint
from tensorloupe.engine.remap.remapped import Remapped


class Export(Struct, frozen=True):
    files: list[Path]
    tensors: int
    bytes: int
    notes: tuple[str, ...]  # what was left out or changed
    written: bool
    target: Path


def export_checkpoint(
    checkpoint: Checkpoint,
    target: str | os.PathLike[str],
    *,
    max_shard_size: int | None = None,
    force: bool = False,
    verify: bool = False,
    dry_run: bool = False,
    ignore_checksums: bool = False,
) -> Export:
    """Write a checkpoint, or the result of `remap_checkpoint`, to a `.safetensors` file or to a folder."""
    plan = checkpoint if isinstance(checkpoint, Remapped) else remap_checkpoint(checkpoint)
    with jobs.collector_paused():
        layout = lay_out(plan, Path(target), max_shard_size)
    if os.path.exists(layout.target) and layout.target.is_dir() != layout.is_folder:
        kind = "folder" if layout.target.is_dir() else "file"
        raise TensorloupeError(f"{layout.target}: a {kind} of this name already exists. Choose another name.")
    if not dry_run:
        staging.recover(layout.target)
    if not force:
        staging.refuse_existing([*layout.files, *_outdated(layout)])
    notes = (*plan.notes, *layout.notes)
    if not dry_run:
        notes += _write(plan, layout, force, verify, ignore_checksums)
    return Export(list(layout.files), len(plan.tensors), layout.size, notes, not dry_run, layout.target)


def model_name(checkpoint: Checkpoint) -> str:
    source = Path(os.path.abspath(checkpoint.path))
    if cache := _download_cache(source):
        return cache.name.rpartition("--")[2]
    return (
        source.name if source.is_dir() else source.name.partition(".")[0] if source.suffix == ".json" else source.stem
    )


def _download_cache(source: Path) -> Path | None:
    return next((parent for parent in source.parents if parent.name.startswith("models--")), None)


def suggested_target(checkpoint: Checkpoint) -> Path:
    """A free name beside the source: a folder if there is a config to go with the weights."""
    name = model_name(checkpoint)
    folder = Path.home() if _download_cache(checkpoint.path) else checkpoint.path.parent  # nothing belongs in a cache
    suffix = "" if checkpoint.config_file else SUFFIX
    tags = ("", "-export", *(f"-export-{number}" for number in range(2, 1000)))
    names = (folder / f"{name}{tag}{suffix}" for tag in tags[not suffix :])
    return next((path for path in names if not os.path.lexists(path)), folder / f"{name}{suffix}")


def _write(plan: Remapped, layout: Layout, force: bool, verify: bool, ignore_checksums: bool) -> tuple[str, ...]:
    """Write and commit the files, and return the notes on what the casts lost."""
    folder = layout.target if layout.is_folder else layout.target.parent
    with staging.staged(layout.target, folder, layout.size) as stage:
        jobs.stage(f"Writing {layout.target.name}", layout.size * (1 + verify))
        # Checksums are judged first, since a flipped bit can be the cause of an overflow.
        with checking_casts(plan) as notes, checking_checksums(plan, ignore_checksums):
            for path, content in layout.files.items():
                if isinstance(content, Shard):
                    partial = stage.add(path)
                    writer.write_shard(content, partial)
                    writer.check_header(content, partial)
                    if verify:
                        writer.check_values(content, partial)
                elif isinstance(content, bytes):
                    stage.write(path, [content])
                else:
                    writer.copy(content, stage.add(path))
        jobs.breathe()
        stage.commit(force, _outdated(layout))
    return tuple(notes)


def _outdated(layout: Layout) -> list[Path]:
    """The older shards and indexes that a loader would mix with the new ones or prefer to them; indexes first."""
    found = []
    for folder, stem in {(path.parent, re.split("[-.]", path.name)[0]) for path in layout.shards if layout.is_folder}:
        older = re.compile(rf"{re.escape(stem)}(-[0-9]+-of-[0-9]+)?\.safetensors(\.index\.json)?")
        existing = folders.files_in(folder) if folder.is_dir() else []
        found += [path for path in existing if older.fullmatch(path.name) and path not in layout.files]
    return sorted(found, key=lambda path: path.suffix != ".json")
