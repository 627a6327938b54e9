"""What an export would give, row by row. It is worked out again after every change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export.batch import require_folder, write_each
from tensorloupe.engine.export.exporting import Export, write_plan
from tensorloupe.engine.export.request import Choices
from tensorloupe.engine.fitting.proposal import Proposal, propose
from tensorloupe.engine.fitting.target import Fit, Target, check_fit, shapes_of
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.remap.plan import load_steps, plan_conversion
from tensorloupe.engine.remap.remapped import Collision, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import structure

STATUSES = ("colliding", "unmatched", "dropped", "missing", "unexpected", "wrong shape")


class Row(Struct, gc=False):
    name: str
    new: Tensor | None
    old: tuple[Tensor, ...]
    rule: str = ""
    status: str = ""


@dataclass
class Preview:
    rows: list[Row] = field(default_factory=list)
    error: TensorloupeError | None = None
    plan: Remapped | None = None
    tensors: Sequence[Tensor] = ()  # the plan's, in reading order
    export: Export | None = None
    fit: Fit | None = None
    proposal: Proposal | None = None
    counts: Counter[str] = field(default_factory=Counter)
    choices: Choices | None = None
    conversion: Conversion | None = None  # with its recipes as they were read, whatever becomes of their files
    basis: object = None  # all that its plan rests on


def work_out(source: Checkpoint, choices: Choices, target: Target | None, previous: Preview) -> Preview:
    """A change of destination keeps the `previous` plan."""
    try:
        stages = load_steps(choices.steps())
    except TensorloupeError as error:
        return Preview(error=error.with_traceback(None))
    conversion = structs.replace(choices.conversion, steps=stages)
    basis = repr(conversion.remapping()), target  # as text, since 12 equals 12.0
    preview = previous if previous.plan and previous.basis == basis else _planned(source, conversion, target)
    if not (plan := preview.plan):
        return preview
    preview = replace(preview, choices=choices, conversion=conversion, basis=basis, export=None, error=None)
    try:
        if not choices.destination:
            raise TensorloupeError("Say where to save it.")
        if choices.batch:
            require_folder(choices.destination)
        preview.export = write_plan(plan, choices.destination, structs.replace(conversion, force=True, dry_run=True))
    except TensorloupeError as error:
        preview.error = error.with_traceback(None)
    return preview


def carry_out(preview: Preview, force: bool) -> list[Export | TensorloupeError]:
    """Write just what was previewed, or do the same to each of a batch."""
    plan, choices = preview.plan, preview.choices
    assert plan and choices and choices.destination and preview.conversion
    conversion = structs.replace(preview.conversion, force=force)
    if not choices.batch:
        return [write_plan(plan, choices.destination, conversion)]

    def planned(path: Location) -> Remapped:
        return plan_conversion(open_checkpoint(path), conversion)

    return [result for _, result in write_each(choices.batch, choices.destination, planned, conversion)]


def _planned(source: Checkpoint, conversion: Conversion, target: Target | None) -> Preview:
    preview = Preview()
    try:
        plan = plan_conversion(source, conversion)
        if target:
            preview.fit, preview.proposal = check_fit(shapes_of(plan), target), propose(plan, target)
        preview.plan, preview.tensors = plan, structure.in_reading_order(plan.tensors.values())
        opened = source.parts.get(conversion.root or "", source).tensors
        preview.rows = _rows(opened, plan, preview.tensors, preview.fit, bool(conversion.steps))
    except Collision as error:
        claims = ((name, old) for name, claimants in error.claims.items() for old in claimants if old in source.tensors)
        preview.rows = [Row(name, None, (source.tensors[old],), status="colliding") for name, old in jobs.paced(claims)]
        preview.error = error.with_traceback(None)
    except TensorloupeError as error:
        preview.error = error.with_traceback(None)
    preview.counts = Counter(row.status for row in jobs.paced(preview.rows))
    return preview


def _rows(
    opened: Mapping[str, Tensor], plan: Remapped, tensors: Sequence[Tensor], fit: Fit | None, has_rules: bool
) -> list[Row]:
    statuses = dict.fromkeys(fit.unexpected, "unexpected") | dict.fromkeys(fit.mismatched, "wrong shape") if fit else {}
    rows = []
    used: set[str] = set()
    further = {name for names in plan.split_further_sets()[1].values() for name in names}
    for tensor in jobs.paced(tensors):
        origin = plan.origin(tensor.name)
        used.update(origin.sources)
        status = statuses.get(tensor.name) or (
            "unmatched" if has_rules and not origin.rule and tensor.name not in further else ""
        )
        old = tuple([opened[name] for name in origin.sources if name in opened])
        rows.append(Row(tensor.name, tensor, old, origin.rule, status))
    rows += [
        Row("", None, (tensor,), status="dropped") for name, tensor in jobs.paced(opened.items()) if name not in used
    ]
    return rows + [Row(name, None, (), status="missing") for name in jobs.paced(fit.missing if fit else ())]
