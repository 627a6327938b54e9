"""How Keras's files are recognised, and inspected for code."""

import re
from collections.abc import Iterable
from contextlib import suppress

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.readers.containers import zip_archive
from tensorloupe.engine.readers.format import Candidate, Format, ModelFolder
from tensorloupe.engine.support.errors import TensorloupeError

HDF5_MAGIC = b"\x89HDF\r\n\x1a\n"
CONFIG = "config.json"
INDEX_SUFFIX = ".weights.json"
WEIGHTS = ("model.weights.h5", "model.weights.json", "model.weights.npz")
_USER_BLOCKS = (512, 1024, 2048, 4096)  # An HDF5 file may start after this many bytes of anything.
_SHARD = r"(.+)_[0-9]{5}\.weights\.h5"


class _Keras(Format):
    is_inspected_as_side_file = True

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        from tensorloupe.engine.readers.keras import code

        return code.inspect(checkpoint)


class KerasH5(_Keras):
    """A whole model or only its weights in one HDF5 file, or the index of several."""

    name = "keras-h5"
    suffixes = (".h5", ".hdf5")

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(HDF5_MAGIC)

    def recognises(self, file: Candidate) -> bool:
        blob = file.blob
        if self.matches_start(file.head) or blob.path.name.endswith(INDEX_SUFFIX):
            return True
        starts = _USER_BLOCKS if blob.path.name.lower().endswith(self.suffixes) else ()
        return any(start + 8 <= blob.size and blob.read(start, 8) == HDF5_MAGIC for start in starts)

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.keras import reading

        return reading.read_weights(file.blob)

    def entry_for(self, path: Location) -> Location | None:
        if path.name.endswith(".weights.h5") and (match := re.fullmatch(_SHARD, path.name)):
            index = path.with_name(match[1] + INDEX_SUFFIX)
            return index if index.is_file() else None
        return None


class Keras(_Keras):
    """A config and weights, in a zip or in a folder."""

    name = "keras"
    suffixes = (".keras",)
    container = "zip"

    def recognises(self, file: Candidate) -> bool:
        if not file.head.startswith(zip_archive.MAGIC):
            return False
        names = file.parsed(zip_archive.of_candidate).names()
        if CONFIG in names and any(name in names for name in WEIGHTS):
            return True
        return names[:1] == ["metadata.json"] and b"keras_version" in file.head  # It has lost its end.

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.keras import reading

        return reading.read_zip(file.parsed(zip_archive.of_candidate))

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        weights = next((name for name in WEIGHTS if name in listing.files), None)
        if not weights or CONFIG not in listing.files or any(name.endswith(".safetensors") for name in listing.files):
            return None
        with suppress(TensorloupeError):
            if "metadata.json" in listing.files or b'"class_name"' in (folder / CONFIG).open_blob().head(4096):
                return folder / weights
        return None

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.keras import reading

        return reading.read_folder(folder.path)
