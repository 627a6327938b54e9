"""`scan`: a verdict for each model."""

from argparse import Namespace

from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.library.entries import LibraryEntry
from tensorloupe.engine.library.survey import scan_paths
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.places.disk import as_location
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some


def run(options: Namespace) -> int:
    entries = []
    for entry in scan_paths(*options.paths):
        entries.append(entry)
        if not options.json:
            _print(entry)
    if not entries:
        raise TensorloupeError(
            "there is no model here.", "Check the path.", where=some(str(as_location(path)) for path in options.paths)
        )
    if options.json:
        output.json(entries)
    return DONE if all(entry.verdict == "safe" for entry in entries) else FOUND


def _print(entry: LibraryEntry) -> None:
    lines = [entry.summary] if entry.summary else []
    for finding in entry.findings:
        if entry.summary and finding.library:
            continue
        lines.append(f"{finding.name} (in {finding.where}): {finding.reason}" if finding.where else finding.reason)
        if finding.call and finding.level == "dangerous":
            lines.append(f"  {finding.call}")
    if entry.summary:
        classes = dict.fromkeys(finding.name for finding in entry.findings if finding.library)
        lines.append(f"The classes: {some(classes, 100)}")
    if entry.not_inspected:
        lines.append(f"Not inspected: {some(entry.not_inspected, 8)}")
    identity_note = f"  ({entry.identity.title})" if entry.identity.kind != "unknown" else ""
    title = entry.name if hub_cache.snapshot_of(entry.path) else entry.path
    output.say(f"{entry.verdict:<11} {title}{identity_note}", *(" " * 12 + line for line in lines))
