"""Wording keyboard shortcuts."""

from PySide6.QtGui import QKeySequence


def shortcut_text(keys: str | QKeySequence.StandardKey) -> str:
    """Return a shortcut as this system writes it, such as ⌘K on macOS for `Ctrl+K`."""
    return QKeySequence(keys).toString(QKeySequence.SequenceFormat.NativeText)
