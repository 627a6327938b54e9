"""A model's computation, in types that are the same for every format."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from threading import Lock
from typing import Any

from msgspec import Struct, structs

from tensorloupe.engine.support import jobs

# The modules around a node, outermost first, such as ("encoder", "layer.0").
Scope = tuple[str, ...]

Length = int | str | None  # This is a number, a symbol such as `batch`, or None if it is not known.

FUNCTION = "function"  # This is the key in `Node.bodies` of the function that a node calls.
BATCH = "batch"  # Among some lengths, this symbol also stands for the first one of an input, if that has no name.


class ValueType(Struct, frozen=True, gc=False):
    """What is known of a value. Its shape is None if not even its rank is."""

    dtype: str = "unknown"
    shape: tuple[Length, ...] | None = None

    def given(self, meanings: Mapping[Any, Length]) -> "ValueType":
        """Return this type with some of its symbols replaced."""
        if not self.shape:
            return self
        return ValueType(self.dtype, tuple(meanings.get(length, length) for length in self.shape))


class Node(Struct, frozen=True, gc=False):
    """An operation. Values join nodes by their names.

    Attributes:
        inputs: The values that it takes. A weight goes by its tensor's name, and an omitted one is "".
        attributes: Its settings, as numbers, texts and lists of them. A tensor among them goes by its name.
        scope: The modules around it, or None if the file does not say.
        bodies: The graphs inside it, such as the branches of an `If`. A body's inputs stand for the node's, by
            position, and it may also use the values around it. A `FUNCTION`'s outputs are the node's.
        domain: The set that the operator is from, if that is not the format's own.
        other_settings: A checksum of the settings that `attributes` does not spell out. Nodes that differ in it are
            neither folded together nor compared as equal.
        is_aside: Whether it is no part of the model's work, as a saver is not. Only the flat view draws it.
        is_wrapper: Whether it only hands values on, to its `FUNCTION` or to the next node. Only the flat view gives
            it a box or a frame.
    """

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = {}
    scope: Scope | None = None
    bodies: Mapping[str, "Graph"] = {}
    domain: str = ""
    other_settings: int = 0
    is_aside: bool = False
    is_wrapper: bool = False


class Graph(Struct, frozen=True, eq=False):
    """Nodes, and the values between them. Only a model's main graph needs more than the first three fields.

    Attributes:
        inputs: The values that a caller gives. Weights are not among them.
        values: The types that are known, by value, including those in bodies.
        literals: The values of the small constants that are settings and not weights, such as an axis.
        classes: The class of each scope's module, where the file names it.
        notes: Sentences on what could not be followed.
        infer: Works out more `values`, given lengths for the symbols in the inputs' shapes. Use `with_shapes`.
        describe: Returns the documentation of a node's operator, or "".
    """

    nodes: Sequence[Node]
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    values: Mapping[str, ValueType] = {}
    literals: Mapping[str, Any] = {}
    classes: Mapping[Scope, str] = {}
    notes: tuple[str, ...] = ()
    infer: Callable[[Mapping[str, int]], Mapping[str, ValueType] | None] | None = None
    describe: Callable[[Node], str] | None = None

    def __repr__(self) -> str:
        return f"Graph({len(self.nodes):,} nodes)"

    def all_nodes(self) -> Iterator[Node]:
        """Yield the nodes of this graph, then those of its bodies. A function's come once, however often it is used."""
        graphs, seen = [self], {self}
        for graph in graphs:
            for node in jobs.paced(graph.nodes):
                yield node
                for body in node.bodies.values():
                    if body not in seen:
                        seen.add(body)
                        graphs.append(body)

    def inputs_with_unnamed_batch(self) -> list[str]:
        """Return the inputs of several axes whose first length is neither a number nor a symbol."""
        shapes = {name: self.values.get(name, ValueType()).shape or () for name in self.inputs}
        return [name for name, shape in shapes.items() if len(shape) > 1 and shape[0] is None]

    def with_shapes(self, lengths: Mapping[str, int] | None = None) -> "Graph":
        """Return this graph with every type that can be inferred. No weight is read.

        Args:
            lengths: Numbers for symbols in the shapes of the inputs, such as `{"batch": 1}`.
        """
        if self.infer is None:
            values = (
                {name: known.given(lengths) for name, known in jobs.paced(self.values.items())} if lengths else None
            )
            return structs.replace(self, values=values) if values else self
        inferred = self.infer(lengths or {})
        if inferred is None:
            return structs.replace(self, notes=(*self.notes, "Shapes could not be inferred."))
        return structs.replace(self, values={**self.values, **inferred})


def built_once(build: Callable[[], Graph]) -> Callable[[], Graph]:
    """Return a checkpoint's `read_graph`. Whichever threads call it, they all get the same graph."""
    cached, lock = cache(build), Lock()

    def read_graph() -> Graph:
        with lock:
            return cached()

    return read_graph
