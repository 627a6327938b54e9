"""The rows of the table that a quantised weight opens into: its stored codes and scales."""

from collections.abc import Sequence

from tensorloupe.engine.api.core import Tensor, jobs

_CODES = " (codes)"  # This tells a weight's codes from the weight where both have one name.


class PartRows:
    """A model's weights followed by the parts of the quantised ones, and which of those are open.

    Attributes:
        records: The table's records. The weights keep their numbers.
        parts: The numbers of each quantised weight's parts, by the weight's number.
        opened: The numbers of the weights whose parts are shown.
    """

    def __init__(self, weights: Sequence[Tensor] = ()) -> None:
        """Number the parts. This runs on the worker."""
        self.weights = weights
        self.parts: dict[int, range] = {}
        self.opened: frozenset[int] = frozenset()
        self._numbers: dict[str, int] = {}
        stored: list[Tensor] = []
        for number, weight in jobs.paced(enumerate(weights)):
            if weight.packing:
                first = len(weights) + len(stored)
                stored += (
                    part.named(part.name + _CODES) if part.name == weight.name else part for part in weight.parts
                )
                self.parts[number] = range(first, len(weights) + len(stored))
                self._numbers[weight.name] = number
        self._part_names = {part.name for part in stored}
        self.records = [*weights, *stored] if stored else weights

    def is_part(self, tensor: Tensor) -> bool:
        return tensor.name in self._part_names

    def as_stored(self, tensor: Tensor) -> Tensor:
        """Return a row's tensor under the name that it has in the checkpoint."""
        return tensor.named(tensor.name.removesuffix(_CODES)) if self.is_part(tensor) else tensor

    def icon(self, tensor: Tensor) -> str | None:
        """Return the icon before a name. In a quantised model every row has one, so that the names line up."""
        if tensor.packing:
            return "down" if self._numbers.get(tensor.name) in self.opened else "right"
        if self.is_part(tensor):
            return "part"
        return "blank" if self.parts else None

    def with_open_parts(self, rows: Sequence[int]) -> Sequence[int]:
        """Return the rows of weights, each followed by its parts if it is open."""
        opened = self.opened
        if not opened:
            return rows
        return [shown for row in jobs.paced(rows) for shown in ((row, *self.parts[row]) if row in opened else (row,))]
