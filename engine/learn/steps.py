"""The steps that make some tensors from others which are known to hold their values."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, permutations, product
from typing import Any

from tensorloupe.engine.analysis.difference import differences
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.strides import Shuffle, divisors, find_shuffle, reader, seem_equal
from tensorloupe.engine.recipes.operations import OPERATIONS
from tensorloupe.engine.recipes.stacking import STACK, UNSTACK, stack, unstack
from tensorloupe.engine.support import jobs

Step = tuple[Any, ...]  # an operation's name, and its arguments
Steps = tuple[Step, ...]
Tensors = Sequence[Tensor]

TRANSPOSE: Steps = (("transpose",),)
MOST_GROUPS = 256
MOST_OFFSETS = 64


def run(steps: Steps, tensors: Tensors) -> list[Tensor]:
    """Return what the steps make. A stack's parts come slice by slice, and its step says how many each slice has."""
    for position, step in enumerate(steps):
        before, after = steps[:position], steps[position + 1 :]
        if step[0] == STACK:
            _, parts = step
            slices = [run(before, tensors[start : start + parts]) for start in range(0, len(tensors), parts)]
            return run(after, stack(slices))
        if step[0] == UNSTACK:
            return [part for each in jobs.paced(unstack(run(before, tensors))) for part in run(after, each)]
    result = list(tensors)
    for name, *arguments in steps:
        result = OPERATIONS[name](result, *(list(each) if isinstance(each, tuple) else each for each in arguments))
    return result


def has_stacking(steps: Steps) -> bool:
    return any(step[0] in (STACK, UNSTACK) for step in steps)


def first_exact(proposals: Iterable[Steps], sources: Tensors, targets: Tensors) -> Steps | None:
    """The first that gives every value of the targets."""
    for steps in proposals:
        jobs.breathe()
        try:
            pairs = list(zip(run(steps, sources), targets, strict=True))
        except (ValueError, LookupError):  # they do not fit these shapes
            continue
        if all(seem_equal(*pair) for pair in pairs) and all(each.is_none for each in differences(pairs)):
            return steps
    return None


def proposals(sources: Tensors, targets: Tensors, groups: int | None = None) -> Iterator[Steps]:
    """For one to one, many to one or one to many, simplest first. `groups` is a known number of groups of heads."""
    if len(sources) == len(targets) == 1:
        yield from _rearrangements(sources[0], targets[0])
        return
    many = max(sources, targets, key=len)
    for joins in _joins(many, groups):
        found: list[Steps] = []
        for before, axis in joins:
            parts = run(before, many)
            try:
                whole = ops.concat(parts, axis)
            except ValueError:
                continue
            after = (("reshape", -1, *many[0].shape[1:]),) if before else ()
            if many is sources:
                join = (*before, ("concat", axis), *after)
                found += [join + steps for steps in _rearrangements(run(after, [whole])[0], targets[0], len(many))]
            else:
                cut = (_split([part.shape[axis] for part in parts], axis), *after)
                found += [steps + cut for steps in _rearrangements(sources[0], whole, len(many))]
        yield from sorted(found, key=len)


def pieces(source: Tensor, target: Tensor) -> Iterator[Steps]:
    """For a target that is only a part of its source."""
    read, first = reader(source), reader(target)(0)
    for axis, (length, stride) in enumerate(zip(source.shape, ops.row_major(source.shape), strict=True)):
        size, rest = divmod(target.count * length, source.count)
        starts = (
            start for start in jobs.paced(range(0 if rest else length - size + 1)) if read(start * stride) == first
        )
        for start in islice(starts, MOST_OFFSETS):
            if length % size == start % size == 0:
                cut: Steps = (("split", length // size, axis), ("pick", (start // size,)))
            else:
                sizes = [n for n in (start, size, length - start - size) if n]
                cut = (_split(sizes, axis), ("pick", (int(start > 0),)))
            yield from (cut + steps for steps in _rearrangements(run(cut, [source])[0], target))


def paddings(source: Tensor, target: Tensor) -> Iterator[Steps]:
    """For a target that is its source followed by a constant, as a vocabulary is padded."""
    if len(source.shape) == len(target.shape) and math.isfinite(value := last_value(target)):
        for axis, (old, new) in enumerate(zip(source.shape, target.shape, strict=True)):
            if new > old:
                yield ("append", (*source.shape[:axis], new - old, *source.shape[axis + 1 :]), value), ("concat", axis)


def for_vectors(steps: Steps) -> Steps:
    """What a weight's steps would do to its bias."""
    return tuple((*step[:-1], 0) if step[0] in ("concat", "split") else step for step in steps if step not in TRANSPOSE)


def last_value(tensor: Tensor) -> float:
    return float(tensor.flat(tensor.count - 1, tensor.count)[0].real) if tensor.count else 0.0


def _split(sizes: list[int], axis: int) -> Step:
    return "split", len(sizes) if len(set(sizes)) == 1 else tuple(sizes), axis


def _joins(parts: Tensors, groups: int | None) -> Iterator[list[tuple[Steps, int]]]:
    """Along an axis; or else, as grouped-query attention is fused, some rows of each part in turn."""
    shape = parts[0].shape
    if not groups:
        yield [((), axis) for axis in range(len(shape))]
    if len({part.shape for part in parts}) > 1 and all(part.shape and part.shape[1:] == shape[1:] for part in parts):
        for count in divisors(math.gcd(*(part.shape[0] for part in parts)))[1:]:
            if count == groups or (not groups and count <= MOST_GROUPS):
                yield [((("reshape", count, -1, *shape[1:]),), 1)]


def _rearrangements(source: Tensor, target: Tensor, parts: int = 0) -> Iterator[Steps]:
    """The operations with names come first, since they also suit other sizes."""
    if source.count != target.count:
        return
    if source.shape == target.shape and seem_equal(source, target):
        yield ()
    if not source.count:
        return
    shuffle = find_shuffle(source, target)
    if shuffle and len(shuffle[1]) < 2:
        yield (("reshape", *target.shape),)
    turns = [(), TRANSPOSE] if len(source.shape) == len(target.shape) == 2 else [()]
    for after, before in product(turns, turns):
        (old,), (new,) = run(before, [source]), run(after, [target])
        if old.shape == new.shape and (found := find_shuffle(old, new) if before or after else shuffle):
            yield from (before + steps + after for steps in _of_rows(found, old.shape, parts))
    if not shuffle:
        return
    groups, order = shuffle
    if len(source.shape) <= 6:
        for axes in permutations(range(len(source.shape))):
            if tuple(source.shape[axis] for axis in axes) == target.shape:
                yield from [(("permute", *axes),)] * seem_equal(ops.permute(source, axes), target)
    last = (("reshape", *target.shape),) * (tuple(groups[axis] for axis in order) != target.shape)
    yield (*(("reshape", *groups),) * (groups != source.shape), ("permute", *order), *last)


def _of_rows(shuffle: Shuffle, shape: tuple[int, ...], parts: int) -> Iterator[Steps]:
    """The named operation, if the shuffle moves whole rows as one does."""
    (groups, order), width = shuffle, math.prod(shape[1:])
    if len(order) < 2:
        yield ()
        return
    if width > 1 and (order[-1] != len(order) - 1 or groups[-1] % width):
        return
    if groups[-1] == width:
        groups, order = groups[:-1], order[:-1]
    if order == (0, 2, 1) or (order == (1, 0) and not parts):
        heads, halves, pairs = (1, *groups)[-3:]
        if 2 in (halves, pairs):
            yield (("rotary_to_pairs" if halves == 2 else "rotary_to_halves", heads),)
    if order in ((1, 0), (1, 0, 2)):
        outer, inner = groups[:2]
        # One of the two counts the parts, which are most often q, k and v.
        forwards = min((outer, inner), key=lambda count: (count != (parts or 3), count)) == outer
        yield (("interleave", outer, inner) if forwards else ("deinterleave", inner, outer),)
