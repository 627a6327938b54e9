"""The findings of a health check, worst first, each leading to its tensor and position."""

from tensorloupe.engine.api.analysis import Health, HealthFinding, check_health
from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.text import plural
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.detail.unchecked import write_unchecked
from tensorloupe.gui.detail.view import Subject

SHOWN = 150
TITLES = {"nan": "not a number", "inf": "infinite"}
COLOURS = {"error": "dangerous", "warning": "unverified", "note": "muted"}


class HealthView(PageView):
    LANE = "long"

    def write(self, subject: Subject) -> None:
        page, document = self.page, subject.document
        checkpoint, health = document.checkpoint, document.health
        assert checkpoint
        if health is None:

            def checked(found: Health) -> None:
                document.health = found
                self.present(subject)

            page.paragraph(styled("Reading every value…", "muted"))
            return self.channel.submit(lambda: check_health(checkpoint, document.stats), checked, self.fail)
        read = f"{plural(health.values, 'value')} in {plural(len(health.tensors), 'tensor')} were read."
        headline = styled(f"{health.summary} ", "safe" if health.looks_sound else "text", bold=True)
        page.paragraph(headline, read if health.values else "")
        if health.checked:
            page.paragraph(styled(f"Checked: {', '.join(health.checked)}.", "muted"))
        for finding in health.findings[:SHOWN]:
            self._write_finding(finding, checkpoint)
        if len(health.findings) > SHOWN:
            page.paragraph(f"And {len(health.findings) - SHOWN:,} more, which tensorloupe-cli stats lists.")
        if health.unchecked:
            page.heading("Not checked", "unverified")
            write_unchecked(self, health.unchecked, checkpoint.tensors)

    def _write_finding(self, finding: HealthFinding, checkpoint: Checkpoint) -> None:
        self.page.heading(TITLES.get(finding.kind, finding.kind.replace("-", " ")), COLOURS[finding.severity])
        if finding.tensor in checkpoint.tensors:
            place = styled(f" at {list(finding.position)}" if finding.position else "", "muted")
            self.page.paragraph(self.tensor_link(finding.tensor, finding.position), place, LINE_BREAK, finding.message)
        else:
            self.page.paragraph(finding.message)
