"""An ONNX model's interface: inputs, outputs, opsets, operators and external data."""

from tensorloupe.engine.support.text import size_text
from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.detail.view import Subject


class Graph(PageView):
    def write(self, subject: Subject) -> None:
        assert subject.document.checkpoint
        details = subject.document.checkpoint.details
        external = {
            name: styled("missing, or outside the folder", "dangerous") if size is None else size_text(size)
            for name, size in details["external_sizes"].items()
        }
        sections = {
            "Inputs": details["input_types"],
            "Outputs": details["output_types"],
            "External data": external,
            "Opsets": details["opsets"],
            "Operators": details["operator_counts"],
        }
        for title, entries in sections.items():
            if entries:
                self.page.heading(title)
                self.page.facts(
                    (key, value if isinstance(value, str) else f"{value:,}") for key, value in entries.items()
                )
            if entries and entries is external:
                self.page.paragraph(self.page.link("Copy the model with its data…", self.copy_asked.emit))
