"""The source of a weight that is stored as several tensors, such as packed codes and their scales."""

from typing import TYPE_CHECKING

from msgspec import Struct

from tensorloupe.engine.core.sources.base import Source
from tensorloupe.engine.support.errors import Option

if TYPE_CHECKING:
    from tensorloupe.engine.core.tensor import Tensor


class Assumption(Struct, frozen=True, gc=False):
    """A guess about a layout that only a config could settle.

    Attributes:
        field: The config's field that would settle it.
        values: What that field could be, with the value that was assumed first.
    """

    field: str
    values: tuple[str, ...]

    @property
    def text(self) -> str:
        return f"{self.field}={self.values[0]}"

    @property
    def options(self) -> list[Option]:
        """The settings that would settle it."""
        return [Option("overrides", f"{self.field}={value}") for value in self.values]


class Packing(Source, frozen=True, gc=False):
    """The float32 values of a quantised weight, with an account of how they are stored.

    Attributes:
        values: Decodes them. It is `Missing` for a layout that cannot be decoded.
        scheme: The scheme's name for people, such as `GPTQ 4-bit`.
        parts: The stored tensors, with the codes first.
        scales: Those of the parts that are scales, as numbers.
        has_signed_scales: Whether a negative scale is normal in this scheme.
        assumption: What had to be guessed, if anything.
        activation_scales: Those of the parts that scale the layer's inputs or outputs, and not its weight.
        shape: The shape of the weight, where a `Tensor.coding` has its codes in another.
    """

    values: Source
    scheme: str
    parts: "tuple[Tensor, ...]"
    scales: "tuple[Tensor, ...]" = ()
    has_signed_scales: bool = False
    assumption: Assumption | None = None
    activation_scales: "tuple[Tensor, ...]" = ()
    shape: tuple[int, ...] | None = None

    @property
    def label(self) -> str:
        """The scheme, with what was assumed."""
        return f"{self.scheme} (assuming {self.assumption.text})" if self.assumption else self.scheme

    def inputs(self) -> tuple[Source, ...]:
        return (self.values,)

    def read_into(self, out: memoryview, offset: int) -> None:
        self.values.read_into(out, offset)
