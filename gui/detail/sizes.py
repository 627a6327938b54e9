"""The Sizes tab: a treemap of where the parameters or bytes are, in the branch that the structure tree has chosen."""

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QToolTip, QWidget

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.library import TreemapTile, tiles
from tensorloupe.engine.api.text import count_text, size_text
from tensorloupe.gui.detail.subjects import SizesSubject
from tensorloupe.gui.detail.view import View
from tensorloupe.gui.plots import saving
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import picture_tools, theme
from tensorloupe.gui.widgets.controls import button, combo_box
from tensorloupe.gui.widgets.labels import ElidedLabel, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import column, row


class TreemapCanvas(QWidget):
    """Paints the tiles that the engine has laid out."""

    resized = Signal()
    clicked = Signal(object)  # A `Branch`.

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Treemap")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.tiles: list[TreemapTile] = []
        self.measure = "parameters"

    @property
    def heading_height(self) -> int:
        return self.fontMetrics().height() + 6

    def show_tiles(self, laid_out: list[TreemapTile]) -> None:
        self.tiles = laid_out
        self.update()

    def amount_text(self, branch: Branch) -> str:
        return size_text(branch.bytes) if self.measure == "bytes" else count_text(branch.parameters)

    def paint(self, painter: QPainter) -> None:
        """Paint the treemap, on the screen or into a picture to save."""
        painter.fillRect(self.rect(), theme.colour("surface"))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        colour_numbers: dict[str, int] = {}
        for tile in self.tiles:
            if tile.is_open:
                colour = theme.colour("muted", 0.07)
            else:
                part = tile.branch.label.lstrip("0123456789._")  # The same part of every layer gets one colour.
                colour = theme.series(colour_numbers.setdefault(part, len(colour_numbers)), 0.5)
            box = QRectF(*tile.box).adjusted(1, 1, -1, -1)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour)
            painter.drawRoundedRect(box, 3, 3)
            self._paint_label(painter, tile, box)

    def _paint_label(self, painter: QPainter, tile: TreemapTile, box: QRectF) -> None:
        """Paint a tile's title if there is room, and its amount beside or below that if there is room for both."""
        room, metrics = box.adjusted(5, 2, -3, 0), painter.fontMetrics()
        if room.width() <= 24 or box.height() < self.heading_height - 2:
            return
        text = metrics.elidedText(cell_text(tile.branch.title), Qt.TextElideMode.ElideRight, int(room.width()))
        amount = self.amount_text(tile.branch)
        has_one_line = tile.is_open or box.height() < 2 * self.heading_height
        if has_one_line and metrics.horizontalAdvance(f"{text} · {amount}") <= room.width():
            text = f"{text} · {amount}"
        elif not has_one_line and metrics.horizontalAdvance(amount) <= room.width():
            text = f"{text}\n{amount}"
        painter.setPen(theme.colour("text"))
        painter.drawText(room, Qt.AlignmentFlag.AlignTop, text)

    def _branch_at(self, x: float, y: float) -> Branch | None:
        """Return the innermost branch at a point."""
        return next((tile.branch for tile in reversed(self.tiles) if QRectF(*tile.box).contains(x, y)), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self.paint(painter)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.resized.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if branch := self._branch_at(event.position().x(), event.position().y()):
            self.clicked.emit(branch)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (branch := self._branch_at(event.x(), event.y())):
            QToolTip.showText(event.globalPos(), tooltip(f"{branch.path}\n{self.amount_text(branch)}"), self)
            return True
        return super().event(event)


class SizesView(View[SizesSubject]):
    """Lays out the treemap on the worker. A click on a tile chooses its branch."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "view")
        self.subject = SizesSubject(tree=None, branch=None)
        self.canvas = TreemapCanvas()
        self.canvas.resized.connect(self._lay_out)
        self.canvas.clicked.connect(self.branch_chosen)
        self.measure = combo_box("What to measure")
        self.measure.addItems(["Parameters", "Bytes"])
        self.measure.setMinimumWidth(120)
        self.measure.currentIndexChanged.connect(self._lay_out)
        self.caption = ElidedLabel("muted")
        self.show_all = button("Show all", lambda: self.branch_chosen.emit(self.subject.tree), "link")
        saving.add_tools(self.canvas, self.canvas.paint, worker)
        tools = row(self.measure, self.caption, self.show_all, margins=(12, 8, 10, 0), grow=self.caption)
        self.setLayout(column(tools, self.canvas, grow=self.canvas))

    def present(self, subject: SizesSubject) -> None:
        self.subject = subject
        self.canvas.show_tiles([])
        self._lay_out()

    def _lay_out(self) -> None:
        branch = self.subject.branch or self.subject.tree
        if branch is None:
            return
        canvas = self.canvas
        canvas.measure = measure = self.measure.currentText().lower()
        is_whole = branch is self.subject.tree
        amount = canvas.amount_text(branch)
        if measure == "parameters" and branch.bytes and not branch.parameters:
            amount = "no parameters. Choose Bytes to see buffers and training state."
        self.caption.setText(f"{'All' if is_whole else branch.path}: {amount}")
        self.show_all.setVisible(not is_whole)
        box = (10, picture_tools.HEIGHT, canvas.width() - 20, canvas.height() - picture_tools.HEIGHT - 10)
        heading_height = canvas.heading_height

        def lay_out() -> list[TreemapTile]:
            inner = list(tiles(branch, measure, box, heading_height))
            return inner or [TreemapTile(branch, box, depth=0, is_open=False)]

        self.channel.submit(lay_out, canvas.show_tiles)
