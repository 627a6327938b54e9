"""Colourings, which say something of each block of a diagram, and those that need no weight to be read."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from tensorloupe.engine.core.graph import BATCH, FUNCTION, Node, ValueType
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.diagram import Diagram
from tensorloupe.engine.graph.multiply_adds import multiply_adds
from tensorloupe.engine.graph.unnamed_batch import with_batch
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import count_text, plural, size_text, some

Flag = Literal["error", "warning", "note", "added", "removed", "changed", "unknown", "fine"]

COLOURINGS = {
    "parameters": "Parameters",
    "bytes": "Bytes",
    "multiply-adds": "Multiply-adds",
    "largest": "Largest magnitude",
    "std": "Standard deviation",
    "zeros": "Share of zeros",
    "health": "Health findings",
    "difference": "Difference from…",
}


class Reading(NamedTuple):
    """What a colouring says of a block. `amount` decides its fill and `flag` its outline, or either alone both."""

    text: str = ""
    amount: float = 0
    flag: Flag | None = None


class Remark(NamedTuple):
    """One finding or change, with the weight or the node at which the picture shows it."""

    flag: Flag
    subject: str
    text: str
    weight: str | None = None
    node: Node | None = None


class Colouring(Struct, frozen=True, eq=False):
    """A way to colour a diagram.

    Attributes:
        read: Returns what there is to say of a block.
        amount_text: Words an amount, for the ends of the scale.
        flags: What each flag means here.
        notes: Sentences on the whole model, and on what was not covered.
        copies_differ: Whether the copies in a repeat can read differently.
        types: The types of the values, if it was worked out for certain sizes of the inputs.
    """

    title: str
    read: Callable[[Block], Reading]
    amount_text: Callable[[float], str] = str
    flags: dict[Flag, str] = {}
    notes: Sequence[str] = ()
    remarks: Sequence[Remark] = ()
    copies_differ: bool = False
    types: Mapping[str, ValueType] | None = None


def _count_text(amount: float) -> str:
    return count_text(round(amount))


def by_parameters(diagram: Diagram) -> Colouring:
    """Return the colouring by how many parameters a block uses."""

    def read(block: Block) -> Reading:
        count = diagram.parameters(block)
        return Reading(count_text(count), count) if count else Reading()

    return Colouring(
        COLOURINGS["parameters"], read, _count_text, notes=[f"{read(diagram.root).text or 'None'} in all."]
    )


def by_bytes(diagram: Diagram) -> Colouring:
    """Return the colouring by how many bytes a block's weights take as stored."""

    def read(block: Block) -> Reading:
        size = sum({tensor.storage: tensor.stored_bytes for tensor in diagram.weights_among(block.weights)}.values())
        return Reading(size_text(size), size) if size else Reading()

    notes = [f"{read(diagram.root).text or 'None'} in all."]
    return Colouring(COLOURINGS["bytes"], read, lambda size: size_text(round(size)), notes=notes)


def by_multiply_adds(diagram: Diagram, lengths: Mapping[str, int]) -> Colouring:
    """Return the colouring by multiply-adds, given numbers for the symbols in the inputs' shapes.

    Raises:
        TensorloupeError: The model stores no graph.
    """
    if not diagram.is_wired:
        raise TensorloupeError("This file stores no graph, so its multiply-adds cannot be counted.")
    graph, nodes = diagram.graph.with_shapes(lengths), diagram.root.nodes
    if BATCH in lengths and graph.inputs_with_unnamed_batch():
        graph = with_batch(graph, lengths[BATCH])
    counts = {id(node): 0 if node.is_aside else multiply_adds(node, graph.values) for node in jobs.paced(nodes)}

    def read(block: Block) -> Reading:
        own = [counts.get(id(node)) for node in block.nodes]
        total = sum(filter(None, own))
        if None in own:
            return Reading(f"≥ {count_text(total)}", total) if total else Reading("?", flag="unknown")
        return Reading(count_text(total), total) if total else Reading()

    sizes = ", ".join(f"{symbol} = {length}" for symbol, length in lengths.items())
    total = count_text(sum(counts[id(node)] or 0 for node in nodes))
    notes = [
        f"{total} counted{f' for {sizes}' if sizes else ''}.",
        "Elementwise work, norms and lookups are left out.",
    ]
    if missed := Counter(node.operator for node in nodes if counts[id(node)] is None):
        listed = some(f"{count:,} {operator}" for operator, count in missed.most_common())
        notes.append(f"Not counted, for want of shapes or of a rule: {listed}.")
    if with_bodies := sum(bool(node.bodies) and FUNCTION not in node.bodies for node in nodes):
        notes.append(f"Each body of {plural(with_bodies, 'node')} with branches or loops counts once.")
    notes += graph.notes
    return Colouring(
        COLOURINGS["multiply-adds"], read, _count_text, {"unknown": "Not counted"}, notes, types=graph.values
    )
