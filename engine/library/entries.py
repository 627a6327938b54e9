"""What is worth knowing about a model when it is one of many: its verdict, what it is, and how big."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.library import cache
from tensorloupe.engine.library.file_versions import Stamp, of_model, stamp
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places import folders
from tensorloupe.engine.probes import card, model_size
from tensorloupe.engine.probes.identity import Identity, identify
from tensorloupe.engine.probes.model_size import Census
from tensorloupe.engine.scan.verdict import Verdict
from tensorloupe.engine.support.errors import TensorloupeError


class Entry(Verdict, frozen=True):
    name: str = ""  # what its owner calls it
    identity: Identity = Identity()
    counts: Census | None = None
    format: str | None = None  # None if it does not open
    problems: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    size: int = 0  # of its files
    file_sizes: Mapping[str, int] = {}  # by each file's identity, which links to one file share
    modified: float = 0
    changed: float = 0  # the latest ctime, which a replacement cannot keep
    trigger_phrase: str | None = None
    possible_triggers: tuple[str, ...] = ()  # guesses: the tags that every caption has

    @property
    def parts(self) -> tuple[Path, ...]:
        """The files that could be taken for models of their own, but are this one's external data."""
        return self.files[1:] if self.format == "onnx" else ()

    def is_outdated(self) -> bool:
        return _extent(self.files) != (self.size, self.modified, self.changed)


def total_size(entries: Iterable[Entry]) -> int:
    """Return the bytes that some models' weights take on disk. A file counts once, however many links lead to it."""
    sizes: dict[str, int] = {}
    for entry in entries:
        sizes.update(entry.file_sizes)
    return sum(sizes.values())


def _extent(files: Iterable[Path]) -> tuple[int, float, float]:
    stamps = [stamp(path) for path in files]
    modified, changed = (max(times, default=0) / 1e9 for times in ([s[4] for s in stamps], [s[5] for s in stamps]))
    return sum(each[3] for each in stamps), modified, changed


class _Remembered(Struct):
    entry: Entry
    stamps: list[Stamp]  # of the files that only reading the model revealed


def remembered(model: LocatedModel) -> Entry | None:
    """From the cache, if none of the model's files has changed."""
    record = cache.recall(os.path.abspath(model.path), cache.key("entry", of_model(model)), _Remembered)
    if record and all(stamp(each[0]) == each for each in record.stamps):
        return structs.replace(record.entry, name=model.name)  # The name depends on how the model was found.
    return None


def describe(model: LocatedModel, opened: Checkpoint | TensorloupeError | None = None) -> Entry:
    """Read and judge a model, unless it is `opened` already."""
    from tensorloupe.engine.scan.scanning import try_open  # a look at a known folder needs no reader

    if opened:  # it may be older than the files, so it is not remembered
        return _judged(model, opened)
    stamps = of_model(model)
    key = cache.key("entry", stamps)
    opened = try_open(model)
    entry = _judged(model, opened)
    own = [stamp(path) for path in (*entry.files, *_side_files_of_a_file(model, opened))]
    unchanged = all(stamp(each[0]) == each for each in stamps) and cache.is_settled([*stamps, *own])
    if unchanged and entry.verdict != "unreadable" and not entry.problems:  # a failure may pass
        cache.remember(os.path.abspath(model.path), key, _Remembered(entry, own))
    return entry


def _side_files_of_a_file(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> list[Path]:
    """Return the side files of a model that is opened by a file, and the folders in which more could appear."""
    if model.is_folder or not isinstance(opened, Checkpoint):
        return []
    side_files = [entry.path for entry in opened.model_files.with_role("config", "code")]
    return [*side_files, *{path.parent for path in side_files}]


def _judged(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> Entry:
    from tensorloupe.engine.scan.scanning import scan_model

    verdict = scan_model(model, opened)
    files = opened.files if isinstance(opened, Checkpoint) else tuple(model.weight_files())
    size, modified, changed = _extent(files)
    entry = Entry(
        **structs.asdict(verdict), name=model.name, files=files, size=size, modified=modified, changed=changed
    )
    entry = structs.replace(entry, file_sizes={str(folders.file_identity(path)): stamp(path)[3] for path in files})
    if isinstance(opened, TensorloupeError):
        return structs.replace(entry, problems=(str(opened),))
    problems = [problem.message for problem in opened.problems]
    try:
        identity = identify(opened)
    except TensorloupeError as error:  # a mistake in one of the user's signatures
        identity = Identity()
        problems.append(str(error))
    return structs.replace(
        entry,
        identity=identity,
        counts=model_size.count(opened),
        format=opened.format,
        trigger_phrase=card.trigger_phrase(opened.metadata),
        possible_triggers=tuple(card.possible_triggers(opened.metadata)),
        problems=tuple(problems),
    )
