"""The zip container that `torch.save`, TorchScript and `.pt2` share, read as torch reads it."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.sections import Text
from tensorloupe.engine.core.sources import checksums
from tensorloupe.engine.core.sources.base import Missing, Source
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import damage, limits
from tensorloupe.engine.readers.containers import zip
from tensorloupe.engine.readers.containers.zip_archive import ZipArchive
from tensorloupe.engine.readers.containers.zip_recovery import whole_members
from tensorloupe.engine.readers.pickles import machine
from tensorloupe.engine.readers.pickles.contents import result_of
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.storages import storage_of
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError

_ZIP64_ENDING = 98  # The three records with which torch ends an archive take this many bytes.
CHECKED_ON_OPENING = 64 << 20  # A larger pickle holds arrays itself, and is checked when they are read.


class Archive:
    """A zip archive whose members are found as torch finds them: from inside the root folder, and ignoring case."""

    def __init__(self, container: ZipArchive) -> None:
        self.file = container.file
        self.is_cut = container.is_cut
        self._container = container
        # `listed` has every member, even those that torch would not find.
        self.listed = list(_recover(self.file)) if self.is_cut and not container.is_nested else container.members
        self.root = _root_folder(self.listed)
        self.members = _by_inner_name(self.listed, self.root)
        self._lost_storages: dict[Source, int] = {}  # Each maps to the size that it should have.
        self._parsed: dict[str, Source] = {}  # These members describe the tensors.

    def names(self, folder: str) -> list[str]:
        """Return the names of the files below a folder, from the root folder and in their original case."""
        names = (member.name for member in self.listed if member.name.startswith(self.root + folder))
        return [name.removeprefix(self.root) for name in names if not name.endswith("/")]

    def member(self, name: str) -> zip.Member:
        """Return the member with this name, or raise a `TensorloupeError` if there is none."""
        if member := self.members.get(name.lower()):
            return member
        raise TensorloupeError(f"the archive has no {name}.", DOWNLOAD_AGAIN, where=self.file.path)

    def read(self, name: str, limit: int = limits.HEADER_BYTES) -> bytes:
        """Return the bytes of a member, which may have at most `limit` of them."""
        member = self.member(name)
        limits.check(self.file, f"member {name}", member.size, limit, "bytes")
        self._parsed[name] = member.source
        return bytes(member.source.read(0, member.size))

    def inner(self, name: str) -> "Archive":
        """Return a member that is itself an archive."""
        return Archive(ZipArchive(self.file, self.member(name).span))

    def text(self, name: str) -> Text:
        """Return a member as a text that is read when it is shown."""
        member = self.member(name)
        return Text(member.source, 0, member.size)

    def root_node(self, name: str) -> Any:
        """Return the node that a member's pickle builds, or raise a `TensorloupeError` if it is broken."""
        member = self.member(name)
        self._parsed[name] = member.source
        return result_of(self.file, machine.run(member.source, 0, member.size))

    def rebuilder(self, folder: str, suffix: str = "") -> Rebuilder:
        """Return a rebuilder for the tensors whose storages are the members in a folder, each named key and suffix."""

        def locate(key: str, size: int) -> tuple[Source, int]:
            name = f"{folder}/{key}{suffix}"
            member = self.members.get(name.lower())
            if member and member.size >= size and type(member.source) is not Missing:
                return member.source, 0
            missing = self._missing_storage(name, member)
            self._lost_storages[missing] = size
            return missing, 0

        big_endian = "byteorder" in self.members and self.read("byteorder", 16) == b"big"
        return Rebuilder(str(self.file.path), locate, big_endian)

    def _missing_storage(self, name: str, member: zip.Member | None) -> Missing:
        if member and type(member.source) is Missing:
            return member.source
        if self.is_cut:
            state = "cut off"
        elif member:
            state = "too short"
        else:
            state = "missing"
        return Missing(f"the storage {name} is {state}.", DOWNLOAD_AGAIN, str(self.file.path))

    def problems(self, tensors: list[Tensor]) -> Iterator[Problem]:
        """Yield the archive's problems, once `tensors` have been rebuilt from it."""
        lost = self._with_lost_storage(tensors)
        lost_names = [tensor.name for tensor in lost]
        if self.is_cut and lost:
            whole_size = sum(member.source.size for member in self.listed if isinstance(member.source, zip.Stored))
            full_size = max(self.file.size + 1, whole_size + sum(self._lost_storages.values()))
            yield damage.cut_short(self.file, full_size, lost_names, exact=False)
        elif self.is_cut:
            cause = "the archive's directory is cut off or damaged, so torch refuses the file."
            yield Problem(cause, "Every tensor is whole: export it for a clean copy.", str(self.file.path), "excess")
        elif lost and (missing := damage.missing_part(lost[0])):
            yield damage.lost_tensors(missing, lost_names)
        if len(self.members) < len(self.listed):
            yield from damage.repeated_members(self.file, (member.name.lower() for member in self.listed))
        yield from self._container.trailing()
        yield from self._wrong_checksums()

    def _with_lost_storage(self, tensors: list[Tensor]) -> list[Tensor]:
        if not self._lost_storages:
            return []
        return [tensor for tensor in tensors if any(leaf in self._lost_storages for leaf in tensor.source.leaves())]

    def noting_appended(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the archive's checkpoint, with a problem if `torch.save` wrote further archives after it."""
        start = _start_of_appended(self.file)
        if not start:
            return checkpoint
        # The first archive's directory is not at the end of the file, which is no damage.
        problems = [problem for problem in checkpoint.problems if problem.kind != "excess"]
        reason = "it is a further zip archive, and only the first is listed"
        remedy = "Save each checkpoint to a file of its own."
        problems.append(damage.unreadable_record(self.file, start, reason, remedy))
        return structs.replace(checkpoint, problems=tuple(problems))

    def _wrong_checksums(self) -> Iterator[Problem]:
        """Check the members that were parsed. The tensors' own are checked by whatever reads all of their bytes."""
        for name, source in self._parsed.items():
            if isinstance(source, zip.Stored) and source.size <= CHECKED_ON_OPENING and not checksums.is_intact(source):
                cause = f"the checksum of {name} is wrong, so names or shapes may have changed since it was saved."
                yield Problem(cause, DOWNLOAD_AGAIN, str(self.file.path), "corrupt", options=(checksums.IGNORE,))


def _root_folder(members: list[zip.Member]) -> str:
    """Return the top folder of the first member with its slash, or the empty string if that is in no folder."""
    if not members or "/" not in members[0].name:
        return ""
    return members[0].name.partition("/")[0] + "/"


def _by_inner_name(members: list[zip.Member], root: str) -> dict[str, zip.Member]:
    """Return the members that are in the root folder, by their lower-case names from there."""
    length, root = len(root), root.lower()
    return {member.name.lower()[length:]: member for member in members if member.name[:length].lower() == root}


def _start_of_appended(file: Blob) -> int:
    """Return where the last archive starts if `torch.save` wrote several to one open file, or else 0."""
    end = file.size - _ZIP64_ENDING
    if end <= 0:
        return 0
    signature, directory_size, directory_offset = struct.unpack("<4s36xQQ", file.read(end, zip.ZIP64_RECORD_SIZE))
    start = end - directory_size - directory_offset
    if signature == zip.ZIP64_RECORD_MAGIC and start > 0 and file.read(start, 4) == zip.MAGIC:
        return int(start)
    return 0


def _recover(file: Blob) -> Iterator[zip.Member]:
    """Yield the whole members of an archive without a directory. The sizes in its pickle make that faster."""
    expected_sizes: dict[str, int] = {}
    for member in whole_members(file, expected_sizes):
        yield member
        if member.name.endswith("/data.pkl"):
            folder = member.name.removesuffix(".pkl")
            with suppress(*damage.MALFORMED):
                storages = map(storage_of, machine.run(member.source, 0, member.size).references)
                expected_sizes |= {f"{folder}/{storage.key}": storage.size for storage in storages}
