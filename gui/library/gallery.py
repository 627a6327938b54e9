"""The library as cards: each model's picture, its name, and its triggers to copy."""

from PySide6.QtCore import QRect, QSize, Qt, Signal
from PySide6.QtGui import QMouseEvent, QPainter, QResizeEvent
from PySide6.QtWidgets import QListView, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from tensorloupe.engine.api.library import kind_in_words
from tensorloupe.gui.files.tree import FileItem
from tensorloupe.gui.library.thumbnails import Thumbnails
from tensorloupe.gui.widgets import icons, theme
from tensorloupe.gui.widgets.item_views import LEFT, Index
from tensorloupe.gui.widgets.labels import cell_text
from tensorloupe.gui.widgets.records import RecordTable

NARROWEST_CARD = 170
MARGIN = 9
ICON = 14
LINES = 3


class Gallery(QListView):
    """Shows the table's rows, in its order and with its selection."""

    copy_asked = Signal(object)  # The `FileItem` whose triggers were clicked.

    def __init__(self, table: RecordTable[FileItem], thumbnails: Thumbnails) -> None:
        super().__init__()
        self.table = table
        self.thumbnails = thumbnails
        self.setAccessibleName("Gallery")
        self.setFrameShape(QListView.Shape.NoFrame)
        self.setFlow(QListView.Flow.LeftToRight)
        self.setWrapping(True)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setLayoutMode(QListView.LayoutMode.Batched)
        self.setVerticalScrollMode(QListView.ScrollMode.ScrollPerPixel)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOn)  # The cards' width depends on it.
        self.setSelectionMode(QListView.SelectionMode.ExtendedSelection)
        self.setSelectionBehavior(QListView.SelectionBehavior.SelectRows)
        self.setItemDelegate(_Cards(self))
        self.setModel(table.source)
        self.setModelColumn(1)
        self.setSelectionModel(table.selectionModel())
        thumbnails.arrived.connect(self.viewport().update)

    def line(self, card: QRect, number: int) -> QRect:
        """Return the place of one of the lines of text under a card's picture."""
        height = self.fontMetrics().height() + 3
        return QRect(
            card.left() + MARGIN, card.top() + card.width() - 3 + number * height, card.width() - 2 * MARGIN, height
        )

    def resizeEvent(self, event: QResizeEvent) -> None:
        room = self.viewport().width() - 2
        width = max(room // max(1, room // NARROWEST_CARD), NARROWEST_CARD)
        self.setGridSize(QSize(width, width + LINES * (self.fontMetrics().height() + 3) + MARGIN))
        super().resizeEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        point = event.position().toPoint()
        index = self.indexAt(point)
        is_on_triggers = index.isValid() and self.line(self.visualRect(index), LINES - 1).contains(point)
        if is_on_triggers and event.button() == Qt.MouseButton.LeftButton:
            self.copy_asked.emit(self.table.source.record(index.row()))


class _Cards(QStyledItemDelegate):
    def __init__(self, gallery: Gallery) -> None:
        super().__init__(gallery)
        self.gallery = gallery

    def sizeHint(self, option: QStyleOptionViewItem, index: Index) -> QSize:
        return self.gallery.gridSize()

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: Index) -> None:
        gallery, card = self.gallery, option.rect
        item = gallery.table.source.record(index.row())
        entry = item.entry

        def write(number: int, text: str, colour: str, icon: str = "", icon_colour: str = "") -> None:
            area = gallery.line(card, number)
            if icon:
                place = QRect(area.left(), area.top(), ICON, area.height())
                icons.icon(icon, icon_colour or colour).paint(painter, place)
                area.setLeft(area.left() + ICON + 5)
            painter.setPen(theme.colour(colour))
            painter.drawText(
                area, LEFT, option.fontMetrics.elidedText(cell_text(text), Qt.TextElideMode.ElideRight, area.width())
            )

        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(theme.colour("selection"))
            painter.drawRoundedRect(card.adjusted(2, 2, -2, -2), 9, 9)
        side = card.width() - 2 * MARGIN
        gallery.thumbnails.paint(painter, QRect(card.left() + MARGIN, card.top() + MARGIN, side, side), item)
        if entry:
            write(0, entry.side.name or entry.name, "text", entry.verdict, entry.verdict)
            if entry.verdict == "safe":
                facts = (kind_in_words(entry.identity), entry.side.base or ", ".join(entry.identity.candidates))
                write(1, " · ".join(filter(None, facts)), "muted")
            else:
                write(1, entry.verdict.capitalize(), entry.verdict)
            if entry.trigger_phrase:
                write(2, entry.trigger_phrase, "accent", "copy")
        else:
            write(0, item.text(0), "muted", "pending")
        painter.restore()
