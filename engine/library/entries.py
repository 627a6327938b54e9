"""What is worth knowing about a model when it is one of many: its verdict, what it is, and how big."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.library import cache
from tensorloupe.engine.probes import census
from tensorloupe.engine.probes.census import Census
from tensorloupe.engine.probes.identity import Identity, identify
from tensorloupe.engine.readers import folders
from tensorloupe.engine.readers.folders import Model
from tensorloupe.engine.readers.side_files import CONFIG_NAMES
from tensorloupe.engine.scan.verdict import Finding, Verdict


class Entry(Verdict, frozen=True):
    identity: Identity = Identity()
    counts: Census | None = None
    format: str | None = None  # None if it does not open
    problems: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    size: int = 0  # of its files
    modified: float = 0


class _Remembered(Struct):
    entry: Entry
    stamps: list[cache.Stamp]  # of the files that only reading the model revealed


def scan_paths(*paths: str | os.PathLike[str]) -> Iterator[Entry]:
    """An entry for each model at or below the paths."""
    for path in map(Path, paths):
        if not os.path.lexists(path):
            raise TensorloupeError(f"{path}: there is no such file or folder. Check the path.")
    jobs.stage("Searching")
    listed = [found for path in paths for found in folders.find_models(Path(path))]
    loose = {found.path for found in listed if isinstance(found, Model)}
    for number, found in enumerate(sorted(listed, key=folders.may_be_a_part)):
        if not isinstance(found, Model):
            yield Entry(
                found[0],
                "unreadable",
                (Finding("unreadable", found[0].name, str(found[1])),),
                problems=(str(found[1]),),
            )
        elif found.path in loose:
            with jobs.step("Scanning models", number, len(listed)):
                entry = describe(found)
            loose -= parts_of(entry)
            yield entry


def parts_of(entry: Entry) -> set[Path]:
    """The files that belong to a model, such as ONNX's external data, and so are not models themselves."""
    return set(entry.files[1:]) if entry.format == "onnx" else set()


def describe(model: Model, opened: Checkpoint | TensorloupeError | None = None) -> Entry:
    """From the cache if none of the model's files has changed, unless it is `opened` already."""
    stamps = [cache.stamp(path) for path in _known_files(model)]
    slot, key = os.path.abspath(model.path), cache.key("entry", stamps)
    remembered = None if opened else cache.recall(slot, key, _Remembered)
    if remembered and all(cache.stamp(Path(stamp[0])) == stamp for stamp in remembered.stamps):
        return remembered.entry
    entry = _judged(model, opened)
    own = [cache.stamp(path) for path in entry.files]
    # What was opened earlier may be older than the stamps, and a failure may pass.
    unchanged = all(cache.stamp(Path(stamp[0])) == stamp for stamp in stamps) and cache.is_settled([*stamps, *own])
    if unchanged and not opened and entry.verdict != "unreadable" and not entry.problems:
        cache.remember(slot, key, _Remembered(entry, own))
    return entry


def _known_files(model: Model) -> list[Path]:
    files = [model.entry, *(model.entry.with_name(name) for name in CONFIG_NAMES), *folders.weight_files(model)]
    with suppress(TensorloupeError):
        files += folders.side_files(model, every=True)
    return list(dict.fromkeys(files))


def _judged(model: Model, opened: Checkpoint | TensorloupeError | None) -> Entry:
    from tensorloupe.engine.scan.scanning import scan_model, try_open  # a look at a known folder needs no reader

    opened = opened or try_open(model)
    verdict = scan_model(model, opened)
    files = opened.files if isinstance(opened, Checkpoint) else tuple(folders.weight_files(model))
    stamps = [cache.stamp(path) for path in files]
    size, modified = sum(stamp[3] for stamp in stamps), max((stamp[4] / 1e9 for stamp in stamps), default=0)
    entry = Entry(**structs.asdict(verdict), files=files, size=size, modified=modified)
    if isinstance(opened, TensorloupeError):
        return structs.replace(entry, problems=(str(opened),))
    problems = [problem.message for problem in opened.problems]
    try:
        identity = identify(opened)
    except TensorloupeError as error:  # a mistake in one of the user's signatures
        identity = Identity()
        problems.append(str(error))
    return structs.replace(
        entry, identity=identity, counts=census.count(opened), format=opened.format, problems=tuple(problems)
    )
