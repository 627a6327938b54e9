"""`merge`: average models."""

from argparse import Namespace
from pathlib import Path

from msgspec import structs

from tensorloupe.engine.cli.convert import conversion_of, write_and_report
from tensorloupe.engine.combine.averaging import average
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.remap.plan import plan_conversion


def run(options: Namespace) -> int:
    conversion = conversion_of(options)
    models = [open_checkpoint(options.base, conversion.variant), *options.others]
    merged = average(models, options.weight or None, root=conversion.root)
    plan = plan_conversion(merged, structs.replace(conversion, root=None, dequantise=False))
    return write_and_report(plan, Path(options.target), conversion, options.json)
