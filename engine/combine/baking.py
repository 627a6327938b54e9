"""Baking adapters into a base. The sums are in float32, and are rounded once, to the base's dtype."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from tensorloupe.engine.combine import heads
from tensorloupe.engine.combine.adapter import Adapter, is_adapter, read_adapter, require_bakeable, scale_of
from tensorloupe.engine.combine.changed_rows import Applied
from tensorloupe.engine.combine.inputs import check_weights, float_weights, with_tensors
from tensorloupe.engine.combine.placing import Base, Placed, Rows, place
from tensorloupe.engine.combine.updates import as_matrix
from tensorloupe.engine.core import ops
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources.blob import many_reads
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.arguments import AnyModel, as_checkpoint, as_list
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, some
from tensorloupe.engine.weights import casting


def bake(
    base: AnyModel,
    adapters: AnyModel | Sequence[AnyModel],
    strengths: Sequence[float] | None = None,
    *,
    alpha: float | Sequence[float | None] | None = None,
    skip_absent: bool = False,
    root: str | None = None,
) -> Remapped:
    """Return a model with adapters baked in. Its weights are computed when they are read.

    Args:
        base: The model, or its path. Quantised weights are dequantised.
        adapters: An adapter or its path, or several, which are applied in turn.
        strengths: One for each adapter. The default is 1.
        alpha: The alpha of the adapters that do not state theirs, or a list with one or None for each adapter.
        skip_absent: Leave out the modules of a component that the base lacks altogether, such as a text encoder.
        root: The base's set of weights to take, if it has several.

    Raises:
        TensorloupeError: A module has no weight of its shape in the base, or cannot be baked.
    """
    opened = [as_checkpoint(adapter) for adapter in as_list(adapters)]
    strengths = [1.0] * len(opened) if strengths is None else check_weights(strengths, len(opened))
    alphas = alpha if isinstance(alpha, Sequence) and not isinstance(alpha, str) else [alpha] * len(opened)
    model = prepared(as_checkpoint(base), opened, root)
    jobs.begin_phase("Matching the modules")
    index = Base(model.tensors, model.config)
    placements = [_placed(adapter, model, index, skip_absent) for adapter in opened]
    settings = zip(placements, strengths, alphas, strict=True)
    active = [(*each, strength, own_alpha) for each, strength, own_alpha in settings if strength]
    # A saved tensor is what the updates are added to, whichever adapter brings it.
    weights = _Weights(index.tensors)
    weights.replace([each for _, placed, *_ in active for each in placed if each.change.action == "replace"])
    notes = []
    with many_reads():  # Each module's alpha may be a tensor that has to be read.
        for adapter, placed, left_out, strength, own_alpha in active:
            for each in jobs.paced(placed):
                if each.change.action != "replace":
                    weights.apply(each, scale_of(adapter, each.change, own_alpha), strength)
            count = len({part.tensor for each in placed for part in each.rows})
            name = adapter.checkpoint.path.name
            notes += [f"Baked {name} into {plural(count, 'tensor')} at strength {strength:g}.", *left_out]
    problems = (*model.problems, *(problem for adapter, *_ in active for problem in adapter.checkpoint.problems))
    baked = _with_changes(model, index.tensors, weights.changed(), notes)
    for adapter, placed, *_ in active:
        has_new_head = any(part.tensor not in index.tensors for each in placed for part in each.rows)
        if (
            has_new_head
            and baked.config
            and (kind := heads.class_for_task(baked.config, adapter.config.get("task_type")))
        ):
            baked = structs.replace(baked, config={**baked.config, "architectures": [kind]})
            baked = baked.noting(f"The adapter brings a new head, so the config now names {kind}.")
    return structs.replace(baked, problems=problems)


def prepared(base: Checkpoint, adapters: Sequence[Checkpoint], root: str | None = None) -> Remapped:
    """Return a base as the adapters are baked into it: as floats, and under names that they know."""
    is_renamed = any(heads.needs_renaming(base, adapter) for adapter in adapters)
    return float_weights(heads.renamed(base) if is_renamed else base, root)


def _placed(
    opened: Checkpoint, model: Remapped, index: Base, skip_absent: bool
) -> tuple[Adapter, list[Placed], list[str]]:
    """Return an adapter, the places of its changes and notes on those left out. Raises unless it fits."""
    if not is_adapter(opened):
        raise TensorloupeError("it is not an adapter.", "Choose a LoRA or one of its relatives.", where=opened.path)
    if opened.config is None and opened.config_file:
        raise next(problem for problem in opened.problems if problem.kind == "notice").as_error()
    adapter = read_adapter(float_weights(opened))
    require_bakeable(adapter)
    placed, fit = place(adapter, index)
    if not fit.fits or (fit.absent and not skip_absent):
        raise fit.refusal(opened, model)
    absent = fit.absent.items()
    return adapter, placed, [f"Left out its {plural(count, 'module')} for the {name}." for name, count in absent]


def _with_changes(
    model: Remapped, with_head: Mapping[str, Tensor], changed: dict[str, Tensor], notes: list[str]
) -> Remapped:
    tensors = {**model.tensors, **changed}
    is_embedding_changed = heads.embedding_of(tensors) in changed
    is_still_tied = is_embedding_changed and heads.HEAD in changed and heads.stays_tied(tensors)
    if is_still_tied and heads.HEAD in with_head and heads.HEAD not in model.tensors:
        del tensors[heads.HEAD]
    elif is_embedding_changed and heads.HEAD in with_head:
        tensors.setdefault(heads.HEAD, with_head[heads.HEAD])  # The adapter leaves the tied head as it was.
    config = model.config
    if config:
        config, config_notes = heads.true_config(config, tensors, changed, model.tensors, is_still_tied)
        notes = notes + config_notes
    return structs.replace(with_tensors(model, tensors, *notes), config=config)


class _Weights:
    """A model's tensors on their way to being baked. One that is changed is kept as a stack of matrices."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.original = tensors
        self.whole: dict[str, Tensor] = {}  # These are the tensors that an adapter has replaced.
        self.stacks: dict[str, list[Tensor]] = {}

    def replace(self, replacements: Sequence[Placed]) -> None:
        """Put in the tensors that the adapters have saved whole."""
        saved: dict[tuple[Rows, ...], Tensor] = {}
        for change, rows, _ in jobs.paced(replacements):
            tensor = change.parts["whole"]
            if (earlier := saved.setdefault(rows, tensor)) is not tensor and earlier.sha256() != tensor.sha256():
                raise TensorloupeError(
                    f"Two of the adapters replace {some({part.tensor for part in rows})}, with different values.",
                    "Bake only one of them, or bake them one after the other so that the later one wins.",
                )
            name = rows[0].tensor
            old = self.original.get(name)
            if old is None or (len(rows) == 1 and len(rows[0].rows) == as_matrix(old).shape[0]):
                self._replace_whole(name, tensor)
            else:
                pieces = ops.split(as_matrix(tensor), 0, [len(part.rows) for part in rows])
                for part, piece in zip(rows, pieces, strict=True):
                    self._put(part, [piece])

    def _replace_whole(self, name: str, tensor: Tensor) -> None:
        old = self.original.get(name)
        if old and len(old.shape) > 1:  # A 1×1 convolution is a linear layer in some layouts.
            tensor = ops.reshape(tensor, (-1, *old.shape[1:]))
        self.whole[name] = tensor
        head = self.original.get(heads.HEAD)
        is_tied = old and head and name != heads.HEAD and head.storage == old.storage
        if is_tied and ".base_layer." in tensor.name:  # It is the base's own embedding, perhaps with more tokens.
            self.whole.setdefault(heads.HEAD, tensor)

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
