"""Scanning a model: its weights, and whatever else would be loaded with them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import LEVELS, Level, ScanFinding
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob, many_reads
from tensorloupe.engine.locate import roles
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.readers.common.span import Span
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.readers.format import HEAD, Candidate, Format
from tensorloupe.engine.scan import configs, familiar, library_configs
from tensorloupe.engine.scan.judging import PickleJudge
from tensorloupe.engine.scan.streams import Results, Search
from tensorloupe.engine.scan.verdict import Verdict
from tensorloupe.engine.support import fetching, jobs
from tensorloupe.engine.support.errors import TensorloupeError

_PROBLEM_LEVELS: dict[str, Level] = {"lost": "unreadable", "ambiguous": "unverified", "excess": "unverified"}
_CODE = "It is code, which a library runs if it is told to trust the model. That code is not judged."
_MOST_FETCHED_AHEAD = 200  # The ends of more files would not stay in memory until they are searched.
_DEEPEST_PACKED = 2
_CODE_SUFFIXES = (".py", ".pyc", ".pyd", ".so")


class NotFetched(TensorloupeError):
    """Ranged reads cannot cover what the scan must see of a file at an address."""

    def __init__(self, where: object) -> None:
        cause = "it cannot be judged from a few ranges of its bytes, and the rest was not fetched."
        super().__init__(cause, "Download it, and scan it before you load it.", where=where)


def open_to_scan(model: LocatedModel) -> Checkpoint | TensorloupeError:
    """Do as `try_open` does, but give up on a model at an address rather than download it."""
    try:
        with fetching.headers_only():
            return try_open(model)
    except fetching.NeedsDownload:
        return NotFetched(model.path)


def try_open(model: LocatedModel) -> Checkpoint | TensorloupeError:
    """Return a model's checkpoint, or the error that keeps it from opening."""
    try:
        return open_model(model)
    except TensorloupeError as error:
        # A copy has no traceback, which would keep alive all that was read.
        return TensorloupeError(error.cause, error.remedy, where=error.where, options=error.options)


def scan_model(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> Verdict:
    """Judge whether loading a model could run code.

    Args:
        model: Where the model is.
        opened: What `try_open` returned for it. The files of a model that does not open are still searched.

    Returns:
        The verdict on its weights and its side files together.
    """
    jobs.begin_phase("Scanning")
    scan, safe_weights = _scanned(model, opened, PickleJudge(), depth=0)
    return scan.verdict(safe_weights)


def _scanned(
    model: LocatedModel, opened: Checkpoint | TensorloupeError, pickles: PickleJudge, depth: int
) -> tuple["_Scan", list[str]]:
    """Return a finished scan, and its weights' files if those are safe. `depth` counts the side archives around it."""
    if isinstance(opened, Checkpoint):
        scan = _Scan(model, registry.named(opened.format), pickles, depth)
        weight_files = dict.fromkeys(path for path in opened.files if path.is_file())
        scan.findings += _of_problems(opened, model.path.name)
        with scan.sparingly(model.path.name):
            scan.findings += _inspected(opened)
        scan.archives = opened.archives
    else:
        scan = _Scan(model, None, pickles, depth)
        weight_files = dict.fromkeys(model.weight_files())
        scan.add_error(model.path.name, opened)
    with jobs.collector_paused(), many_reads():
        _fetch_ends(list(weight_files))
        for path in weight_files:
            with scan.sparingly(scan.name_of(path)):
                scan.add_file(path, holds_weights=True)
        safe_weights = [] if scan.findings else [scan.name_of(path) for path in weight_files]
        try:
            side_files = [path for path in _side_files(model, opened) if path not in weight_files]
        except TensorloupeError as error:
            side_files = []
            scan.add_error(model.path.name, error)
        _fetch_ends(side_files)
        for path in side_files:
            jobs.breathe()
            with scan.sparingly(scan.name_of(path)):
                scan.add_side_file(path)
    return scan, safe_weights


def _fetch_ends(files: list[Location]) -> None:
    """Fetch side by side what the search reads of every remote file: its start, and where a zip archive would end."""

    def fetch(path: Location) -> None:
        with suppress(TensorloupeError):
            file = path.open_blob()
            file.head(HEAD)
            file.tail(zip.LONGEST_END_RECORD)

    if files and files[0].is_remote:
        jobs.parallel(fetch, files[:_MOST_FETCHED_AHEAD], files[0].side_by_side)


def _of_problems(checkpoint: Checkpoint, name: str) -> Iterator[ScanFinding]:
    """Yield a finding for each problem that leaves some of a model unread or in doubt."""
    for problem in checkpoint.problems:
        if level := _PROBLEM_LEVELS.get(problem.kind):
            yield ScanFinding(level, name, problem.message)


def _inspected(checkpoint: Checkpoint) -> Iterator[ScanFinding]:
    """Yield what its own format's inspection finds in a model, or in each of its shards, and in its parts."""
    for file in checkpoint.joined_from or [checkpoint]:
        yield from registry.named(file.format).inspect(file)
    for part in checkpoint.parts.values():
        yield from _inspected(part)


def _side_files(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> list[Location]:
    """Return the files that a verdict covers beside the weights.

    For a folder or an archive that is everything in it. For a file it is the configs and the code that would be
    loaded with it.
    """
    files = list(roles.every_file(model))
    if isinstance(opened, Checkpoint):
        for inside in (*opened.archives[1:], *opened.files[:1]) if opened.archives else ():
            files += folders.files_below(inside.parents[-1])
        files += [entry.path for entry in opened.model_files.with_role("config", "code")]
    return list(dict.fromkeys(files))


class _Scan:
    """The findings about one model, collected file by file."""

    def __init__(self, model: LocatedModel, opened_as: Format | None, pickles: PickleJudge, depth: int) -> None:
        self.model = model
        self.opened_as = opened_as
        self.depth = depth
        self.archives: tuple[Location, ...] = ()  # The members of these are scanned as files.
        self.findings: list[ScanFinding] = []
        self._pickles = pickles
        self._file_of: dict[ScanFinding, str] = {}
        self._not_inspected = list(filter(None, [model.path.unlisted()]))

    def verdict(self, safe_weights: list[str]) -> Verdict:
        """Conclude the scan. `safe_weights` names the files of the weights, if there is no finding about any."""
        findings = sorted(dict.fromkeys(self.findings), key=lambda finding: LEVELS.index(finding.level), reverse=True)
        level: Level = findings[0].level if findings else "safe"
        opinion = self._pickles.second_opinion(is_dangerous=level == "dangerous")
        summary = familiar.summarise(findings, self._file_of, safe_weights) if level == "unverified" else None
        return Verdict(self.model.path, level, tuple(findings), tuple(self._not_inspected), opinion, summary)

    def name_of(self, path: Location) -> str:
        """Return what findings call a file: its path from the model's folder, or from the top of its archive."""
        if not self.archives or path == self.archives[0]:
            return path.name_from(self.model.home)
        return f"{self.archives[0].name} › {path.name_from(path.parents[-1])}"

    def add_error(self, name: str, error: TensorloupeError) -> None:
        self.findings.append(
            ScanFinding("unverified" if isinstance(error, NotFetched) else "unreadable", name, str(error))
        )

    @contextmanager
    def sparingly(self, name: str) -> Iterator[None]:
        """Leave a file unverified if the block cannot judge it without downloading much of it."""
        try:
            with fetching.headers_only():
                yield
        except fetching.NeedsDownload:
            self.add_error(name, NotFetched(name))

    def add_side_file(self, path: Location) -> None:
        """Scan a file beside the weights. One that is named as a model and has nothing to judge is not inspected."""
        is_named_as_model = file_names.has_model_suffix(path.name) and not path.name.startswith("._")
        # Nothing can be loaded from a socket or a broken link, but missing weights are worth a finding.
        if not (is_named_as_model or path.is_file()):
            return
        if path in self.archives:
            self.add_file(path, holds_weights=False)
        elif _is_packed_model(path):
            self._add_packed_model(path)
        else:
            was_judged = self.add_file(path, holds_weights=False)
            if not self._add_inspection(path, is_named_as_model) and is_named_as_model and not was_judged:
                self._not_inspected.append(self.name_of(path))

    def _add_packed_model(self, path: Location) -> None:
        """Scan a model in an archive as it would be alone. If it does not open, only its pickles are judged."""
        model = LocatedModel(path, path)
        opened = try_open(model) if self.depth < _DEEPEST_PACKED else None
        if isinstance(opened, Checkpoint):
            inner, _ = _scanned(model, opened, self._pickles, self.depth + 1)
            self.findings += inner.findings
            self._file_of |= inner._file_of
            self._not_inspected += inner._not_inspected
        else:
            self.add_file(path, holds_weights=False)
            self._not_inspected.append(self.name_of(path))

    def _add_inspection(self, path: Location, is_named_as_model: bool) -> bool:
        """Inspect a model beside the weights if its format asks for that, and return whether it opened as one."""
        try:
            file = Candidate(path.open_blob())
            formats = (one for one in registry.BUILT_IN if one.is_inspected_as_side_file)
            likely = (one for one in formats if is_named_as_model or one.matches_start(file.head))
            format = next((one for one in likely if one.recognises(file)), None)
        except TensorloupeError:
            return False
        if format is None:
            return False
        try:
            other = format.read(file)
        except TensorloupeError as error:
            if file.blob.size > HEAD:  # A stub has no room for code, but its own library may get further with this.
                where = self.name_of(path)
                reason = f"It could hold code, and could not be inspected: {error.cause}"
                self.findings.append(ScanFinding("unverified", where, reason, None, where))
            return False
        self.findings += [*_of_problems(other, path.name), *format.inspect(other)]
        return True

    def add_file(self, path: Location, holds_weights: bool) -> bool:
        """Scan a file, and return whether the search for pickles found anything in it to judge."""
        where = self.name_of(path)
        was_judged = False
        if path.suffix.lower() in _CODE_SUFFIXES and not holds_weights:
            self.findings.append(ScanFinding("unverified", path.name, _CODE, None, where))
        try:
            file = path.open_blob()
            if configs.is_config(path.name):
                self.findings += configs.code_named_in(file, where)
            for result in self._search(file, where, holds_weights):
                was_judged = True
                for finding in [result] if isinstance(result, ScanFinding) else self._pickles.judge(result):
                    self.findings.append(finding)
                    self._file_of[finding] = where
        except TensorloupeError as error:
            self.add_error(where, error)
        return was_judged

    def _search(self, file: Blob, where: str, holds_weights: bool) -> Results:
        """Search a file for pickles: as a whole or, if its folder's format embeds files in it, each of those."""
        if file.path in self.archives:
            yield from Search(file).around_members(where)
            return
        yield from library_configs.search(file, where)
        model = self.model
        embedded = registry.named(model.folder_format).embedded_files(file) if model.folder_format else None
        if embedded is not None:
            for place in embedded:
                span = Span(file, place.start, place.stop)
                inner = registry.by_start(bytes(file.read(place.start, min(HEAD, len(place)))))
                must_parse = inner is None or inner.may_hold_pickles
                yield from Search(file).in_span(span, f"{where} at byte {place.start:,}", must_parse)
            return
        format = registry.by_start(file.head(HEAD))
        if format is None and holds_weights:
            format = self.opened_as  # The oldest pickle protocols have no mark, so only opening the model tells.
        is_pickle = format is not None and format.container == "pickle"
        is_external_data = holds_weights and model.entry != file.path and not (model.is_index or self.archives)
        yield from Search(file).in_file(where, must_parse=is_pickle and not is_external_data)


def _is_packed_model(path: Location) -> bool:
    """Return whether a file is an archive, or is compressed, and seems to hold a model."""
    if not file_names.is_archive(path.name):
        return False
    from tensorloupe.engine.readers.archives.unpacking import seems_to_hold_model

    try:
        return seems_to_hold_model(Candidate(path.open_blob()))
    except TensorloupeError:
        return False
