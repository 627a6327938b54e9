"""The places that Back and Forward lead to."""

from collections.abc import Callable

from msgspec import Struct

from tensorloupe.engine.api.core import Location
from tensorloupe.gui.workspace import Workspace

MOST_PLACES = 200


class Place(Struct, eq=False):
    """A workspace. In Browse it is also a model or a folder, with its last tensor, filter and branch."""

    workspace: Workspace
    path: Location | None = None
    tensor: str | None = None
    query: str = ""
    branch: str = ""

    def is_at(self, other: "Place | None") -> bool:
        return other is not None and (self.workspace, self.path) == (other.workspace, other.path)


class History:
    """The places before and after the present one, as in a web browser."""

    def __init__(self) -> None:
        self.behind: list[Place] = []
        self.here: Place | None = None
        self.ahead: list[Place] = []

    def arrive(self, place: Place) -> None:
        """Record a move to a place, unless the user is there already."""
        if not place.is_at(self.here):
            if self.here:
                self.behind = [*self.behind, self.here][-MOST_PLACES:]
            self.here, self.ahead = place, []

    def back(self) -> Place | None:
        return self._move(self.behind, self.ahead)

    def forward(self) -> Place | None:
        return self._move(self.ahead, self.behind)

    def keep(self, exists: Callable[[Place], bool]) -> None:
        """Forget the places that are gone, and the steps that then lead nowhere new."""
        for places in (self.behind, self.ahead):
            nearer, kept = self.here, []
            for place in reversed(places):
                if exists(place) and not place.is_at(nearer):
                    kept.append(place)
                    nearer = place
            places[:] = reversed(kept)

    def _move(self, towards: list[Place], away_from: list[Place]) -> Place | None:
        if not (towards and self.here):
            return None
        away_from.append(self.here)
        self.here = towards.pop()
        return self.here
