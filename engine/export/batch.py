"""Exporting several models into one folder. One that fails does not stop the rest."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export.exporting import Export, export_checkpoint, model_name
from tensorloupe.engine.export.layout import SUFFIX
from tensorloupe.engine.readers import file_names
from tensorloupe.engine.readers.opening import open_checkpoint


def export_each(
    sources: Sequence[str | os.PathLike[str]],
    folder: str | os.PathLike[str],
    prepare: Callable[[Path], Checkpoint] = open_checkpoint,
    **settings: Any,
) -> Iterator[tuple[Path, Export | TensorloupeError]]:
    """What became of each source. `prepare` opens and remaps one, and `settings` are those of `export_checkpoint`."""
    home, paths = Path(folder), [Path(source) for source in sources]
    require_folder(home)
    # No result may replace another, or a source that is not its own, whatever `force` says.
    owners = {_place(path): path for path in paths}
    for number, path in enumerate(paths):
        result: Export | TensorloupeError
        try:
            with jobs.step(f"Converting {path.name}", number, len(paths)):
                checkpoint = prepare(path)
                is_folder = checkpoint.config_file or checkpoint.components or path.is_dir()
                suffix = "" if is_folder or settings.get("max_shard_size") else SUFFIX
                target = home / f"{model_name(checkpoint)}{suffix}"
                if (owner := owners.setdefault(_place(target), path)) != path:
                    raise TensorloupeError(f"{path}: {target} is taken by {owner}. Convert this one on its own.")
                result = export_checkpoint(checkpoint, target, **settings)
        except TensorloupeError as error:
            result = error
        yield path, result


def require_folder(home: Path) -> None:
    if file_names.has_model_suffix(home.name) or (os.path.exists(home) and not home.is_dir()):
        raise TensorloupeError(f"{home}: several models cannot be written to one file. Name a folder.")


def _place(path: Path) -> str:
    return os.path.realpath(path).casefold()  # as some file systems compare names
