"""HTML tables, as a notebook shows them. Text from a file is escaped, so it never becomes markup."""

from collections.abc import Iterable, Sequence
from html import escape
from itertools import islice

from tensorloupe.engine.support.text import printable, shorten

MOST_ROWS = 50
LONGEST_CELL = 400

# Jupyter would otherwise typeset the text between two dollar signs as mathematics.
_NO_MATHEMATICS = "tex2jax_ignore mathjax_ignore"


def paragraph(text: str) -> str:
    return f'<p class="{_NO_MATHEMATICS}">{_escaped(text)}</p>'


def table(header: Sequence[str], rows: Iterable[Sequence[str]], total: int) -> str:
    """Return a table of the first rows, and a line that counts the rest.

    Args:
        header: The titles of the columns.
        rows: The cells' texts. Only the rows that are shown are taken from it.
        total: The number of rows in all. With none, the result is empty.
    """
    if not total:
        return ""
    body = "".join(_row(cells, "td") for cells in islice(rows, MOST_ROWS))
    html = f'<table class="{_NO_MATHEMATICS}"><thead>{_row(header, "th")}</thead><tbody>{body}</tbody></table>'
    if total > MOST_ROWS:
        html += paragraph(f"… and {total - MOST_ROWS:,} more")
    return html


def _row(cells: Sequence[str], tag: str) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align: left">{_escaped(cell)}</{tag}>' for cell in cells) + "</tr>"


def _escaped(text: str) -> str:
    return escape(printable(shorten(text, LONGEST_CELL)))
