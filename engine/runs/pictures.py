"""The pictures of a run: a map of layers against steps, and one tensor's histograms over time."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from msgspec import Struct

from tensorloupe.engine.analysis.histogram import Histogram, on_one_range
from tensorloupe.engine.kernels.widening import Array
from tensorloupe.engine.runs.tracking import Run
from tensorloupe.engine.support import jobs
from tensorloupe.engine.weights.layer_numbers import LAYER_NUMBER

MOST_HISTOGRAMS = 10

Measure = Literal["norm", "change"]


class LayerMap(Struct, frozen=True, eq=False):
    """A row for each layer and a column for each step. A cell shows the layer's tensor that stands out most.

    Attributes:
        values: The number of times that the norm has doubled since the first step, or the change since the step
            before. A cell is NaN if a tensor has NaN or Inf, and masked if nothing is known.
        tensors: The name of each cell's tensor.
    """

    layers: list[str]
    values: Array
    tensors: list[list[str]]


def layer_of(name: str) -> str:
    """Return the layer that a tensor is in or, outside the layers, its module."""
    number = LAYER_NUMBER.search(name)
    return name[: number.end()] if number else name.rpartition(".")[0] or name


def layer_map(run: Run, names: Sequence[str], measure: Measure) -> LayerMap:
    """Return the map of some of a run's tensors."""
    by_layer: dict[str, list[str]] = {}
    for name in jobs.paced(names):
        by_layer.setdefault(layer_of(name), []).append(name)
    values = np.ma.array(np.zeros((len(by_layer), len(run.steps))), mask=True)
    tensors = []
    for row, members in enumerate(jobs.paced(by_layer.values())):
        # A bias starts at zero, so that any step is a large share of it, and would hide the weights.
        shown = [name for name in members if not name.endswith("bias")] or members
        shown += [name for name in members if name not in shown and any(_is_bad(run, name))]
        candidates = np.array([_values(run, name, measure) for name in shown])
        is_bad = np.array([_is_bad(run, name) for name in shown])
        picks = np.where(is_bad, np.inf, np.nan_to_num(np.abs(candidates), nan=-1)).argmax(axis=0)
        columns = np.arange(len(run.steps))
        cells, is_cell_bad = candidates[picks, columns], is_bad[picks, columns]
        values[row] = np.ma.array(np.where(is_cell_bad, np.nan, cells), mask=np.isnan(cells) & ~is_cell_bad)
        tensors.append([shown[pick] for pick in picks])
    return LayerMap(list(by_layer), values, tensors)


def _is_bad(run: Run, name: str) -> list[bool]:
    return [name in snapshot.movements and snapshot.movements[name].is_bad for snapshot in run.snapshots]


def _values(run: Run, name: str, measure: Measure) -> Array:
    track = run.tensors[name]
    if measure == "change":
        return np.array(track.change, float)
    first = next((norm for norm in track.norm if norm), np.nan)
    return np.asarray(np.log2(np.array([norm or None for norm in track.norm], float) / first))


def histograms_over_time(run: Run, name: str) -> dict[int, Histogram]:
    """Return a tensor's histograms on one range, by step, at steps that are spread evenly from first to last."""
    positions = np.unique(np.linspace(0, len(run.steps) - 1, MOST_HISTOGRAMS).round().astype(int)).tolist()
    histograms = on_one_range(run.tensor_at_each_step(name, positions))
    return {run.steps[at]: counted for at, counted in zip(positions, histograms, strict=True) if counted}
