"""Models that hold the same tensor data, whatever their metadata, format or names."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import AnyPath, Location
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.library.many_models import map_models
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

SAMPLE = 4 << 10
THREADED = 16 << 20  # bytes; with fewer, threads would only take turns

Marks = dict[str, str]  # for each tensor, by its name; none for a model that cannot be read, and so has no like


def find_duplicates(paths: Iterable[AnyPath]) -> list[list[Location]]:
    """Return the groups of models that hold the same tensor data in files of their own.

    Shapes rule most models out, a sample of each tensor nearly all the rest, and only what is left is read whole.
    A link to a model's file is no copy of it, and is left out.
    """
    listed, groups = [as_location(path) for path in paths], []
    for label, marks in (("shapes", _shapes), ("samples", _samples), ("all the data", _digests)):
        groups = _alike(zip(listed, map_models(f"Comparing {label}", marks, listed), strict=True))
        listed = [path for group in groups for path in group]
    copies = [_without_links(group) for group in groups]
    return [group for group in copies if len(group) > 1]


def _without_links(models: list[Location]) -> list[Location]:
    """Return the models that share no file with one another, preferring those that are not symbolic links."""
    files = {model: _weight_files(model) for model in jobs.paced(models)}
    kept: set[Location] = set()
    seen: set[Hashable] = set()
    for model in sorted(files, key=lambda model: sum(map(_leads_through_link, files[model]))):
        identities = {path.identity() for path in files[model]}
        if identities and seen.isdisjoint(identities):
            kept.add(model)
            seen |= identities
    return [model for model in files if model in kept]


def _weight_files(model: Location) -> tuple[Location, ...]:
    try:
        return open_checkpoint(model).files
    except TensorloupeError:
        return ()


def _leads_through_link(path: Location) -> bool:
    return path.resolved() != path.normalised()


def _shapes(path: Location) -> Marks:
    return _marks(path, lambda tensor: "")


def _samples(path: Location) -> Marks:
    return _marks(path, lambda t: str(zlib.crc32(t.source.read(t.offset, min(SAMPLE, t.nbytes)))))


def _digests(path: Location) -> Marks:
    return _marks(path, lambda tensor: tensor.sha256() or "", in_threads=True)


def _marks(path: Location, mark: Callable[[Tensor], str], in_threads: bool = False) -> Marks:
    def marked(part: Sequence[Tensor]) -> Marks:
        with many_reads():
            return {t.name: f"{t.dtype} {t.shape} {mark(t)} {_scales(t, mark)}" for t in jobs.paced(part)}

    try:
        checkpoint = open_checkpoint(path)
        tensors = list(checkpoint.tensors.values())
        is_damaged = any(problem.kind in ("lost", "ambiguous") for problem in checkpoint.problems)
        if (
            is_damaged
            or checkpoint.unopened
            or any(not DTYPES[tensor.dtype].bits and tensor.count for tensor in tensors)
        ):
            return {}
        parts = jobs.THREADS if in_threads and sum(tensor.nbytes for tensor in tensors) > THREADED else 1
        found = jobs.parallel(marked, [tensors[start::parts] for start in range(parts)])
    except TensorloupeError:
        return {}
    return {name: text for part in found for name, text in part.items()}


def _scales(tensor: Tensor, mark: Callable[[Tensor], str]) -> str:
    """torch keeps a quantised tensor's scales outside its stored bytes."""
    return mark(tensor.values) if tensor.decoded and tensor.dtype.startswith("q") else ""


def _alike(marked: Iterable[tuple[Location, Marks]]) -> list[list[Location]]:
    """As sets, since one format writes tied tensors once and another under each name. Shared names must agree."""
    by_content: dict[bytes, list[tuple[dict[str, int], list[Location]]]] = {}
    for path, marks in (each for each in marked if each[1]):
        groups = by_content.setdefault(hashlib.sha256("\n".join(sorted(set(marks.values()))).encode()).digest(), [])
        own = {sys.intern(name): hash(mark) for name, mark in marks.items()}  # small, since one is kept for each model
        agreeing = (paths for first, paths in groups if all(own.get(name, m) == m for name, m in first.items()))
        if paths := next(agreeing, None):
            paths.append(path)
        else:
            groups.append((own, [path]))
    return [paths for groups in by_content.values() for _, paths in groups if len(paths) > 1]
