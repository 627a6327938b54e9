"""What both generations of Core ML share: names that may be assigned again, and lists of numbers."""

from collections.abc import Sequence

from tensorloupe.engine.core.dtypes import item_size
from tensorloupe.engine.core.graph import ValueType
from tensorloupe.engine.core.sources.base import Memory
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common.graph_models import GraphModel
from tensorloupe.engine.readers.common.protobuf import Message


class Names(dict[str, str]):
    """The model's name for the latest value that a file's name stands for."""

    def __init__(self, model: GraphModel) -> None:
        self.model = model

    def __missing__(self, name: str) -> str:
        return name

    def define(self, name: str, known: ValueType | None = None) -> str:
        """Return the name of a new value."""
        unique = self[name] = self.model.new_name(name)
        if known:
            self.model.types[unique] = known
        return unique


def packed_numbers(
    model: GraphModel, name: str, dtype: str, message: Message, field: int, shape: Sequence[int] | None = None
) -> Tensor:
    """Return a field of bytes or of floats as a tensor, which by default has one axis."""
    places = message.places(field)
    if shape is None:
        shape = (sum(place.stop - place.start for place in places) // item_size(dtype),)
    if len(places) == 1:
        return model.stored(name, dtype, shape, model.file, places[0])
    data = b"".join(map(message.wire.take, places))  # A writer may give each number a field of its own.
    return model.stored(name, dtype, shape, Memory(data), range(len(data)))
