"""What the detail pane shows, and the tabs that a model and a tensor get."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct, structs

from tensorloupe.engine.api.browsing import (
    Branch,
    Split,
    has_card_metadata,
    has_filters,
    is_named_as_token_table,
    split_of,
)
from tensorloupe.engine.api.core import (
    BytecodeSection,
    Checkpoint,
    FactsSection,
    Section,
    Tensor,
    TextsSection,
    is_matrix,
)
from tensorloupe.gui.detail import lazy_views
from tensorloupe.gui.detail.subjects import BytecodeSubject, NodesSubject, SizesSubject, TensorSubject
from tensorloupe.gui.detail.view import ViewFactory
from tensorloupe.gui.document import Document

S = TypeVar("S")


class Tab(Struct, Generic[S], frozen=True):
    """A tab of the detail pane: a view, and the subject for it to show."""

    title: str
    import_view: Callable[[], ViewFactory[S]]  # The worker calls this when the tab is first opened.
    subject: S
    is_remembered: bool = True  # Whether the next model opens on this tab. One that reads every value is not.


class Details(Struct, frozen=True):
    """Everything that the detail pane shows about one thing, such as a model, a tensor or a comparison."""

    about: object  # The thing itself. While it stays the same, so does the open tab.
    title: str
    tabs: Sequence[Tab[Any]]
    copied_text: str  # What the button beside the title copies.
    is_loading: bool = False  # No view is imported while this is true, so that the table fills first.
    split: Split | None = None  # These are a tensor's heads or experts, any one of which can be shown alone.
    tabs_of_part: Callable[[Tensor], Sequence[Tab[Any]]] = lambda part: ()

    @property
    def is_tensor(self) -> bool:
        return isinstance(self.about, Tensor)

    @classmethod
    def of_tensor(cls, tensor: Tensor, tabs: Sequence[Tab[Any]]) -> "Details":
        return cls(tensor, tensor.name or "(no name)", tabs, copied_text=tensor.name)


def model_details(document: Document, branch: Branch | None) -> Details:
    """Return the details of a model, as far as it has been read. `branch` is the one chosen in its structure tree."""
    tabs: list[Tab[Any]] = [
        Tab("Overview", lazy_views.model_overview, document),
        Tab("Safety", lazy_views.safety, document),
    ]
    if checkpoint := document.checkpoint:
        is_adapter = document.is_adapter
        tabs += [_section_tab(checkpoint, section) for section in checkpoint.sections]
        if is_adapter or has_card_metadata(checkpoint):
            tabs.append(Tab("Card", lazy_views.card, checkpoint))
        if is_adapter:
            tabs.append(Tab("Modules", lazy_views.modules, checkpoint))
        tabs.append(Tab("Metadata", lazy_views.metadata, checkpoint))
        if checkpoint.tensors:
            tabs.append(Tab("Sizes", lazy_views.sizes, SizesSubject(document.tree, branch)))
            tabs.append(Tab("Layers", lazy_views.layers, document, is_remembered=False))
            tabs.append(Tab("Health", lazy_views.health, document, is_remembered=False))
        if checkpoint.read_graph:
            tabs.append(Tab("Nodes", lazy_views.nodes, NodesSubject(checkpoint)))
    is_loading = not (document.checkpoint or document.error)
    return Details(document, document.name, tabs, copied_text=str(document.model.path), is_loading=is_loading)


def tensor_details(subject: TensorSubject, has_graph: bool = False) -> Details:
    """Return the details of a tensor. `has_graph` says that a graph knows the tensor by its present name."""
    tensor = subject.tensor
    tabs = _tensor_tabs(subject)
    if has_graph:
        tabs.append(Tab("Used By", lazy_views.nodes, NodesSubject(subject.checkpoint, tensor.parts[0].name)))
    return structs.replace(
        Details.of_tensor(tensor, tabs),
        split=split_of(subject.checkpoint, tensor),
        tabs_of_part=lambda part: _tensor_tabs(structs.replace(subject, tensor=part, position=None)),
    )


def _tensor_tabs(subject: TensorSubject) -> list[Tab[Any]]:
    tensor = subject.tensor
    tabs: list[Tab[Any]] = [
        Tab("Overview", lazy_views.tensor_overview, subject),
        Tab("Values", lazy_views.values, subject),
        Tab("Histogram", lazy_views.histogram, subject),
    ]
    if is_matrix(tensor):
        tabs.append(Tab("Map", lazy_views.heat_map, subject))
        if has_filters(tensor):
            tabs.append(Tab("Filters", lazy_views.filters, subject))
        tabs.append(Tab("Tokens" if is_named_as_token_table(tensor) else "Rows", lazy_views.rows, subject))
        tabs.append(Tab("Spectrum", lazy_views.spectrum, subject))
    return tabs


def _section_tab(checkpoint: Checkpoint, section: Section) -> Tab[Any]:
    """Return the tab for one of the sections that a format's reader supplies."""
    if isinstance(section, FactsSection):
        return Tab(section.title, lazy_views.facts, section)
    if isinstance(section, TextsSection):
        return Tab(section.title, lazy_views.code, section)
    assert isinstance(section, BytecodeSection)
    return Tab(section.title, lazy_views.bytecode, BytecodeSubject(checkpoint, section))
