"""The Safety tab: the verdict in plain words, and each call that led to it."""

from tensorloupe.engine.api.library import MEANINGS, LibraryEntry
from tensorloupe.engine.api.text import some
from tensorloupe.gui.detail.page import LINE_BREAK, MOST_ROWS, PageView, styled
from tensorloupe.gui.document import Document


class SafetyView(PageView[Document]):
    """Shows the result of a document's scan."""

    def write(self, subject: Document) -> None:
        page, entry = self.page, subject.entry
        if entry is None:
            page.paragraph(styled("It has not been scanned." if subject.error else "Scanning…", "muted"))
            return
        page.paragraph(styled(f"{entry.verdict.capitalize()}. ", entry.verdict, bold=True), MEANINGS[entry.verdict])
        if entry.verdict != "safe" and subject.tensors:
            page.paragraph(page.link("Export weights only…", self.export_asked.emit))
        if entry.findings:
            self._write_findings(entry)
        page.heading("Second opinion")
        page.paragraph(entry.second_opinion or "There is no pickle here for picklescan to judge.")
        if entry.not_inspected:
            page.heading("Not inspected")
            page.paragraph(some(entry.not_inspected, 20))

    def _write_findings(self, entry: LibraryEntry) -> None:
        page = self.page
        page.heading("Findings")
        for finding in entry.findings[:MOST_ROWS]:
            where = styled(f"  in {finding.where}" if finding.where else "", "muted")
            page.paragraph(styled(finding.name, finding.level, bold=True), where, LINE_BREAK, finding.reason)
            if finding.call:
                page.code(finding.call, "dangerous" if finding.level == "dangerous" else "muted")
        if len(entry.findings) > MOST_ROWS:
            page.paragraph(f"And {len(entry.findings) - MOST_ROWS:,} more, which tensorloupe-cli scan lists.")
