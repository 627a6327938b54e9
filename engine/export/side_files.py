"""Which of a model's other files go with its weights into an export or a copy, and why the rest stay behind."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import islice
from pathlib import PurePath

from msgspec import Struct, structs

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.model_files import FileRole, ModelFile, ModelFiles
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.locate import knowledge
from tensorloupe.engine.places import folders, hub_cache
from tensorloupe.engine.readers.common.file_names import LFS_POINTER
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import some

LARGE = 2_000_000  # Bytes, beyond which a file of no known role is not taken to be part of a model.
FILES_LISTED = 200  # A subfolder that stays behind with more files than this is named as a whole.

PICKLE = "a pickle"
_REASONS: dict[FileRole, str] = {
    "weights": "not exported",
    "twin": "the same weights in another form",
    "training state": "training state",
    "other model": "not known to be part of this model",
    "other revision": "another revision",
    "unrelated": "not named by the model",
    "hidden": "hidden",
}
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib", ".dill", ".pt", ".pth", ".ckpt")
_KEYS = re.compile(rb"hf_[A-Za-z]{34}|AKIA[0-9A-Z]{16}|gh[pousr]_\w{36}|\bsk-[\w-]{32}|-----BEGIN [A-Z ]*PRIVATE KEY")
_SECRET_SETTING = re.compile(
    rb"""(?i)(password|passwd|secret|(api|access|secret)[-_]?key|(api|auth|access|hf|hub)[-_]?token)["']?\s*[:=]\s*["']?[\w/+-]{6}"""
)


class SideFile(Struct, frozen=True):
    """A file of a model other than the weights that are written, and what becomes of it."""

    name: str  # The path from the model's folder. That of a whole subfolder ends with a slash.
    path: Location
    role: FileRole
    size: int
    reason: str | None  # Why it stays behind, or None if it is carried.
    can_carry: bool = True  # Whether the user may have it carried all the same.

    @property
    def is_carried(self) -> bool:
        return self.reason is None


class Policy(Struct, frozen=True):
    """What the job and the user ask for, beyond the usual rules."""

    takes_training_state: bool = False
    takes_code: bool = True
    carry: Collection[str] = ()  # The names of files or subfolders to carry although they would stay behind.
    leave: Collection[str] = ()
    ruled_out: Mapping[Location, str] = {}  # The files that the result has no place for, each with the reason.
    reason_for_all: str | None = None  # Why the result has no place for any file.


def choose(files: ModelFiles, written: Collection[Location], policy: Policy) -> list[SideFile]:
    """Return what becomes of each of a model's files.

    Args:
        files: The model's files.
        written: Those that the job writes itself, such as the weights. They are not in the result.
        policy: The exceptions to the usual rules.

    Raises:
        TensorloupeError: The policy names a file that the model does not have, or one that cannot be carried.
    """
    entries = [inner for entry in files.entries if entry.path not in written for inner in _expanded(entry)]
    chosen = [_judged(entry, entry.home or files.home, policy) for entry in jobs.paced(entries)]
    for name in (*policy.carry, *policy.leave):
        if not any(_is_named(file, [name]) for file in chosen):
            known = some((file.name for file in chosen), 12) or "none"
            raise TensorloupeError(f"the model has no side file {name}.", f"Choose among: {known}.", where=files.home)
    return chosen


def notes_on(files: ModelFiles, chosen: Iterable[SideFile]) -> list[str]:
    """Return the sentences that name the code that is carried, and every file that stays behind."""
    code, left = [], defaultdict(list)
    for file in chosen:
        if file.reason:
            left[file.reason].append(file.name)
        elif file.role == "code":
            code.append(file.name)
    notes = [f"Left behind ({reason}): {some(names, FILES_LISTED)}." for reason, names in left.items()]
    if code:
        notes.insert(0, f"Carried code that was not checked, so the result is unverified: {some(code, FILES_LISTED)}.")
    repository = hub_cache.repository_of(files.home)
    if repository and hub_cache.has_unfinished_download(repository):
        notes.append("A download of this model has not finished, so some of its files may not be here yet.")
    return notes


def _expanded(entry: ModelFile) -> Iterator[ModelFile]:
    """Yield the files of a subfolder that has few enough to list, and otherwise the entry itself."""
    if entry.is_folder and entry.role not in ("hidden", "other revision"):
        limit = None if entry.role == "training state" else FILES_LISTED + 1
        try:
            paths = list(islice(folders.files_below(entry.path), limit))
        except TensorloupeError:
            paths = []
        if paths and len(paths) != limit:
            for path in paths:
                name = f"{entry.name}/{path.name_from(entry.path)}"
                yield ModelFile(path, name, "hidden" if "/." in name else entry.role)
            return
    yield entry


def _judged(entry: ModelFile, home: Location, policy: Policy) -> SideFile:
    if entry.is_folder or entry.role == "other revision":
        name = entry.name + "/" if entry.is_folder else entry.name
        return _forced(SideFile(name, entry.path, entry.role, 0, _REASONS[entry.role], False), policy)
    try:
        file = entry.path.open_blob()
        file.head(1)
    except TensorloupeError:
        return _forced(SideFile(entry.name, entry.path, entry.role, 0, "a broken link, or unreadable", False), policy)
    side_file = SideFile(entry.name, entry.path, entry.role, file.size, None)
    never = _reason_never_to_carry(entry, policy)
    if not never:
        if _is_named(side_file, policy.leave):
            return structs.replace(side_file, reason="by your choice")
        if not _is_named(side_file, policy.carry) and (reason := _reason_to_leave(entry, file, home, policy)):
            return structs.replace(side_file, reason=reason)
        if _is_training_state_to_take(entry, policy) or not _holds_pickle(file):
            return side_file
    return _forced(structs.replace(side_file, reason=never or PICKLE, can_carry=False), policy)


def _forced(file: SideFile, policy: Policy) -> SideFile:
    """Refuse a request to carry a file that cannot be carried, and otherwise return the file."""
    if file.name.rstrip("/") in map(_normalised, policy.carry):
        raise TensorloupeError(
            f"this cannot go with the weights ({file.reason}).", "If you need it, copy it by hand.", where=file.path
        )
    return file


def _is_named(file: SideFile, names: Collection[str]) -> bool:
    return any(f"{file.name.rstrip('/')}/".startswith(f"{_normalised(name)}/") for name in names)


def _normalised(name: str) -> str:
    return PurePath(os.path.normpath(name)).as_posix()


def _is_training_state_to_take(entry: ModelFile, policy: Policy) -> bool:
    return entry.role == "training state" and policy.takes_training_state


def _reason_never_to_carry(entry: ModelFile, policy: Policy) -> str | None:
    if reason := policy.ruled_out.get(entry.path, policy.reason_for_all):
        return reason
    if entry.role in ("weights", "twin"):  # A library could load it in place of the new weights.
        return _REASONS[entry.role]
    if entry.name.lower().endswith(_PICKLE_SUFFIXES) and not _is_training_state_to_take(entry, policy):
        return _REASONS.get(entry.role, PICKLE)
    return None


def _reason_to_leave(entry: ModelFile, file: Blob, home: Location, policy: Policy) -> str | None:
    if not folders.stays_inside(entry.path, home):
        return "a link that leads out of the model"
    if file.head(len(LFS_POINTER)) == LFS_POINTER:
        return "a Git LFS pointer; `git lfs pull` fetches the file"
    if _is_training_state_to_take(entry, policy):
        return None
    if entry.role in _REASONS:
        return _REASONS[entry.role]
    if entry.role == "code" and not policy.takes_code:
        return "code"
    if entry.role in ("other", "preview"):
        if kind := knowledge.private_kind(entry.path.name):
            return f"looks like {kind}"
        if file.size > LARGE:
            return "large, and of no known role"
    if entry.role not in ("tokenizer", "config") and _holds_credentials(file, is_of_known_role=entry.role != "other"):
        return "looks like credentials"
    return None


@lru_cache(maxsize=1024)
def _holds_pickle(file: Blob) -> bool:
    from tensorloupe.engine.scan.streams import holds_pickle  # An export of a lone file does not need the scan.

    return holds_pickle(file)


@lru_cache(maxsize=1024)
def _holds_credentials(file: Blob, is_of_known_role: bool) -> bool:
    """Code and documents often show a placeholder for a password, so in those only a real key counts."""
    content = file.head(LARGE)
    return bool(_KEYS.search(content) or (not is_of_known_role and _SECRET_SETTING.search(content)))
