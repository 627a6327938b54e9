"""Joining the state dicts that each rank saved with `torch.save`, whose tensors are DTensors or ShardedTensors."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Missing
from tensorloupe.engine.core.sources.checksums import Checksummed
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.readers.common import tiling
from tensorloupe.engine.readers.common.damage import DROP, GATHER
from tensorloupe.engine.readers.common.tiling import RankPiece
from tensorloupe.engine.readers.ranks import reporting
from tensorloupe.engine.readers.ranks.files import read_each
from tensorloupe.engine.readers.ranks.finding import Numbering
from tensorloupe.engine.readers.registry import read_file
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Problem
from tensorloupe.engine.support.text import some

_COMPARED_BYTES = 64 << 10  # Copies without checksums of their own are compared by this many of their first bytes.


def saved_rank(checkpoint: Checkpoint) -> int | None:
    """Return the rank that saved a file, if it has pieces that say so."""
    return next((piece.rank for piece in _pieces(checkpoint) if piece.rank is not None), None)


def read(paths: Sequence[Location], numbering: Numbering) -> Checkpoint:
    """Return the checkpoint of the ranks' files. Where a rank is missing, another's copy of its piece is used."""
    files, failures = read_each(paths, read_file)
    folder, first = paths[0].parent, next(iter(files.values()))
    pieces = [piece for file in files.values() for piece in _pieces(file)]
    world_size = max((piece.world_size for piece in pieces), default=1)
    absent = _absent(paths, files, numbering, world_size)
    gaps = [*failures, *([reporting.absent_ranks(absent, folder)] if absent else [])]
    misfit = Missing("the ranks' pieces do not add up to their tensor.", reporting.ONE_SAVE, str(folder))

    versions = defaultdict(list)
    for file in files.values():
        for name, tensor in file.tensors.items():
            versions[name].append(tensor)
    tensors, differing = {}, []
    for name, own in jobs.paced(versions.items()):
        tensors[name], copies_agree = _joined(own, gaps[0] if gaps else misfit)
        if not copies_agree:
            differing.append(own[0])

    problems = [problem for file in files.values() for problem in file.problems]
    reported = {name for problem in problems for name in problem.tensors}
    lost = list(reporting.lost_values(tensor for name, tensor in tensors.items() if name not in reported))
    problems += [*lost, *_differing_copies(differing, folder)]
    run_sizes = {max(piece.world_size for piece in held) for held in map(_whole_run, files.values()) if held}
    if len(run_sizes) > 1:
        problems.append(
            Problem("its files are from runs of different sizes.", reporting.ONE_SAVE, str(folder), "ambiguous")
        )
    # Ranks outside a tensor's mesh may have held other tensors, as the stages of a pipeline do.
    are_copies = not lost and any(piece.spread == world_size for piece in pieces)
    problems += [_gap_problem(gap, are_copies) for gap in (gaps[1:] if lost else gaps)]
    joined = structs.replace(first, tensors=tensors, joined_from=tuple(files.values()), problems=tuple(problems))
    return reporting.described(joined, "FSDP or DTensor", max(world_size, len(paths)))


def _pieces(checkpoint: Checkpoint) -> Iterator[RankPiece]:
    return (tensor.source for tensor in checkpoint.tensors.values() if type(tensor.source) is RankPiece)


def _whole_run(checkpoint: Checkpoint) -> list[RankPiece]:
    """Return a file's pieces of those tensors that are spread over all the ranks that it knows of."""
    return [piece for piece in _pieces(checkpoint) if piece.spread == piece.world_size]


def _absent(
    paths: Sequence[Location], files: Mapping[Location, Checkpoint], numbering: Numbering, world_size: int
) -> dict[int, str]:
    """Return the name that the file of each missing rank would have."""
    saved = {path: saved_rank(file) for path, file in files.items()}
    named = {path: numbering.rank_of(path.name) or 0 for path in paths}
    shifts = {named[path] - rank for path, rank in saved.items() if rank is not None}
    shift = 1 if shifts == {1} else 0  # Some programs count their files from 1.
    present = {named[path] - shift if (rank := saved.get(path)) is None else rank for path in paths}
    return {rank: numbering.name_of(rank + shift) for rank in range(world_size) if rank not in present}


def _joined(versions: list[Tensor], gap: Missing) -> tuple[Tensor, bool]:
    """Return a tensor joined from each rank's version of it, and whether the ranks' copies of its parts agree."""
    first = versions[0]
    if len({(tensor.dtype, tensor.shape) for tensor in versions}) > 1:
        return first, False
    copies = defaultdict(list)
    for tensor in versions:
        whole = tiling.Tile((0,) * len(tensor.shape), tensor)
        for tile in tensor.source.tiles if type(tensor.source) is RankPiece else [whole]:
            copies[tile.corner].append(tile.tensor)
    usable = {corner: [copy for copy in own if not copy.missing] or own[:1] for corner, own in copies.items()}
    agree = all(_look_alike(own[0], other) for own in usable.values() for other in own[1:])
    joined = tiling.assemble([tiling.Tile(corner, own[0]) for corner, own in usable.items()], first.shape)
    if joined is None:
        return structs.replace(first, source=gap), agree
    return structs.replace(joined, name=first.name, path=first.path, role=first.role), agree


def _look_alike(a: Tensor, b: Tensor) -> bool:
    """Return whether two copies have the same bytes, going by the checksums that their archives already have."""
    if a.shape != b.shape:
        return False
    if (checksum := _checksum(a)) and (other := _checksum(b)):
        return checksum == other
    length = min(a.nbytes, _COMPARED_BYTES)
    return not length or a.source.read(a.offset, length) == b.source.read(b.offset, length)


def _checksum(tensor: Tensor) -> int:
    """Return the CRC of a tensor that fills a member of an archive, or else 0."""
    source = tensor.source
    return source.checksum if isinstance(source, Checksummed) and source.size == tensor.nbytes else 0


def _differing_copies(tensors: list[Tensor], folder: Location) -> Iterator[Problem]:
    """Yield the problems of tensors whose copies differ. Running statistics and random states do that by design."""
    weights = [tensor.name for tensor in tensors if type(tensor.source) is RankPiece or is_matrix(tensor)]
    statistics = [tensor.name for tensor in tensors if DTYPES[tensor.dtype].kind == "float"]
    if weights:
        cause = f"the ranks hold different values for the same part of {some(weights)}."
        remedy = f"{reporting.ONE_SAVE} If they are of one save, it was cut in a way that they do not record. {GATHER}"
        yield Problem(cause, remedy, str(folder), "ambiguous", tuple(weights), (DROP,))
    elif statistics:
        cause = f"each rank has its own {some(statistics)}, and the first rank's is used."
        yield Problem(cause, "", str(folder), tensors=tuple(statistics))


def _gap_problem(gap: Missing, held_only_copies: bool) -> Problem:
    if held_only_copies:
        return Problem(f"{gap.cause} Other ranks hold copies of every piece, so the model is whole.", "", gap.where)
    return Problem.from_error(gap.as_error(), "lost")
