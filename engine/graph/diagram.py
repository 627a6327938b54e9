"""The diagram of a model, from which any view can be drawn."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.graph import Graph, Node, ValueType
from tensorloupe.engine.core.tensor import Tensor
from tensorloupe.engine.graph import captions, folding
from tensorloupe.engine.graph.blocks import Block
from tensorloupe.engine.graph.captions import Captions
from tensorloupe.engine.graph.drawing import Box, Drawing, Edge, Key, ShapeLabel, View
from tensorloupe.engine.graph.layout.frames import lay_out
from tensorloupe.engine.graph.layout.routes import LABEL_HEIGHT
from tensorloupe.engine.graph.layout.shelves import shelve
from tensorloupe.engine.graph.modules import graph_of_modules
from tensorloupe.engine.graph.scene import Scene, view_revealing
from tensorloupe.engine.graph.steps import Program, list_steps
from tensorloupe.engine.support import jobs

SCREEN = (1500, 1000)  # A first picture stays within this size, which a laptop shows at four fifths.
_FEWEST_BOXES, _MOST_BOXES = 3, 36
_SMALLEST_SHARE = 0.06  # A block with less of the model than this stays closed at first.
_SPARSE, _STRETCH = 10, 1.15  # With fewer boxes than this, a picture may be this much taller in order to show more.
_MOST_MISFITS = 4
_MARGIN = 48


class Diagram:
    """A model, folded. Everything here may take long, breathes, and reads no weight.

    Attributes:
        graph: The model's graph or, if it has none, a node for each of its modules.
        is_wired: Whether the model has a graph, and so its picture has edges.
        root: The folded tree of its blocks.
    """

    def __init__(self, checkpoint: Checkpoint) -> None:
        graph = checkpoint.graph()
        self.checkpoint = checkpoint
        self.is_wired = graph is not None
        self.tensors = checkpoint.tensors if graph else checkpoint.weights
        self.graph: Graph = graph or graph_of_modules(self.tensors)
        self._captions = Captions(self.graph, self.tensors, checkpoint.weights, self.is_wired)
        self._program = list_steps(self.graph, self.tensors, tucks=self.is_wired)
        self.root = folding.fold(self._program, self.is_wired)

    @cached_property
    def _flat(self) -> tuple[Program, Block]:
        program = list_steps(self.graph, self.tensors, tucks=False)
        root = folding.unfolded(program)
        for block in root.children if not self.is_wired else ():
            block.name = block.steps[0].node.name
        return program, root

    def draw(self, view: View | None = None, types: Mapping[str, ValueType] | None = None) -> Drawing:
        """Lay out a view.

        Args:
            view: What is open. By default, this is `first_view()`.
            types: The types for the shapes on edges, such as `graph.with_shapes().values`. By default, those that the
                file states. They move no box.

        Raises:
            TensorloupeError: The view is too tangled to lay out.
        """
        view = view or self.first_view()
        scene = self._scene(view)
        edges = list(scene.edges.values())
        for edge, points in zip(edges, self._lay_out(scene), strict=True):
            edge.points = points
        for box, cell in jobs.paced(scene.cells.items()):
            box.x, box.y, box.width, box.height = cell.x, cell.y, cell.width, cell.height
        labels = list(_shape_labels(scene, self.graph.values if types is None else types))
        width, height = scene.root.width + 2 * _MARGIN, scene.root.height + _MARGIN / 2
        return Drawing(view, width, height, scene.frames, scene.boxes, scene.tags, edges, labels)

    def _scene(self, view: View) -> Scene:
        program, root = self._flat if view.is_flat else (self._program, self.root)
        return Scene(program, root, view, self._captions)

    def _lay_out(self, scene: Scene) -> list[list[tuple[float, float]]]:
        scene.root.x, scene.root.y = _MARGIN, _MARGIN / 4
        if not self.is_wired:
            shelve(scene.root)
            return []
        cells = scene.cells
        return lay_out(
            scene.root, [(cells[edge.tag or edge.source], cells[edge.target]) for edge in scene.edges.values()]
        )

    def first_view(self) -> View:
        """Return the view in which the heaviest blocks are open, as far as the picture then fits a screen."""
        view, misfits = View(), 0
        boxes = self._scene(view).boxes
        tried: set[Key] = set()
        while misfits < _MOST_MISFITS:
            closed = [box for box in boxes if box.family == "group" and box.key not in tried]
            box = max(closed, key=self._share, default=None)
            is_bare = len(boxes) < _FEWEST_BOXES
            if box is None or (self._share(box) < _SMALLEST_SHARE and not is_bare):
                break
            tried.add(box.key)
            scene = self._scene(view.opening(box.key))
            if is_bare or self._fits(scene, _STRETCH if len(boxes) < _SPARSE else 1):
                view, boxes = scene.view, scene.boxes
            else:
                misfits += 1
        return view

    def _share(self, box: Box) -> float:
        """Return how much of the model a box holds: mostly by its steps, and partly by its parameters."""
        assert box.block
        steps = len(box.block.steps) / len(self.root.steps)
        parameters = self._captions.parameters(box.block) / (self._captions.parameters(self.root) or 1)
        copies = 1
        for depth in range(1, len(box.key)):
            around = self._block_at(box.key[:depth])
            copies *= len(around.children) if around.kind == "repeat" else 1
        return copies * (2 * steps + parameters) / 3

    def _block_at(self, key: Key) -> Block:
        block = self.root
        for position in key:
            inner = block.children[0] if block.kind == "repeat" else block
            block = (inner.children or [inner])[position]
        return block

    def _fits(self, scene: Scene, stretch: float) -> bool:
        if len(scene.boxes) > _MOST_BOXES:
            return False
        self._lay_out(scene)
        return scene.root.width <= SCREEN[0] and scene.root.height <= SCREEN[1] * stretch

    @cached_property
    def weights(self) -> Mapping[str, Tensor]:
        """The weights as they are meant, by their own names and by those of their stored parts."""
        weights = self.checkpoint.weights
        return {part.name: weight for weight in jobs.paced(weights.values()) for part in weight.parts} | dict(weights)

    def weights_among(self, names: Iterable[str]) -> list[Tensor]:
        """Return the weights that some tensors stand for, each once. A scale or a zero point alone stands for none."""
        named = ((name, self.weights[name]) for name in jobs.paced(names) if name in self.weights)
        return list(
            {weight.name: weight for name, weight in named if name in (weight.name, weight.parts[0].name)}.values()
        )

    def parameters(self, block: Block) -> int:
        """Return how many values a block's weights hold."""
        return self._captions.parameters(block)

    def node_using(self, name: str) -> Node | None:
        """Return the first node in the picture that uses a tensor, or the quantised weight that it is part of."""
        stored = self.weights[name].parts[0].name if name in self.weights else name
        users = (step.node for step in jobs.paced(self.root.steps) if name in step.weights or stored in step.weights)
        # A small constant is no step's weight, but a node's setting.
        return next(users, None) or next((node for node in jobs.paced(self.root.nodes) if name in node.inputs), None)

    def reveal(self, node: Node, view: View) -> tuple[View, Key] | None:
        """Return a view that shows one of the graph's nodes, with the key of the box that it is in."""
        root = self._flat[1] if view.is_flat else self.root
        for step in jobs.paced(root.steps):
            if step.node is node or any(tucked is node for tucked in step.tucked):
                return view_revealing(root, step.place, view)
        return None


def _shape_labels(scene: Scene, types: Mapping[str, ValueType]) -> Iterator[ShapeLabel]:
    """Yield the shape of each box's result, where there is room and the box did not simply pass a shape on."""
    leaving: dict[Box, list[Edge]] = {}
    arriving: dict[Box, set[str]] = {}
    for edge in jobs.paced(scene.edges.values()):
        leaving.setdefault(edge.source, []).append(edge)
        arriving.setdefault(edge.target, set()).update(_shape_texts(edge, types))
    for box, edges in jobs.paced(leaving.items()):
        texts = {text for edge in edges for text in _shape_texts(edge, types)}
        if len(texts) != 1 or not box.block or (not box.detail and texts <= arriving.get(box, set())):
            continue
        (text,) = texts
        width = captions.text_width(text, captions.DETAIL_SIZE) + 5
        left, right = scene.cells[box].room
        x, y = box.x + box.width / 2, box.y + box.height + LABEL_HEIGHT / 2 + (3 if box.repeats > 1 else 0)
        spill = 0 if box.depth else _MARGIN
        if text and (width <= right or x + right >= scene.root.x + scene.root.width >= x + width - spill):
            yield ShapeLabel(text, x + 5, y)
        elif text and left and width <= left + spill:
            yield ShapeLabel(text, x - width, y)


def _shape_texts(edge: Edge, types: Mapping[str, ValueType]) -> set[str]:
    return {captions.dimensions_text(types.get(name), is_brief=True) for name in edge.values}
