"""The zip container that `torch.save`, TorchScript and `.pt2` share, read as torch reads it."""

import struct
from collections.abc import Iterator
from contextlib import suppress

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
from tensorloupe.engine.readers.pickles.nodes import Pickle
from tensorloupe.engine.readers.pickles.rebuild import Rebuilder
from tensorloupe.engine.readers.pickles.storages import storage_bytes
from tensorloupe.engine.support.errors import DOWNLOAD_AGAIN, Problem, TensorloupeError
from tensorloupe.engine.support.text import some

_ZIP64_ENDING = 98  # The bytes of the three records with which torch ends an archive.
CHECKED_ON_OPENING = 64 << 20  # A larger pickle holds arrays itself, and is checked when they are read.


class Archive:
    """Members are named from inside the root folder, and in lower case, since torch ignores case."""

    def __init__(self, container: ZipArchive) -> None:
        self.file, self.cut = container.file, container.is_cut
        # The pickle tells the sizes of the storages, which makes their recovery faster than a plain zip's.
        self.listed = list(_recover(self.file)) if self.cut and not container.is_nested else container.members
        root = self.listed[0][0].partition("/")[0] + "/" if self.listed else ""
        self.root = root if self.listed and self.listed[0][0].startswith(root) else ""
        skip, root = len(self.root), self.root.lower()
        self.members = {name.lower()[skip:]: m for name, m in self.listed if name[:skip].lower() == root}
        self.lost: dict[Source, int] = {}  # the storages that are not there, and their sizes
        self._parsed: dict[str, Source] = {}  # These members describe the tensors.

    def names(self, folder: str) -> list[str]:
        """The files below a folder, spelled as they are in the archive."""
        inside = (name[len(self.root) :] for name, _ in self.listed if name.startswith(self.root + folder))
        return [name for name in inside if not name.endswith("/")]

    def read(self, name: str, limit: int = limits.HEADER_BYTES) -> bytes:
        source, size = self.member(name)
        limits.check(self.file, f"member {name}", size, limit, "bytes")
        self._parsed[name] = source
        return bytes(source.read(0, size))

    def inner(self, name: str) -> "Archive":
        source, size = self.member(name)
        return Archive(ZipArchive(self.file, (source, 0, size)))

    def text(self, name: str) -> Text:
        source, size = self.member(name)
        return Text(source, 0, size)

    def member(self, name: str) -> zip.Member:
        if found := self.members.get(name.lower()):
            return found
        raise TensorloupeError(f"{self.file.path}: the archive has no {name}. {DOWNLOAD_AGAIN}")

    def pickle(self, name: str) -> Pickle:
        source, size = self.member(name)
        self._parsed[name] = source
        return machine.run(source, 0, size)

    def rebuilder(self, folder: str) -> Rebuilder:
        def locate(key: str, size: int) -> tuple[Source, int]:
            found = self.members.get(f"{folder}/{key}".lower())
            if found and found[1] >= size and type(found[0]) is not Missing:
                return found[0], 0
            cause = "is cut off" if self.cut else "is too short" if found else "is missing"
            missing = Missing(f"the storage {folder}/{key} {cause}.", DOWNLOAD_AGAIN, str(self.file.path))
            missing = found[0] if found and type(found[0]) is Missing else missing
            self.lost[missing] = size
            return missing, 0

        big_endian = "byteorder" in self.members and self.read("byteorder", 16) == b"big"
        return Rebuilder(str(self.file.path), locate, big_endian)

    def problems(self, tensors: list[Tensor]) -> Iterator[Problem]:
        hit = [t for t in tensors if any(leaf in self.lost for leaf in t.source.leaves())] if self.lost else []
        if self.cut and hit:
            kept = sum(source.size for _, (source, _) in self.listed if isinstance(source, zip.Stored))
            full_size = max(self.file.size + 1, kept + sum(self.lost.values()))
            yield damage.cut_short(self.file, full_size, [tensor.name for tensor in hit], exact=False)
        elif self.cut:
            message = f"{self.file.path}: the archive's directory is cut off or damaged, so torch refuses the file. "
            yield Problem(message + "Every tensor is whole: export it for a clean copy.", kind="excess")
        elif hit:
            lost = tuple(tensor.name for tensor in hit)
            yield Problem(f"{hit[0].missing} It hits {some(lost)}.", kind="lost", tensors=lost)
        if len(self.members) < len(self.listed):
            yield from damage.repeated_members(self.file, (name.lower() for name, _ in self.listed))
        yield from self._wrong_checksums()

    def noting_appended(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return the archive's checkpoint, with a problem if `torch.save` wrote further archives after it."""
        start = _start_of_appended(self.file)
        if not start:
            return checkpoint
        # The first archive's directory is not at the end of the file, which is no damage.
        problems = [problem for problem in checkpoint.problems if problem.kind != "excess"]
        fault = "it is a further zip archive, and only the first is listed"
        problems.append(damage.unreadable_record(self.file, start, fault, "Save each checkpoint to a file of its own."))
        return structs.replace(checkpoint, problems=tuple(problems))

    def _wrong_checksums(self) -> Iterator[Problem]:
        """Check the members that were parsed. The tensors' own are checked by whatever reads all of their bytes."""
        for name, source in self._parsed.items():
            if isinstance(source, zip.Stored) and source.size <= CHECKED_ON_OPENING and not checksums.is_intact(source):
                cause = f"the checksum of {name} is wrong, so names or shapes may have changed since it was saved."
                yield Problem(
                    f"{self.file.path}: {cause} {DOWNLOAD_AGAIN}", kind="corrupt", options=(checksums.IGNORE,)
                )


def _start_of_appended(file: Blob) -> int:
    """Return where the last archive starts if `torch.save` wrote several to one open file, or else 0."""
    end = file.size - _ZIP64_ENDING
    if end <= 0:
        return 0
    signature, directory_size, directory_offset = struct.unpack("<4s36xQQ", file.read(end, 56))
    start = end - directory_size - directory_offset
    if signature == b"PK\x06\x06" and start > 0 and file.read(start, 4) == zip.MAGIC:
        return int(start)
    return 0


def _recover(file: Blob) -> Iterator[tuple[str, zip.Member]]:
    expected: dict[str, int] = {}
    for name, (source, size) in whole_members(file, expected):
        yield name, (source, size)
        if name.endswith("/data.pkl"):
            with suppress(*damage.MALFORMED):
                storages = map(storage_bytes, machine.run(source, 0, size).references)
                expected |= {f"{name.removesuffix('.pkl')}/{key}": length for key, length in storages}
