"""How a diffusers pipeline is recognised."""

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Listing, Location
from tensorloupe.engine.readers.format import DataFormat, ModelFolder

INDEX = "model_index.json"


class Diffusers(DataFormat):
    """A folder whose index names a model, a tokenizer or a scheduler in each subfolder."""

    name = "diffusers"

    def find_marker(self, folder: Location, listing: Listing) -> Location | None:
        return folder / INDEX if INDEX in listing.files else None

    def stands_for_folder(self, name: str) -> bool:
        return name == INDEX

    def read_folder(self, folder: ModelFolder) -> Checkpoint:
        from tensorloupe.engine.readers.diffusers import pipelines

        return pipelines.read(folder)
