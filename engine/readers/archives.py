"""Which kind of model a zip holds."""

from tensorloupe.engine.checkpoint import Checkpoint
from tensorloupe.engine.readers import torch_zip
from tensorloupe.engine.readers.torch_archive import Archive
from tensorloupe.engine.sources.file import File


def read(file: File) -> Checkpoint:
    archive = Archive(file)
    if "data.pkl" in archive.members:
        return torch_zip.read(archive)
    from tensorloupe.engine.readers.impostors import foreign_archive

    raise foreign_archive(archive)
