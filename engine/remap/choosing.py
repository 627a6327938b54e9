"""Which tensors a conversion takes: a root, and of that a selection."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from tensorloupe.engine import jobs, quantisation, roots
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.expression import Expression
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.tensor import Tensor
from tensorloupe.engine.text import plural, some


class NeedsRoot(TensorloupeError):
    """There are several sets of weights."""


def take_root(checkpoint: Checkpoint, key: str | None) -> Remapped:
    tensors = checkpoint.tensors.values()
    root, *rivals = roots.find_roots(tensors) if key is None else [roots.choose_root(tensors, key)]
    if rivals:
        choices = " or ".join(f"--root {choice.key}" for choice in (root, *rivals[:7]))
        raise NeedsRoot(f"it holds {len(rivals) + 1} sets of weights. Choose one with {choices}, or all with --root .")
    result = Remapped.of(checkpoint)
    if root.depth or len(root.tensors) < len(tensors):
        result = result.replaced((new, [old.name], "") for new, old in zip(root.renamed(), root.tensors, strict=True))
    notes = [f"Took the weights under {root.key}."] if root.depth else []
    taken = {tensor.name for tensor in root.tensors}
    left = Counter(_group_left(tensor, root) for tensor in jobs.paced(tensors) if tensor.name not in taken)
    if left:
        listed = (name if count == 1 else f"{name} ({plural(count, 'tensor')})" for name, count in left.items())
        notes.append(f"Left out {some(listed, 12)}.")
    if values := dict.fromkeys(name.partition(".")[0] for name in checkpoint.values if not _is_torch_bookkeeping(name)):
        notes.append(f"Left out what is not a tensor: {some(values, 12)}.")
    return result.noting(*(problem.message for problem in checkpoint.problems if problem.kind == "notice"), *notes)


def _is_torch_bookkeeping(name: str) -> bool:
    return not name or "_metadata" in name.split(".")


def _group_left(tensor: Tensor, root: roots.Root) -> str:
    """The outermost container of a tensor that holds none of the root."""
    inside = root.tensors[0].path[: root.depth] if root.tensors else ()
    for depth in range(1, len(tensor.path) + 1):
        if tensor.path[:depth] != inside[:depth]:
            return ".".join(map(str, tensor.path[:depth]))
    return tensor.name


class Sieve:
    def __init__(self, select: Sequence[str], drop: Sequence[str]) -> None:
        self.select, self.drop = [Expression(text) for text in select], [Expression(text) for text in drop]

    def keeps(self, name: str) -> bool:
        selected = not self.select or any(expression.finds(name) for expression in self.select)
        return selected and not any(expression.finds(name) for expression in self.drop)


def selected(source: Remapped, select: Sequence[str], drop: Sequence[str]) -> Remapped:
    if not (select or drop):
        return source
    selection = Sieve(select, drop)
    kept = {name for name in jobs.paced(source.tensors) if selection.keeps(name)}
    for group in quantisation.find_groups(source.tensors):
        whole = not kept.isdisjoint(group.names) and not any(e.finds(n) for e in selection.drop for n in group.names)
        (kept.update if whole else kept.difference_update)(group.names)
    if not kept:
        raise TensorloupeError(
            f"the selection leaves no tensor. Write it for names such as {some(source.tensors, 2)} (--select, --drop)."
        )
    left = [name for name in source.tensors if name not in kept]
    result = structs.replace(source, tensors={name: tensor for name, tensor in source.tensors.items() if name in kept})
    return result.noting(f"Left out {plural(len(left), 'tensor')}: {some(left)}." if left else "Nothing was left out.")
