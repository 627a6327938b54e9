"""What the detail pane's views show, where that is not simply a `Document`, a `Checkpoint` or a section."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.core import BytecodeSection, Checkpoint, Recovered, Tensor

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Stats


@dataclass(frozen=True)
class ValuesSubject:
    """The values of a tensor, which need not belong to a checkpoint: it may be the difference of two others."""

    tensor: Tensor
    known_stats: "dict[str, Stats]" = field(default_factory=dict)  # Views share what they measure here, by name.
    position: tuple[int, ...] | None = None  # The value to show first.


@dataclass(frozen=True, kw_only=True)
class TensorSubject(ValuesSubject):
    """A tensor of a checkpoint."""

    checkpoint: Checkpoint
    recovered: Recovered | None = None


@dataclass(frozen=True)
class SizesSubject:
    """A model's structure tree, once it has been built, and the branch that is chosen in it."""

    tree: Branch | None
    branch: Branch | None


@dataclass(frozen=True)
class NodesSubject:
    """The nodes of a graph or, with a `weight`, those that take it as an input."""

    checkpoint: Checkpoint
    weight: str | None = None


@dataclass(frozen=True)
class BytecodeSubject:
    """A mobile model and its bytecode."""

    checkpoint: Checkpoint
    bytecode: BytecodeSection
