"""Where a run goes wrong: the first NaN in a tensor, or the step at which it leaves its siblings.

A tensor's siblings are the same weight in the other layers.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis.layers import role_of
from tensorloupe.engine.core.tensor import Tensor, is_matrix
from tensorloupe.engine.runs.snapshots import Movement
from tensorloupe.engine.support import jobs

FEWEST_SIBLINGS = 3
DEVIATIONS = 6  # An outlier lies this many of its siblings' standard deviations from their median.
# It has also either grown or shrunk `GROWTH` times as much as they have since the first step, or moved in one step by
# `LEAST_CHANGE` of its norm and `PACE` times as far as they have.
GROWTH = 1.4
LEAST_CHANGE = 0.05
PACE = 5
_DEVIATION_PER_MAD = 1.48  # This turns a median absolute deviation into a normal distribution's standard deviation.

History = Mapping[str, Sequence[Movement | None]]  # Each tensor has an entry for every step, or None if it is absent.


class RunFinding(Struct, frozen=True):
    """The first step at which a tensor is out of line."""

    tensor: str
    step: int
    kind: Literal["nan", "outlier"]
    message: str


def sibling_groups(tensors: Mapping[str, Tensor]) -> list[list[str]]:
    """Return the sets of siblings that are large enough to have an outlier.

    Biases are left out: they start at zero, so their growth differs from layer to layer in any sound run.
    """
    by_role = defaultdict(list)
    for name, tensor in jobs.paced(tensors.items()):
        if is_matrix(tensor) or (tensor.count > 1 and name.endswith(("weight", "scale", "gamma"))):
            by_role[role_of(name)].append(name)
    return [names for names in by_role.values() if len(names) >= FEWEST_SIBLINGS]


def find_divergence(steps: Sequence[int], history: History, groups: Sequence[list[str]]) -> list[RunFinding]:
    """Return the findings by their step, with those of one step in the tensors' order."""
    findings = []
    for name, moves in jobs.paced(history.items()):
        if (first := next((at for at, move in enumerate(moves) if move and move.is_bad), None)) is not None:
            findings.append(RunFinding(name, steps[first], "nan", "It has NaN or Inf."))
    for names in groups:
        findings += _outliers(steps, history, names)
    order = {name: number for number, name in enumerate(history)}
    return sorted(findings, key=lambda finding: (finding.step, finding.kind != "nan", order[finding.tensor]))


def _outliers(steps: Sequence[int], history: History, names: list[str]) -> Iterator[RunFinding]:
    def logarithms(field: str) -> np.ndarray:
        """Return a row for each sibling and a column for each step, with NaN where there is nothing to go by."""
        rows = [
            [getattr(move, field) if move and not move.is_bad else None for move in history[name]] for name in names
        ]
        return np.array([[math.log(value) if value else math.nan for value in row] for row in jobs.paced(rows)])

    norms, changes = logarithms("norm"), logarithms("change")
    growths = norms - norms[:, :1]
    reported: set[int] = set()
    for at in range(1, len(steps)):
        moving = np.where(np.isnan(changes[:, at]), np.nan, growths[:, at])  # A frozen layer is no measure of the rest.
        for row, excess in _beyond(moving, math.log(GROWTH)):
            if row not in reported:
                reported.add(row)
                factor = f"{math.exp(abs(excess)):.2g}"
                message = f"Its norm has {'grown' if excess > 0 else 'shrunk'} {factor} times as much as its siblings'."
                yield RunFinding(names[row], steps[at], "outlier", message)
        for row, excess in _beyond(changes[:, at], math.log(PACE)):
            if row not in reported and excess > 0 and changes[row, at] > math.log(LEAST_CHANGE):
                reported.add(row)
                message = (
                    f"It moved by {math.exp(changes[row, at]):.0%}, {math.exp(excess):.0f} times its siblings' pace."
                )
                yield RunFinding(names[row], steps[at], "outlier", message)


def _beyond(values: np.ndarray, least: float) -> Iterator[tuple[int, float]]:
    """Yield the position of each outlier among some values, and how far it lies from their median."""
    known = values[np.isfinite(values)]
    if len(known) >= FEWEST_SIBLINGS:
        median = np.median(known)
        deviation = _DEVIATION_PER_MAD * np.median(np.abs(known - median))
        for position in np.flatnonzero(np.abs(values - median) > max(least, DEVIATIONS * deviation)):
            yield int(position), float(values[position] - median)
