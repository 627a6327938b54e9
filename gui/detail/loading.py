"""The part of a model's Overview that says how to load it, and how much memory that takes."""

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QInputDialog

from tensorloupe.engine.api.core import Checkpoint
from tensorloupe.engine.api.library import LibraryEntry, Loading, MemoryNeeds, how_to_load, memory_needs
from tensorloupe.engine.api.text import size_text
from tensorloupe.gui.detail.page import Page, joined, styled
from tensorloupe.gui.services.worker import Channel
from tensorloupe.gui.widgets.labels import copy_text

CONTEXTS = {"2k": 2048, "8k": 8192, "32k": 32768, "128k": 131072}
LONGEST_CONTEXT = 100_000_000


class LoadingSection:
    """Writes its blocks onto a page, once the worker has worked them out.

    Args:
        page: The Overview's page.
        channel: Where to work.
        rewrite: Writes the whole page again.
        ask_for_config: Opens Export on its Config tab.
    """

    def __init__(
        self, page: Page, channel: Channel, rewrite: Callable[[], None], ask_for_config: Callable[[], None]
    ) -> None:
        self.page, self.channel, self.rewrite, self.ask_for_config = page, channel, rewrite, ask_for_config
        self.entry: LibraryEntry | None = None  # This is the entry that `answer` is about.
        self.answer: tuple[Loading, MemoryNeeds] | None = None
        self.context: int | None = None  # This is None until the user chooses one.

    def write(self, checkpoint: Checkpoint, entry: LibraryEntry) -> None:
        identity, size = entry.identity, entry.counts
        if not (size and size.parameters):
            return
        if self.answer and entry is self.entry:
            loading, needs = self.answer
            self._write_lines(loading)
            self._write_memory(needs)
            return

        def work() -> tuple[Loading, MemoryNeeds]:
            return how_to_load(checkpoint, identity), memory_needs(checkpoint, size, identity.kind == "language-model")

        self.channel.submit(work, partial(self._on_answer, entry))

    def _on_answer(self, entry: LibraryEntry, answer: tuple[Loading, MemoryNeeds]) -> None:
        self.entry, self.answer = entry, answer
        self.rewrite()

    def _write_lines(self, loading: Loading) -> None:
        page = self.page
        if loading.lines:
            page.heading("Load it")
            page.code(loading.lines)
            page.paragraph(page.link("Copy", partial(copy_text, loading.lines)))
        elif loading.needs_config:
            page.heading("Load it")
            page.paragraph("It has no config.  ", page.link("Make it loadable…", self.ask_for_config))

    def _write_memory(self, needs: MemoryNeeds) -> None:
        page = self.page
        page.heading("Memory for the weights")
        page.facts((label, size_text(size)) for label, size in needs.weights.items())
        if not needs.cache_per_token:
            return
        context = self.context or min(needs.context or CONTEXTS["8k"], CONTEXTS["8k"])
        page.heading("Key-value cache")
        size = styled(size_text(needs.cache_per_token * context), bold=True)
        page.paragraph(size, f" at most for {context:,} tokens, in float16.")
        choices = CONTEXTS | ({"its longest": needs.context} if needs.context else {})
        links = [page.link(label, partial(self._set_context, tokens)) for label, tokens in choices.items()]
        links.append(page.link("other…", partial(self._ask_for_context, context)))
        page.paragraph(styled("Context", "muted"), *(joined(styled(" · ", "muted"), link) for link in links))

    def _set_context(self, tokens: int) -> None:
        self.context = tokens
        self.rewrite()

    def _ask_for_context(self, tokens: int) -> None:
        tokens, is_accepted = QInputDialog.getInt(self.page, "Context Length", "Tokens:", tokens, 1, LONGEST_CONTEXT)
        if is_accepted:
            self._set_context(tokens)
