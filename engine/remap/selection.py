"""Choosing the tensors that a conversion takes: one root of the checkpoint, and of that a selection by name."""

from collections import Counter
from collections.abc import Sequence

from msgspec import structs

from tensorloupe.engine.core import roots
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import Option, TensorloupeError
from tensorloupe.engine.support.text import plural, some
from tensorloupe.engine.support.timed_regex import Expression
from tensorloupe.engine.weights import quantisation

MOST_CHOICES = 8


def take_root(checkpoint: Checkpoint, key: str | None) -> Remapped:
    """Return the weights under one root, named from inside it.

    Args:
        checkpoint: The checkpoint as it was opened.
        key: The root, or None to take the only set of weights.

    Raises:
        TensorloupeError: There are rival sets of weights, and no key.
    """
    tensors = checkpoint.tensors.values()
    root, *rivals = roots.find_roots(tensors) if key is None else [roots.choose_root(tensors, key)]
    if rivals:
        raise _choice_between([root, *rivals], checkpoint)
    result = Remapped.of(checkpoint)
    notes = [f"Took the weights under {root.key}."] if root.depth else []
    if len(tensors) == 1 and "" in checkpoint.tensors:
        name = checkpoint.path.stem
        result = result.replaced([(checkpoint.tensors[""].named(name), [""], "")])
        notes.append(f"The tensor has no name of its own, so it is called {name}.")
    elif root.depth or len(root.tensors) < len(tensors):
        result = result.replaced((new, [old.name], "") for new, old in zip(root.renamed(), root.tensors, strict=True))
    notices = [problem.message for problem in checkpoint.problems if problem.kind == "notice"]
    return result.noting(*notices, *notes, *_notes_on_the_rest(checkpoint, root))


def _notes_on_the_rest(checkpoint: Checkpoint, root: roots.Root) -> list[str]:
    """Return notes on the tensors outside a root, and on the values that are not tensors."""
    notes = []
    if len(root.tensors) < len(checkpoint.tensors):
        taken = {tensor.name for tensor in root.tensors}
        others = (tensor for tensor in jobs.paced(checkpoint.tensors.values()) if tensor.name not in taken)
        left = Counter(_container_outside(tensor, root) for tensor in others)
        listed = (name if count == 1 else f"{name} ({plural(count, 'tensor')})" for name, count in left.items())
        notes.append(f"Left out {some(listed, 12)}.")
    if values := dict.fromkeys(name.partition(".")[0] for name in checkpoint.values if not _is_torch_bookkeeping(name)):
        notes.append(f"Left out what is not a tensor: {some(values, 12)}.")
    return notes


def _choice_between(rivals: list[roots.Root], checkpoint: Checkpoint) -> TensorloupeError:
    """Return the error that asks for a root. It offers only those whose tensors can all be read."""
    unusable = {name: tensor.missing for name, tensor in jobs.paced(checkpoint.tensors.items()) if tensor.missing}
    for problem in checkpoint.problems:
        if problem.kind in ("lost", "ambiguous"):
            unusable |= dict.fromkeys(problem.tensors, problem.message)
    keys = [root.key for root in rivals if not any(tensor.name in unusable for tensor in root.tensors)]
    cause = f"it holds {len(rivals)} sets of weights: {some((root.key for root in rivals), MOST_CHOICES)}."
    if not keys:
        fault = next(iter(unusable.values()))
        return TensorloupeError(cause, f"None of them can be exported whole: {fault}")
    options = [Option("root", key) for key in keys[:MOST_CHOICES]]
    if unusable:
        return TensorloupeError(cause, "Choose one.", options=options)
    return TensorloupeError(cause, "Choose one, or everything.", options=[*options, Option("root", roots.EVERYTHING)])


def _is_torch_bookkeeping(name: str) -> bool:
    return not name or "_metadata" in name.split(".")


def _container_outside(tensor: Tensor, root: roots.Root) -> str:
    """Return the name of the outermost container of a tensor that holds nothing of the root."""
    inside = root.tensors[0].path[: root.depth] if root.tensors else ()
    for depth in range(1, len(tensor.path) + 1):
        if tensor.path[:depth] != inside[:depth]:
            return ".".join(map(str, tensor.path[:depth]))
    return tensor.name


class NameFilter:
    """The regular expressions of a selection. Without any to `select`, every name is selected."""

    def __init__(self, select: Sequence[str], drop: Sequence[str]) -> None:
        self.select = [Expression(text) for text in select]
        self.drop = [Expression(text) for text in drop]

    def drops(self, name: str) -> bool:
        return any(expression.finds(name) for expression in self.drop)

    def keeps(self, name: str) -> bool:
        is_selected = not self.select or any(expression.finds(name) for expression in self.select)
        return is_selected and not self.drops(name)


def selected(source: Remapped, select: Sequence[str], drop: Sequence[str]) -> Remapped:
    """Return the tensors whose names match one of `select`, if there are any, and none of `drop`.

    A quantised weight stays whole: it is kept if any of its tensors is selected and none is dropped.
    """
    if not (select or drop):
        return source
    selection = NameFilter(select, drop)
    kept = {name for name in jobs.paced(source.tensors) if selection.keeps(name)}
    groups = quantisation.find_groups(source.tensors, quantisation.nodes_of(source))
    wanted = [group for group in groups if not (kept.isdisjoint(group.names) or any(map(selection.drops, group.names)))]
    kept.difference_update(name for group in groups for name in group.names)
    kept.update(name for group in wanted for name in group.names)  # Two groups may share a scale.
    if not kept:
        raise TensorloupeError(
            "the selection leaves no tensor.", f"Write its patterns for names such as {some(source.tensors, 2)}."
        )
    left = [name for name in source.tensors if name not in kept]
    result = structs.replace(source, tensors={name: tensor for name, tensor in source.tensors.items() if name in kept})
    return result.noting(f"Left out {plural(len(left), 'tensor')}: {some(left)}." if left else "Nothing was left out.")
