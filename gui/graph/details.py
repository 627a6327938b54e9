"""The tabs that the detail pane shows beside the picture."""

from typing import Any

from tensorloupe.gui.detail.details import Details, Tab
from tensorloupe.gui.detail.view import ViewFactory
from tensorloupe.gui.graph.selection import Selection


def details_of(selection: Selection) -> Details:
    """Return the tabs for a selection."""
    box, node = selection.box, selection.node
    if box is None:
        tabs: list[Tab[Any]] = [Tab("Model", _import_model, selection)]
        return Details(selection.model, selection.model.name, tabs, selection.model.name)
    is_operation = node is not None and selection.diagram.is_wired
    tabs = [Tab("Node" if is_operation else "Contents" if box.block else "Values", _import_box, selection)]
    if is_operation and selection.diagram.graph.describe:
        tabs.append(Tab("Documentation", _import_documentation, selection))
    title = (node.name or node.operator) if node else box.label
    return Details(node or box, title, tabs, title)


def _import_model() -> ViewFactory[Selection]:
    from tensorloupe.gui.graph.model_view import ModelView

    return ModelView


def _import_documentation() -> ViewFactory[Selection]:
    from tensorloupe.gui.graph.documentation import DocumentationView

    return DocumentationView


def _import_box() -> ViewFactory[Selection]:
    from tensorloupe.gui.graph.box_view import BoxView

    return BoxView
