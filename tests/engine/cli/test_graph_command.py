"""`graph`: its JSON, its outline and its SVG."""

import json
from pathlib import Path
from xml.etree import ElementTree

from onnx.helper import make_node
from onnx_models import saved, stack

from tensorloupe.engine.cli import run


def test_json_and_outline(capfd):
    saved(*stack(4))
    assert run(["graph", "m.onnx", "--json", "--length", "batch=3"]) == 0
    graph = json.loads(capfd.readouterr().out)
    assert graph["operators"]["MatMul"] == 4 and graph["values"]["h2"] == {"dtype": "float32", "shape": [3, 4]}
    assert graph["nodes"][0]["inputs"] == ["x", "w0"] and [frame["repeats"] for frame in graph["frames"]] == [4]
    assert run(["graph", "m.onnx"]) == 0 and "layers ×4" in capfd.readouterr().out
    assert run(["graph", "m.onnx", "--length", "size=3"]) == 2 and "It has batch" in capfd.readouterr().err


def test_a_name_stays_text_in_the_picture_and_nothing_is_replaced():
    name = '"><script>\x01&'
    saved([make_node("Relu", [name], ["y"])], inputs={name: [1]})
    assert run(["graph", "m.onnx", "--output", "m.svg"]) == 0
    assert '"><script>\\x01&' in list(ElementTree.parse("m.svg").getroot().itertext())
    light = Path("m.svg").read_bytes()
    assert run(["graph", "m.onnx", "--output", "m.svg", "--dark"]) == 2 and Path("m.svg").read_bytes() == light
    assert run(["graph", "m.onnx", "--output", "m.png"]) == 2
