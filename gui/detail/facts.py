"""The tab for a format's own lists of facts, such as an ONNX model's inputs, outputs and operators."""

from tensorloupe.engine.api.core import FactsSection
from tensorloupe.gui.detail.page import PageView, styled


class FactsView(PageView[FactsSection]):
    """Shows each group of facts under its heading, with faults in red."""

    def write(self, subject: FactsSection) -> None:
        for heading, facts in subject.groups.items():
            self.page.heading(heading)
            self.page.facts(
                (fact.label, styled(fact.value, "dangerous") if fact.is_fault else fact.value) for fact in facts
            )
