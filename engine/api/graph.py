"""Drawing a model: its diagram, the views of it, and how they are painted."""

from tensorloupe.engine.graph.blocks import Block as Block
from tensorloupe.engine.graph.captions import dimensions_text as dimensions_text
from tensorloupe.engine.graph.diagram import Diagram as Diagram
from tensorloupe.engine.graph.drawing import Box as Box
from tensorloupe.engine.graph.drawing import Drawing as Drawing
from tensorloupe.engine.graph.drawing import Edge as Edge
from tensorloupe.engine.graph.drawing import Key as Key
from tensorloupe.engine.graph.drawing import ShapeLabel as ShapeLabel
from tensorloupe.engine.graph.drawing import View as View
from tensorloupe.engine.graph.layout.cells import Point as Point
from tensorloupe.engine.graph.painting import DARK as DARK
from tensorloupe.engine.graph.painting import LIGHT as LIGHT
from tensorloupe.engine.graph.painting import Anchor as Anchor
from tensorloupe.engine.graph.painting import Canvas as Canvas
from tensorloupe.engine.graph.painting import Line as Line
from tensorloupe.engine.graph.painting import Palette as Palette
from tensorloupe.engine.graph.painting import Rectangle as Rectangle
from tensorloupe.engine.graph.painting import Tint as Tint
from tensorloupe.engine.graph.painting import paint as paint
from tensorloupe.engine.graph.painting import paint_box as paint_box
from tensorloupe.engine.graph.painting import paint_edges as paint_edges
from tensorloupe.engine.graph.painting import paint_frame as paint_frame
from tensorloupe.engine.graph.painting import paint_label as paint_label
from tensorloupe.engine.graph.painting import stepper_buttons as stepper_buttons
from tensorloupe.engine.graph.svg import as_svg as as_svg
