"""What the detail pane's views show, where that is not simply a `Document`, a `Checkpoint` or a section."""

from typing import TYPE_CHECKING

from msgspec import Struct

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.core import BytecodeSection, Checkpoint, Recovered, Tensor

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats


class ValuesSubject(Struct, frozen=True):
    """The values of a tensor, which need not belong to a checkpoint: it may be the difference of two others."""

    tensor: Tensor
    known_stats: "dict[str, Stats]" = {}  # Views share what they measure here, by name.
    position: tuple[int, ...] | None = None  # The value to show first.


class TensorSubject(ValuesSubject, frozen=True, kw_only=True):
    """A tensor of a checkpoint."""

    checkpoint: Checkpoint
    recovered: Recovered | None = None


class SizesSubject(Struct, frozen=True):
    """A model's structure tree, once it has been built, and the branch that is chosen in it."""

    tree: Branch | None
    branch: Branch | None


class NodesSubject(Struct, frozen=True):
    """The nodes of a graph or, with a `weight`, those that take it as an input."""

    checkpoint: Checkpoint
    weight: str | None = None


class BytecodeSubject(Struct, frozen=True):
    """A mobile model and its bytecode."""

    checkpoint: Checkpoint
    bytecode: BytecodeSection
