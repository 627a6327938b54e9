"""How NumPy's files are recognised."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.readers.containers import zip_archive
from tensorloupe.engine.readers.format import Candidate, DataFormat


class Npy(DataFormat):
    """One array, or several that were saved to one open file."""

    name = "npy"
    may_hold_pickles = True

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(b"\x93NUMPY")

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.numpy import npy

        return npy.read(file.blob)


class Npz(DataFormat):
    """A zip of `.npy` files."""

    name = "npz"
    container = "zip"
    may_hold_pickles = True

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(zip_archive.MAGIC)

    def recognises(self, file: Candidate) -> bool:
        if not self.matches_start(file.head):
            return False
        return any(name.endswith(".npy") for name in file.parsed(zip_archive.of_candidate).names())

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.numpy import npz

        return npz.read(file.parsed(zip_archive.of_candidate))
