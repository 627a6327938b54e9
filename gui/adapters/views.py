"""The detail pane's views of what a rank keeps, and of what no rank does."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pyqtgraph as pg
from PySide6.QtCore import Qt

from tensorloupe.engine.api.analysis import Line
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, joined
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots.lines import LinePlot
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import column, row

MOST_NAMES = 200
_MARKS = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Shares:
    """The chosen rank, the share of the whole update that each rank keeps, and the same for one module."""

    rank: int
    whole: list[float]
    of_module: Callable[[int], float] | None = None


class _RankPlot(LinePlot):
    """Lines across ranks, with the chosen rank marked."""

    rank = 1

    def redraw(self) -> None:
        super().redraw()
        pen = pg.mkPen(theme.colour("muted"), style=Qt.PenStyle.DashLine)
        self.addItem(pg.InfiniteLine(self.rank, pen=pen))


class SharesView(View[Shares]):
    """Plots the share of the squared norm against the rank."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.plot = _RankPlot(worker, "Kept by rank", "rank", "share of the squared norm, %")
        self.note = Label(role="muted", wrap=True)
        tools = row(self.note, margins=(14, 8, 10, 0), grow=self.note)
        self.setLayout(column(tools, self.plot, grow=self.plot))

    def present(self, subject: Shares) -> None:
        ranks = list(range(1, len(subject.whole) + 1))
        curves = {"the whole update": subject.whole}
        if subject.of_module:
            curves["this module"] = list(map(subject.of_module, ranks))
        self.plot.rank = subject.rank
        self.plot.present([Line(name, ranks, [100 * share for share in own], []) for name, own in curves.items()])
        self.plot.setYRange(0, 100)
        shares = list(curves.values())[-1]
        needed = {mark: next((rank for rank in ranks if shares[rank - 1] >= mark), None) for mark in _MARKS}
        reached = [f"{mark:.0%} takes rank {rank}." for mark, rank in needed.items() if rank]
        self.note.setText(" ".join(reached) or f"Even rank {ranks[-1]} keeps only {shares[-1]:.0%}.")


class LeftOutView(PageView[Mapping[str, str]]):
    """Lists the changed tensors that a LoRA cannot hold, by the reason."""

    def write(self, subject: Mapping[str, str]) -> None:
        by_reason = defaultdict(list)
        for name, reason in subject.items():
            by_reason[reason].append(name)
        self.page.paragraph("These changed in the fine-tune, and will stay as the base has them.")
        for reason, names in by_reason.items():
            self.page.heading(f"{reason} ({plural(len(names), 'tensor')})")
            more = [f"and {len(names) - MOST_NAMES:,} more"] if len(names) > MOST_NAMES else []
            self.page.paragraph(*(joined(name, LINE_BREAK) for name in names[:MOST_NAMES]), *more)
