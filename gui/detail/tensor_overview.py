"""A tensor's Overview tab: its histogram, its statistics and how it is stored."""

from functools import partial
from typing import NamedTuple

from tensorloupe.engine.api.analysis import Histogram, Stats, histogram, measure_once
from tensorloupe.engine.api.browsing import in_reading_order, source_file_names, tied_to
from tensorloupe.engine.api.core import Tensor, TensorloupeError, jobs
from tensorloupe.engine.api.text import number_text, plural, shape_text, size_text
from tensorloupe.gui.detail.page import Markup, PageView, joined, styled
from tensorloupe.gui.detail.subjects import TensorSubject
from tensorloupe.gui.plots.histogram import HistogramPlot
from tensorloupe.gui.services.worker import Worker

TIES_SHOWN = 8
_ROLE_TEXTS = {"buffer": "a buffer", "attribute": "outside the state dict", "optimiser": "optimiser state"}
_STATISTIC_LABELS = ("Minimum", "Maximum", "Mean", "Standard deviation", "Norm", "Zeros", "NaN and Inf")


class _Measurements(NamedTuple):
    """What the worker finds out about a tensor."""

    stats: Stats
    histogram: Histogram | None
    tied: list[Tensor]


def _measure(subject: TensorSubject) -> _Measurements:
    tensor = subject.tensor
    stats = measure_once(tensor, subject.known_stats)
    jobs.begin_phase("Counting", tensor.count)
    tied = in_reading_order(tied_to(tensor, subject.checkpoint.weights.values()))
    return _Measurements(stats, histogram(tensor, stats), tied)


def _part_text(weight: Tensor, part: Tensor) -> Markup:
    layer = weight.name[: weight.name.rfind(".") + 1]
    return joined(part.name.removeprefix(layer), styled(f"  {shape_text(part.shape)} {part.dtype}", "muted"))


def _recovered_rows(subject: TensorSubject) -> list[tuple[str, str]]:
    """Return what the graph shows of an anonymous weight."""
    recovered = subject.recovered
    if not (recovered and recovered.name):
        return []
    if recovered.is_stated:
        return [("In the model", recovered.name)]
    if not recovered.is_parameter:
        return [("Used in", recovered.name.rpartition(".")[0])]
    return [("In torch", recovered.name + ", transposed" * recovered.is_transposed)]


class TensorOverview(PageView[TensorSubject]):
    """Shows how a tensor is stored at once, and its statistics when they have been measured."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.measured: _Measurements | None = None
        self.error: TensorloupeError | None = None
        self.plot = HistogramPlot(worker)
        self.plot.setFixedHeight(220)
        self.box.insertWidget(0, self.plot)

    def present(self, subject: TensorSubject) -> None:
        self.measured = self.error = None
        self.plot.present()
        self.plot.show()
        super().present(subject)
        self.channel.submit(partial(_measure, subject), self._on_measured, self._on_failed)

    def _on_measured(self, measured: _Measurements) -> None:
        self.measured = measured
        self.plot.present(measured.histogram)
        self.rewrite()

    def _on_failed(self, error: TensorloupeError) -> None:
        self.error = error
        self.plot.hide()
        self.rewrite()

    def write(self, subject: TensorSubject) -> None:
        page = self.page
        page.heading("Values")
        if self.error:
            page.paragraph(styled(str(self.error), "dangerous"))
        elif self.measured:
            page.facts(zip(_STATISTIC_LABELS, self._statistic_texts(self.measured.stats), strict=True))
        else:
            page.facts((label, styled("…", "muted")) for label in _STATISTIC_LABELS)
        page.heading("Tensor")
        page.facts([*_recovered_rows(subject), *self._storage_rows(subject.tensor)])

    def _statistic_texts(self, stats: Stats) -> list[str]:
        """Return a text for each of `_STATISTIC_LABELS`."""
        numbers = map(number_text, (stats.min, stats.max, stats.mean, stats.std, stats.norm))
        zeros = f"{stats.zeros:,}  ({stats.zeros / stats.count:.2%})" if stats.zeros else "none"
        return [*numbers, zeros, self._non_finite_text(stats)]

    def _non_finite_text(self, stats: Stats) -> Markup:
        position = stats.first_bad
        if position is None:
            return styled("none", "safe")
        link = self.page.link(str(list(position)), lambda: self.tensor_chosen.emit(stats.name, position))
        return joined(styled(f"{stats.nan:,} NaN, {stats.inf:,} Inf", "dangerous", bold=True), ", first at ", link)

    def _storage_rows(self, tensor: Tensor) -> list[tuple[str, str]]:
        rows = [
            ("Shape", f"{shape_text(tensor.shape)}  ({plural(tensor.count, 'value')})"),
            ("Dtype", f"{tensor.dtype}, read as {tensor.decoded.dtype}" if tensor.decoded else tensor.dtype),
            ("Size", size_text(tensor.stored_bytes)),
        ]
        if packing := tensor.packing:
            rows[1] = ("Scheme", packing.scheme)
            if not tensor.missing:
                rows.append(("Bits per weight", f"{tensor.bits_per_value:.3g}"))
            if packing.assumption:
                rows.append(("Assumed", styled(f"{packing.assumption.text} (no config)", "unverified")))
            rows += [("Stored as", _part_text(tensor, part)) for part in packing.parts]
        if tensor.role in _ROLE_TEXTS:
            rows.append(("Role", _ROLE_TEXTS[tensor.role]))
        rows += [("File", name) for name in source_file_names(tensor)]
        if self.measured:
            rows += [("Tied to", self.tensor_link(other.name)) for other in self.measured.tied[:TIES_SHOWN]]
        return rows
