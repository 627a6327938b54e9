"""Looking things up in a graph: what makes and uses a value, which nodes match a search, and what feeds a box."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tensorloupe.engine.core.checkpoint import Recovered
from tensorloupe.engine.core.graph import Graph, Node, ValueType
from tensorloupe.engine.graph.drawing import Box, Drawing, Edge
from tensorloupe.engine.support import jobs

_SHAPE = re.compile(r"[0-9?]+([x×,][0-9?]+)+|[0-9]+")


class Wiring:
    """The nodes of a graph and its bodies, with the node that makes each value and those that use it."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = list(graph.all_nodes())
        self.makers: dict[str, Node] = {}
        users = defaultdict(list)
        for node in jobs.paced(self.nodes):
            for name in filter(None, node.outputs):
                self.makers[name] = node
            for name in filter(None, dict.fromkeys(node.inputs)):
                users[name].append(node)
        self.users: Mapping[str, list[Node]] = dict(users)

    def boundary(self, nodes: Sequence[Node]) -> tuple[list[str], list[str]]:
        """Return the values that some nodes take from outside, and those that are not just used among them."""
        inside = set(map(id, nodes))
        taken = dict.fromkeys(name for node in jobs.paced(nodes) for name in node.inputs if name)
        made = dict.fromkeys(name for node in jobs.paced(nodes) for name in node.outputs if name)
        leaving = [
            name
            for name in jobs.paced(made)
            if name not in self.users or not inside.issuperset(map(id, self.users[name]))
        ]
        return [name for name in taken if name not in made], leaving

    def search(self, text: str, types: Mapping[str, ValueType], recovered: Mapping[str, Recovered]) -> list[int]:
        """Return the positions in `nodes` of those that match every word of a text.

        A word matches part of a node's name, operator or module, or of the name of a value or weight that it takes or
        makes. One such as `384x1536` also matches those neighbouring lengths in a shape. The nodes whose operator is
        one of the words come first.
        """
        words = text.lower().split()
        shapes = {word: "×" + re.sub("[x,]", "×", word) + "×" for word in words if _SHAPE.fullmatch(word)}
        shape_texts = {known: _lengths_text(known) for known in set(types.values())} if shapes else {}

        def matches(node: Node) -> bool:
            values = (*node.inputs, *node.outputs)
            known_as = (recovered[name].name or "" for name in node.inputs if name in recovered)
            names = " ".join((node.name, node.operator, ".".join(node.scope or ()), *values, *known_as)).lower()
            lengths = " ".join(shape_texts[types[name]] for name in values if name in types) if shapes else ""
            return all(word in names or (word in shapes and shapes[word] in lengths) for word in words)

        found = [number for number, node in jobs.paced(enumerate(self.nodes)) if matches(node)]
        return sorted(found, key=lambda number: self._rank(self.nodes[number], words))

    def _rank(self, node: Node, words: list[str]) -> tuple[bool, bool]:
        return node.operator.lower().partition(".")[0] not in words, not node.inputs


def _lengths_text(known: ValueType) -> str:
    return "×" + "".join(f"{length if isinstance(length, int) else '?'}×" for length in known.shape or ())


def is_within(box: Box, around: Box) -> bool:
    """Return whether a box is another one, or lies inside it."""
    return box.key[: len(around.key)] == around.key


def trace(drawing: Drawing, box: Box) -> tuple[list[Edge], list[Edge]]:
    """Return every edge on a path to a box or a frame, and every edge on a path from it."""
    inside = {other for other in jobs.paced(drawing.boxes) if is_within(other, box)}
    arriving, leaving = defaultdict(list), defaultdict(list)
    for edge in jobs.paced(drawing.edges):
        if not (edge.source in inside and edge.target in inside):
            arriving[edge.target].append((edge, edge.source))
            leaving[edge.source].append((edge, edge.target))
    return _reached(inside, arriving), _reached(inside, leaving)


def _reached(start: set[Box], onward: Mapping[Box, list[tuple[Edge, Box]]]) -> list[Edge]:
    edges, boxes, seen = [], list(start), set(start)
    for box in boxes:
        jobs.breathe()
        for edge, neighbour in onward.get(box, ()):
            edges.append(edge)
            if neighbour not in seen:
                seen.add(neighbour)
                boxes.append(neighbour)
    return edges
