"""Changing the widget properties by which the style sheet picks its rules."""

from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QAbstractScrollArea, QWidget


def restyle(widget: QWidget, **properties: Any) -> None:
    """Set properties of a widget, and apply the style sheet again if one has changed."""
    for name, value in properties.items():
        before = widget.property(name)
        widget.setProperty(name, value)
        if before != value and (before or value):  # No rule tells a property that is false from one that is not set.
            widget.style().polish(widget)
            widget.update()


def mark_focus(old: QWidget | None, new: QWidget | None) -> None:
    """Frame a table, tree or page when the focus reaches it by the keyboard, but not by a click."""
    _set_framed(old, False)
    if new:
        by_keyboard = new.window().testAttribute(Qt.WidgetAttribute.WA_KeyboardFocusChange)
        _set_framed(new, by_keyboard and not QGuiApplication.mouseButtons())


def _set_framed(widget: QWidget | None, framed: bool) -> None:
    if isinstance(widget, QAbstractScrollArea) and framed != bool(widget.property("framed")):
        restyle(widget, framed=framed)
