"""The detail pane's tabs. A new view is a module with a `View` in it, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorloupe.gui.detail.view import Subject


@dataclass(frozen=True)
class Tab:
    title: str
    view: str  # `module.Class` in this folder; the worker imports it on first use
    suits: Callable[[Subject], Any] = lambda subject: True


def _opened(subject: Subject) -> bool:
    return subject.document.checkpoint is not None


MODEL_TABS = (
    Tab("Overview", "model_overview.ModelOverview"),
    Tab("Safety", "safety.Safety"),
    Tab("Metadata", "metadata.Metadata", _opened),
)
TENSOR_TABS = (
    Tab("Overview", "tensor_overview.TensorOverview"),
    Tab("Values", "values.Values"),
    Tab("Histogram", "histogram.HistogramView"),
)


def tabs_for(subject: Subject) -> list[Tab]:
    return [tab for tab in (TENSOR_TABS if subject.tensor else MODEL_TABS) if tab.suits(subject)]
