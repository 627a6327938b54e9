"""Reading the shards of a model as one checkpoint."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint, by_name
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.places.folders import inside
from tensorloupe.engine.readers.common.json_files import read_index
from tensorloupe.engine.readers.registry import read_file
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem, TensorloupeError
from tensorloupe.engine.support.text import natural, plural, some


def read_indexed(index: Location) -> Checkpoint:
    """Return the checkpoint of the shards that an index lists. A missing or damaged shard becomes a problem."""
    listed = defaultdict(list)
    for tensor, shard in read_index(index.open_blob()).items():
        listed[shard].append(tensor)
    ordered = {shard: listed[shard] for shard in sorted(listed, key=natural)}
    model = _read(index, ordered)
    return structs.replace(model, files=(index, *model.files))


def read_numbered(shards: Sequence[Location]) -> Checkpoint:
    """Return the checkpoint of numbered shards in one folder, which have no index."""
    return _read(shards[0], {shard.name: () for shard in shards})


def _read(entry: Location, names_by_shard: Mapping[str, Sequence[str]]) -> Checkpoint:
    """Return the shards beside `entry` as one checkpoint. Each maps to the tensors that an index lists for it."""
    files: dict[str, Location] = {}

    def read(file_name: str) -> Checkpoint | TensorloupeError:
        try:
            files[file_name] = inside(entry.parent, file_name)
            return _read_shard(files[file_name], names_by_shard[file_name])
        except TensorloupeError as error:
            return error
        finally:
            jobs.advance(1)

    jobs.begin_phase("Reading shards", len(names_by_shard))
    results = jobs.parallel(read, list(names_by_shard), entry.side_by_side)
    shards, problems = [], []
    for (file_name, listed), shard in zip(names_by_shard.items(), results, strict=True):
        if isinstance(shard, TensorloupeError):
            problems.append(Problem.from_error(shard, "lost", listed))
        else:
            shards.append(shard)
            problems += [*shard.problems, *_disagreements(entry, file_name, listed, shard)]
    if problems and not shards:
        raise problems[0].as_error()
    if not shards:
        raise TensorloupeError("the index lists no shards.", "Get it again.", where=entry)

    tensors = by_name(tensor for shard in shards for tensor in shard.tensors.values())
    # `by_name` has turned each repeat of a name into `name#2` and so on.
    if repeats := tensors.keys() - {name for shard in shards for name in shard.tensors}:
        names = sorted({name.rpartition("#")[0] for name in repeats})
        cause = f"more than one shard holds {some(names)}."
        remedy = "Download the shards again, all of one version."
        problems.append(Problem(cause, remedy, str(entry), "ambiguous", (*names, *repeats)))
    metadata: dict[str, Any] = {}
    for shard in shards:
        for key, value in shard.metadata.items():
            metadata.setdefault(key, value)
    return structs.replace(
        shards[0],
        tensors=tensors,
        files=tuple(files[name] for name in names_by_shard if name in files),
        metadata=metadata,
        values={key: value for shard in shards for key, value in shard.values.items()},
        own_names={name: own for shard in shards for name, own in shard.own_names.items()},
        joined_from=tuple(shards),
        problems=tuple(problems),
    )


def _read_shard(path: Location, listed: Sequence[str]) -> Checkpoint:
    if path.is_present():
        return read_file(path.open_blob())
    cause = "this shard is missing."
    if listed:
        cause += f" It holds {plural(len(listed), 'tensor')}."
    raise TensorloupeError(cause, "Download it into the folder.", where=path)


def _disagreements(index: Location, file_name: str, listed: Sequence[str], shard: Checkpoint) -> Iterator[Problem]:
    """Yield a problem for the listed tensors that a shard lacks, and one for the tensors that are not listed."""
    remedy = "Download the index and the shards again, all of one version."
    if absent := [name for name in listed if name not in shard.tensors and name not in shard.values]:
        cause = f"{file_name} lacks {some(absent)}, which the index lists."
        yield Problem(cause, remedy, str(index), "lost", tuple(absent))
    if listed and (unlisted := sorted(shard.tensors.keys() - set(listed))):
        yield Problem(f"{file_name} holds {some(unlisted)}, which the index does not list there.", remedy, str(index))
