"""The detail pane's tabs. A new view is a module with a `View` in it, and a line here."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tensorloupe.engine.api.core import BytecodeSection, Checkpoint, FactsSection, Section, TextsSection, is_matrix
from tensorloupe.gui.detail.view import Subject


@dataclass(frozen=True)
class Tab:
    title: str
    view: str  # `module.Class` from this folder, as in a relative import; the worker imports it on first use
    suits: Callable[[Subject], Any] = lambda subject: True
    sticks: bool = True  # whether the next model opens on it; not if that would read the whole model
    section: Section | None = None


def _has(test: Callable[[Checkpoint], Any]) -> Callable[[Subject], Any]:
    return lambda subject: subject.document.checkpoint and test(subject.document.checkpoint)


def _is_adapter(subject: Subject) -> Any:
    return subject.document.entry and subject.document.entry.identity.algorithm


def _has_card(checkpoint: Checkpoint) -> bool:
    return any(key.startswith(("modelspec.", "ss_")) for key in checkpoint.metadata)


def _is_matrix(subject: Subject) -> bool:
    return bool(subject.tensor and is_matrix(subject.tensor))


def _has_filters(subject: Subject) -> bool:
    shape = subject.tensor.shape if subject.tensor else ()
    return len(shape) == 4 and 0 not in shape and 1 < min(shape[2:]) <= max(shape[2:]) <= 32


SECTION_VIEWS = {FactsSection: "facts.Facts", TextsSection: "code.Code", BytecodeSection: "bytecode.Bytecode"}
FIRST_TABS = (Tab("Overview", "model_overview.ModelOverview"), Tab("Safety", "safety.Safety"))
MODEL_TABS = (
    Tab("Card", "card.CardView", lambda subject: _is_adapter(subject) or _has(_has_card)(subject)),
    Tab("Modules", "modules.Modules", _is_adapter),
    Tab("Metadata", "metadata.Metadata", _has(bool)),
    Tab("Sizes", "sizes.Sizes", _has(lambda checkpoint: checkpoint.tensors)),
    Tab("Layers", "layers.Layers", _has(lambda checkpoint: checkpoint.tensors), sticks=False),
    Tab("Health", "health.HealthView", _has(lambda checkpoint: checkpoint.tensors), sticks=False),
    Tab("Nodes", "nodes.Nodes", _has(lambda checkpoint: checkpoint.nodes)),
)
TENSOR_TABS = (
    Tab("Overview", "tensor_overview.TensorOverview"),
    Tab("Values", "values.Values"),
    Tab("Histogram", "histogram.HistogramView"),
    Tab("Map", "map.Map", _is_matrix),
    Tab("Filters", "filters.FiltersView", _has_filters),
    Tab("Spectrum", "spectrum.SpectrumView", _is_matrix),
    Tab("Used By", "nodes.Nodes", _has(lambda checkpoint: checkpoint.nodes)),
)


def tabs_for(subject: Subject) -> list[Tab]:
    """Return the tabs that suit a tensor or a model. A model's include one for each section of its format."""
    if subject.tensor:
        return [tab for tab in TENSOR_TABS if tab.suits(subject)]
    checkpoint = subject.document.checkpoint
    sections = checkpoint.sections if checkpoint else ()
    own = [Tab(section.title, SECTION_VIEWS[type(section)], section=section) for section in sections]
    return [*FIRST_TABS, *own, *(tab for tab in MODEL_TABS if tab.suits(subject))]
