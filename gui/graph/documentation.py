"""The Documentation tab of a node."""

import re
from functools import partial
from textwrap import dedent

from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.graph.selection import Selection


class DocumentationView(PageView[Selection]):
    """Shows what the format's own library says of the selected node's operator."""

    text: str

    def present(self, subject: Selection) -> None:
        describe, node = subject.diagram.graph.describe, subject.node
        assert describe and node
        self.channel.submit(partial(describe, node), partial(self._on_described, subject), self.fail)

    def _on_described(self, subject: Selection, text: str) -> None:
        self.text = text
        super().present(subject)

    def write(self, subject: Selection) -> None:
        assert subject.node
        self.page.heading(subject.node.operator)
        if not self.text:
            self.page.paragraph(styled("There is no documentation for this operator.", "muted"))
        # The text is Markdown, in which every other piece between fences is code.
        for number, piece in enumerate(re.split("```[a-z]*", self.text)):
            if number % 2:
                self.page.code(dedent(piece).strip("\n"))
                continue
            for paragraph in filter(str.strip, re.split(r"\n\s*\n|\n(?=\s*[*-] )", piece)):
                plain = re.sub(r"\[([^]]*)\]\([^)]*\)", r"\1", " ".join(paragraph.split())).replace("**", "")
                if plain.startswith("#"):
                    self.page.heading(plain.lstrip("# "))
                else:
                    self.page.paragraph(*(styled(part, bold=bool(at % 2)) for at, part in enumerate(plain.split("`"))))
