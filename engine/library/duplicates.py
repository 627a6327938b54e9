"""Models that hold the same tensor data, whatever their metadata, format or names."""

import hashlib
import sys
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.library.many_models import map_models
from tensorloupe.engine.locate.arguments import AnyModel, as_list, location_of, require_present
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.locate.searching import Unsearchable, find_models
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

SAMPLE = 4 << 10  # This many bytes of each tensor are compared before all of them are.
THREADED = 16 << 20  # With fewer bytes than this, threads would only take turns.

# A text for each tensor, by name, that is equal for equal tensors. It is empty for a model that cannot be read whole.
Fingerprints = dict[str, str]


class _Group(NamedTuple):
    """Models with the same tensors. Only hashes of the first one's fingerprints are kept, to save memory."""

    hashes: dict[str, int]
    models: list[Location]


def find_duplicates(paths: AnyModel | Iterable[AnyModel]) -> list[list[Location]]:
    """Find the models that hold the same tensor data in files of their own.

    Shapes rule most models out, a sample of each tensor nearly all the rest, and only what is left is read whole.

    Args:
        paths: The models to compare, or folders to search for them.

    Returns:
        The groups of two or more. A link to a model's file is no copy of it, and is left out.

    Raises:
        TensorloupeError: A path does not exist, or a folder cannot be searched.
    """
    places = [location_of(path) for path in as_list(paths)]
    candidates = list(dict.fromkeys(model for place in places for model in _models_at(place)))
    groups = []
    for label, fingerprint in (("shapes", _by_shapes), ("samples", _by_samples), ("all the data", _by_all_data)):
        fingerprints = map_models(f"Comparing {label}", fingerprint, candidates)
        groups = _matching_groups(zip(candidates, fingerprints, strict=True))
        candidates = [path for group in groups for path in group]
    copies = [_without_links(group) for group in groups]
    return [group for group in copies if len(group) > 1]


def _models_at(path: Location) -> list[Location]:
    """Return the path itself if it is one model, and otherwise the models below it."""
    if path.is_file():
        return [path]
    require_present(path)
    models = []
    for result in find_models(path):
        if isinstance(result, Unsearchable):
            raise result.error
        models.append(result.path)
    return [path] if path in models else models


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
        return open_checkpoint(model).outer_files
    except TensorloupeError:
        return ()


def _leads_through_link(path: Location) -> bool:
    return path.resolved() != path.normalised()


def _by_shapes(path: Location) -> Fingerprints:
    return _fingerprints(path, lambda tensor: "")


def _by_samples(path: Location) -> Fingerprints:
    def digest(tensor: Tensor) -> str:
        return str(zlib.crc32(tensor.source.read(tensor.offset, min(SAMPLE, tensor.nbytes))))

    return _fingerprints(path, digest)


def _by_all_data(path: Location) -> Fingerprints:
    return _fingerprints(path, lambda tensor: tensor.sha256() or "", in_threads=True)


def _fingerprints(path: Location, digest: Callable[[Tensor], str], in_threads: bool = False) -> Fingerprints:
    """Open a model, and return its tensors' fingerprints. `digest` gives the part that stands for the data."""

    def of_share(share: Sequence[Tensor]) -> Fingerprints:
        with many_reads():
            return {tensor.name: _fingerprint(tensor, digest) for tensor in jobs.paced(share)}

    try:
        checkpoint = open_checkpoint(path)
        if not _can_be_compared(checkpoint):
            return {}
        tensors = list(checkpoint.tensors.values())
        threads = jobs.THREADS if in_threads and sum(tensor.nbytes for tensor in tensors) > THREADED else 1
        shares = jobs.parallel(of_share, [tensors[start::threads] for start in range(threads)])
    except TensorloupeError:
        return {}
    return {name: fingerprint for share in shares for name, fingerprint in share.items()}


def _can_be_compared(checkpoint: Checkpoint) -> bool:
    """Return whether all of a model's weights are listed, undamaged and stored in a fixed form, as strings are not."""
    if checkpoint.unopened or any(problem.kind in ("lost", "ambiguous") for problem in checkpoint.problems):
        return False
    return all(DTYPES[tensor.dtype].bits or not tensor.count for tensor in checkpoint.tensors.values())


def _fingerprint(tensor: Tensor, digest: Callable[[Tensor], str]) -> str:
    fingerprint = f"{tensor.dtype} {tensor.shape} {digest(tensor)}"
    if tensor.coding or (tensor.decoded and tensor.dtype.startswith("q")):  # The scales are not in the stored bytes.
        fingerprint += f" {digest(tensor.values)}"
    return fingerprint


def _matching_groups(models: Iterable[tuple[Location, Fingerprints]]) -> list[list[Location]]:
    """Return the groups of two or more models whose fingerprints match.

    Fingerprints are compared as sets, since one format writes tied tensors once and another under each name. A name
    that two models share must have the same fingerprint in both.
    """
    by_content: dict[bytes, list[_Group]] = {}
    for path, fingerprints in models:
        if not fingerprints:
            continue
        content = hashlib.sha256("\n".join(sorted(set(fingerprints.values()))).encode()).digest()
        groups = by_content.setdefault(content, [])
        hashes = {sys.intern(name): hash(fingerprint) for name, fingerprint in fingerprints.items()}
        for group in groups:
            if all(hashes.get(name, expected) == expected for name, expected in group.hashes.items()):
                group.models.append(path)
                break
        else:
            groups.append(_Group(hashes, [path]))
    return [group.models for groups in by_content.values() for group in groups if len(group.models) > 1]
