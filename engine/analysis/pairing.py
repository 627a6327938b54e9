"""Which tensor of one checkpoint is which of another: by name, then under another prefix, then by content."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from itertools import islice, product

import numpy as np

from tensorloupe.engine.analysis import chunks, small_tensors
from tensorloupe.engine.analysis.difference import Difference, differences
from tensorloupe.engine.core.dtypes import DTYPES, numpy_dtype
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.name_matching import prefix_votes
from tensorloupe.engine.weights.structure import in_reading_order

ROUNDS = 12  # of prefixes


class Pairing:
    def __init__(self, a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> None:
        self.pairs = [(tensor, b[name]) for name, tensor in a.items() if name in b]
        self.only_a = {name: tensor for name, tensor in a.items() if name not in b}
        self.only_b = {name: tensor for name, tensor in b.items() if name not in a}
        self.measured: dict[str, Difference] = {}  # of the pairs that their content made, by the name in a
        for _ in range(ROUNDS):
            if not self._by_prefix():
                break
        self._by_content()

    def _join(self, a: str, b: str) -> None:
        self.pairs.append((self.only_a.pop(a), self.only_b.pop(b)))

    def _by_prefix(self) -> bool:
        """Exchange the two prefixes that pair the most tensors of equal shape."""
        if not (self.only_a and self.only_b):
            return False
        votes = Counter[tuple[str, str]]()
        for old, new, ending in prefix_votes(self.only_a, self.only_b):
            has_same_shape = self.only_a[old + ending].shape == self.only_b[new + ending].shape
            votes[old, new] += 2 if has_same_shape else 1

        def merit(prefixes: tuple[str, str]) -> tuple[int, bool, int]:
            """Of two sets that fit alike, one with equal values; failing that, the live weights."""
            old, new = prefixes
            named = (
                (t, self.only_b.get(new + name[len(old) :])) for name, t in self.only_a.items() if name.startswith(old)
            )
            tried = islice(((a, b) for a, b in named if b and len(a.shape) > 1 and a.shape == b.shape), 8)
            equal = sum(_look_alike(a, b) for a, b in tried)
            return equal, "ema" not in old + new, -len(old + new)

        most = max(votes.values(), default=0)
        best = max(islice((prefixes for prefixes in votes if votes[prefixes] == most), 16), key=merit, default=None)
        if best is None or votes[best] < (2 if not (best[0] and best[1]) else 4):
            return False
        for name in jobs.paced(list(self.only_a)):
            if name.startswith(best[0]) and (other := best[1] + name[len(best[0]) :]) in self.only_b:
                self._join(name, other)
        return True

    def _by_content(self) -> None:
        def dtypes(tensors: Mapping[str, Tensor]) -> set[str]:
            return {tensor.values.dtype for tensor in tensors.values() if chunks.is_readable(tensor)}

        # Within one dtype first; then across each two float types, as the coarser would hold the values.
        for dtype_a, dtype_b in sorted(
            product(dtypes(self.only_a), dtypes(self.only_b)), key=lambda two: (two[0] != two[1], two)
        ):
            if dtype_a == dtype_b or DTYPES[dtype_a].kind == DTYPES[dtype_b].kind == "float":
                candidates = list(self._candidates(dtype_a, dtype_b))
                for (a, b), difference in zip(candidates, differences(candidates), strict=True):
                    if difference.is_rounding:
                        self._join(a.name, b.name)
                        self.measured[a.name] = difference

    def _candidates(self, dtype_a: str, dtype_b: str) -> Iterator[tuple[Tensor, Tensor]]:
        coarser = min(dtype_a, dtype_b, key=lambda dtype: (DTYPES[dtype].bits, dtype))

        sides = [
            [t for t in jobs.paced(tensors.values()) if chunks.is_readable(t) and t.values.dtype == dtype]
            for tensors, dtype in ((self.only_a, dtype_a), (self.only_b, dtype_b))
        ]
        shapes = {tensor.shape for tensor in sides[0]} & {tensor.shape for tensor in sides[1]}
        sides = [[tensor for tensor in side if tensor.shape in shapes] for side in sides]
        marks = _marks(sides[0], dtype_a, coarser) | _marks(sides[1], dtype_b, coarser)
        with many_reads():
            for a, b in jobs.paced(_split(sides, lambda tensor: (tensor.shape, marks[id(tensor)]))):
                if len(a) == len(b) == 1:
                    yield a[0], b[0]
                    continue
                group = [in_reading_order(a), in_reading_order(b)]
                for equal in _split(group, lambda tensor: tensor.values.sha256()) if dtype_a == dtype_b else [group]:
                    yield from _by_likeness(*equal)


def _marks(tensors: list[Tensor], dtype: str, coarser: str) -> dict[int, bytes]:
    """A sample of each, as the coarser dtype would hold it, by the tensor's id."""
    samples = small_tensors.samples(tensors)
    if dtype != coarser:
        with np.errstate(all="ignore"):
            wide = (np.frombuffer(sample, numpy_dtype(dtype)) for sample in jobs.paced(samples))
            samples = [values.astype(numpy_dtype(coarser)).tobytes() for values in wide]
    return dict(zip(map(id, tensors), samples, strict=True))


def _look_alike(a: Tensor, b: Tensor) -> bool:
    if not (chunks.is_readable(a) and chunks.is_readable(b)):
        return False
    x, y = (np.frombuffer(small_tensors.samples([tensor])[0], numpy_dtype(tensor.values.dtype)) for tensor in (a, b))
    return np.array_equal(x, y)


def _split(sides: list[list[Tensor]], key: Callable[[Tensor], Hashable]) -> list[list[list[Tensor]]]:
    """The groups with one key that have tensors on both sides."""
    groups: dict[Hashable, list[list[Tensor]]] = defaultdict(lambda: [[], []])
    for side, tensors in enumerate(sides):
        for tensor in jobs.paced(tensors):
            groups[key(tensor)][side].append(tensor)
    return [group for group in groups.values() if all(group)]


def _by_likeness(a: list[Tensor], b: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Among equal tensors, such as zero biases, those of one layer go together, and otherwise those in one order."""
    paired: set[int] = set()
    for key in (
        lambda tensor: (*re.findall("[0-9]+", tensor.name)[:1], tensor.name.rpartition(".")[2]),
        lambda _: None,
    ):
        for group in _split([[tensor for tensor in side if id(tensor) not in paired] for side in (a, b)], key):
            for pair in zip(*group, strict=False):
                paired |= set(map(id, pair))
                yield pair[0], pair[1]
