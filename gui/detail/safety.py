"""The verdict in plain words, and each call that led to it."""

from tensorloupe.engine.api.library import MEANINGS
from tensorloupe.engine.api.text import some
from tensorloupe.gui.detail.page import LINE_BREAK, MOST, PageView, styled
from tensorloupe.gui.detail.view import Subject


class Safety(PageView):
    def write(self, subject: Subject) -> None:
        page, entry = self.page, subject.document.entry
        if entry is None:
            return page.paragraph(
                styled("It has not been scanned." if subject.document.error else "Scanning…", "muted")
            )
        verdict = entry
        page.paragraph(
            styled(f"{verdict.verdict.capitalize()}. ", verdict.verdict, bold=True), MEANINGS[verdict.verdict]
        )
        if verdict.verdict != "safe" and subject.document.tensors:
            page.paragraph(page.link("Export weights only…", self.export_asked.emit))
        if verdict.findings:
            page.heading("Findings")
        for finding in verdict.findings[:MOST]:
            where = styled(f"  in {finding.where}" if finding.where else "", "muted")
            page.paragraph(styled(finding.name, finding.level, bold=True), where, LINE_BREAK, finding.reason)
            if finding.call:
                page.code(finding.call, "dangerous" if finding.level == "dangerous" else "muted")
        if len(verdict.findings) > MOST:
            page.paragraph(f"And {len(verdict.findings) - MOST:,} more, which tensorloupe-cli scan lists.")
        page.heading("Second opinion")
        page.paragraph(verdict.second_opinion or "There is no pickle here for picklescan to judge.")
        if verdict.not_inspected:
            page.heading("Not inspected")
            page.paragraph(some(verdict.not_inspected, 20))
