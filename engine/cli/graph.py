"""The `graph` command: a model's graph as an outline, as JSON, or as a picture."""

from argparse import Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import structs

from tensorloupe.engine.cli import DONE, FOUND, output
from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import FUNCTION, Graph, Node
from tensorloupe.engine.graph.choosing import Baseline, colour_by
from tensorloupe.engine.graph.colourings import Colouring
from tensorloupe.engine.graph.diagram import Diagram
from tensorloupe.engine.graph.drawing import Box, Drawing, View
from tensorloupe.engine.graph.multiply_adds import usual_lengths
from tensorloupe.engine.graph.shading import Shading
from tensorloupe.engine.locate.opening import open_checkpoint
from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.errors import TensorloupeError
from tensorloupe.engine.support.text import plural

_NO_GRAPH = "This file stores no graph. These are its modules, in their likely order."


def run(options: Namespace) -> int:
    """Describe or draw a model's graph. The status is `FOUND` if the file has problems."""
    if options.output and not options.output.lower().endswith(".svg"):
        raise TensorloupeError("a picture is written as SVG.", "End its name with .svg.", where=options.output)
    checkpoint = open_checkpoint(options.path, variant=options.variant)
    graph, diagram, view = _infer_and_fold(checkpoint, options)
    colouring = _colouring(diagram, options)
    drawing = diagram.draw(view, (colouring and colouring.types) or graph.values)
    shading = Shading(drawing, colouring) if colouring else None
    notes = list(graph.notes) if diagram.is_wired else [_NO_GRAPH]
    if colouring:
        notes += [f"{colouring.title}:", *(note for note in colouring.notes if note not in notes)]
    if options.output:
        _save(drawing, shading, checkpoint, options)
    if options.json:
        problems = [problem.as_dict() for problem in checkpoint.problems]
        output.json({**_graph_json(graph), **_picture_json(drawing, shading), "notes": notes, "problems": problems})
    else:
        if options.output:
            output.say(f"Saved {options.output}.")
        else:
            _print_outline(graph, drawing, shading)
        output.say(*notes, *(problem.message for problem in checkpoint.problems))
    return FOUND if checkpoint.problems else DONE


def _infer_and_fold(checkpoint: Checkpoint, options: Namespace) -> tuple[Graph, Diagram, View]:
    """Return the graph with its shapes, its diagram and the view to draw. Another process infers meanwhile."""
    graph = checkpoint.graph() or Graph(())
    lengths = dict(options.length)
    symbols = usual_lengths(graph).keys()
    if unknown := sorted(lengths.keys() - symbols):
        named = ", ".join(sorted(symbols)) or "none"
        raise TensorloupeError(f"no input has a length called {unknown[0]}.", f"It has {named}.", where=checkpoint.path)

    def fold() -> tuple[Diagram, View]:
        diagram = Diagram(checkpoint)
        return diagram, View(is_flat=True) if options.flat else diagram.first_view()

    tasks: list[Callable[[], Any]] = [lambda: graph.with_shapes(lengths), fold]
    with_shapes, (diagram, view) = jobs.parallel(lambda task: task(), tasks)
    return with_shapes, diagram, view


def _colouring(diagram: Diagram, options: Namespace) -> Colouring | None:
    if options.against:
        other = open_checkpoint(options.against)
        return colour_by(diagram, "difference", baseline=Baseline(other.path, other))
    return colour_by(diagram, options.colour, dict(options.length)) if options.colour else None


def _save(drawing: Drawing, shading: Shading | None, checkpoint: Checkpoint, options: Namespace) -> None:
    from tensorloupe.engine.export import staging
    from tensorloupe.engine.graph.painting import DARK, LIGHT
    from tensorloupe.engine.graph.svg import as_svg

    picture = as_svg(drawing, DARK if options.dark else LIGHT, shading)
    staging.save(Path(options.output), [picture.encode()], options.force, checkpoint.outer_files)


def _print_outline(graph: Graph, drawing: Drawing, shading: Shading | None) -> None:
    """Print the picture's boxes in order, indented by the frames around them."""
    sections = {"input": 0, "output": 2}
    boxes = sorted(drawing.frames + drawing.boxes, key=lambda box: (sections.get(box.kind, 1), box.key))
    prefixes = {"input": "in  ", "output": "out  "}
    rows = [["  " * box.depth + prefixes.get(box.kind, "") + box.label, box.detail] for box in boxes]
    for row, box in zip(rows, boxes, strict=True) if shading else ():
        row.append(shading.colouring.read(box.block).text if shading and box.block else "")
    output.table(rows, indent="")
    if operators := Counter(node.operator for node in graph.all_nodes()):  # A SavedModel's layers are all in functions.
        output.say("", f"{plural(operators.total(), 'node')}:")
        output.table([(f"{count:,}", operator) for operator, count in operators.most_common()], right=(0,))


def _graph_json(graph: Graph) -> dict[str, Any]:
    def terminal(name: str) -> dict[str, Any]:
        known = graph.values.get(name)
        return {"name": name, "dtype": known.dtype if known else "unknown", "shape": known.shape if known else None}

    functions = {
        body: node.operator for node in graph.all_nodes() for key, body in node.bodies.items() if key == FUNCTION
    }
    return {
        "inputs": list(map(terminal, graph.inputs)),
        "outputs": list(map(terminal, graph.outputs)),
        "nodes": list(map(_node_json, graph.nodes)),
        "functions": [{"name": name, **_body_json(body)} for body, name in functions.items()],
        "operators": Counter(node.operator for node in graph.nodes),
        "values": graph.values,
    }


def _node_json(node: Node) -> dict[str, Any]:
    """Return a node with its bodies. A function is listed once, apart from the nodes that call it."""
    bodies = {key: _body_json(body) for key, body in node.bodies.items() if key != FUNCTION}
    return {**structs.asdict(node), "bodies": bodies}


def _body_json(body: Graph) -> dict[str, Any]:
    return {"inputs": body.inputs, "outputs": body.outputs, "nodes": list(map(_node_json, body.nodes))}


def _picture_json(drawing: Drawing, shading: Shading | None) -> dict[str, Any]:
    def placed(box: Box) -> dict[str, Any]:
        fields = ("label", "detail", "kind", "x", "y", "width", "height", "repeats")
        reading = {"reading": shading.colouring.read(box.block)._asdict()} if shading and box.block else {}
        return {field: getattr(box, field) for field in fields} | reading

    numbers = {box: number for number, box in enumerate(drawing.boxes)}
    return {
        "boxes": list(map(placed, drawing.boxes)),
        "frames": list(map(placed, drawing.frames)),
        "edges": [
            {"source": numbers[edge.source], "target": numbers[edge.target], "values": edge.values}
            for edge in drawing.edges
        ],
    }
