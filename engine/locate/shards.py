"""Several files read as one model."""

from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence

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
    promised = defaultdict(list)
    for tensor, shard in read_index(index.open_blob()).items():
        promised[shard].append(tensor)
    ordered = {shard: promised[shard] for shard in sorted(promised, key=natural)}
    model = _read(index, ordered)
    return structs.replace(model, files=(index, *model.files))


def read_numbered(shards: Sequence[Location]) -> Checkpoint:
    return _read(shards[0], {shard.name: () for shard in shards})


def _read(entry: Location, promised: Mapping[str, Sequence[str]]) -> Checkpoint:
    parts, files, problems = [], [], []
    jobs.begin_phase("Reading shards", len(promised))
    for name, tensors in promised.items():
        try:
            files.append(inside(entry.parent, name))
            if not files[-1].is_present():
                holds = f" It holds {plural(len(tensors), 'tensor')}." if tensors else ""
                raise TensorloupeError(f"{files[-1]}: this shard is missing.{holds} Download it into the folder.")
            parts.append(read_file(files[-1].open_blob()))
        except TensorloupeError as error:
            problems.append(Problem(str(error), kind="lost", tensors=tuple(tensors)))
        else:
            problems += [*parts[-1].problems, *_disagreements(entry, name, tensors, parts[-1])]
        jobs.advance(1)
    if not parts:
        raise TensorloupeError(
            problems[0].message if problems else f"{entry}: the index lists no shards. Get it again."
        )
    tensors_by_name = by_name(tensor for part in parts for tensor in part.tensors.values())
    if repeated := tensors_by_name.keys() - {name for part in parts for name in part.tensors}:
        names = sorted({name.rpartition("#")[0] for name in repeated})
        message = f"{entry}: more than one shard holds {some(names)}. Download the shards again, all of one version."
        problems.append(Problem(message, kind="ambiguous", tensors=(*names, *repeated)))
    return structs.replace(
        parts[0],
        tensors=tensors_by_name,
        files=tuple(files),
        metadata=dict(ChainMap(*(dict(part.metadata) for part in (*parts, parts[0])))),
        values={key: value for part in parts for key, value in part.values.items()},
        problems=tuple(problems),
    )


def _disagreements(index: Location, shard: str, promised: Sequence[str], part: Checkpoint) -> list[Problem]:
    problems = []
    remedy = "Download the index and the shards again, all of one version."
    if absent := [name for name in promised if name not in part.tensors and name not in part.values]:
        problems.append(
            Problem(
                f"{index}: {shard} lacks {some(absent)}, which the index lists. {remedy}",
                kind="lost",
                tensors=(*absent,),
            )
        )
    if promised and (extra := sorted(part.tensors.keys() - set(promised))):
        problems.append(Problem(f"{index}: {shard} holds {some(extra)}, which the index does not list there. {remedy}"))
    return problems
