"""The findings of a health check, worst first, each leading to its tensor and position."""

from tensorloupe.engine.analysis.health import Health, check_health
from tensorloupe.engine.text import plural
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.detail.view import Subject

SHOWN = 150
CHECKED = (
    "Checked: NaN and Inf, zero or constant weights, dead rows, layers out of line, float16 overflow, untrained "
    "adapters, gaps in the layers, copies and position_ids."
)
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
        values = sum(stats.count for stats in health.tensors)
        read = f"{values:,} values in {plural(len(health.tensors), 'tensor')} were read."
        if not health.findings:
            page.paragraph(styled("Nothing looks wrong. ", "safe", bold=True), read)
            return page.paragraph(styled(CHECKED, "muted"))
        page.paragraph(styled(f"{plural(len(health.findings), 'finding')}. ", bold=True), read)
        for finding in health.findings[:SHOWN]:
            page.heading(finding.kind.replace("-", " ").replace("nan", "not a number"), COLOURS[finding.severity])
            place = styled(f" at {list(finding.position)}" if finding.position else "", "muted")
            page.paragraph(self.tensor_link(finding.tensor, finding.position), place, LINE_BREAK, finding.message)
        if len(health.findings) > SHOWN:
            page.paragraph(f"And {len(health.findings) - SHOWN:,} more, which tensorloupe-cli stats lists.")
