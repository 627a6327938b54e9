"""Which kind of model a zip holds."""

from importlib import import_module

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers.torch_archive import Archive
from tensorloupe.engine.sources.file import File

# The member that tells each kind, in order, and the module that reads it.
KINDS = {
    "archive_format": "pt2",
    "serialized_state_dict.pt": "pt2",
    "bytecode.pkl": "mobile.archive",
    "constants.pkl": "torchscript",
    "data.pkl": "torch_zip",
}


def read(file: File) -> Checkpoint:
    archive = Archive(file)
    module = next((module for member, module in KINDS.items() if member in archive.members), None)
    if module is None:
        module = "npz" if any(name.endswith(".npy") for name, _ in archive.listed) else "foreign_zip"
    checkpoint: Checkpoint = import_module(f"{__package__}.{module}").read(archive)
    return checkpoint
