"""CSV in which text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from typing import Any

from tensorloupe.engine.support import jobs
from tensorloupe.engine.support.text import printable


def to_csv(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [header, *([*map(_cell, row)] for row in jobs.paced(rows))]
    )
    return text.getvalue().encode("utf-8-sig")  # Excel takes a file without the mark for its local code page


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(str(value))
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it
