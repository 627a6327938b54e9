"""The Health tab: the findings of a health check, worst first, each leading to its tensor and position."""

from functools import partial

from tensorloupe.engine.api.analysis import Health, HealthFinding, check_health
from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.detail.unchecked import write_unchecked
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Worker

FINDINGS_SHOWN = 150
_TITLES = {"nan": "not a number", "inf": "infinite"}
_SEVERITY_COLOURS = {"error": "dangerous", "warning": "unverified", "note": "muted"}


class HealthView(PageView[Document]):
    """Checks a document's health the first time that it is shown, and keeps the result in the document."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "long")

    def present(self, subject: Document) -> None:
        super().present(subject)
        if subject.checkpoint and subject.health is None:
            check = partial(check_health, subject.checkpoint, subject.stats)
            self.channel.submit(check, partial(self._on_checked, subject), self.fail)

    def _on_checked(self, document: Document, health: Health) -> None:
        document.health = health
        self.rewrite()

    def write(self, subject: Document) -> None:
        page, checkpoint, health = self.page, subject.checkpoint, subject.health
        if checkpoint is None or health is None:
            page.paragraph(styled("Reading every value…", "muted"))
            return
        summary = styled(f"{health.summary} ", "safe" if health.looks_sound else "text", bold=True)
        extent = f"{plural(health.values, 'value')} in {plural(len(health.tensors), 'tensor')} were read."
        page.paragraph(summary, extent if health.values else "")
        if health.checked:
            page.paragraph(styled(f"Checked: {', '.join(health.checked)}.", "muted"))
        for finding in health.findings[:FINDINGS_SHOWN]:
            self._write_finding(finding, checkpoint)
        if len(health.findings) > FINDINGS_SHOWN:
            page.paragraph(f"And {len(health.findings) - FINDINGS_SHOWN:,} more, which tensorloupe-cli stats lists.")
        if health.unchecked:
            page.heading("Not checked", "unverified")
            write_unchecked(self, health.unchecked, checkpoint.weights)

    def _write_finding(self, finding: HealthFinding, checkpoint: Checkpoint) -> None:
        title = _TITLES.get(finding.kind, finding.kind.replace("-", " "))
        self.page.heading(title, _SEVERITY_COLOURS[finding.severity])
        if finding.tensor in checkpoint.weights:
            place = styled(f" at {list(finding.position)}" if finding.position else "", "muted")
            self.page.paragraph(self.tensor_link(finding.tensor, finding.position), place, LINE_BREAK, finding.message)
        else:
            self.page.paragraph(finding.message)
