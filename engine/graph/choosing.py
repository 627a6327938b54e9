"""A colouring by its name, for the window, the command line and Python alike."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tensorloupe.engine.core.checkpoint import Checkpoint
from tensorloupe.engine.core.location import Location
from tensorloupe.engine.graph.colourings import COLOURINGS, Colouring, by_bytes, by_multiply_adds, by_parameters
from tensorloupe.engine.graph.diagram import Diagram
from tensorloupe.engine.graph.multiply_adds import usual_lengths
from tensorloupe.engine.locate.model import display_name
from tensorloupe.engine.support.errors import TensorloupeError

if TYPE_CHECKING:
    from tensorloupe.engine.analysis.comparison import Comparison
    from tensorloupe.engine.analysis.statistics import Stats


@dataclass
class Baseline:
    """The earlier model that a difference is from. Its `comparison`, in which it is A, is made when first needed."""

    path: Location
    checkpoint: Checkpoint
    comparison: "Comparison | None" = None


def colour_by(
    diagram: Diagram,
    name: str,
    lengths: Mapping[str, int] | None = None,
    baseline: Baseline | None = None,
    known: "dict[str, Stats] | None" = None,
) -> Colouring:
    """Work out a colouring of a diagram.

    Args:
        diagram: The model's diagram.
        name: One of `COLOURINGS`.
        lengths: For multiply-adds, numbers for the symbols in the inputs' shapes. The others get usual ones.
        baseline: For a difference, the earlier model.
        known: Statistics that need not be measured again. It gains the others.

    Raises:
        TensorloupeError: There is no such colouring, or it cannot be had for this model.
    """
    if name not in COLOURINGS:
        raise TensorloupeError(f"There is no colouring called {name}.", f"Choose one of {', '.join(COLOURINGS)}.")
    if name == "parameters":
        return by_parameters(diagram)
    if name == "bytes":
        return by_bytes(diagram)
    if name == "multiply-adds":
        return by_multiply_adds(diagram, {**usual_lengths(diagram.graph), **(lengths or {})})
    from tensorloupe.engine.analysis.comparison import compare
    from tensorloupe.engine.analysis.health import check_health
    from tensorloupe.engine.graph import measured

    if name == "health":
        return measured.by_health(diagram, check_health(diagram.checkpoint, known))
    if name != "difference":
        return measured.by_statistic(diagram, name, known)
    if baseline is None:
        raise TensorloupeError("A difference needs another model.", "Name the earlier one.")
    baseline.comparison = baseline.comparison or compare(baseline.checkpoint, diagram.checkpoint)
    return measured.by_difference(diagram, baseline.checkpoint, baseline.comparison, display_name(baseline.path))
