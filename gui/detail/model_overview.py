"""A model's Overview tab: what is wrong with it, what it is and why we think so, its files and their hashes."""

from functools import partial
from itertools import islice

from tensorloupe.engine.api.browsing import files_with_tensors
from tensorloupe.engine.api.core import Checkpoint, FactsSection, Location, Option
from tensorloupe.engine.api.library import LibraryEntry, file_hashes, identity_rows
from tensorloupe.engine.api.text import plural, shape_text, size_text, some
from tensorloupe.gui.detail.loading import LoadingSection
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled
from tensorloupe.gui.detail.view import Action
from tensorloupe.gui.document import Document
from tensorloupe.gui.services.worker import Channel, Worker

PROBLEMS_SHOWN = 20
FACTS_SHOWN = 8
HASHED_FILES_SHOWN = 100
WORTH_HALVING = 50_000_000  # In bytes saved.


class ModelOverview(PageView[Document]):
    """Shows as much of a document as has arrived."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker)
        self.hash_channel = Channel(worker, "long")  # It has no owner, so hashing goes on while other tabs are open.
        self.listed_architectures: tuple[str, ...] = ()
        self.loading = LoadingSection(self.page, self.channel, self.rewrite, partial(self.asked.emit, "make loadable"))

    def compute_hashes(self, document: Document) -> None:
        """Hash a model's files, and keep the hashes in its document."""
        paths = files_with_tensors(document.checkpoint) if document.checkpoint else []

        def on_done(hashes: dict[Location, dict[str, str]]) -> None:
            document.hashes = hashes
            if self.subject is document:
                self.rewrite()

        self.hash_channel.submit(lambda: {path: file_hashes(path) for path in paths}, on_done)

    def write(self, subject: Document) -> None:
        self._write_problems(subject)
        if subject.checkpoint:
            self._write_interface(subject.checkpoint)
        if subject.entry:
            self._write_trigger(subject.entry)
            self._write_identity(subject.entry)
            self._write_offers(subject.entry)
        if subject.entry and subject.checkpoint:
            self.loading.write(subject.checkpoint, subject.entry)
        if subject.entry:
            self._write_evidence(subject.entry)
        if subject.checkpoint:
            self._write_files(subject.checkpoint)
            self._write_hashes(subject)

    def _write_problems(self, document: Document) -> None:
        messages = [str(document.error)] if document.error else []
        problems = document.checkpoint.problems if document.checkpoint else ()
        messages += [problem.message for problem in problems]
        if messages:
            self.page.heading("Problems")
        for message in messages[:PROBLEMS_SHOWN]:
            self.page.paragraph(styled(message, "dangerous"))
        if any(problem.kind == "lost" and Option("drop") in problem.options for problem in problems):
            self.page.paragraph(self.action_link("Export only the whole tensors…", "export whole tensors"))

    def _write_interface(self, checkpoint: Checkpoint) -> None:
        sections = (section for section in checkpoint.sections if isinstance(section, FactsSection))
        for section in sections:
            for heading in filter(section.groups.__contains__, section.leading):
                facts = section.groups[heading]
                self.page.heading(heading)
                self.page.facts((fact.label, fact.value) for fact in facts[:FACTS_SHOWN])
                if len(facts) > FACTS_SHOWN:
                    self.page.paragraph(styled(f"{len(facts) - FACTS_SHOWN:,} more under {section.title}", "muted"))

    def _write_trigger(self, entry: LibraryEntry) -> None:
        if entry.trigger_phrase:
            self.page.heading("Trigger phrase")
            self.page.paragraph(self.page.copyable(entry.trigger_phrase))
        elif entry.possible_triggers:
            self.page.heading("Possible triggers, from the captions")
            self.page.paragraph(self.page.copyable(", ".join(entry.possible_triggers)))

    def _write_identity(self, entry: LibraryEntry) -> None:
        if not entry.counts:
            return
        page, identity = self.page, entry.identity
        page.heading("Identity")
        page.facts(identity_rows(identity, entry.counts))
        self._write_other_architectures(identity.architectures[1:])
        for conflict in identity.conflicts:
            page.paragraph(styled(f"Conflict: {conflict}", "unverified"))

    def _write_offers(self, entry: LibraryEntry) -> None:
        """Offer what the counts suggest: a smaller copy, floats for a quantised model, or a use for an adapter."""
        offers: list[tuple[str, Action, str]] = []
        if entry.spare.training:
            offers.append(("Prune…", "prune", f"EMA and optimiser state take {size_text(entry.spare.training)}."))
        if entry.spare.float32 >= WORTH_HALVING:
            offers.append(("Halve…", "halve", f"As float16, the weights take {size_text(entry.spare.float32)} less."))
        if entry.counts and entry.counts.quantisation:
            offers.append(("Dequantise…", "dequantise", "Write the quantised weights as floats."))
        if entry.identity.algorithm not in (None, "oft"):
            offers.append(("Bake…", "bake", "Add it to the weights of its model."))
        if entry.identity.algorithm in ("lora", "locon"):
            offers.append(("Shrink…", "lower rank", "See what each lower rank keeps."))
        if offers:
            self.page.heading("You could")
        for text, action, reason in offers:
            self.page.paragraph(self.action_link(text, action), styled(f"  {reason}", "muted"))

    def _write_evidence(self, entry: LibraryEntry) -> None:
        page, identity = self.page, entry.identity
        if identity.evidence:
            page.heading("Evidence")
        for evidence in identity.evidence:
            shows = styled(f"{shape_text(evidence.shape)}  ·  {evidence.shows}", "muted")
            page.paragraph(self.tensor_link(evidence.tensor), LINE_BREAK, shows)

    def _write_other_architectures(self, others: tuple[str, ...]) -> None:
        """Say how many more architectures have the same layout, with a link that lists them."""
        if not others:
            return
        page, is_open = self.page, self.listed_architectures == others

        def toggle() -> None:
            self.listed_architectures = () if is_open else others
            self.rewrite()

        sentence = f"The same names and shapes fit {plural(len(others), 'other architecture')}.  "
        page.paragraph(styled(sentence, "muted"), page.link("Hide" if is_open else "Show", toggle))
        if is_open:
            by_library: dict[str, list[str]] = {}
            for library, _, name in (other.partition("/") for other in others):
                by_library.setdefault(library, []).append(name)
            page.facts((library, ", ".join(names)) for library, names in by_library.items())

    def _write_files(self, checkpoint: Checkpoint) -> None:
        files = [file for file in checkpoint.model_files.entries if file.role not in ("hidden", "unrelated")]
        names_by_role: dict[str, list[str]] = {}
        for file in files:
            names_by_role.setdefault(file.role, []).append(file.name)
        rows = [("Format", checkpoint.format)]
        rows += [(_label(key), str(value)) for key, value in checkpoint.details.items() if type(value) in (str, int)]
        rows.append(("Folder", str(checkpoint.model_files.home)))
        rows += [(role.capitalize(), some(names, 40)) for role, names in names_by_role.items()]
        self.page.heading("Files")
        self.page.facts(rows)
        if len(files) > 1:
            self.page.paragraph(self.action_link("Copy the model with all its files…", "copy"))

    def _write_hashes(self, document: Document) -> None:
        page = self.page
        page.heading("Hashes")
        if not document.hashes:
            compute = partial(self.compute_hashes, document)
            page.paragraph(page.link("Compute SHA-256, AutoV1, AutoV2 and AutoV3", compute))
        for path, hashes in islice(document.hashes.items(), HASHED_FILES_SHOWN):
            if len(document.hashes) > 1:
                page.paragraph(path.name)
            page.facts((name, page.copyable(value)) for name, value in hashes.items())


def _label(key: str) -> str:
    """Return a key of `Checkpoint.details` as words, such as `IR version` for `ir_version`."""
    return key.replace("_", " ").capitalize().replace("Ir ", "IR ")
