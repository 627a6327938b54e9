"""A model's tensors on their way to being baked. One that is changed in part is kept as a stack of matrices."""

from collections.abc import Iterator, Sequence

from msgspec import structs

from tensorloupe.engine.combine.changed_rows import Applied
from tensorloupe.engine.combine.placing import Placed, Rows
from tensorloupe.engine.combine.ties import Ties
from tensorloupe.engine.combine.updates import as_matrix
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some
from tensorloupe.engine.weights import casting


class ChangedWeights:
    """Takes the adapters' changes one by one, and gives the tensors that result."""

    def __init__(self, ties: Ties) -> None:
        self.ties, self.original = ties, ties.tensors
        self.whole: dict[str, Tensor] = {}  # These are the tensors that an adapter has replaced.
        self.stacks: dict[str, list[Tensor]] = {}

    def replace(self, replacements: Sequence[Placed]) -> None:
        """Put in the tensors that the adapters have saved whole, and then the rows of the tokens that they trained."""
        saved: dict[tuple[Rows, ...], Tensor] = {}
        for change, rows, _ in jobs.paced(sorted(replacements, key=lambda each: bool(each.change.tokens))):
            tensor = change.parts["whole"]
            if (earlier := saved.setdefault(rows, tensor)) is not tensor and earlier.sha256() != tensor.sha256():
                raise TensorloupeError(
                    f"Two of the adapters replace {some({part.tensor for part in rows})}, with different values.",
                    "Bake only one of them, or bake them one after the other so that the later one wins.",
                )
            name = rows[0].tensor
            old = self.original.get(name)
            if old is None or (change.replaces_all and len(rows) == 1 and len(rows[0].rows) == len(as_matrix(old))):
                self._replace_whole(name, tensor)
                continue
            # PEFT gives trained tokens to the tied tensors too, unless one of those has trained tokens of its own.
            partners = self.ties.partners(name) if change.tokens else []
            is_shared = all(each.rows[0].tensor not in partners for each in replacements if each.change.tokens)
            pieces = ops.split(as_matrix(tensor), 0, [len(part.rows) for part in rows])
            for part, piece in jobs.paced(zip(rows, pieces, strict=True)):
                for each in (part.tensor, *(partners if is_shared else ())):
                    self._put(Rows(each, part.rows), [piece])

    def _replace_whole(self, name: str, tensor: Tensor) -> None:
        old = self.original.get(name)
        if old and len(old.shape) > 1:  # A 1×1 convolution is a linear layer in some layouts.
            tensor = ops.reshape(tensor, (-1, *old.shape[1:]))
        self.whole[name] = tensor
        if ".base_layer." in tensor.name:  # It is the base's own tensor, perhaps with more tokens.
            for partner in self.ties.partners(name):
                self.whole.setdefault(partner, tensor)

    def apply(self, placed: Placed, scale: float, strength: float) -> None:
        """Apply a change to its rows."""
        rows = placed.rows
        pieces = [self._take(part) for part in rows]
        weight = tuple(piece for stack in pieces for piece in stack)
        results = iter(Applied(placed.change, scale, strength, placed.is_transposed, weight).results())
        for part, stack in zip(rows, pieces, strict=True):
            self._put(part, [next(results) for _ in stack])

    def _stack(self, name: str) -> list[Tensor]:
        if name not in self.stacks:
            self.stacks[name] = [as_matrix(casting.unrounded(self.whole.get(name) or self.original[name]))]
        return self.stacks[name]

    def _take(self, part: Rows) -> list[Tensor]:
        return list(_rows_of(self._stack(part.tensor), part.rows.start, part.rows.stop))

    def _put(self, part: Rows, pieces: list[Tensor]) -> None:
        stack = self._stack(part.tensor)
        before, after = _rows_of(stack, 0, part.rows.start), _rows_of(stack, part.rows.stop, sum(map(len, stack)))
        self.stacks[part.tensor] = [*before, *pieces, *after]

    def changed(self) -> dict[str, Tensor]:
        """Return the tensors that are no longer the base's, in its dtypes."""
        floats = (tensor.dtype for tensor in self.original.values() if casting.is_castable(tensor))
        usual_dtype = next(floats, "float32")
        changed = {}
        for name in jobs.paced({**self.whole, **self.stacks}):
            old = self.original.get(name)
            tensor = self.whole.get(name) or self.original[name]
            if name in self.stacks:
                stack = [casting.cast(piece, "float32") for piece in self.stacks[name]]
                tensor = ops.reshape(ops.concat(stack, 0) if len(stack) > 1 else stack[0], tensor.shape)
            tensor = structs.replace(tensor, name=name, path=old.path if old else ())
            is_float = casting.is_castable(tensor) and (old is None or casting.is_castable(old))
            changed[name] = casting.rounded(tensor, old.dtype if old else usual_dtype) if is_float else tensor
        return changed


def _rows_of(stack: Sequence[Tensor], start: int, stop: int) -> Iterator[Tensor]:
    """Yield the parts of a stack of matrices that hold its rows from `start` to `stop`."""
    for matrix in stack:
        if rows := range(max(start, 0), min(stop, len(matrix))):
            yield ops.box(matrix, (rows, range(matrix.shape[1])))
        start, stop = start - len(matrix), stop - len(matrix)
