"""The verdict on a model: on its own files, and on whatever else is in its folder."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tensorloupe.engine import jobs
from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.errors import TensorloupeError
from tensorloupe.engine.readers import file_names, folders, formats
from tensorloupe.engine.readers.opening import open_model
from tensorloupe.engine.scan.streams import Search, Stream
from tensorloupe.engine.scan.verdict import LEVELS, Finding, Level, Verdict, worst
from tensorloupe.engine.sources.file import File, many_reads
from tensorloupe.engine.text import some

_PROBLEM_LEVELS: dict[str, Level] = {"lost": "unreadable", "ambiguous": "unverified", "excess": "unverified"}
_REMOTE = "It names Python code that transformers runs if it is told to trust the model. That code is not judged."
_PYTHON = "It is Python code, which a library runs if it is told to trust the model. That code is not judged."


def try_open(model: folders.Model) -> Checkpoint | TensorloupeError:
    try:
        return open_model(model)
    except TensorloupeError as error:
        return TensorloupeError(str(error))  # without the traceback, which holds all that was read


def scan_model(model: folders.Model, opened: Checkpoint | TensorloupeError) -> Verdict:
    jobs.stage("Scanning")
    scan = _Scan(model)
    if isinstance(opened, Checkpoint):
        own = dict.fromkeys(path for path in opened.files if os.path.isfile(path))
        levels = ((_PROBLEM_LEVELS.get(problem.kind), problem) for problem in opened.problems)
        scan.findings += [Finding(level, model.path.name, problem.message) for level, problem in levels if level]
        if model.path.is_dir() and (opened.config or {}).get("auto_map"):
            scan.findings.append(Finding("unverified", "auto_map", _REMOTE, None, "config.json"))
    else:
        own = dict.fromkeys(folders.weight_files(model))
        scan.findings.append(Finding("unreadable", model.path.name, str(opened)))
    not_inspected = []
    with jobs.collector_paused(), many_reads():
        for path in own:
            scan.file(path, is_own=True)
        try:
            others = [path for path in dict.fromkeys(folders.side_files(model)) if path not in own]
        except TensorloupeError as error:
            others = []
            scan.findings.append(Finding("unreadable", model.path.name, str(error)))
        for path in others:
            if not scan.file(path, is_own=False) and file_names.has_model_suffix(path.name):
                not_inspected.append(path)
    findings = sorted(dict.fromkeys(scan.findings), key=lambda finding: -LEVELS.index(finding.level))
    verdict = worst(finding.level for finding in findings)
    return Verdict(model.path, verdict, tuple(findings), tuple(not_inspected), _opinion(scan.alarms, verdict))


class _Scan:
    def __init__(self, model: folders.Model) -> None:
        self.model = model
        self.folder = model.path if model.path.is_dir() else model.path.parent
        self.findings: list[Finding] = []
        self.alarms: set[str] | None = None  # picklescan's, once there has been a pickle

    def file(self, path: Path, is_own: bool) -> bool:
        """Whether there was anything in it to judge."""
        where, judged = os.path.relpath(path, self.folder), False
        if path.suffix.lower() == ".py" and not is_own:
            self.findings.append(Finding("unverified", path.name, _PYTHON, None, where))
        try:
            for found in self._search(File.at(path), where, is_own):
                judged = True
                self.findings += [found] if isinstance(found, Finding) else self._judge(found)
        except TensorloupeError as error:
            self.findings.append(Finding("unreadable", where, str(error)))
        return judged

    def _search(self, file: File, where: str, is_own: bool) -> Iterator[Stream | Finding]:
        if self.model.layout == "distributed" and file.path.suffix == ".distcp":
            from tensorloupe.engine.readers import distributed

            with suppress(TensorloupeError):
                for piece in distributed.pieces_in(file):
                    yield from Search(file).content(
                        file, piece.start, piece.end, f"{where} at byte {piece.start:,}", True
                    )
                return
        is_pickle = formats.reader_for(file.head(formats.HEAD)) in ("bare_pickle", "torch_legacy")
        is_data = is_own and self.model.entry != file.path and not self.model.is_index  # such as ONNX's external data
        yield from Search(file).whole_file(where, is_pickle and not is_data)

    def _judge(self, stream: Stream) -> list[Finding]:
        from tensorloupe.engine.scan import second_opinion, vetting  # a safetensors file needs neither

        pickle, where = stream.pickle, stream.where
        findings = vetting.vet(pickle, where, stream.scripted)
        if pickle.error:
            findings.append(Finding("unreadable", where, f"It breaks off: {pickle.error}.", None, where))
        raised = second_opinion.alarms(pickle)
        self.alarms = raised | (self.alarms or set())
        # A name that picklescan saw and we did not would mean that the two read the bytes differently.
        unseen = raised - {
            spelling for name in pickle.globals for spelling in (name.name, f"{name.module}.{name.attribute}")
        }
        reason = "picklescan reads this name in the file."
        return findings + [
            Finding("unverified", name, reason, None, where) for name in sorted(unseen) if "unknown" not in name
        ]


def _opinion(alarms: set[str] | None, verdict: Level) -> str | None:
    if not alarms:
        return None if alarms is None else "picklescan finds nothing from its denylist."
    said = f"picklescan objects to {some(sorted(alarms))}."
    if verdict == "dangerous":
        return said
    if any("unknown" in name for name in alarms):
        return f'{said} It is overruled: it objects to any name that it cannot resolve or that has "unknown" in it.'
    return f"{said} It is overruled: it goes by the name alone, and the arguments here are judged on their own."
