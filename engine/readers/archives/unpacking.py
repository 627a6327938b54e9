"""The members of a zip or tar archive as a folder, and a compressed file as the file that it unpacks to."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePosixPath

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.sources.derived import Joined
from tensorloupe.engine.places.tree import file_tree
from tensorloupe.engine.readers.common import damage, file_names, limits
from tensorloupe.engine.readers.containers import compressed, zip_archive
from tensorloupe.engine.readers.format import HEAD, Candidate
from tensorloupe.engine.readers.pickles.marks import is_tar
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import some

_SET_ASIDE = ".set-aside"  # Members that are no part of the model go in this folder, where the scan still finds them.
_PEEK = 4 << 20  # This much of a compressed file is unpacked to tell whether it holds a model.
_MOST_PEEKED_MEMBERS = 200
_PIECE = 1 << 20
_CUT_SHORT = "the archive is cut short, so files of the model may be missing."
_MODEL_CONFIGS = ("model_config.yaml", "model_index.json", "adapter_config.json")


class Member(Struct):
    """An entry of an archive. A link or a device has no `source`."""

    name: str
    source: Source | None
    size: int


class Unpacked(Struct):
    """What an archive holds: a folder, or one file. The problems are about members that are no part of the model."""

    place: Location
    problems: list[Problem] = []


def unpack(file: Candidate) -> Unpacked:
    """Return what an archive or a compressed file holds. Nothing is written but a temporary file."""
    blob = file.blob
    if file.head.startswith(zip_archive.MAGIC):
        archive = file.parsed(zip_archive.of_candidate)
        members = [Member(each.name, each.source, each.size) for each in archive.members if each.name[-1:] != "/"]
        unpacked = _as_folder(blob, members)
        unpacked.problems += archive.trailing()
        if archive.is_cut:
            unpacked.problems.append(Problem(_CUT_SHORT, DOWNLOAD_AGAIN, str(blob.path), "lost"))
        return unpacked
    if is_tar(file.head):
        problems: list[Problem] = []
        unpacked = _as_folder(blob, list(_tar_members(blob, problems)))
        return Unpacked(unpacked.place, unpacked.problems + problems)
    source = compressed.decompressed(blob)
    name = compressed.unpacked_name(blob.path.name)
    return Unpacked(file_tree(str(blob.path), {name: (source, source.size)}) / name)


def _tar_members(file: Blob, problems: list[Problem]) -> Iterator[Member]:
    """Yield the members of a tar archive, and add to `problems` if it does not end after them."""
    import tarfile

    try:
        with tarfile.open(fileobj=file.stream(), mode="r:") as archive:
            for number, entry in enumerate(jobs.paced(archive)):
                limits.check(file, "archive", number, limits.TENSORS, "members")
                if entry.isfile() and not entry.issparse():
                    yield Member(entry.name, Joined((file,), (entry.offset_data,), (max(entry.size, 1),)), entry.size)
                elif not entry.isdir():
                    yield Member(entry.name, None, 0)
            problems += _problems_of_end(file, archive.offset)
    except (tarfile.TarError, MemoryError, *damage.MALFORMED) as error:
        raise TensorloupeError("this tar archive is damaged or cut short.", DOWNLOAD_AGAIN, where=file.path) from error


def _problems_of_end(file: Blob, end: int) -> Iterator[Problem]:
    """Check that zeros follow a tar archive's last member. `tarfile` stops quietly at a header that is lost or bad."""
    if end >= file.size:
        yield Problem(_CUT_SHORT, DOWNLOAD_AGAIN, str(file.path), "lost")
    pieces = (file.read(at, min(_PIECE, file.size - at)) for at in jobs.paced(range(end, file.size, _PIECE)))
    if any(piece.strip(b"\0") for piece in pieces):
        cause = f"the archive cannot be read past byte {end:,}, so files of the model may be missing."
        yield Problem(cause, DOWNLOAD_AGAIN, str(file.path), "lost")


def _as_folder(file: Blob, members: list[Member]) -> Unpacked:
    """Return the members as a folder. One that unpacking could put outside it, or over another, is a problem."""
    files: dict[str, tuple[Source, int]] = {}
    strays, repeated = [], []
    for number, member in enumerate(jobs.paced(members)):
        path = PurePosixPath(member.name.replace("\\", "/"))  # Some Windows programs zip with backslashes.
        limits.check(file, "archive", len(path.parts), limits.NESTING, "levels of folders")
        name = str(path)
        if member.source is None or path.is_absolute() or not path.parts or ".." in path.parts or ":" in path.parts[0]:
            strays.append(member.name)
            name = f"{_SET_ASIDE}/{number}/{path.name}"
        elif name in files:
            repeated.append(member.name)
            name = f"{_SET_ASIDE}/{number}/{path.name}"
        if member.source is not None:
            files[name] = member.source, member.size
    problems = []
    if strays:
        cause = f"the archive has links, or names that lead out of it, which are not followed: {some(strays)}."
        problems.append(Problem(cause, "Pack the model again with plain files.", str(file.path), "ambiguous"))
    if repeated:
        cause = f"the archive has several members called {some(repeated)}."
        problems.append(Problem(cause, "Pack the model again with each file once.", str(file.path), "ambiguous"))
    return Unpacked(_past_lone_folders(file_tree(str(file.path), files)), problems)


def _past_lone_folders(folder: Location) -> Location:
    """Return the folder that was packed, which an archive often keeps as its only entry."""
    while True:
        listing = folder.list_names()
        inner = [name for name in listing.folders if name not in (_SET_ASIDE, "__MACOSX")]
        if len(inner) != 1 or any(not name.startswith("._") for name in listing.files):
            return folder
        folder = folder / inner[0]


def seems_to_hold_model(file: Candidate) -> bool:
    """Return whether an archive's members, or the start of a compressed file, are named as a model's are."""
    if file.head.startswith(zip_archive.MAGIC):
        return any(map(_is_model_file, file.parsed(zip_archive.of_candidate).names()))
    if is_tar(file.head):
        return _lists_model(file.blob)
    if not compressed.is_compressed(file.head):
        return False
    name = compressed.unpacked_name(file.blob.path.name)
    if file_names.has_model_suffix(name):
        return True
    start = bytearray()
    with suppress(EOFError, *compressed.failures()):
        for piece in compressed.pieces(file.blob.stream(), _PEEK):
            start += piece
            if len(start) >= _PEEK or (len(start) >= HEAD and not is_tar(bytes(start[:HEAD]))):
                break
    return is_tar(bytes(start[:HEAD])) and _lists_model((file_tree("", {name: bytes(start)}) / name).open_blob())


def _lists_model(tar: Blob) -> bool:
    with suppress(TensorloupeError):
        return any(_is_model_file(member.name) for member in islice(_tar_members(tar, []), _MOST_PEEKED_MEMBERS))
    return False


def _is_model_file(name: str) -> bool:
    """Return whether a member is named as weights are. `.bin` and the like are too common in other archives."""
    is_vague = name.lower().endswith((".bin", ".pb", ".pkl", ".npy")) and "model" not in name.lower()
    return name.endswith(_MODEL_CONFIGS) or (file_names.has_model_suffix(name) and not is_vague)
