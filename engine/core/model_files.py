"""The files that make up a model, each with its role."""

from typing import Literal

from msgspec import Struct

from tensorloupe.engine.core.location import Location

FileRole = Literal[
    "weights",
    "twin",  # The same weights in another format, variant or sharding.
    "config",
    "tokenizer",
    "code",
    "document",
    "preview",
    "training state",
    "other model",  # Weights that lie beside the model's, and are not known to be part of it.
    "other revision",
    "unrelated",  # A subfolder that the model does not name, or a file that merely shares its folder.
    "hidden",
    "other",
]


class ModelFile(Struct, frozen=True):
    """One file of a model, or a subfolder all of whose files have one role."""

    path: Location
    name: str  # The path from the model's folder, with forward slashes.
    role: FileRole
    is_folder: bool = False
    home: Location | None = None  # The folder of the model that it was taken from, if that is another one.


class ModelFiles(Struct, frozen=True):
    """Everything in a model's folder. The scan, the export and the copy each account for every entry."""

    home: Location = Location()  # The folder that the names start from. A model that was built in memory has none.
    entries: tuple[ModelFile, ...] = ()
    weights_folder: str = ""  # The subfolder in which the model's library expects the main weights.

    def with_role(self, *roles: FileRole) -> list[ModelFile]:
        """Return the entries that have one of the roles."""
        return [entry for entry in self.entries if entry.role in roles]

    def named(self, name: str) -> ModelFile | None:
        """Return the entry with this name, if there is one."""
        return next((entry for entry in self.entries if entry.name == name), None)
