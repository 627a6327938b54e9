"""`extract`: make a LoRA from a fine-tune, or lower the rank of one."""

from argparse import Namespace
from pathlib import Path

from msgspec import structs

from tensorloupe.engine.cli import DONE, output
from tensorloupe.engine.cli.convert import conversion_of
from tensorloupe.engine.combine.extracting import decompose
from tensorloupe.engine.export.exporting import refuse_early, write_plan
from tensorloupe.engine.export.layout import names_a_folder
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.remap.plan import plan_conversion
from tensorloupe.engine.support.text import plural, size_text


def run(options: Namespace) -> int:
    conversion, target, rank = conversion_of(options), Path(options.target), options.rank
    refuse_early(target, conversion, is_adapter=True)
    overrides = dict(conversion.overrides)
    model, alpha = open_checkpoint(options.model, conversion.variant), overrides.pop("alpha", None)
    parts = decompose(model, options.tuned, most_rank=rank, alpha=alpha, root=conversion.root)
    adapter = parts.adapter(rank, for_folder=names_a_folder(target))
    plan = plan_conversion(adapter, structs.replace(conversion, root=None, dequantise=False, overrides=overrides))
    export = write_plan(plan, target, conversion)
    shares = parts.shares()
    if options.json:
        modules = {name: update.kept(rank) for name, update in parts.modules.items()}
        output.json(structs.asdict(export) | {"shares": shares, "modules": modules, "left_out": parts.left_out})
        return DONE
    ranks = sorted({rank, len(shares), *(2**power for power in range(len(shares).bit_length()))})
    output.table([("Rank", "Keeps"), *((str(each), f"{shares[each - 1]:.1%}") for each in ranks)], right={0, 1})
    verb = "Wrote" if export.written else "Would write"
    output.say(*export.notes, f"{verb} {plural(export.tensors, 'tensor')}, {size_text(export.bytes)}, to {target}")
    return DONE
