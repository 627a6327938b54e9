"""`convert`: export as safetensors."""

from argparse import Namespace

from msgspec import structs

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.export.exporting import Export, export_checkpoint
from tensorloupe.engine.readers.opening import open_checkpoint
from tensorloupe.engine.remap.plan import Rename, remap_checkpoint
from tensorloupe.engine.remap.remapped import Remapped
from tensorloupe.engine.remap.scope import parse_value, value_text
from tensorloupe.engine.text import plural, shape_text, size_text


def run(options: Namespace) -> int:
    plan = remap_checkpoint(
        open_checkpoint(options.source, options.variant),
        *(step if isinstance(step, str) else Rename(*step) for step in options.steps),
        root=options.root,
        select=options.select,
        drop=options.drop,
        overrides={field: parse_value(text) for field, text in options.set},
        dtype=options.dtype,
        keep_dtype=options.keep_dtype,
        ties=options.ties,
        metadata=dict(options.metadata),
        strip_metadata=options.strip_metadata,
    )
    settings = {name: getattr(options, name) for name in ("max_shard_size", "force", "verify", "dry_run")}
    export = export_checkpoint(plan, options.target, **settings)
    if options.json:
        names = {"names": {name: plan.origin(name).sources for name in plan.tensors}} if options.dry_run else {}
        output.json(structs.asdict(export) | {"fields": plan.fields} | names)
    else:
        _print(plan, export, options.target)
    return DONE


def _print(plan: Remapped, export: Export, target: str) -> None:
    if not export.written:
        output.table(
            (name, shape_text(tensor.shape), tensor.dtype, "from " + " + ".join(plan.origin(name).sources))
            for name, tensor in plan.tensors.items()
        )
    output.table((field.name, value_text(field.value), f"({field.origin})") for field in plan.fields)
    files = f" in {plural(len(export.files), 'file')}" if len(export.files) > 1 else ""
    verb = "Wrote" if export.written else "Would write"
    output.say(
        *export.notes, f"{verb} {plural(export.tensors, 'tensor')}, {size_text(export.bytes)}{files}, to {target}"
    )
