"""`diff`: how two models differ."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from tensorloupe.engine.analysis.comparison import TABLE_HEADER, Comparison, Pair, compare
from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support.text import shape_text, shorten

if TYPE_CHECKING:
    from tensorloupe.engine.learn.learning import Learnt


def run(options: Namespace) -> int:
    a, b = open_checkpoint(options.a, options.variant), open_checkpoint(options.b)
    is_remapped = options.steps or options.root or options.root_b or options.select or options.drop
    if not (is_remapped or options.stored or options.write_recipe) and (pair := _base_and_adapter(a, b)):
        from tensorloupe.engine.combine.adapter import refuse_unused_alpha
        from tensorloupe.engine.combine.effects import effect_of
        from tensorloupe.engine.recipes.scope import parse_value

        alpha = parse_value(dict(options.set).get("alpha", "null"))
        refuse_unused_alpha([pair[1]], alpha)
        effect = effect_of(*pair, alpha=alpha)
        return _report(effect.comparison, effect.before, effect.after, None, options)
    if is_remapped or options.set or options.dequantise:
        from tensorloupe.engine.cli.convert import conversion_of
        from tensorloupe.engine.remap.plan import plan_conversion

        a = plan_conversion(a, conversion_of(options))
    if options.root_b:
        from tensorloupe.engine.remap.plan import remap_checkpoint

        b = remap_checkpoint(b, root=options.root_b)
    learnt = _write_recipe(a, b, Path(options.write_recipe), options.force) if options.write_recipe else None
    return _report(compare(a, b, stored=options.stored), a, b, learnt, options)


def _base_and_adapter(a: Checkpoint, b: Checkpoint) -> tuple[Checkpoint, Checkpoint] | None:
    if a.tensors.keys() == b.tensors.keys():  # The usual comparison does without these imports.
        return None
    from tensorloupe.engine.combine.effects import base_and_adapter

    return base_and_adapter(a, b)


def _report(comparison: Comparison, a: Checkpoint, b: Checkpoint, learnt: "Learnt | None", options: Namespace) -> int:
    pairs = _shown_pairs(comparison, options.sort, options.top)
    if options.json:
        fields = structs.asdict(comparison) | {"pairs": pairs if options.sort or options.top else comparison.pairs}
        if learnt:
            fields |= {"unexplained": learnt.unexplained, "unused": learnt.unused}
        output.json(fields)
    elif learnt:
        output.say(comparison.summary, learnt.summary, f"Wrote {options.write_recipe}")
    else:
        _print(comparison, pairs, *(side.tensors if options.stored else side.weights for side in (a, b)))
    return FOUND if comparison.differs else DONE


def _shown_pairs(comparison: Comparison, order: str | None, top: int | None) -> list[Pair]:
    """Return the pairs in the order that was asked for. A quantised model's come worst first unasked."""
    if order == "max-abs":
        return sorted(comparison.pairs, key=lambda pair: (not pair.non_finite, -(pair.max_abs or 0)))[:top]
    return comparison.worst_first[:top] if order or top or comparison.bits else comparison.pairs


def _write_recipe(a: Checkpoint, b: Checkpoint, path: Path, force: bool) -> "Learnt":
    from tensorloupe.engine.export import staging
    from tensorloupe.engine.learn.learning import learn_recipe

    learnt = learn_recipe(a, b)
    staging.save(path, [learnt.text.encode()], force=force, sources=(*a.files, *b.files))
    return learnt


def _cells(pair: Pair, a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> list[str]:
    """Return a pair's row, with both shapes as the remark if they differ."""
    *cells, remark = pair.cells()
    if pair.status == "reshaped" and pair.a in a and pair.b in b:  # Stacked experts have a name of their own.
        remark = f"{shape_text(a[pair.a].shape)} to {shape_text(b[pair.b].shape)}"
    return [*cells, remark]


def _value_text(value: object) -> str:
    return "–" if value is None else shorten(str(value), 50)


def _print(comparison: Comparison, pairs: list[Pair], a: Mapping[str, Tensor], b: Mapping[str, Tensor]) -> None:
    output.say(comparison.summary, *comparison.notes)
    rows = [_cells(pair, a, b) for pair in pairs if pair.word != "same"] + comparison.unpaired_rows()
    if rows:
        output.say("")
        output.table([TABLE_HEADER, *rows], right={2, 3, 4})
    for title, entries in (("Metadata", comparison.metadata), ("Config", comparison.config)):
        if entries:
            output.say("", title)
            output.table((key, _value_text(in_a), _value_text(in_b)) for key, (in_a, in_b) in entries.items())
