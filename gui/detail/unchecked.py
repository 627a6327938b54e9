"""The list of what an answer does not cover, as the Health tab and a comparison show it."""

from collections.abc import Container, Iterable
from typing import Any

from tensorloupe.engine.api.analysis import Unchecked, by_reason
from tensorloupe.gui.detail.page import LINE_BREAK, PageView, styled

REASONS_SHOWN = 20
NAMES_SHOWN = 8


def write_unchecked(view: PageView[Any], entries: Iterable[Unchecked], tensors: Container[str]) -> None:
    """Write a paragraph for each reason. The names that are among `tensors` become links."""
    groups = list(by_reason(entries).items())
    for reason, names in groups[:REASONS_SHOWN]:
        lines: list[str] = []
        for name in names[:NAMES_SHOWN]:
            lines += [view.tensor_link(name) if name in tensors else name, LINE_BREAK]
        if len(names) > NAMES_SHOWN:
            lines += [styled(f"and {len(names) - NAMES_SHOWN:,} more", "muted"), LINE_BREAK]
        view.page.paragraph(*lines, reason)
    if rest := sum(len(names) for _, names in groups[REASONS_SHOWN:]):
        view.page.paragraph(styled(f"And {rest:,} more, for other reasons.", "muted"))
