"""The Safety tab: the verdict in plain words, and each call that led to it."""

from tensorloupe.engine.api.core import Location
from tensorloupe.engine.api.library import MEANINGS, ScanFinding
from tensorloupe.engine.api.text import plural, some
from tensorloupe.gui.detail.page import LINE_BREAK, MOST_ROWS, PageView, styled
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Worker


class SafetyView(PageView[Document]):
    """Shows the result of a document's scan."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self._unfolded: Location | None = None  # This is the model whose familiar classes are shown in full.

    def write(self, subject: Document) -> None:
        page, entry = self.page, subject.entry
        if entry is None:
            page.paragraph(styled("It has not been scanned." if subject.error else "Scanning…", "muted"))
            return
        verdict = styled(f"{entry.verdict.capitalize()}. ", entry.verdict, bold=True)
        page.paragraph(verdict, entry.summary or MEANINGS[entry.verdict])
        if entry.summary:
            page.paragraph(styled(MEANINGS[entry.verdict], "muted"))
        if subject.is_suspect and subject.tensors:
            page.paragraph(self.action_link("Export weights only…", "export weights"))
        familiar = [finding for finding in entry.findings if finding.library]
        if others := [finding for finding in entry.findings if not finding.library]:
            page.heading("Other findings" if entry.summary else "Findings")
            self._write_findings(others)
        if familiar:
            self._write_familiar(entry.path, familiar)
        page.heading("Second opinion")
        page.paragraph(entry.second_opinion or "There is no pickle here for picklescan to judge.")
        if entry.not_inspected:
            page.heading("Not inspected")
            page.paragraph(some(entry.not_inspected, 20))

    def _write_familiar(self, model: Location, findings: list[ScanFinding]) -> None:
        """List the familiar classes by library or, once they are unfolded, each with its call."""
        page = self.page
        page.heading("Familiar classes")
        if self._unfolded == model:
            page.paragraph(page.link("Hide the calls", lambda: self._unfold(None)))
            self._write_findings(findings)
            return
        classes: dict[str, dict[str, None]] = {}
        for finding in findings:
            _, _, short_name = finding.name.rpartition(".")
            classes.setdefault(finding.library or "", {})[short_name] = None
        page.facts((library, some(names, 8)) for library, names in classes.items())
        page.paragraph(page.link(f"Show {plural(len(findings), 'call')}", lambda: self._unfold(model)))

    def _unfold(self, model: Location | None) -> None:
        self._unfolded = model
        self.rewrite()

    def _write_findings(self, findings: list[ScanFinding]) -> None:
        page = self.page
        for finding in findings[:MOST_ROWS]:
            where = styled(f"  in {finding.where}" if finding.where else "", "muted")
            page.paragraph(styled(finding.name, finding.level, bold=True), where, LINE_BREAK, finding.reason)
            if finding.call:
                page.code(finding.call, "dangerous" if finding.level == "dangerous" else "muted")
        if len(findings) > MOST_ROWS:
            page.paragraph(f"And {len(findings) - MOST_ROWS:,} more, which tensorloupe-cli scan --json lists.")
