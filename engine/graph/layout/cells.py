"""What is laid out, and the rows that a frame's cells and the lines between them are put in."""

from msgspec import Struct

Point = tuple[float, float]


class Cell(Struct, eq=False, gc=False):
    """A box of a given size or, with children, a frame whose size is worked out.

    Attributes:
        children: The cells inside it. A link only ever leads from an earlier one to a later one.
        heading: The widths to keep free of lines at the top left and the top right of a frame.
        room: How far it is from a box's outgoing line to the next thing on its left, and on its right.
    """

    width: float = 0
    height: float = 0
    children: list["Cell"] = []
    heading: tuple[float, float] = (0, 0)
    x: float = 0
    y: float = 0
    room: tuple[float, float] = (0, 0)


class Net(Struct, eq=False, gc=False):
    """The lines from one box within one frame. A source of None is the frame's top, and such a target its bottom."""

    box: Cell
    source: Cell | None
    targets: dict[Cell | None, None] = {}


class Slot(Struct, eq=False):
    """A place in a row: a cell, or else a point that a net passes through."""

    cell: Cell | None
    ups: list["Hop"] = []
    downs: list["Hop"] = []
    position: int = 0
    x: float = 0  # This is its centre.

    @property
    def width(self) -> float:
        return self.cell.width if self.cell else 0


class Hop(Struct, eq=False):
    """A net's way from one row to the next. The offsets say how far from the slots' centres it leaves and arrives."""

    net: Net
    upper: Slot
    lower: Slot
    upper_offset: float = 0
    lower_offset: float = 0


Rows = list[list[Slot]]  # The first row is a frame's top edge, and the last its bottom edge.
