"""`scan`: a verdict for each model."""

from argparse import Namespace

from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.library.survey import scan_paths
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some


def run(options: Namespace) -> int:
    verdicts = []
    for verdict in scan_paths(*options.paths):
        verdicts.append(verdict)
        if not options.json:
            _print(verdict)
    if not verdicts:
        raise TensorloupeError(f"{some(options.paths)}: there is no model here. Check the path.")
    if options.json:
        output.json(verdicts)
    return DONE if all(verdict.verdict == "safe" for verdict in verdicts) else FOUND


def _print(verdict: LibraryEntry) -> None:
    lines = []
    for finding in verdict.findings:
        place = f" (in {finding.where})" if finding.where else ""
        lines.append(f"{finding.name}{place}: {finding.reason}" if place else finding.reason)
        if finding.call and finding.level == "dangerous":
            lines.append(f"  {finding.call}")
    if verdict.not_inspected:
        lines.append(f"Not inspected: {some(verdict.not_inspected, 8)}")
    known = f"  ({verdict.identity.title})" if verdict.identity.kind != "unknown" else ""
    title = verdict.name if hub_cache.snapshot_of(verdict.path) else verdict.path
    output.say(f"{verdict.verdict:<11} {title}{known}", *(" " * 12 + line for line in lines))
