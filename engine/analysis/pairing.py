"""Which tensor of one checkpoint is which of another: by name, then under another prefix, then by content."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice, product

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis import batches, chunks
from tensorloupe.engine.analysis.difference import Difference, differences
from tensorloupe.engine.analysis.transposes import can_turn, transposed
from tensorloupe.engine.core.checkpoint import Recovered
from tensorloupe.engine.core.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.name_matching import prefix_votes
from tensorloupe.engine.weights.structure import in_reading_order

ROUNDS = 12  # At most this many pairs of prefixes are exchanged.


class _Sides(Struct, gc=False):
    """Some tensors of each checkpoint."""

    a: list[Tensor] = []
    b: list[Tensor] = []


class Pairing:
    """The tensors of two checkpoints, paired.

    Attributes:
        pairs: Each tensor of A that has a partner, with that partner.
        only_a: The tensors of A that have none, by name.
        only_b: The same for B.
        measured: The differences of the pairs that were made by content, by their names in A.
        transposed: The names in A of the pairs that are compared with B's tensor turned.
    """

    def __init__(
        self,
        a: Mapping[str, Tensor],
        b: Mapping[str, Tensor],
        partners: Mapping[str, str] = {},
        recovered: tuple[Mapping[str, Recovered], Mapping[str, Recovered]] = ({}, {}),
    ) -> None:
        """Pair the tensors.

        Args:
            a: The tensors of one checkpoint.
            b: Those of the other.
            partners: The names in B of those tensors of A whose partners are known.
            recovered: What each side's graph shows of its anonymous weights, whose stored names say little.
        """
        self.pairs: list[tuple[Tensor, Tensor]] = []
        self.only_a, self.only_b = dict(a), dict(b)
        self.measured: dict[str, Difference] = {}
        self.transposed: set[str] = set()
        if any(recovered):
            self._by_meaning(*recovered)
        self._by_name()
        for in_a, in_b in partners.items():
            if in_a in self.only_a and in_b in self.only_b:
                self._join(in_a, in_b)
        self._by_prefixes()
        self._by_content()
        self._by_transposed_content()

    def _by_name(self) -> None:
        a, b = self.only_a, self.only_b
        self.pairs += [(tensor, b[name]) for name, tensor in a.items() if name in b]
        self.only_a = {name: tensor for name, tensor in a.items() if name not in b}
        self.only_b = {name: tensor for name, tensor in b.items() if name not in a}

    def _by_prefixes(self) -> None:
        for _ in range(ROUNDS):
            if not self._by_prefix():
                break

    def _by_meaning(self, in_a: Mapping[str, Recovered], in_b: Mapping[str, Recovered]) -> None:
        """Pair by names and prefixes, with each anonymous weight under its recovered name."""
        a, b = self.only_a, self.only_b
        self.only_a, self.only_b = _by_recovered_name(a, in_a), _by_recovered_name(b, in_b)
        self._by_name()
        self._by_prefixes()
        paired_a, paired_b = {x.name for x, _ in self.pairs}, {y.name for _, y in self.pairs}
        self.only_a = {name: tensor for name, tensor in a.items() if name not in paired_a}
        self.only_b = {name: tensor for name, tensor in b.items() if name not in paired_b}
        for x, y in self.pairs:
            is_turned_in_a, is_turned_in_b = (
                side.get(tensor.name, Recovered()).is_transposed for side, tensor in ((in_a, x), (in_b, y))
            )
            # A square matrix may have been turned in its own module too, so there the values decide.
            if is_turned_in_a != is_turned_in_b and can_turn(x, y) and (x.shape != y.shape or not _look_alike(x, y)):
                self.transposed.add(x.name)

    def _by_transposed_content(self) -> None:
        """Pair the matrices that are left whose values are equal once B's is turned."""
        shapes: dict[tuple[int, ...], Tensor] = {
            tensor.shape[::-1]: tensor for tensor in self.only_a.values() if len(tensor.shape) == 2
        }
        b, first = self.only_b, len(self.pairs)
        turnable = (tensor for tensor in jobs.paced(b.values()) if tensor.shape in shapes)
        self.only_b = {tensor.name: transposed(tensor) for tensor in turnable if can_turn(shapes[tensor.shape], tensor)}
        self._by_content()
        self.pairs[first:] = [(x, b.pop(y.name)) for x, y in self.pairs[first:]]
        self.transposed.update(x.name for x, _ in self.pairs[first:])
        self.only_b = b

    def _join(self, a: str, b: str) -> None:
        self.pairs.append((self.only_a.pop(a), self.only_b.pop(b)))

    def _by_prefix(self) -> bool:
        """Pair tensors under the two prefixes that pair the most of equal shape, and return whether there were any."""
        if not (self.only_a and self.only_b):
            return False
        votes = Counter[tuple[str, str]]()
        for old, new, ending in prefix_votes(self.only_a, self.only_b):
            has_same_shape = self.only_a[old + ending].shape == self.only_b[new + ending].shape
            votes[old, new] += 2 if has_same_shape else 1
        if not votes:
            return False
        most = max(votes.values())
        tied = islice((prefixes for prefixes in votes if votes[prefixes] == most), 16)
        old, new = max(tied, key=lambda prefixes: self._merit(*prefixes))
        needed = 4 if old and new else 2  # Exchanging a prefix takes more evidence than adding or removing one.
        if most < needed:
            return False
        for a, b in jobs.paced(list(self._under_prefixes(old, new))):
            self._join(a, b)
        return True

    def _under_prefixes(self, old: str, new: str) -> Iterator[tuple[str, str]]:
        """Yield the unpaired names that would match if `old` in A were `new`."""
        for name in jobs.paced(self.only_a):
            if name.startswith(old) and (in_b := new + name.removeprefix(old)) in self.only_b:
                yield name, in_b

    def _merit(self, old: str, new: str) -> tuple[int, bool, int]:
        """Return a key that prefers prefixes with equal values, then live weights to EMA ones, then short prefixes."""
        pairs = ((self.only_a[a], self.only_b[b]) for a, b in self._under_prefixes(old, new))
        tried = islice(((a, b) for a, b in pairs if len(a.shape) > 1 and a.shape == b.shape), 8)
        equal = sum(_look_alike(a, b) for a, b in tried)
        return equal, "ema" not in old + new, -len(old + new)

    def _by_content(self) -> None:
        """Pair the tensors whose values are equal up to rounding: within one dtype first, then across float dtypes."""
        if not (self.only_a and self.only_b):
            return
        of_a, of_b = _by_dtype(self.only_a), _by_dtype(self.only_b)
        combinations = sorted(product(of_a, of_b))
        same = [(a, b) for a, b in combinations if a == b]
        mixed = [(a, b) for a, b in combinations if a != b and DTYPES[a].kind == DTYPES[b].kind == "float"]
        for dtype_a, dtype_b in same + mixed:
            in_a = [tensor for tensor in of_a[dtype_a] if tensor.name in self.only_a]
            in_b = [tensor for tensor in of_b[dtype_b] if tensor.name in self.only_b]
            candidates = list(_candidates(_Sides(in_a, in_b), dtype_a, dtype_b))
            for (a, b), difference in zip(candidates, differences(candidates), strict=True):
                if difference.is_rounding:
                    self._join(a.name, b.name)
                    self.measured[a.name] = difference


def _candidates(sides: _Sides, dtype_a: str, dtype_b: str) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the pairs of tensors of these dtypes whose shapes and samples agree, which are worth comparing in full."""
    shapes = {tensor.shape for tensor in sides.a} & {tensor.shape for tensor in sides.b}
    in_a = [tensor for tensor in sides.a if tensor.shape in shapes]
    in_b = [tensor for tensor in sides.b if tensor.shape in shapes]
    coarser = min(dtype_a, dtype_b, key=lambda dtype: (DTYPES[dtype].bits, dtype))
    keys = _shapes_and_samples(in_a, dtype_a, coarser), _shapes_and_samples(in_b, dtype_b, coarser)
    with many_reads():
        for group in jobs.paced(_with_equal_keys(_Sides(in_a, in_b), *keys)):
            if len(group.a) == len(group.b) == 1:
                yield group.a[0], group.b[0]
                continue
            ordered = _Sides(in_reading_order(group.a), in_reading_order(group.b))
            equals = _grouped(ordered, lambda tensor: tensor.values.sha256()) if dtype_a == dtype_b else [ordered]
            for equal in equals:
                yield from _pair_equals(equal)


def _by_recovered_name(tensors: Mapping[str, Tensor], recovered: Mapping[str, Recovered]) -> dict[str, Tensor]:
    """Return tensors by the names that they had in their modules. Small constants had none."""
    names = (recovered[name].name if name in recovered else name for name in tensors)
    return {name: tensor for name, tensor in zip(names, tensors.values(), strict=True) if name}


def _by_dtype(tensors: Mapping[str, Tensor]) -> dict[str, list[Tensor]]:
    """Return the tensors that can be read, by the dtype of their values."""
    groups = defaultdict(list)
    for tensor in filter(chunks.is_readable, jobs.paced(tensors.values())):
        groups[(tensor.decoded or tensor).dtype].append(tensor)
    return groups


def _shapes_and_samples(tensors: list[Tensor], dtype: str, coarser: str) -> Iterable[Hashable]:
    """Return the shape of each tensor, and a sample of it as the coarser dtype would hold it."""
    samples = batches.samples(tensors)
    if dtype != coarser:
        with np.errstate(all="ignore"):
            wide = (np.frombuffer(sample, numpy_dtype(dtype)) for sample in jobs.paced(samples))
            samples = [values.astype(numpy_dtype(coarser)).tobytes() for values in wide]
    return zip([tensor.shape for tensor in tensors], samples, strict=True)


def _look_alike(a: Tensor, b: Tensor) -> bool:
    """Return whether samples of two tensors are equal."""
    if not (chunks.is_readable(a) and chunks.is_readable(b)):
        return False
    x, y = (np.frombuffer(batches.samples([tensor])[0], numpy_dtype(tensor.values.dtype)) for tensor in (a, b))
    return np.array_equal(x, y)


def _grouped(sides: _Sides, key: Callable[[Tensor], Hashable]) -> list[_Sides]:
    """Group tensors by a key, and return the groups that have tensors on both sides."""
    return _with_equal_keys(sides, map(key, sides.a), map(key, sides.b))


def _with_equal_keys(sides: _Sides, keys_a: Iterable[Hashable], keys_b: Iterable[Hashable]) -> list[_Sides]:
    groups: dict[Hashable, _Sides] = defaultdict(_Sides)
    for tensor, key in jobs.paced(zip(sides.a, keys_a, strict=True)):
        groups[key].a.append(tensor)
    for tensor, key in jobs.paced(zip(sides.b, keys_b, strict=True)):
        if group := groups.get(key):
            group.b.append(tensor)
    return [group for group in groups.values() if group.b]


def _pair_equals(equal: _Sides) -> list[tuple[Tensor, Tensor]]:
    """Pair equal tensors, such as zero biases: first those of one layer and last name, and then the rest in order."""
    pairs = [pair for group in _grouped(equal, _layer_and_last_name) for pair in zip(group.a, group.b, strict=False)]
    paired = {id(tensor) for pair in pairs for tensor in pair}
    rest_a = [tensor for tensor in equal.a if id(tensor) not in paired]
    rest_b = [tensor for tensor in equal.b if id(tensor) not in paired]
    return pairs + list(zip(rest_a, rest_b, strict=False))


def _layer_and_last_name(tensor: Tensor) -> tuple[str | None, str]:
    number = re.search("[0-9]+", tensor.name)
    return number[0] if number else None, tensor.name.rpartition(".")[2]
