"""What is visible in one view: the boxes, the frames around them and the edges between them, before any layout."""

import re
from bisect import bisect
from collections import defaultdict
from collections.abc import Iterable, Mapping

from tensorloupe.engine.graph import captions
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.captions import Captions
from tensorloupe.engine.graph.drawing import Box, Edge, Key, View
from tensorloupe.engine.graph.layout.cells import Cell
from tensorloupe.engine.graph.layout.rows import rank
from tensorloupe.engine.graph.steps import Program, Value
from tensorloupe.engine.support import jobs

_INPUT, _OUTPUT, _TAG = -1, -2, -3  # The key of a box that is no block starts with one of these.
_MOST_TERMINALS = 10
_LONG, _LONG_IF_SHARED = 14, 3  # An edge that passes more rows than this becomes a tag.
_SHARED = 5  # This many users make a value a shared one, such as a mask.


class Scene:
    """The boxes of a view, each with the cell that the layout places."""

    def __init__(self, program: Program, root: Block, view: View, maker: Captions) -> None:
        self.view, self.maker = view, maker
        self.root = Cell()
        self.frames: list[Box] = []
        self.boxes: list[Box] = []
        self.tags: list[Box] = []
        self.cells: dict[Box, Cell] = {}
        self.edges: dict[tuple[Box, Box], Edge] = {}
        self._parents: dict[Box, Cell] = {}
        self._input_boxes: dict[Value, Box] = {}
        self._step_boxes: list[Box] = []  # This has the box of each step so far, by its place.

        for number, (label, names) in enumerate(_gathered(value.name for value in program.inputs).items()):
            box = self._add(maker.terminal((_INPUT, number), True, label, names), self.root)
            self._input_boxes.update((value, box) for value in program.inputs if value.name in names)
        self._add_children(root, (), self.root, {})
        results = dict(program.outputs)
        for number, (label, names) in enumerate(_gathered(results).items()):
            box = self._add(maker.terminal((_OUTPUT, number), False, label, names), self.root)
            for name in names:
                self._connect(results[name], results[name].name, box)
        self._tag_long_edges()

    def _add(self, box: Box, parent: Cell) -> Box:
        self.boxes.append(box)
        self.cells[box] = Cell(box.width, box.height)
        self._parents[box] = parent
        parent.children.append(self.cells[box])
        return box

    def _connect(self, value: Value, name: str, target: Box) -> None:
        if value.kind == "data":
            source = self._step_boxes[value.producer.place] if value.producer else self._input_boxes[value]
            self.edges.setdefault((source, target), Edge(source, target, [])).values.append(name)

    def _add_children(self, block: Block, key: Key, cell: Cell, stand_ins: Mapping[Value, Value]) -> None:
        """Add a block's children to a cell. `stand_ins` says where to draw from for the results of hidden copies."""
        for position, child in jobs.paced(enumerate(block.children or [block] * bool(block.steps))):
            child_key = (*key, position)
            if child.children and child_key in self.view.opened:
                self._add_frame(child, child_key, cell, stand_ins)
                continue
            box = self._add(self.maker.box(child_key, child), cell)
            box.depth = len(key)
            for value in child.inputs:
                self._connect(stand_ins.get(value, value), value.name, box)
            self._step_boxes += [box] * len(child.steps)

    def _add_frame(self, block: Block, key: Key, parent: Cell, stand_ins: Mapping[Value, Value]) -> None:
        copy = min(max(self.view.copies.get(key, 0), 0), len(block.children) - 1) if block.kind == "repeat" else 0
        frame = self.maker.frame(key, block, copy)
        frame.depth = len(key) - 1
        cell = self.cells[frame] = Cell(heading=captions.heading_widths(frame))
        self.frames.append(frame)
        parent.children.append(cell)
        if block.kind != "repeat":
            self._add_children(block, key, cell, stand_ins)
            return
        # The copy that is shown takes the place of them all: it is fed as the first is, and gives every copy's results.
        first, shown = block.children[0], block.children[copy]
        inner = dict(stand_ins)
        for own, firsts in zip(shown.inputs, first.inputs, strict=True):
            if block.holds(own.producer):
                inner[own] = stand_ins.get(firsts, firsts)
        self._step_boxes += [frame] * (shown.start - block.start)
        self._add_children(shown, key, cell, inner)
        self._step_boxes[block.start :] = self._step_boxes[shown.start :] * len(block.children)

    def _tag_long_edges(self) -> None:
        """Replace long edges with tags. Every box keeps a line in, and every source a line to its nearest users."""
        users = defaultdict(list)
        for source, target in self.edges:
            users[source].append(target)
        ranks = rank(self.boxes, users)
        nearest_use = {source: min(ranks[user] for user in own) for source, own in jobs.paced(users.items())}
        nearest_source: dict[Box, Box] = {}
        for source, target in jobs.paced(self.edges):
            nearest_source[target] = max(source, nearest_source.get(target, source), key=ranks.__getitem__)
        tag_cells = defaultdict(list)
        for (source, target), edge in jobs.paced(self.edges.items()):
            longest = _LONG_IF_SHARED if len(users[source]) >= _SHARED else _LONG
            is_long = ranks[target] - ranks[source] > longest and ranks[target] > nearest_use[source]
            if is_long and nearest_source[target] is not source:
                edge.tag = captions.tag((_TAG, *source.key, _TAG, *target.key), source, edge.values)
                self.tags.append(edge.tag)
                self.cells[edge.tag] = Cell(edge.tag.width, edge.tag.height)
                tag_cells[self._parents[target]].append(self.cells[edge.tag])
        for parent, cells in tag_cells.items():
            parent.children[:0] = cells


def _gathered(names: Iterable[str]) -> dict[str, list[str]]:
    """Return a label for each input or output, or for each family of them such as `past.*.key`, with their names."""
    families = defaultdict(list)
    for name in dict.fromkeys(names):
        families[re.sub("[0-9]+", "*", name)].append(name)
    gathered: dict[str, list[str]] = {}
    for pattern, members in families.items():
        gathered |= {pattern: members} if len(members) > 3 else {name: [name] for name in members}
    if len(gathered) <= _MOST_TERMINALS:
        return gathered
    groups = list(gathered.items())
    others = [name for _, members in groups[_MOST_TERMINALS - 1 :] for name in members]
    return {**dict(groups[: _MOST_TERMINALS - 1]), "others": others}


def view_revealing(root: Block, place: int, view: View) -> tuple[View, Key]:
    """Return a view in which the step at a place has a box of its own, and that box's key."""
    block, key = root, Key()
    while block.children:
        if key:
            view = view.opening(key)
        if block.kind == "repeat":
            copy = (place - block.start) // len(block.children[0].steps)
            view, block = view.showing(key, copy), block.children[copy]
        siblings = block.children or [block]
        position = bisect(siblings, place, key=lambda child: child.start) - 1
        block, key = siblings[position], (*key, position)
    return view, key
