"""What is selected in the picture, and the lists that its pages share."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from tensorloupe.engine.api.core import Node, ValueType
from tensorloupe.engine.api.graph import Box, Colouring, Diagram, Remark, Wiring, dimensions_text, setting_text
from tensorloupe.engine.api.text import shorten
from tensorloupe.gui.detail.page import LINE_BREAK, Markup, Page, joined, styled
from tensorloupe.gui.document import GraphSubject

_MOST_REMARKS, _MOST_OPERATORS, _MOST_VALUES, _MOST_USERS = 15, 10, 16, 4
_FLAG_COLOURS = {"error": "dangerous", "warning": "unverified", "changed": "unverified", "added": "safe"}
_FLAG_COLOURS |= {"removed": "dangerous", "note": "muted", "unknown": "muted"}


@dataclass(frozen=True)
class Selection:
    """A box or, without one, the whole model, with all that is needed to describe it and to lead elsewhere."""

    model: GraphSubject
    diagram: Diagram
    wiring: Wiring
    types: Mapping[str, ValueType]
    colouring: Colouring | None
    box: Box | None
    node: Node | None  # This is the one node that is meant, if the box is one or a link has led to one inside it.
    show_node: Callable[[Node], Any]
    show_weight: Callable[[str], Any]

    def weight_name(self, name: str) -> str:
        """Return what to call a weight: by its recovered name if it has one, and within the selected module."""
        recovered = self.model.checkpoint.recovered.get(name)
        scope = self.node.scope if self.node else self.box.block.scope if self.box and self.box.block else None
        return shorten(((recovered and recovered.name) or name).removeprefix(".".join(scope or ()) + "."), 120)


def write_values(page: Page, title: str, names: Sequence[str], selection: Selection, onward: bool) -> None:
    """Add some values with their types. Each leads to what makes it or, going `onward`, to what uses it."""
    if names:
        page.heading(title)
    for name in names[:_MOST_VALUES]:
        known, literals = selection.types.get(name), selection.diagram.graph.literals
        dtype = known.dtype if known and known.dtype != "unknown" else ""
        facts = [styled(f"{dtype} {dimensions_text(known)}".strip() or "type not known", "muted")]
        shown: str = shorten(name, 120)
        if name in literals:
            facts.append(styled(f" = {setting_text(literals[name])}"))
        elif onward:
            facts += _user_links(page, selection.wiring.users.get(name, []), selection)
        elif maker := selection.wiring.makers.get(name):
            shown = page.link(shown, partial(selection.show_node, maker))
            facts.append(styled(f"  from {shorten(maker.operator, 40)}", "muted"))
        page.paragraph(shown, LINE_BREAK, *facts)
    if len(names) > _MOST_VALUES:
        page.paragraph(styled(f"And {len(names) - _MOST_VALUES:,} more.", "muted"))


def _user_links(page: Page, users: list[Node], selection: Selection) -> list[Markup]:
    links: list[Markup] = []
    for user in users[:_MOST_USERS]:
        link = page.link(shorten(user.operator, 40), partial(selection.show_node, user))
        links.append(joined(styled(", " if links else "  to ", "muted"), link))
    return links + [styled(f" and {len(users) - _MOST_USERS:,} more", "muted")] * (len(users) > _MOST_USERS)


def write_remarks(page: Page, remarks: Sequence[Remark], selection: Selection) -> None:
    """Add findings or changes, each of which leads to its place in the picture."""
    for flag in _FLAG_COLOURS:
        _write_remarks_of_a_kind(page, [remark for remark in remarks if remark.flag == flag], selection)


def _write_remarks_of_a_kind(page: Page, remarks: Sequence[Remark], selection: Selection) -> None:
    for remark in remarks[:_MOST_REMARKS]:
        subject: str = shorten(remark.subject, 120)
        if remark.node:
            subject = page.link(subject, partial(selection.show_node, remark.node))
        elif remark.weight and remark.weight in selection.diagram.weights:
            subject = page.link(selection.weight_name(remark.weight), partial(selection.show_weight, remark.weight))
        page.paragraph(subject, LINE_BREAK, styled(remark.text, _FLAG_COLOURS[remark.flag]))
    if len(remarks) > _MOST_REMARKS:
        page.paragraph(styled(f"And {len(remarks) - _MOST_REMARKS:,} more.", "muted"))


def commonest_operators(nodes: Sequence[Node]) -> list[tuple[str, int]]:
    return Counter(node.operator for node in nodes).most_common(_MOST_OPERATORS)
