"""A tensor at a glance: its histogram, its statistics and how it is stored."""

from tensorloupe.engine.api.analysis import Histogram, Stats, histogram
from tensorloupe.engine.api.core import Blob, TensorloupeError, jobs
from tensorloupe.engine.api.text import number_text, plural, shape_text, size_text
from tensorloupe.gui.detail.page import PageView, joined, styled
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.plots.histogram import HistogramPlot
from tensorloupe.gui.services.worker import Worker

ROLES = {"buffer": "a buffer", "attribute": "outside the state dict", "optimiser": "optimiser state"}


class TensorOverview(PageView):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plot = HistogramPlot()
        self.plot.setFixedHeight(220)
        self.box.insertWidget(0, self.plot)

    def present(self, subject: Subject) -> None:
        tensor, tensors = subject.tensor, subject.document.tensors
        assert tensor

        def measure() -> tuple[Stats, Histogram | None, list[str]]:
            stats = subject.stats()
            jobs.begin_phase("Counting", tensor.count)
            alike = (other for other in jobs.paced(tensors) if other.offset == tensor.offset and other is not tensor)
            tied = [other.name for other in alike if other.storage == tensor.storage and tensor.count]
            return stats, histogram(tensor, stats), tied

        def measured(result: tuple[Stats, Histogram | None, list[str]]) -> None:
            self.plot.present(result[1])
            self._write(subject, result[0], result[2])

        self.plot.present(None)
        self._write(subject, None, [])
        self.channel.submit(measure, measured, lambda error: self._write(subject, error, []))

    def _write(self, subject: Subject, stats: Stats | TensorloupeError | None, tied: list[str]) -> None:
        page, tensor = self.page, subject.tensor
        assert tensor
        page.start()
        page.heading("Values")
        self.plot.setVisible(not isinstance(stats, TensorloupeError))
        if isinstance(stats, TensorloupeError):
            page.paragraph(styled(str(stats), "dangerous"))
        else:
            page.facts(self._statistics(stats))
        page.heading("Tensor")
        values = f", read as {tensor.decoded.dtype}" if tensor.decoded else ""
        rows = [
            ("Shape", f"{shape_text(tensor.shape)}  ({plural(tensor.count, 'value')})"),
            ("Type", tensor.dtype + values),
        ]
        rows += [("Size", size_text(tensor.nbytes))] + [("Role", ROLES.get(tensor.role, ""))] * (tensor.role in ROLES)
        rows += [
            ("File", name) for name in {leaf.path.name for leaf in tensor.source.leaves() if isinstance(leaf, Blob)}
        ]
        page.facts(rows + [("Tied to", self.tensor_link(name)) for name in tied[:8]])
        page.finish()

    def _statistics(self, stats: Stats | None) -> list[tuple[str, str]]:
        labels = ("Minimum", "Maximum", "Mean", "Standard deviation", "Norm", "Zeros", "NaN and Inf")
        if stats is None:
            return [(label, styled("…", "muted")) for label in labels]
        bad: str = styled("none", "safe")
        if (position := stats.first_bad) is not None:
            first = self.page.link(str(list(position)), lambda: self.asked_for.emit(stats.name, position))
            bad = joined(styled(f"{stats.nan:,} NaN, {stats.inf:,} Inf", "dangerous", bold=True), ", first at ", first)
        zeros = f"{stats.zeros:,}  ({stats.zeros / stats.count:.2%})" if stats.zeros else "none"
        numbers = map(number_text, (stats.min, stats.max, stats.mean, stats.std, stats.norm))
        return list(zip(labels, (*numbers, zeros, bad), strict=True))
