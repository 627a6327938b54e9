"""The folders of frameworks that no reader handles. They are recognised so that they can be named."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.readers.format import Format, ModelFolder
from tensorloupe.engine.support.errors import TensorloupeError

_MARKERS = {
    "_CHECKPOINT_METADATA": "Orbax",
    "manifest.ocdbt": "Orbax",
    "_METADATA": "Orbax",
    "coremldata.bin": "compiled Core ML",
}


class UnsupportedFolder(Format):
    """An Orbax checkpoint, or a Core ML model that has been compiled."""

    name = "unsupported"

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        return next((folder / name for name in _MARKERS if name in listing.files), None)

    def stands_for_folder(self, name: str) -> bool:
        return name in _MARKERS

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.common import impostors

        diagnosis = impostors.unsupported(_MARKERS[folder.marker.name])
        raise TensorloupeError(diagnosis.cause, diagnosis.remedy, where=folder.path)
