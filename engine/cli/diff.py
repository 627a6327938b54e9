"""`diff`: how two models differ."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from tensorloupe.engine.analysis.comparison import Comparison, Pair, compare
from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support.text import number_text, shape_text, shorten

if TYPE_CHECKING:
    from tensorloupe.engine.learn.learning import Learnt


def run(options: Namespace) -> int:
    a, b = open_checkpoint(options.a, options.variant), open_checkpoint(options.b)
    if options.steps or options.root or options.select or options.drop or options.set:
        from tensorloupe.engine.cli.convert import conversion_of
        from tensorloupe.engine.remap.plan import plan_conversion

        a = plan_conversion(a, conversion_of(options))
    learnt = _write_recipe(a, b, Path(options.write_recipe), options.force) if options.write_recipe else None
    comparison = compare(a, b)
    if options.json:
        gaps = {"unexplained": learnt.unexplained, "unused": learnt.unused} if learnt else {}
        output.json(structs.asdict(comparison) | gaps if learnt else comparison)
    elif learnt:
        output.say(comparison.summary, learnt.summary, f"Wrote {options.write_recipe}")
    else:
        _print(comparison, a, b)
    return FOUND if comparison.differs else DONE


def _write_recipe(a: Checkpoint, b: Checkpoint, path: Path, force: bool) -> "Learnt":
    from tensorloupe.engine import learn_recipe
    from tensorloupe.engine.export import staging

    learnt = learn_recipe(a, b)
    staging.save(path, [learnt.text.encode()], force=force, sources=(*a.files, *b.files))
    return learnt


def _remark(pair: Pair, a: Checkpoint, b: Checkpoint) -> str:
    if pair.status == "reshaped":
        return f"{shape_text(a.tensors[pair.a].shape)} to {shape_text(b.tensors[pair.b].shape)}"
    if pair.non_finite:
        return f"{pair.non_finite:,} NaN or Inf"
    return pair.reason or ""


def _print(comparison: Comparison, a: Checkpoint, b: Checkpoint) -> None:
    output.say(comparison.summary)
    rows = []
    for pair in (pair for pair in comparison.pairs if pair.status != "same" or pair.a != pair.b):
        numbers = [
            number_text(n) if pair.status == "changed" else "" for n in (pair.max_abs, pair.relative_norm, pair.cosine)
        ]
        rows.append((pair.word, pair.a if pair.a == pair.b else f"{pair.a} -> {pair.b}", *numbers, _remark(pair, a, b)))
    rows += [
        (f"only in {side}", name, "", "", "", "")
        for side, names in (("A", comparison.only_a), ("B", comparison.only_b))
        for name in names
    ]
    rows += [("not compared", entry.name, "", "", "", entry.reason) for entry in comparison.unchecked]
    if rows:
        output.say("")
        output.table([("", "Tensor", "Largest", "Relative", "Cosine", ""), *rows], right={2, 3, 4})
    for title, entries in (("Metadata", comparison.metadata), ("Config", comparison.config)):
        if entries:
            output.say("", title)
            output.table(
                (key, *("–" if v is None else shorten(str(v), 50) for v in values)) for key, values in entries.items()
            )
