"""How TensorFlow's files are recognised, and inspected for code."""

import re
from collections.abc import Iterable
from contextlib import suppress

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.findings import ScanFinding
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.places import folders
from tensorloupe.engine.readers.format import Candidate, Format, ModelFolder
from tensorloupe.engine.support.errors import TensorloupeError

SAVED_MODEL = "saved_model.pb"
TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_LENGTH = rb"[\x80-\xff]{0,4}[\0-\x7f]"
# The first MetaGraph starts with its operations or its tags. Core ML's description would start with a name.
_SAVED_MODEL_START = rb"\x08\x01\x12%b\x0a%b[\x12\x22]" % (_LENGTH, _LENGTH)
# The first node has a name and an operation.
_GRAPH_START = rb"\x0a%b\x0a%b[\w.^/>-]+\x12[\x01-\x40][A-Z_]\w" % (_LENGTH, _LENGTH)
_INDEX_START = b"\0\0\x06\x08"  # This is the empty key, whose value is the header.
_PART_OF_CHECKPOINT = r"(.+)\.(data-[0-9]{5}-of-[0-9]{5}|meta|index)"


class _TensorFlow(Format):
    has_external_data = True
    is_inspected_as_side_file = True

    def inspect(self, checkpoint: Checkpoint) -> Iterable[ScanFinding]:
        from tensorloupe.engine.readers.tensorflow import inspection

        return inspection.inspect(checkpoint)


class TensorFlowCheckpoint(_TensorFlow):
    """A table that places each variable in a data file or, in the first version, holds it."""

    name = "tf-checkpoint"

    def recognises(self, file: Candidate) -> bool:
        return file.head.startswith(_INDEX_START) or file.blob.tail(len(TABLE_MAGIC)) == TABLE_MAGIC

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.tensorflow import reading

        return reading.read_checkpoint(file.blob)

    def entry_for(self, path: Location) -> Location | None:
        name = path.name
        if name == "checkpoint":
            return _latest(path)
        if not (name.endswith((".index", ".meta")) or ".data-" in name):
            return None
        match = re.fullmatch(_PART_OF_CHECKPOINT, name)
        if not match:
            return None
        index = path.with_name(f"{match[1]}.index")
        if match[2].startswith("data"):
            return index if index.is_present() else None
        if match[2] == "meta" and _is_table(path.with_name(match[1])):
            return path.with_name(match[1])
        return index if _is_table(index) else None  # Other programs use these suffixes too.


class SavedModel(_TensorFlow):
    """A folder with a graph and its functions, and a checkpoint of its variables."""

    name = "tf-saved-model"

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(b"\x08\x01\x12") and re.match(_SAVED_MODEL_START, head) is not None

    def recognises(self, file: Candidate) -> bool:
        is_named_so = file.blob.path.name == SAVED_MODEL and file.head.startswith((b"\x08", b"\x12"))
        return is_named_so or self.matches_start(file.head)

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.tensorflow import reading

        return reading.read_saved_model(file.blob)

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        if SAVED_MODEL not in listing.files or any(name.endswith(".safetensors") for name in listing.files):
            return None
        return folder / SAVED_MODEL

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.tensorflow import reading

        return reading.read_saved_model_folder(folder.marker)


class FrozenGraph(_TensorFlow):
    """A GraphDef, whose weights are its constants."""

    name = "tf-graph"
    suffixes = (".pb",)
    has_external_data = False

    def matches_start(self, head: bytes) -> bool:
        return head.startswith(b"\x0a") and re.match(_GRAPH_START, head) is not None

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.tensorflow import reading

        return reading.read_frozen(file.blob)


def _is_table(path: Location) -> bool:
    try:
        return path.is_file() and path.open_blob().tail(len(TABLE_MAGIC)) == TABLE_MAGIC
    except TensorloupeError:
        return False


def _latest(state: Location) -> Location | None:
    """Return the index that a `checkpoint` file names. Its folder may have moved, so only the name counts."""
    with suppress(TensorloupeError):
        if match := re.match(rb'model_checkpoint_path: "(?:.*[/\\])?(.+)"', state.open_blob().head(2000)):
            index = folders.inside(state.parent, match[1].decode(errors="replace") + ".index")
            return index if index.is_file() else None
    return None
