"""A model's entry in the library: its verdict, its identity and its size."""

from collections.abc import Iterable, Mapping

from msgspec import Struct, structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library import cache
from tensorloupe.engine.library.file_versions import Versions, are_current, of_model, versions_of
from tensorloupe.engine.library.side_facts import SideFacts, read_side_facts
from tensorloupe.engine.library.spare_bytes import SpareBytes, spare_bytes
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.places import hub_cache
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.probes import card, model_size
from tensorloupe.engine.probes.identifying import identify
from tensorloupe.engine.probes.identity import Identity
from tensorloupe.engine.probes.model_size import ModelSize
from tensorloupe.engine.readers import registry
from tensorloupe.engine.scan.verdict import Verdict
from tensorloupe.engine.support.errors import Problem, TensorloupeError


class LibraryEntry(Verdict, frozen=True):
    """A model's verdict, with what is worth knowing about it when it is one of many.

    Attributes:
        name: What its owner calls it.
        format: Its format, or None if it does not open.
        problems: The messages of its problems, or of the error that kept it from opening.
        causes: The cause of each of those, without its place and its remedy.
        files: The files of its weights.
        external_data: Those of the files that could be taken for models of their own.
        size: The total size of the files.
        file_sizes: Each file's size, by an identity that all links to it share.
        modified: The latest time, in seconds, at which one of the files was modified.
        changed: The latest ctime, which a replaced file cannot keep.
        trigger_phrase: The phrase that its side files or its metadata declare.
        possible_triggers: Guesses at a trigger phrase: the tags that every training caption has.
        side: What the side files under its own name say.
        revisions: In the Hugging Face cache, the commits that have it, starting with the one that was read.
        is_orphan: Whether it is a blob in Ollama's store that no manifest lists.
        is_incomplete: Whether some of its tensors are missing or cut short.
        spare: The bytes that pruning or halving would save.
    """

    name: str = ""
    identity: Identity = Identity()
    counts: ModelSize | None = None
    format: str | None = None
    problems: tuple[str, ...] = ()
    causes: tuple[str, ...] = ()
    files: tuple[Location, ...] = ()
    external_data: tuple[Location, ...] = ()
    size: int = 0
    file_sizes: Mapping[str, int] = {}
    modified: float = 0
    changed: float = 0
    trigger_phrase: str | None = None
    possible_triggers: tuple[str, ...] = ()
    side: SideFacts = SideFacts()
    revisions: tuple[str, ...] = ()
    is_orphan: bool = False
    is_incomplete: bool = False
    spare: SpareBytes = SpareBytes()

    def is_outdated(self) -> bool:
        """Return whether a file of the model's weights has changed since this entry was made."""
        return _extent(self.files) != (self.size, self.modified, self.changed)


def total_size(entries: Iterable[LibraryEntry]) -> int:
    """Return the bytes that some models' weights take on disk. A file counts once, however many links lead to it."""
    sizes: dict[str, int] = {}
    for entry in entries:
        sizes.update(entry.file_sizes)
    return sum(sizes.values())


def _extent(files: Iterable[Location]) -> tuple[int, float, float]:
    """Return the total size of some files, and the latest times in seconds at which one was modified and changed."""
    versions = [version for path in files if (version := path.version())]
    modified = max((version.modified for version in versions), default=0)
    changed = max((version.changed for version in versions), default=0)
    return sum(version.size for version in versions), modified / 1e9, changed / 1e9


class _Remembered(Struct):
    entry: LibraryEntry
    versions: Versions  # These are of the files that only reading the model revealed.


def remembered(model: LocatedModel) -> LibraryEntry | None:
    """Return a model's entry from the cache, if it is there and none of the model's files has changed."""
    if not isinstance(model.path, DiskPath):
        return None
    record = cache.recall(str(model.path.normalised()), cache.key(of_model(model)), _Remembered)
    if record and are_current(record.versions):
        return _as_found(record.entry, model)
    return None


def _as_found(entry: LibraryEntry, model: LocatedModel) -> LibraryEntry:
    """Return an entry with the facts that depend on how its model was found, and not on the model's files."""
    snapshots = filter(None, map(hub_cache.snapshot_of, (model.path, *model.other_revisions)))
    revisions = tuple(map(hub_cache.revision_title, snapshots))
    return structs.replace(entry, name=model.name, revisions=revisions, is_orphan=model.is_orphan)


def describe(model: LocatedModel, opened: Checkpoint | TensorloupeError | None = None) -> LibraryEntry:
    """Return a model's entry. Unless the model is `opened` already, it is read now and the entry is remembered."""
    from tensorloupe.engine.scan.scanning import open_to_scan  # A look at a known folder needs no reader.

    if opened:  # It may be older than the files, so its entry is not remembered.
        return _build_entry(model, opened)
    before = of_model(model)
    key = cache.key(before)
    opened = open_to_scan(model)
    entry = _build_entry(model, opened)
    revealed = versions_of([*entry.files, *_side_files_of_a_file(model, opened)])
    is_stable = are_current(before) and cache.is_settled([*before, *revealed])
    if is_stable and _is_worth_remembering(entry):
        cache.remember(str(model.path.normalised()), key, _Remembered(entry, revealed))
    return entry


def _is_worth_remembering(entry: LibraryEntry) -> bool:
    """Return whether to cache an entry. A failure may pass, and the key covers only our own formats, on a disk."""
    is_built_in = any(format.name == entry.format for format in registry.BUILT_IN)
    return is_built_in and isinstance(entry.path, DiskPath) and entry.verdict != "unreadable" and not entry.problems


def _side_files_of_a_file(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> list[Location]:
    """Return the side files of a model that is opened by a file, and the folders in which more could appear."""
    if model.is_folder or not isinstance(opened, Checkpoint) or opened.archives:
        return []
    side_files = [entry.path for entry in opened.model_files.with_role("config", "code")]
    return [*side_files, *{path.parent for path in side_files}]


def _build_entry(model: LocatedModel, opened: Checkpoint | TensorloupeError) -> LibraryEntry:
    """Scan a model, and add its identity and size if it opened."""
    from tensorloupe.engine.scan.scanning import scan_model

    verdict = scan_model(model, opened)
    files = opened.outer_files if isinstance(opened, Checkpoint) else tuple(model.weight_files())
    size, modified, changed = _extent(files)
    entry = LibraryEntry(
        **structs.asdict(verdict), name=model.name, files=files, size=size, modified=modified, changed=changed
    )
    file_sizes = {str(path.identity()): version.size for path, version in versions_of(files) if version}
    side = read_side_facts(model.path, model.companions)
    triggers = ", ".join(side.triggers) or None
    entry = structs.replace(_as_found(entry, model), file_sizes=file_sizes, side=side, trigger_phrase=triggers)
    if isinstance(opened, TensorloupeError):
        return structs.replace(entry, problems=(str(opened),), causes=(opened.cause,))
    problems = list(opened.problems)
    try:
        identity = identify(opened)
    except TensorloupeError as error:  # One of the user's signatures has a mistake.
        identity = Identity()
        problems.append(Problem.from_error(error))
    counts = model_size.count(opened)
    return structs.replace(
        entry,
        identity=identity,
        counts=counts,
        spare=spare_bytes(opened, counts),
        is_incomplete=any(problem.kind == "lost" for problem in problems),
        format=opened.format,
        external_data=files[1:] if registry.named(opened.format).has_external_data else (),
        trigger_phrase=triggers or card.trigger_phrase(opened.metadata),
        possible_triggers=tuple(card.possible_triggers(opened.metadata)),
        problems=tuple(problem.message for problem in problems),
        causes=tuple(problem.cause for problem in problems),
    )
