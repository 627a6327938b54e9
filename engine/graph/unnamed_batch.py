"""Following a batch that has no name through a graph whose shapes are stated, as those of TFLite and OpenVINO are.

A length that is not stated need not be the batch: a reshape can fold a sequence into it. So it is only filled in where
the operator leaves no doubt.
"""

import re
from math import prod

from msgspec import structs

from tensorloupe.engine.core.graph import FUNCTION, Graph, Length, Node, ValueType
from tensorloupe.engine.support import jobs

# These are patterns for an operator's name, in lower case and without underscores.
_KEEPS_COUNT = re.compile(r"reshape|flatten|(un)?squeeze|expanddims|transpose|permute|identity")
_KEEPS_BATCH = re.compile(
    r".*(conv(olution)?([123]d)?(native)?|pool(ing)?(2d)?|norm(alization)?(v[0-9])?|elu6?|quantize|softmax|swish|sigmoid)"
    r"|(batch)?matmul(v[0-9])?|fullyconnected|(bias)?add(v2)?|sub(tract)?|mul(tiply)?|(real)?div(ide)?|squareddifference"
    r"|(reduce)?(mean|sum|max|min)|maximum|minimum|pow(er)?|r?sqrt|square|exp|log|abs|neg|erf|tanh|logistic|clamp|mvn"
    r"|cast|convert|gather(v2)?|resize(bilinear|nearestneighbor)|depthtospace|spacetodepth"
)
# These change the batch only if they leave the other lengths as they were.
_KEEPS_BATCH_OR_THE_REST = re.compile(r"concat(enation|v2)?|(mirror)?pad(v2)?")

Lengths = tuple[Length, ...]


class _Inconsistent(Exception):
    """A function is called with several shapes, but its values can have only one each."""


def with_batch(graph: Graph, batch: int) -> Graph:
    """Return a graph with a number for the unnamed first length of its inputs, and for the lengths that follow."""
    shapes = _Shapes(graph)
    shapes.known |= {name: (batch, *(shapes.of(name) or ())[1:]) for name in graph.inputs_with_unnamed_batch()}
    try:
        shapes.follow(graph)
    except _Inconsistent:
        return graph
    filled = {name: ValueType(graph.values.get(name, ValueType()).dtype, shape) for name, shape in shapes.known.items()}
    return structs.replace(graph, values={**graph.values, **filled})


class _Shapes:
    """The shapes that a graph states, and in `known` those that depend on the batch."""

    def __init__(self, graph: Graph) -> None:
        self.stated = graph.values
        self.known: dict[str, Lengths] = {}
        self._calls: dict[Graph, list[Lengths | None]] = {}

    def of(self, name: str) -> Lengths | None:
        return self.known.get(name, self.stated.get(name, ValueType()).shape)

    def follow(self, graph: Graph) -> None:
        for node in jobs.paced(graph.nodes):
            if node.is_aside:
                continue
            if FUNCTION in node.bodies:
                self._call(node, node.bodies[FUNCTION])
                continue
            for output in node.outputs:
                shape = self.of(output) or ()
                if shape.count(None) == 1 and (length := self._missing_length(node, shape)) is not None:
                    self.known[output] = tuple(length if each is None else each for each in shape)

    def _call(self, node: Node, function: Graph) -> None:
        given = [self.known.get(name) for name in node.inputs]
        if function not in self._calls:
            self._calls[function] = given
            self._hand_on(node.inputs, function.inputs)
            self.follow(function)
        elif self._calls[function] != given:
            raise _Inconsistent
        self._hand_on(function.outputs, node.outputs)

    def _hand_on(self, sources: tuple[str, ...], targets: tuple[str, ...]) -> None:
        pairs = zip(sources, targets, strict=False)
        self.known |= {target: self.known[source] for source, target in pairs if source in self.known}

    def _missing_length(self, node: Node, output: Lengths) -> int | None:
        operator = node.operator.lower().replace("_", "")
        batched = [self.known[name] for name in node.inputs if name in self.known]
        if not batched:
            return None
        if _KEEPS_COUNT.fullmatch(operator):
            total, rest = _count(self.of(node.inputs[0])), _count(tuple(each for each in output if each is not None))
            return total // rest if total and rest and total % rest == 0 else None
        changes_the_rest = _KEEPS_BATCH_OR_THE_REST.fullmatch(operator) and batched[0][1:] != output[1:]
        if output[0] is not None or not (_KEEPS_BATCH.fullmatch(operator) or changes_the_rest):
            return None
        are_known = all(_count(self.of(name)) is not None for name in node.inputs if name)
        are_first = all(self._has_batch_first(name) for name in node.inputs if name in self.known)
        length, *others = {shape[0] for shape in batched}
        return length if are_known and are_first and not others and isinstance(length, int) else None

    def _has_batch_first(self, name: str) -> bool:
        return None not in (self.stated.get(name, ValueType()).shape or ())[1:]


def _count(shape: Lengths | None) -> int | None:
    """Return the number of values in a shape, if it is wholly known."""
    lengths = [length for length in shape or () if isinstance(length, int) and length >= 0]
    return prod(lengths) if shape is not None and len(lengths) == len(shape) else None
