"""How a Core ML model is recognised, as a file or as a package."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.readers.format import Candidate, GraphFormat, ModelFolder

_MANIFEST = "Manifest.json"
_FIRST_MODEL_FIELD = 200


class CoreMl(GraphFormat):
    """A protobuf. An ML Program's weights are in further files, and a package's manifest names the protobuf."""

    name = "coreml"
    suffixes = (".mlmodel",)
    has_external_data = True

    def recognises(self, file: Candidate) -> bool:
        # It starts as ONNX does, but one of its first fields has a number that no other format uses.
        if file.head[:1] != b"\x08" or file.head[2:3] != b"\x12":
            return False
        from tensorloupe.engine.readers.common.protobuf import Wire

        wire, at = Wire(file.blob), 0
        try:
            for _ in range(4):
                number, _, _, at = wire.field(at)
                if number not in (1, 2, 10):
                    return number >= _FIRST_MODEL_FIELD
        except (EOFError, ValueError):
            return file.blob.path.suffix.lower() in self.suffixes
        return False

    def entry_for(self, path: Location) -> Location | None:
        if path.name != "weight.bin" or path.parent.name != "weights":
            return None
        model = path.parent.with_name("model.mlmodel")
        return model if model.is_file() else None

    def read(self, file: Candidate) -> Checkpoint:
        from tensorloupe.engine.readers.coreml import reading

        return reading.read(file.blob)

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        is_named_so = folder.suffix == ".mlpackage"
        if _MANIFEST in listing.files and (is_named_so or (folder / "Data/com.apple.CoreML").is_dir()):
            return folder / _MANIFEST
        return None

    def stands_for_folder(self, name: str) -> bool:
        return name == _MANIFEST

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.coreml import reading

        return reading.read_package(folder.path, folder.marker)
