"""Guessing the operations that turn source tensors into targets, once the two are known to hold the same values.

The guesses rest on shapes and on a few values. `operations.first_exact` tests them on every value.
"""

import math
from collections.abc import Iterator
from itertools import islice, permutations, product
from typing import NamedTuple

from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.learn.operations import Operation, Operations, Tensors, operation, run
from tensorloupe.engine.learn.strides import Shuffle, divisors, find_shuffle, seem_equal, value_reader
from tensorloupe.engine.support import jobs

TRANSPOSE = Operation("transpose")
MOST_GROUPS = 256
MOST_OFFSETS = 64
MOST_PERMUTED_AXES = 6  # of a tensor for which every order of the axes is tried
QKV = 3  # the usual number of parts in a fused tensor


class _Join(NamedTuple):
    """A way to join tensors: along an axis, perhaps after cutting the rows of each into groups."""

    grouping: Operations
    axis: int


def candidates(sources: Tensors, targets: Tensors, groups: int | None = None) -> Iterator[Operations]:
    """Yield operations that may turn one tensor into one, many into one or one into many, the simplest first.

    Args:
        sources: The tensors to start from.
        targets: The tensors to make.
        groups: The number of groups of heads in which the parts are fused, if that is known.
    """
    if len(sources) == len(targets) == 1:
        yield from _rearrangements(sources[0], targets[0])
        return
    for joins in _likely_joins(max(sources, targets, key=len), groups):
        results = [operations for join in joins for operations in _by_way_of(join, sources, targets)]
        yield from sorted(results, key=len)


def _likely_joins(parts: Tensors, groups: int | None) -> Iterator[list[_Join]]:
    """Yield lists of equally likely joins: along any axis, and then group by group as in grouped-query attention."""
    shape = parts[0].shape
    if not groups:
        yield [_Join((), axis) for axis in range(len(shape))]
    shapes = {part.shape for part in parts}
    differ_only_in_rows = len(shapes) > 1 and all(other and other[1:] == shape[1:] for other in shapes)
    if differ_only_in_rows:
        for count in divisors(math.gcd(*(part.shape[0] for part in parts)))[1:]:
            if count == groups or (not groups and count <= MOST_GROUPS):
                yield [_Join((operation("reshape", count, -1, *shape[1:]),), axis=1)]


def _by_way_of(join: _Join, sources: Tensors, targets: Tensors) -> Iterator[Operations]:
    """Yield operations that join the sources so and rearrange the result, or the reverse for several targets."""
    is_joining = len(sources) >= len(targets)
    parts = sources if is_joining else targets
    grouped = run(join.grouping, parts)
    try:
        whole = ops.concat(grouped, join.axis)
    except ValueError:
        return
    ungrouping = (operation("reshape", -1, *parts[0].shape[1:]),) if join.grouping else ()
    if is_joining:
        (joined,) = run(ungrouping, [whole])
        for rearrangement in _rearrangements(joined, targets[0], len(parts)):
            yield (*join.grouping, operation("concat", join.axis), *ungrouping, *rearrangement)
    else:
        split = _split([part.shape[join.axis] for part in grouped], join.axis)
        for rearrangement in _rearrangements(sources[0], whole, len(parts)):
            yield (*rearrangement, split, *ungrouping)


def pieces(source: Tensor, target: Tensor) -> Iterator[Operations]:
    """Yield operations for a target that is only a run of its source's slices along one axis."""
    read_source, first_value = value_reader(source), value_reader(target)(0)
    for axis, (length, stride) in enumerate(zip(source.shape, ops.row_major(source.shape), strict=True)):
        size, remainder = divmod(target.count * length, source.count)
        if remainder:
            continue
        starts = (start for start in jobs.paced(range(length - size + 1)) if read_source(start * stride) == first_value)
        for start in islice(starts, MOST_OFFSETS):
            cut = _cut_out(start, size, length, axis)
            (piece,) = run(cut, [source])
            for rearrangement in _rearrangements(piece, target):
                yield cut + rearrangement


def _cut_out(start: int, size: int, length: int, axis: int) -> Operations:
    """Return the operations that take `size` slices from `start`, along an axis that has `length`."""
    if length % size == 0 and start % size == 0:
        return operation("split", length // size, axis), operation("pick", (start // size,))
    sizes = [part for part in (start, size, length - start - size) if part]
    position = 1 if start else 0
    return _split(sizes, axis), operation("pick", (position,))


def paddings(source: Tensor, target: Tensor) -> Iterator[Operations]:
    """Yield operations for a target that is its source followed by a constant, as a padded vocabulary is."""
    if len(source.shape) == len(target.shape) and math.isfinite(value := last_value(target)):
        for axis, (old, new) in enumerate(zip(source.shape, target.shape, strict=True)):
            if new > old:
                padding_shape = (*source.shape[:axis], new - old, *source.shape[axis + 1 :])
                yield operation("append", padding_shape, value), operation("concat", axis)


def for_bias(weight_operations: Operations) -> Operations:
    """Return what a weight's operations come to for its bias, which has only one axis."""
    result = []
    for name, arguments in weight_operations:
        if name in ("concat", "split"):
            *others, _axis = arguments
            result.append(operation(name, *others, 0))
        elif name != TRANSPOSE.name:
            result.append(Operation(name, arguments))
    return tuple(result)


def last_value(tensor: Tensor) -> float:
    """Return the real part of a tensor's last value, or 0 if it is empty."""
    return float(tensor.flat(tensor.count - 1, tensor.count)[0].real) if tensor.count else 0.0


def _split(sizes: list[int], axis: int) -> Operation:
    are_equal = len(set(sizes)) == 1
    return operation("split", len(sizes) if are_equal else tuple(sizes), axis)


def _rearrangements(source: Tensor, target: Tensor, parts: int = 0) -> Iterator[Operations]:
    """Yield operations that may reorder one tensor's values into another's.

    Those with a meaning, such as `interleave`, come before a bare reshape and permute, since they also suit other
    sizes. `parts` is the number of tensors that were joined or will be split, if any are.
    """
    if source.count != target.count:
        return
    if source.shape == target.shape and seem_equal(source, target):
        yield ()
    if not source.count:
        return
    shuffle = find_shuffle(source, target)
    if shuffle and shuffle.keeps_order:
        yield (operation("reshape", *target.shape),)
    yield from _row_moves(source, target, shuffle, parts)
    if shuffle:
        yield from _permutes(source, target)
        yield _spelled_out(shuffle, source.shape, target.shape)


def _row_moves(source: Tensor, target: Tensor, shuffle: Shuffle | None, parts: int) -> Iterator[Operations]:
    """Yield operations that move whole rows, for matrices also with a transpose before or after."""
    turns: list[Operations] = [()]
    if len(source.shape) == len(target.shape) == 2:
        turns.append((TRANSPOSE,))
    for after, before in product(turns, turns):
        (old,) = run(before, [source])
        (new,) = run(after, [target])
        if old.shape != new.shape:
            continue
        between = find_shuffle(old, new) if before or after else shuffle
        if between:
            for operations in _as_row_moves(between, old.shape, parts):
                yield before + operations + after


def _as_row_moves(shuffle: Shuffle, shape: tuple[int, ...], parts: int) -> Iterator[Operations]:
    """Yield the rotary and interleaving operations that do what a shuffle does, if it moves whole rows."""
    if shuffle.keeps_order:
        yield ()
        return
    lengths, order = shuffle
    width = math.prod(shape[1:])
    keeps_rows_whole = order[-1] == len(order) - 1 and lengths[-1] % width == 0
    if width > 1 and not keeps_rows_whole:
        return
    if lengths[-1] == width:  # The last axis is the row itself, so the others only arrange rows.
        lengths, order = lengths[:-1], order[:-1]
    if order == (0, 2, 1) or (order == (1, 0) and not parts):
        heads, outer, inner = lengths if len(lengths) == 3 else (1, *lengths)
        if outer == 2:
            yield (operation("rotary_to_pairs", heads),)
        elif inner == 2:
            yield (operation("rotary_to_halves", heads),)
    if order in ((1, 0), (1, 0, 2)):
        outer, inner = lengths[:2]
        # One of the two counts the parts, and the other the heads. If neither is the expected count, the smaller does.
        part_count = min(outer, inner, key=lambda count: (count != (parts or QKV), count))
        if part_count == outer:
            yield (operation("interleave", outer, inner),)
        else:
            yield (operation("deinterleave", inner, outer),)


def _permutes(source: Tensor, target: Tensor) -> Iterator[Operations]:
    """Yield each permute of the source's own axes that seems to give the target."""
    if len(source.shape) > MOST_PERMUTED_AXES:
        return
    for axes in permutations(range(len(source.shape))):
        shape = tuple(source.shape[axis] for axis in axes)
        if shape == target.shape and seem_equal(ops.permute(source, axes), target):
            yield (operation("permute", *axes),)


def _spelled_out(shuffle: Shuffle, old_shape: tuple[int, ...], new_shape: tuple[int, ...]) -> Operations:
    """Return a shuffle as a permute, with a reshape before it and after it where one is needed."""
    operations = [operation("permute", *shuffle.order)]
    if shuffle.lengths != old_shape:
        operations.insert(0, operation("reshape", *shuffle.lengths))
    if tuple(shuffle.lengths[axis] for axis in shuffle.order) != new_shape:
        operations.append(operation("reshape", *new_shape))
    return tuple(operations)
