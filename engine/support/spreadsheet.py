"""Writing CSV in which a spreadsheet takes no text for a formula."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import printable


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    """Return the bytes of a CSV file. Numbers stay numbers, None is an empty cell, and the rest becomes text."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(header)
    for row in jobs.paced(rows):
        writer.writerow(map(_cell, row))
    return text.getvalue().encode("utf-8-sig")  # Without the byte order mark, Excel assumes its local code page.


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    looks_like_formula = text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if looks_like_formula else text
