"""`stats`: each tensor's statistics, and what looks wrong."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from msgspec import structs

from tensorloupe.engine.analysis import coverage
from tensorloupe.engine.analysis.health import Health, check_health
from tensorloupe.engine.analysis.histogram import Histogram, histogram
from tensorloupe.engine.analysis.statistics import Stats
from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.arithmetic import ceil_div
from tensorloupe.engine.support.text import some

BARS = " ▁▂▃▄▅▆▇█"


def run(options: Namespace) -> int:
    checkpoint = open_checkpoint(options.path, options.variant)
    health = check_health(checkpoint, stored=options.stored)
    histograms = {}
    if options.histogram:
        histograms = _histograms(
            checkpoint.tensors if options.stored else checkpoint.weights, health, bins=64 if options.json else 24
        )
    if options.json:
        output.json(_as_json(health, histograms))
    else:
        _print(health, histograms)
    has_non_finite = any(
        finding.kind in ("nan", "inf", "scale") and finding.severity == "error" for finding in health.findings
    )
    return FOUND if health.problems or has_non_finite else DONE


def _histograms(tensors: Mapping[str, Tensor], health: Health, bins: int) -> dict[str, Histogram]:
    """Return the histogram of each measured tensor that has a finite value."""
    jobs.begin_phase("Counting", sum(stats.count for stats in health.tensors))
    histograms = {}
    with checksums.ignored():  # The health check has reported any that are wrong.
        for stats in health.tensors:
            if counted := histogram(tensors[stats.name], stats, bins):
                histograms[stats.name] = counted
    return histograms


def _as_json(health: Health, histograms: dict[str, Histogram]) -> dict[str, Any]:
    fields = structs.asdict(health) | {"problems": [problem.as_dict() for problem in health.problems]}
    if histograms:
        bins = {
            name: {"edges": counted.edges.tolist(), "counts": counted.counts.tolist()}
            for name, counted in histograms.items()
        }
        fields["tensors"] = [structs.asdict(stats) | {"histogram": bins.get(stats.name)} for stats in health.tensors]
    return fields


def _bars(counted: Histogram | None) -> str:
    """Return a histogram as one character for each bin. Only an empty bin is blank."""
    if counted is None:
        return ""
    counts = counted.counts.tolist()
    tallest = max(counts)
    return "".join(BARS[ceil_div((len(BARS) - 1) * count, tallest)] for count in counts)


def _print(health: Health, histograms: dict[str, Histogram]) -> None:
    if health.tensors:
        rows = [(*stats.cells(), _bars(histograms.get(stats.name))) for stats in health.tensors]
        output.table([(*Stats.HEADER, ""), *rows], right=range(1, len(Stats.HEADER)), indent="")
        output.say("")
    output.say(health.summary)
    for finding in health.findings:
        place = f"{finding.tensor} at {list(finding.position)}" if finding.position else finding.tensor
        text = f"{place}: {finding.message}" if place else finding.message
        output.say(f"  {finding.severity:<8} {text}")
    if health.unchecked:
        output.say("", "Not checked:")
        for reason, names in coverage.by_reason(health.unchecked).items():
            output.say(f"  {some(names, 8)}: {reason}")
