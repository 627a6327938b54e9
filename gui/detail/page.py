"""A page of headings, facts and paragraphs. Everything that goes onto it is escaped here, and nowhere else."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any, TypeVar

from PySide6.QtCore import QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QTextBrowser

from tensorloupe.engine.api.text import printable_lines, shorten
from tensorloupe.gui.detail.view import Action, View
from tensorloupe.gui.services.worker import Lane, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import copy_text
from tensorloupe.gui.widgets.layouts import column

S = TypeVar("S")

MOST_ROWS = 60  # One list shows no more than this, because a long page is slow to lay out.
_TEXT_COLOURS = ("text", "muted", "accent", "safe", "unverified", "dangerous", "unreadable", "positive")


class Markup(str):
    """Text that has been escaped already."""


LINE_BREAK = Markup("<br>")


def _html(text: str) -> str:
    if isinstance(text, Markup):
        return text
    return escape(printable_lines(shorten(text, 3000))).replace("\n", "<br>")


def styled(text: str, colour: str = "text", bold: bool = False) -> Markup:
    """Return a text in one of the theme's colours."""
    weight = " style=font-weight:600" if bold else ""
    return Markup(f'<span class="{colour}"{weight}>{_html(text)}</span>')


def joined(*parts: str) -> Markup:
    """Return plain texts and markup as one piece of markup."""
    return Markup("".join(map(_html, parts)))


def _style_sheet() -> str:
    colours = "".join(f".{name} {{ color: {theme.code(name)} }}" for name in _TEXT_COLOURS)
    return f"""{colours}
        p {{ margin: 5px 0; line-height: 118% }}
        a {{ color: {theme.code("accent")}; text-decoration: none }}
        .heading {{ color: {theme.code("muted")}; font-size: 8pt; font-weight: 600; margin-bottom: 4px }}
        .label {{ color: {theme.code("muted")}; padding: 3px 18px 3px 0; white-space: nowrap }}
        .bar {{ background: {theme.code("accent")}; font-size: 5pt }}
        .fact {{ padding: 3px 12px 3px 0 }}
        .code {{ background: {theme.code("window")}; font-family: "{theme.monospace().family()}", monospace }}"""


class Page(QTextBrowser):
    """A text that is written block by block: call `start`, then `heading`, `paragraph` and the like, then `finish`."""

    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.document().setDocumentMargin(14)
        self.blocks: list[str] = []
        self.images: dict[str, QImage] = {}
        self.links: list[Callable[[], Any]] = []
        self.anchorClicked.connect(self._follow)
        theme.current.changed.connect(self.finish)

    def start(self) -> None:
        self.blocks = []
        self.links = []
        self.images = {}

    def heading(self, text: str, colour: str = "muted") -> None:
        margin = 18 if self.blocks else 2
        self.blocks.append(f'<p class="heading" style="margin-top:{margin}px">{styled(text.upper(), colour)}</p>')

    def paragraph(self, *parts: str) -> None:
        self.blocks.append(f"<p>{joined(*parts)}</p>")

    def code(self, text: str, colour: str = "text") -> None:
        cell = f'<td class="code">{styled(text, colour)}</td>'
        self.blocks.append(
            f'<table width="100%" cellspacing="0" cellpadding="9" style="margin: 4px 0"><tr>{cell}</tr></table>'
        )

    def facts(self, rows: Iterable[Sequence[str]]) -> None:
        """Add a table of labels and their values. The rows after `MOST_ROWS` are only counted."""
        shown = list(rows)
        if len(shown) > MOST_ROWS:
            shown[MOST_ROWS:] = [("", f"and {len(shown) - MOST_ROWS:,} more")]
        lines = (
            f'<tr><td class="label">{_html(shorten(label, 40))}</td><td class="fact">{_html(text)}</td></tr>'
            for label, text in shown
        )
        self.blocks.append(f'<table cellspacing="0" cellpadding="0">{"".join(lines)}</table>')

    def bars(self, counts: Sequence[tuple[str, int]]) -> None:
        """Add a bar chart of labels and their counts."""
        largest = max(count for _, count in counts)
        for label, count in counts:
            percent = max(1, 34 * count // largest)
            bar = '<table width="100%" cellspacing="0"><tr><td class="bar">&nbsp;</td></tr></table>'
            self.blocks.append(
                f'<table width="98%" cellspacing="0" cellpadding="1"><tr>'
                f'<td width="49%">{_html(shorten(label, 22))}</td><td width="{percent + 1}%" valign="middle">{bar}</td>'
                f'<td width="{50 - percent}%" align="right" class="muted">{count:,}</td></tr></table>'
            )

    def picture(self, image: QImage) -> None:
        """Add a picture, at half its size so that it is sharp on any screen."""
        self.images[str(image.cacheKey())] = image
        self.blocks.append(
            f'<div><img src="{image.cacheKey()}" width="{image.width() // 2}" height="{image.height() // 2}"></div>'
        )

    def link(self, text: str, action: Callable[[], Any]) -> Markup:
        """Return a link that calls `action`, for use in a block of this page."""
        self.links.append(action)
        return Markup(f'<a href="#{len(self.links) - 1}">{_html(text)}</a>')

    def copyable(self, text: str) -> Markup:
        """Return a text followed by a link that copies it."""
        return joined(text, "  ", self.link("Copy", lambda: copy_text(text)))

    def finish(self, keep_place: bool = False) -> None:
        """Show the blocks, from the top or, with `keep_place`, scrolled as before."""
        self.document().setDefaultStyleSheet(_style_sheet())
        place = self.verticalScrollBar().value()
        self.setHtml("".join(self.blocks))
        self.verticalScrollBar().setValue(place if keep_place else 0)

    def loadResource(self, kind: int, name: QUrl | str) -> QImage:
        """Give Qt only the page's own pictures, so that it never opens a file."""
        return self.images.get(QUrl(name).toString(), QImage())

    def _follow(self, url: QUrl) -> None:
        self.links[int(url.fragment())]()


class PageView(View[S]):
    """A view that is one `Page`. A subclass implements `write`."""

    def __init__(self, worker: Worker, lane: Lane = "measure") -> None:
        super().__init__(worker, lane)
        self.subject: S | None = None
        self.page = Page("Details")
        self.box = column(self.page)
        self.setLayout(self.box)

    def present(self, subject: S) -> None:
        is_same = subject is self.subject
        self.subject = subject
        self.rewrite(keep_place=is_same)

    def rewrite(self, keep_place: bool = True) -> None:
        """Write the page again for the same subject, after more has become known about it."""
        assert self.subject is not None
        self.page.start()
        self.write(self.subject)
        self.page.finish(keep_place)

    def write(self, subject: S) -> None:
        """Add the blocks that describe a subject to `page`."""
        raise NotImplementedError

    def action_link(self, text: str, action: Action) -> Markup:
        """Return a link that starts an action on the model."""
        return self.page.link(text, lambda: self.asked.emit(action))

    def tensor_link(self, name: str, position: tuple[int, ...] | None = None) -> Markup:
        """Return a link that selects a tensor."""
        return self.page.link(name or "(no name)", lambda: self.tensor_chosen.emit(name, position))
