"""`stats`: each tensor's statistics, and what looks wrong."""

from argparse import Namespace

from msgspec import structs

from tensorloupe.engine.analysis import coverage
from tensorloupe.engine.analysis.health import Health, check_health
from tensorloupe.engine.analysis.histogram import histogram
from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import number_text, some

BARS = " ▁▂▃▄▅▆▇█"


def run(options: Namespace) -> int:
    checkpoint = open_checkpoint(options.path, options.variant)
    health = check_health(checkpoint)
    with checksums.ignored():  # The health check has reported any that are wrong.
        counted = _histograms(checkpoint, health, 64 if options.json else 24) if options.histogram else {}
    if options.json:
        rows = (
            [structs.asdict(stats) | {"histogram": counted.get(stats.name)} for stats in health.tensors]
            if counted
            else health.tensors
        )
        problems = [problem.as_dict() for problem in health.problems]
        output.json(structs.asdict(health) | {"tensors": rows, "problems": problems})
    else:
        _print(health, counted)
    return FOUND if health.problems or any(finding.kind in ("nan", "inf") for finding in health.findings) else DONE


def _histograms(checkpoint: Checkpoint, health: Health, bins: int) -> dict[str, dict[str, list[float]]]:
    jobs.begin_phase("Counting", sum(stats.count for stats in health.tensors))
    found = {stats.name: histogram(checkpoint.tensors[stats.name], stats, bins) for stats in health.tensors}
    return {
        name: {"edges": each.edges.tolist(), "counts": each.counts.tolist()} for name, each in found.items() if each
    }


def _print(health: Health, counted: dict[str, dict[str, list[float]]]) -> None:
    rows = [("Tensor", "Min", "Max", "Mean", "Std", "Norm", "Zeros", "NaN", "Inf", "")]
    for stats in health.tensors:
        numbers = map(
            number_text, (stats.min, stats.max, stats.mean, stats.std, stats.norm, stats.zeros, stats.nan, stats.inf)
        )
        counts = counted.get(stats.name, {}).get("counts", [])
        rows.append((stats.name, *numbers, "".join(BARS[int(-(-8 * count // max(counts)))] for count in counts)))  # type: ignore[arg-type]
    if health.tensors:
        output.table(rows, right=range(1, 9), indent="")
        output.say("")
    output.say(health.summary)
    for finding in health.findings:
        place = finding.tensor + (f" at {list(finding.position)}" if finding.position else "")
        text = f"{place}: {finding.message}" if place else finding.message
        output.say(f"  {finding.severity:<8} {text}")
    if health.unchecked:
        output.say("", "Not checked:")
        for reason, names in coverage.by_reason(health.unchecked).items():
            output.say(f"  {some(names, 8)}: {reason}")
