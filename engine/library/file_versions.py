"""The versions of a model's files, by which a remembered entry is known to be still true."""

from collections.abc import Iterable
from contextlib import suppress

from tensorloupe.engine.core.location import FileVersion, Location
from tensorloupe.engine.locate import knowledge, roles
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.subfolders import MODULES
from tensorloupe.engine.readers.common.json_files import CONFIG_NAMES
from tensorloupe.engine.support.errors import TensorloupeError

# Each file with its version, which is None for one that is not there.
Versions = list[tuple[Location, FileVersion | None]]


def versions_of(files: Iterable[Location]) -> Versions:
    """Return the present version of each file, once each."""
    return [(path, path.version()) for path in dict.fromkeys(files)]


def are_current(versions: Versions) -> bool:
    """Return whether no file has changed, appeared or gone since the versions were taken."""
    return all(path.version() == version for path, version in versions)


def of_model(model: LocatedModel) -> Versions:
    """Return the version of every file that is known to bear on a model before it is read, present or not."""
    files = [model.entry, *model.companions]
    with suppress(TensorloupeError):
        files += roles.every_file(model)
    folder = model.entry.parent
    return versions_of([*files, *(folder / name for name in (*CONFIG_NAMES, MODULES))])


def without_logs(model: LocatedModel) -> Versions:
    """Return `of_model` without the logs, which a run that is still training keeps writing beside its model."""
    weights = set(model.weight_files())
    return [(path, version) for path, version in of_model(model) if path in weights or not _is_log(path)]


def _is_log(path: Location) -> bool:
    return path.suffix in (".csv", ".jsonl", ".wandb") or knowledge.private_kind(path.name) == "a log"
