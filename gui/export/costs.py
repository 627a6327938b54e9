"""The Cost tab of an export: what its change of precision would lose, worst tensors first."""

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import Signal
from PySide6.QtGui import QHideEvent, QShowEvent

from tensorloupe.engine.api.export import Remapped
from tensorloupe.engine.api.text import natural
from tensorloupe.gui.services.worker import Channel, Worker
from tensorloupe.gui.widgets.controls import button
from tensorloupe.gui.widgets.labels import Label
from tensorloupe.gui.widgets.layouts import Panel, column, row
from tensorloupe.gui.widgets.records import Column, RecordTable

if TYPE_CHECKING:
    from tensorloupe.engine.api.analysis import Cost

NOTICEABLE = 0.05  # Plain FP8 loses about half of this even where it does well.


def _colour(cost: "Cost") -> str | None:
    if cost.overflows:
        return "dangerous"
    return "unverified" if cost.relative_norm > NOTICEABLE else None


_COLUMNS: "list[Column[Cost]]" = [
    Column("Tensor", lambda cost: cost.name, key=lambda cost: natural(cost.name), is_key=True),
    Column(
        "Error",
        text=lambda cost: "overflows" if cost.overflows else f"{cost.relative_norm:.2%}",
        key=lambda cost: float("inf") if cost.overflows else cost.relative_norm,
        hint=lambda cost: f"As {cost.scheme}, a value is off by up to {cost.max_abs:.3g}.",
        width="overflows",
        numeric=True,
        colour=_colour,
    ),
]


def _measure(plan: Remapped) -> "tuple[list[Cost], str]":
    from tensorloupe.engine.api.analysis import cast_costs, cost_summary

    costs = cast_costs(plan)
    return costs, cost_summary(costs)


class CostPane(Panel):
    """Measures the previewed plan, but only while it is in view, since that reads the whole model."""

    kept = Signal(list)  # The names of tensors that should keep their dtype.

    def __init__(self, worker: Worker) -> None:
        super().__init__("content")
        self.channel = Channel(worker, "long", self)
        self.plan: Remapped | None = None
        self.is_measured = False
        self.summary = Label(wrap=True)
        self.table = RecordTable("Cost of the cast", _COLUMNS, worker)
        self.keep = button("Keep the selected as they are", self._keep_selected)
        self.keep.setEnabled(False)
        self.table.selectionModel().selectionChanged.connect(self._on_selection)
        head, foot = row(self.summary, margins=(16, 14, 16, 8)), row(self.keep, margins=(16, 8, 16, 12))
        self.setLayout(column(head, self.table, foot, grow=self.table))

    def present(self, plan: Remapped | None) -> None:
        if plan is not self.plan:
            self.pause()
            self.plan, self.is_measured = plan, False
            self._show([], "")
        if self.isVisible():
            self._start()

    def pause(self) -> None:
        """Stop measuring, so that a preview does not have to wait for it."""
        self.channel.drop()

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        self._start()

    def hideEvent(self, event: QHideEvent) -> None:
        super().hideEvent(event)
        self.pause()

    def _start(self) -> None:
        if self.plan and not self.is_measured:
            self.summary.setText("Measuring…")
            self.channel.submit(
                partial(_measure, self.plan), self._on_measured, lambda error: self._show([], str(error))
            )

    def _on_measured(self, result: "tuple[list[Cost], str]") -> None:
        self.is_measured = True
        self._show(*result)

    def _show(self, costs: "list[Cost]", summary: str) -> None:
        self.summary.setText(summary)
        self.table.present(costs)
        self._on_selection()

    def _on_selection(self) -> None:
        self.keep.setEnabled(self.table.selectionModel().hasSelection())

    def _keep_selected(self) -> None:
        self.kept.emit([cost.name for cost in self.table.selected()])
