"""What a scheme is given, and what it returns."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from msgspec import Struct

from tensorloupe.engine.core.dtypes import DTYPES
from tensorloupe.engine.core.sources.packing import Assumption
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.readers.common import json_files

FLOAT8 = frozenset(name for name in DTYPES if name.startswith("float8"))
# These scale a layer's inputs or outputs while it runs. They go with its weight, and do not change its values.
ACTIVATION_PARTS = ["input_scale", "input_global_scale", "input_zero_point", "output_scale", "output_zero_point"]
ACTIVATION_PARTS += ["scale_input", "activation_scale", "input_scale_ub"]
_LONGEST_JSON = 1 << 16


class Layer(Struct, frozen=True, gc=False):
    """The stored tensors of one quantised weight.

    Attributes:
        path: The layer's name inside its model.
        parts: Its tensors, by the endings of their names.
        settings: The model's quantisation config. It is empty if there is none.
    """

    path: str
    parts: Mapping[str, Tensor]
    settings: Mapping[str, Any]

    def __getitem__(self, ending: str) -> Tensor:
        if ending not in self.parts:
            raise ValueError(f"its {ending.strip('._')} is missing")
        return self.parts[ending]

    def json(self, ending: str) -> dict[str, Any]:
        """Read a part whose bytes are a JSON object."""
        part = self[ending]
        data = part.source.read(part.offset, min(part.nbytes, _LONGEST_JSON))
        if (value := json_files.json_object(data.decode(errors="replace"))) is None:
            raise ValueError(f"its {ending} is not a JSON object")
        return value


class Decoded(Struct, frozen=True, gc=False):
    """A weight's lazy float32 values. The other fields are those of `Packing`."""

    scheme: str
    values: Tensor
    scales: tuple[Tensor, ...]
    has_signed_scales: bool = False
    assumption: Assumption | None = None


class Undecodable(Exception):
    """A layout that is known by name only. `shape` is that of its weight, if the tensors show it."""

    def __init__(self, scheme: str, shape: tuple[int, ...] | None = None) -> None:
        self.scheme, self.shape = scheme, shape


class Layout(Struct, frozen=True):
    """How a scheme names the tensors of a weight. Every name is the layer's prefix followed by an ending.

    Attributes:
        scheme: Its name for people.
        codes: The ending of the tensor that holds the codes.
        marks: The endings that show this layout. One of them is enough.
        others: The endings of the other tensors that it may have.
        decode: Returns the values. It raises `Undecodable`, or a `ValueError` if the tensors do not fit each other.
            Without it, the layout is known by name only.
        dtypes: The dtypes that the codes can have, or None for any.
        weight: The ending of the float weight that it stands for.
    """

    scheme: str
    codes: str
    marks: tuple[str, ...]
    others: tuple[str, ...] = ()
    decode: Callable[[Layer], Decoded] | None = None
    dtypes: Collection[str] | None = None
    weight: str = "weight"


class Group(Struct, frozen=True, gc=False):
    """The stored tensors of one quantised weight, with the codes first.

    Attributes:
        name: The name of its float form.
        shares_its_form: Whether `decode` makes the same of any parts like these, whatever their names.
    """

    scheme: str
    name: str
    parts: Mapping[str, Tensor]
    decode: Callable[[Layer], Decoded] | None
    shares_its_form: bool = False

    @property
    def codes(self) -> Tensor:
        return next(iter(self.parts.values()))

    @property
    def names(self) -> list[str]:
        return [tensor.name for tensor in self.parts.values()]


def matrix_shape(tensor: Tensor) -> tuple[int, int]:
    """Return the rows and columns of a part that has to be a matrix with values."""
    if len(tensor.shape) != 2 or not tensor.count:
        raise ValueError(f"{tensor.name} is not a matrix")
    return tensor.shape[0], tensor.shape[1]


def whole_number(value: object) -> int:
    """Return a setting that has to be a positive integer, or 0 if it is anything else."""
    return value if type(value) is int and value > 0 else 0
