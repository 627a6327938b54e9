"""Random graphs, in random views, are drawn soundly."""

import random
from itertools import combinations, pairwise

import numpy as np
import pytest
from onnx.helper import make_node
from onnx_models import saved, stack

from tensorloupe.engine import Cancelled, Job, TensorloupeError
from tensorloupe.engine.api.graph import Diagram, View, as_svg
from tensorloupe.engine.graph.layout import rows


def random_model(seed):
    """Scopes are assigned at random, so they feed each other both ways. Some graphs have cycles and unknown values."""
    chance = random.Random(seed)
    values, nodes = ["x"], []
    for number in range(chance.randint(1, 70)):
        pool = values[-chance.choice([1, 2, 4, 40]) :] + ["w", "nowhere", f"v{number + 3}"] * (seed % 4 == 0)
        scope = "".join(f"/{chance.choice(['a', 'b.0', 'b.1'])}" for _ in range(chance.randint(0, 3)))
        inputs = chance.choices(pool, k=chance.randint(1, 3))
        nodes.append(
            make_node(chance.choice(["Sum", "Max", "Shape"] + ["Sum"] * 9), inputs, [f"v{number}"], f"{scope}/n")
        )
        values.append(f"v{number}")
    return saved(nodes, {"w": np.ones(4, "f4")}, outputs={values[-1], chance.choice(values)})


def overlap(a, b):
    return a.x < b.x + b.width and b.x < a.x + a.width and a.y < b.y + b.height and b.y < a.y + a.height


def crosses(box, start, end):
    (left, right), (top, bottom) = (sorted(pair) for pair in zip(start, end, strict=True))
    return left < box.x + box.width - 1 and box.x + 1 < right and top < box.y + box.height - 1 and box.y + 1 < bottom


def assert_sound(drawing):
    boxes = drawing.boxes + drawing.tags
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    assert all(0 <= box.x <= drawing.width - box.width and 0 <= box.y <= drawing.height - box.height for box in boxes)
    for frame in drawing.frames:
        assert all(overlap(frame, box) == (box.key[: len(frame.key)] == frame.key) for box in drawing.boxes)
    for edge in drawing.edges:
        source, target = edge.tag or edge.source, edge.target
        (start_x, start_y), (end_x, end_y) = edge.points[0], edge.points[-1]
        assert source.x <= start_x <= source.x + source.width and start_y == pytest.approx(source.y + source.height)
        assert target.x <= end_x <= target.x + target.width and end_y == pytest.approx(target.y)
        for start, end in pairwise(edge.points):
            assert min(abs(start[0] - end[0]), abs(start[1] - end[1])) < 2 and end[1] >= start[1] - 0.01
            assert not any(crosses(box, start, end) for box in boxes)
    assert {edge.target for edge in drawing.edges} == {edge.target for edge in drawing.edges if not edge.tag}


@pytest.mark.parametrize("seed", range(60))
def test_boxes_are_apart_and_edges_join_them_without_crossing_one(seed):
    diagram, chance = Diagram(random_model(seed)), random.Random(seed)
    assert len(diagram.root.nodes) in (0, len(diagram.graph.nodes))
    assert_sound(diagram.draw(View(is_flat=True)))
    drawing = diagram.draw()
    for _ in range(4):
        assert_sound(drawing)
        opened = {box.key for box in drawing.boxes if box.can_open and chance.random() < 0.7}
        drawing = diagram.draw(View(drawing.view.opened | opened))
    assert as_svg(drawing) == as_svg(diagram.draw(drawing.view))


def test_a_value_that_many_distant_nodes_share_becomes_tags():
    nodes = [make_node("Add", [f"v{n}", "mask"], [f"v{n + 1}"]) for n in range(30)]
    drawing = Diagram(saved(nodes, inputs={"v0": [1], "mask": [1]}, outputs=["v30"])).draw(View(is_flat=True))
    assert len(drawing.tags) > 20 and {tag.label for tag in drawing.tags} == {"‹ mask"}


def test_a_view_that_is_too_tangled_is_refused_and_drawing_can_be_cancelled(monkeypatch):
    diagram = Diagram(saved(*stack(80)))
    job = Job(give_way=lambda: job.cancel())
    with pytest.raises(Cancelled):
        job.run(lambda: diagram.draw(View(is_flat=True)))
    monkeypatch.setattr(rows, "MOST_HOPS", 100)
    with pytest.raises(TensorloupeError, match="too many long edges"):
        diagram.draw(View(is_flat=True))
