"""`convert`: export as safetensors."""

from argparse import Namespace
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec import structs

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.configs.settings import Setting
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.conversion import Conversion
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.export import staging
from tensorloupe.engine.export.batch import write_each
from tensorloupe.engine.export.exporting import Export, write_plan
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.recipes.recipe import Rename
from tensorloupe.engine.recipes.scope import Field, parse_value, value_text
from tensorloupe.engine.remap.plan import load_passes, plan_conversion
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural, shape_text, shorten, size_text


def run(options: Namespace) -> int:
    conversion = conversion_of(options)
    target = Path(options.target)
    if options.cost:
        return _run_costs(options, conversion)
    if not conversion.dry_run:
        staging.recover(target)  # The source itself may be what a killed run was replacing.
    if len(options.sources) > 1:
        return _run_each(options, conversion)
    plan = _plan(as_location(options.sources[0]), conversion, options.like)
    return write_and_report(plan, target, conversion, options.json)


def write_and_report(plan: Remapped, target: Path, conversion: Conversion, as_json: bool) -> int:
    """Export a plan, print what was written, and return the exit status."""
    export = write_plan(plan, target, conversion)
    if as_json:
        output.json(_as_json(plan, export))
    else:
        _print(plan, export)
    return DONE


def conversion_of(options: Namespace) -> Conversion:
    """Return the conversion that a command's options describe. `diff` has only some of them."""
    fields = {name: value for name, value in vars(options).items() if name in Conversion.__struct_fields__}
    fields["steps"] = [step if isinstance(step, str) else Rename(*step) for step in options.steps]
    fields["overrides"] = {field: parse_value(text) for field, text in options.set}
    fields["metadata"] = dict(fields.get("metadata", ()))
    return Conversion(**fields)


def _run_costs(options: Namespace, conversion: Conversion) -> int:
    """Print what the conversion's casts would lose."""
    from tensorloupe.engine.export.costs import COST_HEADER, cast_costs, cost_summary

    if len(options.sources) > 1:
        raise TensorloupeError("The cost is measured for one model at a time.", "Name one source.")
    costs = cast_costs(_plan(as_location(options.sources[0]), conversion, options.like))
    if options.json:
        output.json({"costs": costs})
        return DONE
    output.say(cost_summary(costs))
    if costs:
        output.table([COST_HEADER, *(cost.cells() for cost in costs)], right={2, 3})
    return DONE


def _run_each(options: Namespace, conversion: Conversion) -> int:
    """Convert several sources into one folder. One that fails does not stop the others."""
    load_passes(conversion.steps)  # This reports a mistake in a recipe once, and not for every source.
    plans: dict[Location, Remapped] = {}

    def prepare(source: Location) -> Remapped:
        plans[source] = _plan(source, conversion, options.like)
        return plans[source]

    rows, status = [], DONE
    for source, result in write_each([*map(as_location, options.sources)], Path(options.target), prepare, conversion):
        if isinstance(result, TensorloupeError):
            status = output.fail(output.explain(result))
            rows.append({"source": source, "error": output.explain(result)})
        elif options.json:
            rows.append({"source": source, "error": None} | _as_json(plans[source], result))
        else:
            _print(plans[source], result)
        plans.clear()
    if options.json:
        output.json(rows)
    return status


def _plan(source: Location, conversion: Conversion, like: str | None) -> Remapped:
    """Open a source and remap it. With `like`, refuse a result that would not fit that model."""
    checkpoint = open_checkpoint(source, conversion.variant)
    plan = plan_conversion(checkpoint, conversion)
    if like:
        _require_like(plan, checkpoint, like)
    return plan


def _require_like(plan: Remapped, source: Checkpoint, like: str) -> None:
    """Refuse a plan that would not fit the model `like`, with the flags that might make it fit."""
    from tensorloupe.engine.export.command_line import steps_as_flags
    from tensorloupe.engine.fitting.proposal import DoesNotFit, require_fit
    from tensorloupe.engine.fitting.target import load_target

    try:
        require_fit(plan, load_target(like, source), like)
    except DoesNotFit as error:
        if error.proposal:
            error.remedy = error.proposal.advice(steps_as_flags(error.proposal.steps))
        raise


def _as_json(plan: Remapped, export: Export) -> dict[str, Any]:
    """Return the fields of an export. A dry run also gives each new name with the names that it comes from."""
    fields = structs.asdict(export) | {"fields": plan.fields, "settings": plan.settings}
    if not export.written:
        fields["names"] = {name: plan.origin(name).sources for name in plan.tensors}
    return fields


def _print(plan: Remapped, export: Export) -> None:
    if not export.written:
        output.table(
            (name, shape_text(tensor.shape), tensor.dtype, "from " + " + ".join(plan.origin(name).sources))
            for name, tensor in plan.tensors.items()
        )
    output.table(
        (field.name, shorten(value_text(field.value), 40), f"({shorten(field.origin, 70)})")
        for field in chain[Field | Setting](plan.fields, plan.settings)
    )
    files = f" in {plural(len(export.files), 'file')}" if len(export.files) > 1 else ""
    verb = "Wrote" if export.written else "Would write"
    output.say(
        *export.notes,
        f"{verb} {plural(export.tensors, 'tensor')}, {size_text(export.bytes)}{files}, to {export.target}",
    )
