"""What a model is, why we think so, and what is wrong with it."""

from tensorloupe.engine.api.core import Location
from tensorloupe.engine.api.library import file_hashes, identity_rows
from tensorloupe.engine.api.text import shape_text, some
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.detail.view import Subject
from tensorloupe.gui.services.worker import Channel, Worker


class ModelOverview(PageView):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.hasher = Channel(worker, "long")

    def compute_hashes(self, subject: Subject) -> None:
        document = subject.document
        paths = [path for path in document.checkpoint.files if path.suffix != ".json"] if document.checkpoint else []

        def computed(hashes: dict[Location, dict[str, str]]) -> None:
            document.hashes = hashes
            if self.subject and self.subject.document is document:
                self.present(self.subject)

        self.hasher.submit(lambda: {path: file_hashes(path) for path in paths}, computed)

    def write(self, subject: Subject) -> None:
        page, document = self.page, subject.document
        checkpoint, entry = document.checkpoint, document.entry
        problems = [str(document.error)] if document.error else []
        problems += [problem.message for problem in checkpoint.problems] if checkpoint else []
        if problems:
            page.heading("Problems")
        for problem in problems[:20]:
            page.paragraph(styled(problem, "dangerous"))
        if entry and (trigger := entry.trigger_phrase or ", ".join(entry.possible_triggers)):
            page.heading("Trigger phrase" if entry.trigger_phrase else "Possible triggers, from the captions")
            page.paragraph(page.copyable(trigger))
        if entry and entry.counts:
            page.heading("Identity")
            page.facts(identity_rows(entry.identity, entry.counts))
            for conflict in entry.identity.conflicts:
                page.paragraph(styled(f"Conflict: {conflict}", "unverified"))
            if entry.identity.evidence:
                page.heading("Evidence")
            for evidence in entry.identity.evidence:
                shows = styled(f"{shape_text(evidence.shape)}  ·  {evidence.shows}", "muted")
                page.paragraph(self.tensor_link(evidence.tensor), LINE_BREAK, shows)
        if checkpoint:
            page.heading("Files")
            folder = checkpoint.model_files.home
            files = [file for file in checkpoint.model_files.entries if file.role not in ("hidden", "unrelated")]
            details = ((key, value) for key, value in checkpoint.details.items() if type(value) in (str, int))
            rows = [
                ("Format", checkpoint.format),
                *((key.replace("_", " ").capitalize().replace("Ir ", "IR "), str(value)) for key, value in details),
            ]
            rows += [("Folder", str(folder))]
            names_by_role: dict[str, list[str]] = {}
            for file in files:
                names_by_role.setdefault(file.role, []).append(file.name)
            rows += [(role.capitalize(), some(names, 40)) for role, names in names_by_role.items()]
            page.facts(rows)
            if len(files) > 1:
                page.paragraph(page.link("Copy the model with all its files…", self.copy_asked.emit))
            page.heading("Hashes")
            if not document.hashes:
                page.paragraph(
                    page.link("Compute SHA-256, AutoV1, AutoV2 and AutoV3", lambda: self.compute_hashes(subject))
                )
            for path, hashes in list(document.hashes.items())[:100]:
                if len(document.hashes) > 1:
                    page.paragraph(path.name)
                page.facts((name, page.copyable(value)) for name, value in hashes.items())
