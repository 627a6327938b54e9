"""Which kind of model a zip holds."""

import struct
from importlib import import_module

from msgspec import structs

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.places.disk import File
from tensorloupe.engine.readers.common import damage
from tensorloupe.engine.readers.torch.archive import Archive

# The member that tells each kind, in order, and the module that reads it.
KINDS = {
    "archive_format": "torch.pt2",
    "serialized_state_dict.pt": "torch.pt2",
    "bytecode.pkl": "torch.mobile.archive",
    "constants.pkl": "torch.torchscript",
    "data.pkl": "torch.zip_format",
}
_ZIP64_ENDING = 98  # the bytes of the three records with which torch ends an archive


def read(file: File) -> Checkpoint:
    archive = Archive(file)
    module = next((module for member, module in KINDS.items() if member in archive.members), None)
    if module is None:
        module = "numpy.npz" if any(name.endswith(".npy") for name, _ in archive.listed) else "foreign_zip"
    checkpoint: Checkpoint = import_module(f"{__package__}.{module}").read(archive)
    if start := _start_of_appended(file):
        # The first archive's directory is not at the end of the file, which is no damage.
        problems = [problem for problem in checkpoint.problems if problem.kind != "excess"]
        fault = "it is a further zip archive, and only the first is listed"
        remedy = "Save each checkpoint to a file of its own."
        problems.append(damage.unreadable_record(file, start, fault, remedy))
        return structs.replace(checkpoint, problems=tuple(problems))
    return checkpoint


def _start_of_appended(file: File) -> int:
    """Return where the last archive starts if `torch.save` wrote several to one open file, or else 0."""
    end = file.size - _ZIP64_ENDING
    if end <= 0:
        return 0
    signature, directory_size, directory_offset = struct.unpack("<4s36xQQ", file.read(end, 56))
    start = end - directory_size - directory_offset
    if signature == b"PK\x06\x06" and start > 0 and file.read(start, 4) == b"PK\x03\x04":
        return int(start)
    return 0
