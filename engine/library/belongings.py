"""Which files go wherever a model goes, and which files must stay where they are."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from tensorloupe.engine.core.location import Location
from tensorloupe.engine.library import stores
from tensorloupe.engine.locate.companions import companions_of
from tensorloupe.engine.locate.model import LocatedModel
from tensorloupe.engine.locate.opening import open_model
from tensorloupe.engine.places import housekeeping
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.readers import registry
from tensorloupe.engine.readers.common import file_names
from tensorloupe.engine.support.errors import TensorloupeError


class Belongings(Struct, frozen=True):
    """The paths of one model."""

    weights: tuple[DiskPath, ...]  # Its folder, or else its files of weights.
    side_files: tuple[DiskPath, ...] = ()
    shared: tuple[DiskPath, ...] = ()  # Side files that are also those of a namesake, as `a.json` is of `a.pt`.

    @property
    def own(self) -> tuple[DiskPath, ...]:
        """All that no other model needs."""
        return (*self.weights, *self.side_files)


def belongings_of(model: LocatedModel) -> Belongings:
    """Return a model's paths as they are now.

    Raises:
        TensorloupeError: It is not on a disk, or it has data files that another model could be using too.
    """
    path = on_disk(model.path)
    if model.is_folder:
        return Belongings((path,))
    files: list[Location] = [path, *model.weight_files()]
    format = None
    with suppress(TensorloupeError):  # A file that does not open can still be moved.
        opened = open_model(model)
        format = registry.named(opened.format)
        files += [file for file in opened.outer_files if not opened.further_sets]
    weights = tuple(dict.fromkeys(map(on_disk, files)))
    if len(weights) > 1 and format and format.has_external_data:
        cause = "this model keeps its weights in files that other models may use too."
        raise TensorloupeError(cause, "Move its whole folder in your file manager.", where=path)
    side_files = tuple(map(on_disk, companions_of(path)))
    namesakes = (path.with_name(path.stem + suffix) for suffix in file_names.MODEL_SUFFIXES)
    if side_files and any(other.is_present() and other.name.lower() != path.name.lower() for other in namesakes):
        return Belongings(weights, shared=side_files)
    return Belongings(weights, side_files)


def on_disk(path: Location) -> DiskPath:
    """Return a path in full, and refuse one that is not on a disk."""
    if not isinstance(path, DiskPath):
        raise TensorloupeError("this is not on a disk of this computer.", "Copy the model first.", where=path)
    return path.normalised()


class Guard:
    """Knows what must not be moved or trashed in some folders. It sees their links as they are at its first use."""

    def __init__(self, roots: Sequence[Location]) -> None:
        self.roots = [root.normalised() for root in roots if isinstance(root, DiskPath)]

    @cached_property
    def _links(self) -> dict[DiskPath, DiskPath]:
        """A link, by each place that it needs: its target, and the folders above that which do not hold the link."""
        needed = {}
        for link in (path for root in self.roots for path in housekeeping.walk(root) if os.path.islink(path)):
            target = link.resolved()
            home = link.parent.resolved()
            needed.update({place: link for place in (target, *target.parents) if not home.is_relative_to(place)})
        return needed

    def objection(self, paths: Iterable[DiskPath]) -> TensorloupeError | None:
        """Return the reason why one of some paths has to stay, if there is one."""
        for path in paths:
            if manager := stores.manager_of(path):
                return TensorloupeError(f"{manager} manages this.", stores.HOW_TO_REMOVE[manager], where=path)
            if link := next(filter(os.path.islink, housekeeping.walk(path)), None):
                return TensorloupeError("this is a link.", "Change it in your file manager.", where=link)
            if link := self._links.get(path.resolved()):
                return TensorloupeError(f"the link {link} leads here.", "Remove that link first.", where=path)
        return None

    def require_free(self, paths: Iterable[DiskPath]) -> None:
        """Raise the `objection` to some paths, if there is one."""
        if error := self.objection(paths):
            raise error
