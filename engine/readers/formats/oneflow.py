"""How OneFlow's folders are recognised. Its single files are plain pickles, whose reader hands them over."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.readers.format import DataFormat, ModelFolder

_MARKERS = ("pickled_data", "snapshot_done")


class OneFlow(DataFormat):
    """A subfolder for each tensor, with or without a pickle that names them."""

    name = "oneflow"

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        for name in _MARKERS:
            if name in listing.files:
                return folder / name
        first = next((folder / name for name in listing.folders if not name.startswith(".")), None)
        if first and (first / "meta").is_file() and (first / "out").is_file():
            return first / "meta"
        return None

    def stands_for_folder(self, name: str) -> bool:
        return name in _MARKERS

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.oneflow import reading

        return reading.read_folder(folder.path, folder.marker)
