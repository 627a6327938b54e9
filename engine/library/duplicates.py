"""Models that hold the same tensor data, whatever their metadata, format or names."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine import jobs
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers.opening import open_checkpoint
from tensorloupe.engine.sources.file import many_reads
from tensorloupe.engine.tensor import Tensor

SAMPLE = 3 << 10  # whole elements of any plain dtype


def find_duplicates(paths: Iterable[Path]) -> list[list[Path]]:
    """Shapes rule most models out, a sample of each tensor nearly all the rest, and only what is left is read whole."""
    groups = [list(paths)]
    steps: dict[str, Callable[[Tensor], Hashable]] = {
        "Comparing shapes": lambda tensor: None,
        "Comparing samples": _sample,
        "Comparing all the data": Tensor.sha256,
    }
    for label, mark in steps.items():
        total, done, narrowed = sum(map(len, groups)), 0, []
        for group in groups:
            marked = {}
            for path in group:
                with jobs.step(label, done := done + 1, total), suppress(TensorloupeError):
                    marked[path] = _marks(path, mark)
            narrowed += _alike(marked)
        groups = narrowed
    return groups


Marks = dict[str, int]


def _marks(path: Path, mark: Callable[[Tensor], Hashable]) -> Marks:
    checkpoint = open_checkpoint(path)
    tensors = list(checkpoint.tensors.values())
    if any(problem.kind in ("lost", "ambiguous") for problem in checkpoint.problems) or any(
        t.count and not t.nbytes for t in tensors
    ):
        return {}  # what cannot be read cannot be called the same

    def digests(part: Sequence[Tensor]) -> list[int]:
        with many_reads():
            texts = (
                ascii((tensor.dtype, tensor.shape, mark(tensor), _scales(tensor, mark))) for tensor in jobs.paced(part)
            )
            return [int.from_bytes(hashlib.sha256(text.encode()).digest()[:16]) for text in texts]

    parts = [tensors[start :: jobs.THREADS] for start in range(jobs.THREADS if mark is Tensor.sha256 else 1)]
    parts = parts if len(parts) > 1 else [tensors]
    return {
        t.name: digest
        for part, own in zip(parts, jobs.parallel(digests, parts), strict=True)
        for t, digest in zip(part, own, strict=True)
    }


def _scales(tensor: Tensor, mark: Callable[[Tensor], Hashable]) -> Hashable:
    """torch keeps a quantised tensor's scales outside its stored bytes."""
    return mark(tensor.values) if tensor.decoded and tensor.dtype.startswith("q") else None


def _sample(tensor: Tensor) -> bytes:
    return bytes(tensor.source.read(tensor.offset, min(SAMPLE, tensor.nbytes)))


def _alike(marked: dict[Path, Marks]) -> list[list[Path]]:
    """As sets, since one format writes tied tensors once and another under each name. Shared names must agree."""
    by_content: dict[frozenset[int], list[list[Path]]] = {}
    for path, marks in marked.items():
        groups = by_content.setdefault(frozenset(marks.values()), []) if marks else []
        agreeing = (
            g for g in groups if all(marks.get(name, digest) == digest for name, digest in marked[g[0]].items())
        )
        if group := next(agreeing, None):
            group.append(path)
        else:
            groups.append([path])
    return [group for groups in by_content.values() for group in groups if len(group) > 1]
