"""`track`: follow a training run."""

from argparse import Namespace

from msgspec import structs

from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.runs.tracking import Run, track_run
from tensorloupe.engine.support.text import plural, some

MOST_FINDINGS = 40


def run(options: Namespace) -> int:
    tracked = track_run(options.paths, root=options.root)
    if options.json:
        output.json({name: value for name, value in structs.asdict(tracked).items() if name != "snapshots"})
    else:
        _print(tracked)
    has_nan = any(finding.kind == "nan" for finding in tracked.findings)
    return FOUND if has_nan or tracked.skipped else DONE


def _print(tracked: Run) -> None:
    output.say(tracked.summary, *tracked.notes, "", f"Steps: {some(map(str, tracked.steps), 30)}")
    output.table((f"{finding.step:,}", finding.tensor, finding.message) for finding in tracked.findings[:MOST_FINDINGS])
    if len(tracked.findings) > MOST_FINDINGS:
        output.say(f"  and {len(tracked.findings) - MOST_FINDINGS:,} more, which --json lists")
    if tracked.never_moved:
        output.say(f"Never moved: {some(tracked.never_moved, 8)}")
    if tracked.without_siblings:
        count = plural(tracked.without_siblings, "tensor")
        output.say(f"Checked for NaN and Inf only, being biases or outside the repeated layers: {count}")
    output.say(*(f"Step {each.step:,} was not read: {each.reason}" for each in tracked.skipped))
