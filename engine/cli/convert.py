"""`convert`: export as safetensors."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from msgspec import structs

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.export import staging
from tensorloupe.engine.export.batch import export_each
from tensorloupe.engine.export.exporting import Export, export_checkpoint
from tensorloupe.engine.readers.opening import open_checkpoint
from tensorloupe.engine.remap.plan import Step, load_steps, remap_checkpoint
from tensorloupe.engine.remap.recipe import Rename
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.scope import parse_value, value_text
from tensorloupe.engine.text import plural, shape_text, shorten, size_text


def run(options: Namespace) -> int:
    names = ("max_shard_size", "force", "verify", "dry_run", "ignore_checksums")
    settings = {name: getattr(options, name) for name in names}
    if not options.dry_run:
        staging.recover(Path(options.target))  # the source itself may be what a killed run was replacing
    if len(options.sources) > 1:
        return _run_each(options, settings)
    plan = _plan(options, options.sources[0])
    export = export_checkpoint(plan, options.target, **settings)
    if options.json:
        output.json(_described(plan, export))
    else:
        _print(plan, export)
    return DONE


def _run_each(options: Namespace, settings: dict[str, Any]) -> int:
    load_steps(_steps(options))  # a mistake in a recipe is reported once
    plans: dict[Path, Remapped] = {}
    rows, status = [], DONE
    results = export_each(options.sources, options.target, lambda p: plans.setdefault(p, _plan(options, p)), **settings)
    for source, result in results:
        if isinstance(result, TensorloupeError):
            status = output.fail(output.explain(result))
            rows.append({"source": source, "error": str(result)})
        elif options.json:
            rows.append({"source": source, "error": None} | _described(plans[source], result))
        else:
            _print(plans[source], result)
        plans.clear()
    if options.json:
        output.json(rows)
    return status


def _steps(options: Namespace) -> list[Step]:
    return [step if isinstance(step, str) else Rename(*step) for step in options.steps]


def _plan(options: Namespace, source: str | Path) -> Remapped:
    checkpoint = open_checkpoint(source, options.variant)
    plan = remapped(
        checkpoint,
        options,
        dtype=options.dtype,
        keep_dtype=options.keep_dtype,
        ties=options.ties,
        metadata=dict(options.metadata),
        strip_metadata=options.strip_metadata,
    )
    if options.like:
        from tensorloupe.engine import load_target, require_fit

        require_fit(plan, load_target(options.like, checkpoint), options.like)
    return plan


def remapped(checkpoint: Checkpoint, options: Namespace, **more: Any) -> Remapped:
    overrides = {field: parse_value(text) for field, text in options.set}
    chosen = {"root": options.root, "select": options.select, "drop": options.drop}
    return remap_checkpoint(checkpoint, *_steps(options), overrides=overrides, **chosen, **more)


def _described(plan: Remapped, export: Export) -> dict[str, Any]:
    names = {} if export.written else {"names": {name: plan.origin(name).sources for name in plan.tensors}}
    return structs.asdict(export) | {"fields": plan.fields} | names


def _print(plan: Remapped, export: Export) -> None:
    if not export.written:
        output.table(
            (name, shape_text(tensor.shape), tensor.dtype, "from " + " + ".join(plan.origin(name).sources))
            for name, tensor in plan.tensors.items()
        )
    output.table((f.name, shorten(value_text(f.value), 40), f"({shorten(f.origin, 70)})") for f in plan.fields)
    files = f" in {plural(len(export.files), 'file')}" if len(export.files) > 1 else ""
    verb = "Wrote" if export.written else "Would write"
    output.say(
        *export.notes,
        f"{verb} {plural(export.tensors, 'tensor')}, {size_text(export.bytes)}{files}, to {export.target}",
    )
