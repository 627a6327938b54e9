"""The preview of an export: what it would give, row by row. It is worked out again after every change."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.export.batch import require_folder, write_each
from tensorloupe.engine.export.exporting import DRY_RUN_NOTE, Export, write_plan
from tensorloupe.engine.export.request import ExportRequest
from tensorloupe.engine.fitting.proposal import Proposal, propose
from tensorloupe.engine.fitting.target import Fit, Target, check_fit, shapes_of
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.remap import dequantising
from tensorloupe.engine.remap.loadable import ConfigIncomplete
from tensorloupe.engine.remap.plan import load_passes, plan_conversion
from tensorloupe.engine.remap.remapped import Collision, Remapped
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.weights import structure

STATUSES = ("colliding", "unmatched", "dropped", "missing", "unexpected", "wrong shape")


class Row(Struct, gc=False):
    """A tensor of the result beside those that it is made from. A dropped, missing or colliding one has no `new`.

    Attributes:
        rule: The labels of the rules that made it.
        status: One of `STATUSES`, if it needs a look.
    """

    name: str
    new: Tensor | None
    old: tuple[Tensor, ...]
    rule: str = ""
    status: str = ""


@dataclass
class Preview:
    """What a request would export, as far as that could be worked out before any `error`.

    Attributes:
        tensors: The plan's tensors, in reading order.
        export: The result of a dry run.
        counts: The number of rows with each status.
        conversion: The conversion with its recipes as they were read, whatever becomes of their files.
        plan_key: All that the plan depends on.
    """

    rows: list[Row] = field(default_factory=list)
    error: TensorloupeError | None = None
    plan: Remapped | None = None
    tensors: Sequence[Tensor] = ()
    export: Export | None = None
    fit: Fit | None = None
    proposal: Proposal | None = None
    counts: Counter[str] = field(default_factory=Counter)
    request: ExportRequest | None = None
    conversion: Conversion | None = None
    plan_key: object = None


def preview_export(source: Checkpoint, request: ExportRequest, target: Target | None, previous: Preview) -> Preview:
    """Work out what a request would export. An error becomes part of the preview.

    Args:
        source: The model to export.
        request: The user's choices.
        target: The names and shapes that the result is meant to have, if known.
        previous: The last preview. Its plan is reused if only the destination or the files have changed.
    """
    try:
        passes = load_passes(request.recipes())
    except TensorloupeError as error:
        return Preview(error=error.with_traceback(None))
    conversion = structs.replace(request.conversion, steps=passes)
    plan_key = repr(conversion.remapping()), target  # It is text because 12 equals 12.0, and their configs differ.
    can_reuse = previous.plan and previous.plan_key == plan_key
    preview = previous if can_reuse else _preview_plan(source, conversion, target)
    if not (plan := preview.plan):
        return preview
    preview = replace(preview, request=request, conversion=conversion, plan_key=plan_key, export=None, error=None)
    try:
        if not request.destination:
            raise TensorloupeError("Say where to save it.")
        if request.batch:
            require_folder(request.destination)
        export = write_plan(plan, request.destination, structs.replace(conversion, force=True, dry_run=True))
        preview.export = structs.replace(export, notes=tuple(note for note in export.notes if note != DRY_RUN_NOTE))
    except TensorloupeError as error:
        preview.error = error.with_traceback(None)
    return preview


def write_previewed(preview: Preview, force: bool) -> list[Export | TensorloupeError]:
    """Write just what was previewed, or do the same to each model of a batch, and return each one's outcome."""
    plan, request = preview.plan, preview.request
    assert plan and request and request.destination and preview.conversion
    conversion = structs.replace(preview.conversion, force=force)
    if not request.batch:
        return [write_plan(plan, request.destination, conversion)]

    def planned(path: Location) -> Remapped:
        return plan_conversion(open_checkpoint(path), conversion)

    return [result for _, result in write_each(request.batch, request.destination, planned, conversion)]


def _preview_plan(source: Checkpoint, conversion: Conversion, target: Target | None) -> Preview:
    """Return the part of a preview that does not depend on where the export goes."""
    preview = Preview()
    if isinstance(source, Remapped):  # The rows start from its own names, and not from those of its file.
        source = structs.replace(source, origins={})
    try:
        plan = plan_conversion(source, conversion)
        if target:
            preview.fit = check_fit(shapes_of(plan), target)
            preview.proposal = propose(plan, target)
        preview.plan = plan
        preview.tensors = structure.in_reading_order(plan.tensors.values())
        opened = source.parts.get(conversion.root or "", source).tensors
        preview.rows = _rows(opened, plan, preview.tensors, preview.fit, has_rules=bool(conversion.steps))
    except TensorloupeError as error:
        preview.error = error.with_traceback(None)
        if isinstance(error, Collision):
            preview.rows = _colliding_rows(source, error)
        elif isinstance(error, ConfigIncomplete):  # The tensors are shown while the user answers for the config.
            without_config = structs.replace(conversion, architecture=None, config_from=None, overrides={})
            preview.rows = _preview_plan(source, without_config, None).rows
    preview.counts = Counter(row.status for row in jobs.paced(preview.rows))
    return preview


def _colliding_rows(source: Checkpoint, collision: Collision) -> list[Row]:
    pairs = ((name, old) for name, sources in collision.sources.items() for old in sources if old in source.tensors)
    return [Row(name, None, (source.tensors[old],), status="colliding") for name, old in jobs.paced(pairs)]


def _rows(
    opened: Mapping[str, Tensor], plan: Remapped, tensors: Sequence[Tensor], fit: Fit | None, has_rules: bool
) -> list[Row]:
    """Return a row for each of the plan's `tensors`, each `opened` tensor that is unused, and each that is missing."""
    fit = fit or Fit([], [], {})
    statuses = dict.fromkeys(fit.unexpected, "unexpected") | dict.fromkeys(fit.mismatched, "wrong shape")
    _, further_sets = plan.split_further_sets()
    beyond_rules = {name for names in further_sets.values() for name in names}
    rows = []
    used: set[str] = set()
    for tensor in jobs.paced(tensors):
        origin = plan.origin(tensor.name)
        used.update(origin.sources)
        status = statuses.get(tensor.name, "")
        if not status and has_rules and origin.rule in ("", dequantising.RULE) and tensor.name not in beyond_rules:
            status = "unmatched"
        old = tuple([opened[name] for name in origin.sources if name in opened])
        rows.append(Row(tensor.name, tensor, old, origin.rule, status))
    for name, tensor in jobs.paced(opened.items()):
        if name not in used:
            rows.append(Row("", None, (tensor,), status="dropped"))
    return rows + [Row(name, None, (), status="missing") for name in jobs.paced(fit.missing)]
