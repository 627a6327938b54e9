"""Models that hold the same tensor data, whatever their metadata, format or names."""

import hashlib
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.core.sources.checksums import Checksummed
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.library.hashes import same_bytes
from tensorloupe.engine.library.many_models import MANY, map_models
from tensorloupe.engine.locate.arguments import AnyModel, as_list, location_of, require_present
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.locate.searching import Unsearchable, find_models
from tensorloupe.engine.locate.weight_sets import loose_models
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError

SAMPLE = 4 << 10  # This many bytes of each tensor are compared before all of them are.
SMALL_TENSOR = 64 << 10  # A model with no larger tensor is read whole at once, since opening it again costs more.
SMALL_FILE = 1 << 20  # A file up to this size is read in one piece.
THREADED = 16 << 20  # With fewer bytes than this, threads would only take turns.


class _Look(Struct, frozen=True):
    """What one reading of a model showed."""

    fingerprints: dict[str, str] = {}  # Equal for equal tensors. There are none if the model cannot be read whole.
    files: tuple[Location, ...] = ()
    is_final: bool = False  # Whether the fingerprints stand for all of the data.


class _Group(NamedTuple):
    """Models with the same tensors. Only hashes of the first one's fingerprints are kept, to save memory."""

    hashes: dict[str, int]
    is_final: bool
    members: list[tuple[LocatedModel, tuple[Location, ...]]]  # Each model, with its files.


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
    models = {model.path: model for model in _models_at(places)}
    return duplicates_among(list(models.values()))


def duplicates_among(models: Sequence[LocatedModel]) -> list[list[Location]]:
    """Do as `find_duplicates` does, for models that have been located."""
    order = {model.path: number for number, model in enumerate(models)}
    settled: list[_Group] = []
    for label, look in (("shapes", _by_shapes), ("samples", _by_samples), ("all the data", _by_all_data)):
        groups = _matching_groups(zip(models, map_models(f"Comparing {label}", look, models), strict=True))
        if look is _by_samples:  # Most sets are plain copies, and comparing bytes is much faster than hashing them.
            jobs.begin_phase("Comparing bytes", len(groups))
            groups = jobs.parallel(_final_if_identical, groups)
        settled += [group for group in groups if group.is_final]
        models = [model for group in groups if not group.is_final for model, _ in group.members]
    return sorted(
        (paths for paths in map(_without_links, settled) if len(paths) > 1), key=lambda paths: order[paths[0]]
    )


def _final_if_identical(group: _Group) -> _Group:
    """Return a group as final if all its models have the same files, byte for byte."""
    first, *others = (files for _, files in group.members)
    with suppress(TensorloupeError):
        if not group.is_final and all(
            len(files) == len(first) and all(map(same_bytes, files, first)) for files in others
        ):
            group = group._replace(is_final=True)
    jobs.advance(1)
    return group


def _models_at(places: Sequence[Location]) -> Iterable[LocatedModel]:
    """Yield the model of each place that is one, and the models below each of the others."""
    # Locating a file lists its folder, so a folder with many of them is listed once instead.
    listed: dict[Location, LocatedModel] = {}
    for folder, count in Counter(place.parent for place in places).items():
        if count >= MANY:
            with suppress(TensorloupeError):
                listed.update({model.path: model for model in loose_models(folder)})
    for place in jobs.paced(places):
        if place in listed:
            yield listed[place]
            continue
        require_present(place)
        models = []
        for result in find_models(place):
            if isinstance(result, Unsearchable):
                raise result.error
            models.append(result)
        yield from [model for model in models if model.path == place] or models


def _without_links(group: _Group) -> list[Location]:
    """Return the models that share no file with one another, preferring those that are not symbolic links."""
    files = {model.path: files for model, files in group.members}
    links = {model: sum(map(_leads_through_link, files[model])) for model in jobs.paced(files)}
    kept: set[Location] = set()
    seen: set[Hashable] = set()
    for model in jobs.paced(sorted(files, key=links.__getitem__)):
        identities = {path.identity() for path in files[model]}
        if identities and seen.isdisjoint(identities):
            kept.add(model)
            seen |= identities
    return [model for model in files if model in kept]


def _leads_through_link(path: Location) -> bool:
    return path.resolved() != path.normalised()


def _by_shapes(model: LocatedModel) -> _Look:
    return _look(model, lambda tensor: "")


def _by_samples(model: LocatedModel) -> _Look:
    def digest(tensor: Tensor) -> str:
        return str(zlib.crc32(tensor.source.read(tensor.offset, min(SAMPLE, tensor.nbytes))))

    return _look(model, digest)


def _by_all_data(model: LocatedModel) -> _Look:
    return _look(model, None)


def _look(model: LocatedModel, rough_digest: Callable[[Tensor], str] | None) -> _Look:
    """Open a model and fingerprint its tensors: by all their data, or by a rough digest if that is much cheaper."""
    content = lru_cache(maxsize=1)(lambda blob: Memory(blob.head(blob.size)))

    def whole_digest(tensor: Tensor) -> str:
        source, start, size = tensor.source, tensor.offset, tensor.nbytes
        file = source.base if isinstance(source, Checksummed) else source
        if isinstance(file, Blob) and file.size <= SMALL_FILE:
            if isinstance(source, Checksummed):
                return hashlib.sha256(structs.replace(source, base=content(file)).read(start, size)).hexdigest()
            if start + size <= file.size:
                return hashlib.sha256(content(file).data[start : start + size]).hexdigest()
        return tensor.sha256() or ""

    def of_share(share: Sequence[Tensor]) -> dict[str, str]:
        with many_reads():
            return {tensor.name: _fingerprint(tensor, digest) for tensor in jobs.paced(share)}

    try:
        checkpoint = open_model(model)
        if not _can_be_compared(checkpoint):
            return _Look()
        tensors = list(checkpoint.tensors.values())
        sizes = [tensor.nbytes for tensor in tensors]
        digest = rough_digest if rough_digest and max(sizes, default=0) > SMALL_TENSOR else whole_digest
        is_final = digest is whole_digest
        threads = jobs.THREADS if is_final and sum(sizes) > THREADED else 1
        shares = jobs.parallel(of_share, [tensors[start::threads] for start in range(threads)])
    except TensorloupeError:
        return _Look()
    return _Look({name: text for share in shares for name, text in share.items()}, checkpoint.outer_files, is_final)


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


def _matching_groups(looks: Iterable[tuple[LocatedModel, _Look]]) -> list[_Group]:
    """Return the groups of two or more models whose fingerprints match.

    Fingerprints are compared as sets, since one format writes tied tensors once and another under each name. A name
    that two models share must have the same fingerprint in both.
    """
    by_content: dict[bytes, list[_Group]] = {}
    for model, look in looks:
        fingerprints = look.fingerprints
        if not fingerprints:
            continue
        content = hashlib.sha256("\n".join(sorted(set(fingerprints.values()))).encode()).digest()
        groups = by_content.setdefault(content, [])
        hashes = dict(zip(map(sys.intern, fingerprints), map(hash, fingerprints.values()), strict=True))
        group = next((group for group in groups if _agree(group.hashes, hashes)), None)
        if group is None:
            groups.append(group := _Group(hashes, look.is_final, []))
        group.members.append((model, look.files))
    return [group for groups in by_content.values() for group in groups if len(group.members) > 1]


def _agree(first: dict[str, int], second: dict[str, int]) -> bool:
    return first == second or all(second.get(name, expected) == expected for name, expected in first.items())
