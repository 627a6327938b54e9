"""The verdict on a model: on its own files, and on whatever else is in its folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers import folders
from tensorloupe.engine.readers.opening import open_model
from tensorloupe.engine.scan.streams import pickles_in
from tensorloupe.engine.scan.verdict import LEVELS, Finding, Level, Verdict, worst
from tensorloupe.engine.sources.file import File
from tensorloupe.engine.text import some

_PROBLEM_LEVELS: dict[str, Level] = {"lost": "unreadable", "ambiguous": "unverified", "excess": "unverified"}


def scan_paths(*paths: str | os.PathLike[str]) -> Iterator[Verdict]:
    """A verdict for each model at or below the paths."""
    for path in map(Path, paths):
        if not os.path.lexists(path):
            raise TensorloupeError(f"{path}: there is no such file or folder. Check the path.")
    for path in map(Path, paths):
        for found in folders.find_models(path):
            if isinstance(found, folders.Model):
                yield scan_model(found, try_open(found))
            else:
                yield Verdict(found[0], "unreadable", (Finding("unreadable", found[0].name, str(found[1])),))


def try_open(model: folders.Model) -> Checkpoint | TensorloupeError:
    try:
        return open_model(model)
    except TensorloupeError as error:
        return error.with_traceback(None)


def scan_model(model: folders.Model, opened: Checkpoint | TensorloupeError) -> Verdict:
    jobs.stage("Scanning")
    if isinstance(opened, Checkpoint):
        own = [path for path in opened.files if path.is_file()]
        levels = ((_PROBLEM_LEVELS.get(problem.kind), problem) for problem in opened.problems)
        findings = [Finding(level, model.path.name, problem.message) for level, problem in levels if level]
    else:
        own = folders.weight_files(model)
        findings = [Finding("unreadable", model.path.name, str(opened))]

    alarms: set[str] | None = None
    not_inspected = []
    for path in dict.fromkeys([*own, *folders.side_files(model)]):
        with jobs.collector_paused():
            found, raised = _scan_file(path, model.path if model.path.is_dir() else model.path.parent)
        findings += found
        if raised is not None:
            alarms = raised | (alarms or set())
        elif path not in own and folders.has_model_suffix(path.name):
            not_inspected.append(path)
    findings.sort(key=lambda finding: -LEVELS.index(finding.level))
    verdict = worst(finding.level for finding in findings)
    return Verdict(model.path, verdict, tuple(findings), tuple(not_inspected), _opinion(alarms, verdict))


def _scan_file(path: Path, folder: Path) -> tuple[list[Finding], set[str] | None]:
    """The findings, and picklescan's alarms if the file has a pickle."""
    findings: list[Finding] = []
    alarms: set[str] | None = None
    shown = os.path.relpath(path, folder)
    try:
        for member, pickle in pickles_in(File.at(path)):
            from tensorloupe.engine.scan import second_opinion, vetting  # a safetensors file needs neither

            where = f"{shown} › {member}" if member else shown
            vetted = vetting.vet(pickle, where)
            if pickle.error:
                vetted.append(Finding("unreadable", shown, f"It breaks off: {pickle.error}.", None, where))
            raised = second_opinion.alarms(pickle)
            # A name that picklescan saw and we did not means that the two read the bytes differently.
            ours = {f"{name.module}.{name.attribute}" for name in pickle.globals} | {
                name.name for name in pickle.globals
            }
            for name in sorted(raised - ours):
                if "unknown" not in name:
                    vetted.append(Finding("unverified", name, "picklescan reads this name in the file.", None, where))
            findings += vetted
            alarms = raised | (alarms or set())
    except TensorloupeError as error:
        findings.append(Finding("unreadable", shown, str(error)))
    return findings, alarms


def _opinion(alarms: set[str] | None, verdict: Level) -> str | None:
    if not alarms:
        return None if alarms is None else "picklescan finds nothing from its denylist."
    said = f"picklescan objects to {some(sorted(alarms))}."
    if verdict == "dangerous":
        return said
    if any("unknown" in name for name in alarms):
        return f'{said} It is overruled: it objects to any name that it cannot resolve or that has "unknown" in it.'
    return f"{said} It is overruled: it goes by the name alone, and the arguments here are judged on their own."
