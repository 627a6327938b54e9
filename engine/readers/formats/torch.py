"""How each of PyTorch's formats is recognised, and which of them carry code."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.core.sources.blob import Blob
from tensorloupe.engine.readers.containers import zip_archive
from tensorloupe.engine.readers.format import Candidate, DataFormat, Format, ModelFolder
from tensorloupe.engine.readers.pickles import marks
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    from tensorloupe.engine.readers.torch.archive import Archive

_CARRIES_CODE = "It carries program code of its own, which PyTorch runs as it loads the model. That code is not judged."


def code_finding(where: str) -> ScanFinding:
    """Return the finding for a file that holds a TorchScript, mobile or exported program."""
    return ScanFinding("unverified", "TorchScript code", _CARRIES_CODE, None, where)


class _TorchFormat(Format):
    """One of torch's formats. Apart from its pickles, such a file holds code only if it holds a program."""

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        return [code_finding(checkpoint.path.name)] if self.carries_code else []


def _archive_of(file: Candidate) -> "Archive":
    from tensorloupe.engine.readers.torch.archive import Archive

    return Archive(file.parsed(zip_archive.of_candidate))


class _ArchiveFormat(_TorchFormat):
    """One of the formats that share torch's zip container, and are told apart by a member."""

    container = "zip"
    may_hold_pickles = True
    markers: tuple[str, ...]

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(zip_archive.MAGIC)

    def recognises(self, file: Candidate) -> bool:
        return self.matches_start(file.head) and any(name in file.parsed(_archive_of).members for name in self.markers)

    def read(self, file: Candidate) -> Checkpoint:
        archive = file.parsed(_archive_of)
        return archive.noting_appended(self.read_archive(archive))

    def read_archive(self, archive: "Archive") -> Checkpoint:
        """Return the checkpoint of an archive that has one of this format's `markers`."""
        raise NotImplementedError


class TorchZip(_ArchiveFormat):
    """What `torch.save` has written since 1.6."""

    name = "torch-zip"
    markers = ("data.pkl",)

    def read_archive(self, archive: "Archive") -> Checkpoint:
        from tensorloupe.engine.readers.torch import zip_format

        return zip_format.read(archive)


class TorchScript(_ArchiveFormat):
    """What `torch.jit.save` writes."""

    name = "torchscript"
    markers = ("constants.pkl",)
    carries_code = True

    def read_archive(self, archive: "Archive") -> Checkpoint:
        from tensorloupe.engine.readers.torch import torchscript

        return torchscript.read(archive)


class Mobile(_ArchiveFormat):
    """A model for the lite interpreter, of bytecode version 3 to 8."""

    name = "torch-mobile"
    markers = ("bytecode.pkl",)
    carries_code = True

    def read_archive(self, archive: "Archive") -> Checkpoint:
        from tensorloupe.engine.readers.torch.mobile.archive import read

        return read(archive)


class ExportedProgram(_ArchiveFormat):
    """What `torch.export.save` writes."""

    name = "torch-export"
    markers = ("archive_format", "serialized_state_dict.pt")
    carries_code = True

    def read_archive(self, archive: "Archive") -> Checkpoint:
        from tensorloupe.engine.readers.torch import pt2

        return pt2.read(archive)


class Package(_ArchiveFormat):
    """What `torch.package` writes."""

    name = "torch-package"
    markers = (".data/extern_modules",)

    def read_archive(self, archive: "Archive") -> Checkpoint:
        from tensorloupe.engine.readers.torch import package

        return package.read(archive)

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        reason = "It is loaded by an importer of its own, which runs the Python in it. That code is not judged."
        return [ScanFinding("unverified", "torch.package", reason, None, checkpoint.path.name)]


# An archive that has one of these members holds a program.
PROGRAM_MEMBERS = (*TorchScript.markers, *Mobile.markers, *ExportedProgram.markers)


class MobileFlatbuffer(_TorchFormat):
    """A model for the lite interpreter, of bytecode version 9."""

    name = "torch-mobile-flatbuffer"
    carries_code = True

    def matches_start(self, head: bytes) -> bool:
        return head[4:8] == b"PTMF"

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.torch.mobile import flatbuffer

        return flatbuffer.read(file.blob)


class TorchLegacy(_TorchFormat):
    """What `torch.save` wrote before 1.6."""

    name = "torch-legacy"
    container = "pickle"
    may_hold_pickles = True

    def matches_start(self, head: bytes) -> bool:
        return marks.is_torch_legacy(head)

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.torch import legacy_format

        return legacy_format.read(file.blob)


class TorchTar(_TorchFormat):
    """What the first releases of torch wrote."""

    name = "torch-tar"
    container = "tar"
    may_hold_pickles = True

    def matches_start(self, head: bytes) -> bool:
        return marks.is_tar(head)

    def recognises(self, file: Candidate) -> bool:
        if not self.matches_start(file.head):
            return False
        from tensorloupe.engine.readers.torch import tar_format

        return "storages" in tar_format.Tar(file.blob).members  # Any other tar is an archive around a model.

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.torch import tar_format

        return tar_format.read(file.blob)


class Distributed(DataFormat):
    """A `torch.distributed.checkpoint` folder."""

    name = "torch-distributed"

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        # Other programs call a file `.metadata` too.
        if ".metadata" in listing.files and marks.declares_pickle((folder / ".metadata").open_blob().head(2)):
            return folder / ".metadata"
        if "__0.metadata" in listing.files:
            return folder / "__0.metadata"
        return None

    def stands_for_folder(self, name: str) -> bool:
        return name in (".metadata", "__0.metadata") or name.endswith(".distcp")

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.torch import distributed

        return distributed.read_folder(folder.path)

    def embedded_files(self, blob: Blob) -> list[range] | None:
        """Return where a data file's chunks are, each of which is a file that `torch.save` or safetensors wrote."""
        from tensorloupe.engine.readers.torch import distributed

        if blob.path.suffix == ".distcp":
            with suppress(TensorloupeError):  # Without its table, the file is scanned like any other.
                return distributed.chunk_ranges(blob)
        return None
