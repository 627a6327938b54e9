"""The verdict on a model: on its own files, and on whatever else is in its folder."""

from collections.abc import Iterator

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import LEVELS, Level, ScanFinding
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.locate import roles
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.format import HEAD, Format
from tensorloupe.engine.scan import configs, second_opinion
from tensorloupe.engine.scan.streams import Search, Stream
from tensorloupe.engine.scan.verdict import Verdict, worst
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

_PROBLEM_LEVELS: dict[str, Level] = {"lost": "unreadable", "ambiguous": "unverified", "excess": "unverified"}
_CODE = "It is code, which a library runs if it is told to trust the model. That code is not judged."
_ONLY_PICKLESCAN = "picklescan reads this name in the file."
_CODE_SUFFIXES = (".py", ".pyc", ".pyd", ".so")


def try_open(model: LocatedModel) -> Checkpoint | TensorloupeError:
    try:
        return open_model(model)
    except TensorloupeError as error:
        return TensorloupeError(str(error))  # without the traceback, which holds all that was read


def scan_model(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> Verdict:
    jobs.begin_phase("Scanning")
    scan = _Scan(model, registry.named(opened.format) if isinstance(opened, Checkpoint) else None)
    if isinstance(opened, Checkpoint):
        own = dict.fromkeys(path for path in opened.files if path.is_file())
        levels = ((_PROBLEM_LEVELS.get(problem.kind), problem) for problem in opened.problems)
        scan.findings += [ScanFinding(level, model.path.name, problem.message) for level, problem in levels if level]
        scan.findings += _inspected(opened)
    else:
        own = dict.fromkeys(model.weight_files())
        scan.findings.append(ScanFinding("unreadable", model.path.name, str(opened)))
    not_inspected = []
    with jobs.collector_paused(), many_reads():
        for path in own:
            scan.file(path, is_own=True)
        try:
            others = [path for path in _side_files(model, opened) if path not in own]
        except TensorloupeError as error:
            others = []
            scan.findings.append(ScanFinding("unreadable", model.path.name, str(error)))
        for path in others:
            jobs.breathe()
            is_twin = file_names.has_model_suffix(path.name) and not path.name.startswith("._")
            # Nothing can be loaded from a socket or a broken link, but missing weights are worth a finding.
            if not (is_twin or path.is_file()):
                continue
            if not scan.file(path, is_own=False) and is_twin:
                not_inspected.append(path.name_from(model.home))
    findings = sorted(dict.fromkeys(scan.findings), key=lambda finding: -LEVELS.index(finding.level))
    verdict = worst(finding.level for finding in findings)
    opinion = _opinion(scan.alarms, is_upheld=verdict == "dangerous" or scan.disagrees)
    return Verdict(model.path, verdict, tuple(findings), tuple(not_inspected), opinion)


def _inspected(checkpoint: Checkpoint) -> Iterator[ScanFinding]:
    """Yield what its own format's inspection finds in a model, and in each of its parts."""
    yield from registry.named(checkpoint.format).inspect(checkpoint)
    for part in checkpoint.parts.values():
        yield from _inspected(part)


def _side_files(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> list[Location]:
    """Return the files that a verdict covers beside the weights.

    For a folder that is everything in it. For a file it is the configs and the code that would be loaded with it.
    """
    files = list(roles.every_file(model))
    if isinstance(opened, Checkpoint):
        files += [entry.path for entry in opened.model_files.with_role("config", "code")]
    return list(dict.fromkeys(files))


class _Scan:
    def __init__(self, model: LocatedModel, opened_as: Format | None) -> None:
        self.model, self.format = model, opened_as
        self.folder = model.home
        self.findings: list[ScanFinding] = []
        self.alarms: set[str] | None = None  # picklescan's, once there has been a pickle
        self.disagrees = False  # picklescan saw a name that we did not

    def file(self, path: Location, is_own: bool) -> bool:
        """Whether there was anything in it to judge."""
        where, judged = path.name_from(self.folder), False
        if path.suffix.lower() in _CODE_SUFFIXES and not is_own:
            self.findings.append(ScanFinding("unverified", path.name, _CODE, None, where))
        try:
            file = path.open_blob()
            if configs.is_config(path.name):
                self.findings += configs.code_named_in(file, where)
            for found in self._search(file, where, is_own):
                judged = True
                self.findings += [found] if isinstance(found, ScanFinding) else self._judge(found)
        except TensorloupeError as error:
            self.findings.append(ScanFinding("unreadable", where, str(error)))
        return judged

    def _search(self, file: Blob, where: str, is_own: bool) -> Iterator[Stream | ScanFinding]:
        folder_format = registry.named(self.model.folder_format) if self.model.folder_format else None
        embedded = folder_format.embedded_files(file) if folder_format else None
        if embedded is not None:
            for span in embedded:
                yield from Search(file).content(file, span.start, span.stop, f"{where} at byte {span.start:,}", True)
            return
        # The oldest pickle protocols have no mark, so only opening the model tells that its file is one.
        format = registry.by_start(file.head(HEAD)) or (self.format if is_own else None)
        is_pickle = format is not None and format.container == "pickle"
        is_data = is_own and self.model.entry != file.path and not self.model.is_index  # such as ONNX's external data
        yield from Search(file).whole_file(where, is_pickle and not is_data)

    def _judge(self, stream: Stream) -> list[ScanFinding]:
        from tensorloupe.engine.scan import vetting  # a safetensors file does not need it

        pickle, where = stream.pickle, stream.where
        raised = second_opinion.alarms(pickle.source, pickle.start, stream.opinion_end())
        if not stream.counts:
            raised = {name for name in raised if "unknown" not in name}
        elif stream.opinion_end() < pickle.end:
            raised |= {name.name for name in pickle.globals if second_opinion.is_denied(name.module, name.attribute)}
        if stream.counts or raised:
            self.alarms = raised | (self.alarms or set())

        findings, judged = [], set()
        if stream.counts:
            findings = vetting.vet(pickle, where, stream.scripted)
            judged = {each for name in pickle.globals for each in (name.name, f"{name.module}.{name.attribute}")}
            if pickle.error:
                findings.append(ScanFinding("unreadable", where, f"It breaks off: {pickle.error}.", None, where))
            elif pickle.doubt:
                findings.append(ScanFinding("unverified", where, f"It is ambiguous: {pickle.doubt}.", None, where))
        # A name that picklescan saw and we did not judge means that the two read the bytes differently.
        unseen = sorted(name for name in raised - judged if "unknown" not in name)
        self.disagrees |= bool(unseen)
        return findings + [ScanFinding("unverified", name, _ONLY_PICKLESCAN, None, where) for name in unseen]


def _opinion(alarms: set[str] | None, is_upheld: bool) -> str | None:
    if not alarms:
        return None if alarms is None else "picklescan finds nothing from its denylist."
    said = f"picklescan objects to {some(sorted(alarms))}."
    if is_upheld:
        return said
    if any("unknown" in name for name in alarms):
        return f'{said} It is overruled: it objects to any name that it cannot resolve or that has "unknown" in it.'
    return f"{said} It is overruled: it goes by the name alone, and the arguments here are judged on their own."
