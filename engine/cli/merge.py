"""`merge`: bake adapters into a model, and average models."""

from argparse import Namespace
from pathlib import Path

from msgspec import structs

from tensorloupe.engine.cli.convert import conversion_of, write_and_report
from tensorloupe.engine.combine.adapter import is_adapter
from tensorloupe.engine.combine.inputs import float_weights
from tensorloupe.engine.combine.merging import merge
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.export.exporting import refuse_early
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.remap.plan import plan_conversion
from tensorloupe.engine.weights.schemes import settings


def run(options: Namespace) -> int:
    conversion, target = conversion_of(options), Path(options.target)
    overrides = dict(conversion.overrides)
    alpha = overrides.pop("alpha", None)
    base: Checkpoint = open_checkpoint(options.base, conversion.variant)
    refuse_early(target, conversion, is_adapter=is_adapter(base))
    if quantisation := {field: overrides.pop(field) for field in settings.FIELDS if field in overrides}:
        base = float_weights(base, overrides=quantisation)
    weights = options.weight or None
    merged = merge(
        base, *options.others, weights=weights, alpha=alpha, skip_absent=options.skip_absent, root=conversion.root
    )
    plan = plan_conversion(merged, structs.replace(conversion, root=None, dequantise=False, overrides=overrides))
    return write_and_report(plan, target, conversion, options.json)
