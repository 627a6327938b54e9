"""The page beside the picture while nothing is selected."""

from functools import partial

from tensorloupe.engine.api.text import count_text, plural
from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.graph.selection import Selection, commonest_operators, write_remarks, write_values

_MOST_NOTES = 20
_KEYS = (
    ("Arrows", "Select a box; with Shift, pan"),
    ("Enter", "Open or close it"),
    ("Backspace", "Select the frame around it"),
    ("[  ]", "Step through a repeat"),
    ("+  −  0  1", "Zoom in, out, to fit, to 100%"),
    ("F  M", "Flat view, minimap"),
)


class ModelView(PageView[Selection]):
    """Describes the model: what the colouring has found, its inputs and outputs, and its commonest operators."""

    parameters: int
    operators: list[tuple[str, int]]

    def present(self, subject: Selection) -> None:
        def count() -> tuple[int, list[tuple[str, int]]]:
            return subject.diagram.parameters(subject.diagram.root), commonest_operators(subject.wiring.nodes)

        self.channel.submit(count, partial(self._on_counted, subject), self.fail)

    def _on_counted(self, subject: Selection, counts: tuple[int, list[tuple[str, int]]]) -> None:
        self.parameters, self.operators = counts
        super().present(subject)

    def write(self, subject: Selection) -> None:
        page, diagram, graph = self.page, subject.diagram, subject.diagram.graph
        size = plural(len(subject.wiring.nodes), "node" if diagram.is_wired else "module")
        page.paragraph(styled(f"{size} · {count_text(self.parameters)} parameters", bold=True))
        no_graph = "This file stores no graph. These are its modules, in their likely order, with no edges."
        for note in graph.notes[:_MOST_NOTES] if diagram.is_wired else [no_graph]:
            page.paragraph(styled(note, "muted"))
        if colouring := subject.colouring:
            page.heading(colouring.title)
            for note in colouring.notes:
                page.paragraph(note)
            write_remarks(page, colouring.remarks, subject)
        write_values(page, "Inputs", graph.inputs, subject, onward=True)
        write_values(page, "Outputs", graph.outputs, subject, onward=False)
        if diagram.is_wired and self.operators:
            page.heading("Commonest operators")
            page.bars(self.operators)
        page.heading("Keys")
        page.facts(_KEYS)
