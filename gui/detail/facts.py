"""A format's own lists of facts, such as an ONNX model's inputs, outputs and operators."""

from tensorloupe.engine.api.core import FactsSection
from tensorloupe.gui.detail.page import PageView, styled
from tensorloupe.gui.detail.view import Subject


class Facts(PageView):
    def write(self, subject: Subject) -> None:
        assert isinstance(subject.section, FactsSection)
        for heading, facts in subject.section.groups.items():
            self.page.heading(heading)
            self.page.facts(
                (fact.label, styled(fact.value, "dangerous") if fact.is_fault else fact.value) for fact in facts
            )
