"""Which files are the ranks of one model. Names decide where a library chooses them, and contents where people do."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.places import folders
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import natural

ZERO_OPTIMISER = re.compile(r"((?:bf16_)?)zero_pp_rank_([0-9]{1,6})_?mp_rank_00_?optim_states\.pt")
ZERO_MODEL = re.compile(r"(?:zero_pp_rank_([0-9]{1,6})_)?mp_rank_00_model_states\.pt")
SAFETENSORS_PIECE = re.compile(r"shard-([0-9]{5})-model-([0-9]{5})-of-([0-9]{5})\.safetensors")
# DeepSpeed writes these for tensor, pipeline and expert parallelism, whose cuts its files do not describe.
_MODEL_PARALLEL = r".*mp_rank_(?!00_?[a-z]).*_states\.pt|(layer|expert)_[0-9].*model_states\.pt"
_NUMBER = re.compile(r"(?<![0-9])[0-9]{1,6}(?![0-9])")
_RANK_NUMBER = r"(?i)rank[-_.]?([0-9]{1,6})(?![0-9])"
_PICKLE_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".pkl", ".tar")
_SEARCHED_BYTES = 32 << 10  # A pickle names a class where it first uses it, and it comes first in its file.
_SEARCHED_BYTES_OF_RANK = 1 << 20


class Numbering(Struct, frozen=True):
    """How a rank's number goes into its file's name."""

    before: str
    after: str
    width: int
    first: int = 0  # This is the number in the name of rank 0.

    def name_of(self, rank: int) -> str:
        return f"{self.before}{rank + self.first:0{self.width}}{self.after}"

    def rank_of(self, name: str) -> int | None:
        """Return the rank whose file has this name, or None if it is the name of another file."""
        number = name.removeprefix(self.before).removesuffix(self.after)
        if _NUMBER.fullmatch(number) and name == self.before + number + self.after and int(number) >= self.first:
            return int(number) - self.first
        return None


class RankFiles(Struct, frozen=True):
    """The files, in one folder, that the ranks of one model saved. Only those that are present are listed."""

    kind: Literal["zero", "pickles", "safetensors"]
    files: tuple[Location, ...]
    numbering: Numbering | None = None  # This is for pickles, which have no fixed names.


def is_named_as_rank(name: str) -> bool:
    """Return whether a file's name alone suggests that it is one rank's."""
    return bool(re.search(_RANK_NUMBER, name) or SAFETENSORS_PIECE.fullmatch(name))


def rank_files(path: Location) -> RankFiles | None:
    """Return the set of ranks' files that a file belongs to, or None if it is no rank's file."""
    name = path.name
    with suppress(TensorloupeError):
        if SAFETENSORS_PIECE.fullmatch(name) and path.is_present():
            return _safetensors_files(path)
        if (ZERO_OPTIMISER.fullmatch(name) or ZERO_MODEL.fullmatch(name)) and path.is_present():
            return zero_files(path.parent)
        if name.lower().endswith(_PICKLE_SUFFIXES) and _NUMBER.search(name) and path.is_present():
            return _pickle_files(path)
    return None


def zero_files(folder: Location) -> RankFiles | None:
    """Return the files of the ZeRO checkpoint in a step's folder, or None if it holds none that can be joined."""
    names = folder.child_names()
    own = [name for name in names if ZERO_OPTIMISER.fullmatch(name) or ZERO_MODEL.fullmatch(name)]
    if not any("zero_pp_rank" in name for name in own) or any(re.fullmatch(_MODEL_PARALLEL, name) for name in names):
        return None
    return RankFiles("zero", _paths(folder, own))


def latest_step(folder: Location) -> Location | None:
    """Return the subfolder that DeepSpeed's file `latest` names, if there is one."""
    with suppress(TensorloupeError):
        if (folder / "latest").is_file():
            step = folders.inside(folder, (folder / "latest").open_blob().head(256).decode(errors="replace").strip())
            return step if step.parent == folder and step.is_dir() else None
    return None


def _paths(folder: Location, names: Sequence[str]) -> tuple[Location, ...]:
    return tuple(folder / name for name in sorted(names, key=natural))


def _safetensors_files(path: Location) -> RankFiles:
    ending = path.name.rpartition("-of-")[2]
    names = [name for name in path.parent.child_names() if SAFETENSORS_PIECE.fullmatch(name) and name.endswith(ending)]
    return RankFiles("safetensors", _paths(path.parent, names))


def _pickle_files(path: Location) -> RankFiles | None:
    """Return the files that differ from this one in a rank's number. `lora_rank8.pt` has such a name, but no pieces."""
    if named := list(re.finditer(_RANK_NUMBER, path.name)):
        found = _numbered(path, named[-1].span(1))
        # A damaged file still belongs to its set.
        if not any(_names_pieces(file, _SEARCHED_BYTES_OF_RANK) for file in dict.fromkeys([path, *found.files[:2]])):
            return None
        return found
    if not _names_pieces(path, _SEARCHED_BYTES) or (rank := _saved_rank(path.open_blob())) is None:
        return None
    for number in reversed(list(_NUMBER.finditer(path.name))):
        if (first := int(number[0]) - rank) in (0, 1):
            found = _numbered(path, number.span(), first)
            others = [file for file in found.files if file != path][:2]
            # The number may as well be an epoch, and then the other files are of the same rank.
            if any(_saved_rank(other.open_blob()) not in (None, rank) for other in others):
                return found
    return None


def _numbered(path: Location, span: tuple[int, int], first: int = 0) -> RankFiles:
    start, end = span
    width = end - start if path.name[start] == "0" else 1
    numbering = Numbering(path.name[:start], path.name[end:], width, first)
    names = [name for name in path.parent.child_names() if numbering.rank_of(name) is not None]
    return RankFiles("pickles", _paths(path.parent, names), numbering)


def _names_pieces(path: Location, searched_bytes: int) -> bool:
    """Return whether the start of a file names one of the classes that hold a rank's piece of a tensor."""
    try:
        return _start_names_pieces(path.open_blob(), searched_bytes)
    except TensorloupeError:
        return False


@lru_cache(maxsize=4096)
def _start_names_pieces(file: Blob, searched_bytes: int) -> bool:
    head = file.head(searched_bytes)
    return b"torch.distributed" in head and (b"DTensor" in head or b"ShardedTensor" in head)


@lru_cache(maxsize=64)
def _saved_rank(file: Blob) -> int | None:
    from tensorloupe.engine.readers import registry
    from tensorloupe.engine.readers.ranks.pickles import saved_rank

    try:
        return saved_rank(registry.read_file(file))
    except TensorloupeError:
        return None
