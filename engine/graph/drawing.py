"""What a picture of a model is made of, in pixels from its top left, and the state that it was drawn for."""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct, structs

from tensorloupe.engine.core.graph import Node
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.layout.cells import Point

# A block's key is the position of each block on the way to it. The copies of a repeat share their keys, so what is open
# in one is open in all.
Key = tuple[int, ...]
BoxKind = Literal["input", "output", "operation", "group", "tag"]
Family = Literal["terminal", "group", "linear", "attention", "norm", "activation", "pooling", "arithmetic", "movement"]


class View(Struct, frozen=True):
    """Which boxes are open, which copy each open repeat shows (the first unless it says), and whether all is flat."""

    opened: frozenset[Key] = frozenset()
    copies: Mapping[Key, int] = {}
    is_flat: bool = False

    def opening(self, key: Key) -> "View":
        return structs.replace(self, opened=self.opened | {key})

    def closing(self, key: Key) -> "View":
        return structs.replace(self, opened=self.opened - {key})

    def showing(self, key: Key, copy: int) -> "View":
        """Return this view with another copy, counted from 0, in an open repeat."""
        return structs.replace(self, copies={**self.copies, key: copy})


class Box(Struct, eq=False, gc=False):
    """A closed box or, among a drawing's `frames`, an open one.

    Attributes:
        key: What `View` calls it. Inputs, outputs and tags have keys too, which stay the same in every view.
        detail: The smaller, second line.
        family: What it does, which decides its colour.
        block: Its steps. For an open repeat, these are those of every copy.
        values: The values that an input, an output or a tag stands for.
        repeats: How many equal copies it stands for.
        copy: The copy that an open repeat shows, from 0.
        depth: How many frames are around it.
    """

    key: Key
    kind: BoxKind
    label: str
    detail: str = ""
    family: Family = "group"
    block: Block | None = None
    values: tuple[str, ...] = ()
    repeats: int = 1
    copy: int = 0
    depth: int = 0
    x: float = 0
    y: float = 0
    width: float = 0
    height: float = 0

    @property
    def can_open(self) -> bool:
        return bool(self.block and self.block.children)

    @property
    def nodes(self) -> list[Node]:
        """Every node inside it, including those that are tucked away."""
        return self.block.nodes if self.block else []

    @property
    def weights(self) -> list[str]:
        """The names of the tensors that it uses."""
        return self.block.weights if self.block else []


class Edge(Struct, eq=False, gc=False):
    """The values that one box gives another. A long edge is drawn only from a `tag` beside its target."""

    source: Box
    target: Box
    values: list[str]
    tag: Box | None = None
    points: list[Point] = []  # The lines between these are vertical or horizontal, and the last one points down.


class ShapeLabel(Struct, frozen=True, gc=False):
    """The shape of a box's result, beside the line that leaves it. `x` is its left, and `y` its middle."""

    text: str
    x: float
    y: float


class Drawing(Struct, eq=False):
    """A laid-out view. Frames come outermost first, and boxes in an order in which they could run."""

    view: View
    width: float
    height: float
    frames: list[Box]
    boxes: list[Box]
    tags: list[Box]
    edges: list[Edge]
    labels: list[ShapeLabel]
