"""A page of headings, facts and paragraphs. Everything that goes onto it is escaped here, and nowhere else."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import Any

from PySide6.QtCore import QUrl
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QTextBrowser

from tensorloupe.engine.api.text import printable_lines, shorten
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.services.worker import Lane, Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.labels import copy_text
from tensorloupe.gui.widgets.layouts import column

MOST = 60  # rows of one list; a long page is slow to lay out


class Markup(str):
    """Text that has been escaped already."""


LINE_BREAK = Markup("<br>")


def _html(text: str) -> str:
    return text if isinstance(text, Markup) else escape(printable_lines(shorten(text, 3000))).replace("\n", "<br>")


def styled(text: str, colour: str = "text", bold: bool = False) -> Markup:
    return Markup(f'<span class="{colour}"{" style=font-weight:600" * bold}>{_html(text)}</span>')


def joined(*parts: str) -> Markup:
    return Markup("".join(map(_html, parts)))


class Page(QTextBrowser):
    def __init__(self, name: str) -> None:
        super().__init__(openLinks=False)
        self.setAccessibleName(name)
        self.document().setDocumentMargin(14)
        self.parts: list[str] = []
        self.image: QImage | None = None
        self.links: list[Callable[[], Any]] = []
        self.anchorClicked.connect(self._follow)
        theme.current.changed.connect(self.finish)

    def start(self) -> None:
        self.parts, self.links = [], []

    def heading(self, text: str, colour: str = "muted") -> None:
        self.parts.append(
            f'<p class="heading" style="margin-top:{18 if self.parts else 2}px">{styled(text.upper(), colour)}</p>'
        )

    def paragraph(self, *parts: str) -> None:
        self.parts.append(f"<p>{joined(*parts)}</p>")

    def code(self, text: str, colour: str = "text") -> None:
        cell = f'<td class="code">{styled(text, colour)}</td>'
        self.parts.append(
            f'<table width="100%" cellspacing="0" cellpadding="9" style="margin: 4px 0"><tr>{cell}</tr></table>'
        )

    def facts(self, rows: Iterable[Sequence[str]]) -> None:
        listed = list(rows)
        more = [("", f"and {len(listed) - MOST:,} more")] if len(listed) > MOST else []
        lines = (
            f'<tr><td class="label">{_html(shorten(label, 40))}</td><td class="fact">{_html(text)}</td></tr>'
            for label, text in (*listed[:MOST], *more)
        )
        self.parts.append(f'<table cellspacing="0" cellpadding="0">{"".join(lines)}</table>')

    def bars(self, counts: Sequence[tuple[str, int]]) -> None:
        most = max(count for _, count in counts)
        line = (
            '<tr><td width="42%">{}</td><td valign="middle"><table width="{}%" cellspacing="0"><tr>'
            '<td class="bar">&nbsp;</td></tr></table></td><td width="12%" align="right" class="muted">{:,}</td></tr>'
        )
        lines = (line.format(_html(shorten(label, 28)), max(1, 100 * count // most), count) for label, count in counts)
        self.parts.append(f'<table width="100%" cellspacing="0" cellpadding="2">{"".join(lines)}</table>')

    def picture(self, image: QImage) -> None:
        """One to a page, at half its size so that it is sharp on any screen."""
        self.image = image
        self.parts.append(
            f'<div><img src="{image.cacheKey()}" width="{image.width() // 2}" height="{image.height() // 2}"></div>'
        )

    def link(self, text: str, action: Callable[[], Any]) -> Markup:
        self.links.append(action)
        return Markup(f'<a href="#{len(self.links) - 1}">{_html(text)}</a>')

    def copyable(self, text: str) -> Markup:
        return joined(text, "  ", self.link("Copy", lambda: copy_text(text)))

    def finish(self, keep_place: bool = False) -> None:
        names = ("text", "muted", "accent", "safe", "unverified", "dangerous", "unreadable", "positive")
        self.document().setDefaultStyleSheet(
            "".join(f".{name} {{ color: {theme.code(name)} }}" for name in names)
            + f"""
            p {{ margin: 5px 0; line-height: 118% }}
            a {{ color: {theme.code("accent")}; text-decoration: none }}
            .heading {{ color: {theme.code("muted")}; font-size: 8pt; font-weight: 600; margin-bottom: 4px }}
            .label {{ color: {theme.code("muted")}; padding: 3px 18px 3px 0; white-space: nowrap }}
            .bar {{ background: {theme.code("accent")}; font-size: 5pt }}
            .fact {{ padding: 3px 12px 3px 0 }}
            .code {{ background: {theme.code("window")}; font-family: "{theme.monospace().family()}", monospace }}"""
        )
        place = self.verticalScrollBar().value()
        self.setHtml("".join(self.parts))
        self.verticalScrollBar().setValue(place if keep_place else 0)

    def loadResource(self, kind: int, name: QUrl | str) -> QImage | None:
        return self.image

    def _follow(self, url: QUrl) -> None:
        self.links[int(url.fragment())]()


class PageView(View):
    """A view that is one page."""

    LANE: Lane = "measure"

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, self.LANE)
        self.page = Page("Details")
        self.subject: Subject | None = None
        self.box = column(self.page)
        self.setLayout(self.box)

    def present(self, subject: Subject) -> None:
        previous, self.subject = self.subject, subject
        self.page.start()
        self.write(subject)
        self.page.finish(keep_place=subject == previous)

    def write(self, subject: Subject) -> None:
        raise NotImplementedError

    def tensor_link(self, name: str, position: tuple[int, ...] | None = None) -> Markup:
        return self.page.link(name or "(no name)", lambda: self.asked_for.emit(name, position))
