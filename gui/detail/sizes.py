"""A treemap of where the parameters or bytes are. It shows the structure tree's branch, and a click chooses one."""

from PySide6.QtCore import QEvent, QRectF, Qt, Signal
from PySide6.QtGui import QHelpEvent, QMouseEvent, QPainter, QPaintEvent, QResizeEvent
from PySide6.QtWidgets import QToolTip, QWidget

from tensorloupe.engine.api.browsing import Branch
from tensorloupe.engine.api.library import Tile, tiles
from tensorloupe.engine.api.text import count_text, size_text
from tensorloupe.gui.detail.view import Subject, View
from tensorloupe.gui.plots import saving
from tensorloupe.gui.services.worker import Worker
from tensorloupe.gui.widgets import theme
from tensorloupe.gui.widgets.controls import button, combo_box
from tensorloupe.gui.widgets.labels import ElidedLabel, cell_text, tooltip
from tensorloupe.gui.widgets.layouts import column, row


class Canvas(QWidget):
    resized = Signal()
    clicked = Signal(object)  # a Branch

    def __init__(self) -> None:
        super().__init__()
        self.setAccessibleName("Treemap")
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.tiles: list[Tile] = []
        self.measure = "parameters"

    @property
    def heading(self) -> int:
        return self.fontMetrics().height() + 6

    def show_tiles(self, found: list[Tile]) -> None:
        self.tiles = found
        self.update()

    def amount(self, branch: Branch) -> str:
        return size_text(branch.bytes) if self.measure == "bytes" else count_text(branch.parameters)

    def paint(self, painter: QPainter) -> None:
        painter.fillRect(self.rect(), theme.colour("surface"))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        roles: dict[str, int] = {}  # like parts of different layers share a colour
        for tile in self.tiles:
            box, branch = QRectF(*tile.box).adjusted(1, 1, -1, -1), tile.branch
            role = branch.label.lstrip("0123456789._")
            colour = (
                theme.colour("muted", 0.07) if tile.is_open else theme.series(roles.setdefault(role, len(roles)), 0.5)
            )
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(colour)
            painter.drawRoundedRect(box, 3, 3)
            room, metrics = box.adjusted(5, 2, -3, 0), painter.fontMetrics()
            if room.width() > 24 and box.height() >= self.heading - 2:
                text = metrics.elidedText(cell_text(branch.title), Qt.TextElideMode.ElideRight, int(room.width()))
                one_line, amount = f"{text} · {self.amount(branch)}", self.amount(branch)
                if tile.is_open or box.height() < 2 * self.heading:
                    text = one_line if metrics.horizontalAdvance(one_line) <= room.width() else text
                elif metrics.horizontalAdvance(amount) <= room.width():
                    text += f"\n{amount}"
                painter.setPen(theme.colour("text"))
                painter.drawText(room, Qt.AlignmentFlag.AlignTop, text)

    def branch_at(self, x: float, y: float) -> Branch | None:
        return next((tile.branch for tile in reversed(self.tiles) if QRectF(*tile.box).contains(x, y)), None)

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            self.paint(painter)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self.resized.emit()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if branch := self.branch_at(event.position().x(), event.position().y()):
            self.clicked.emit(branch)

    def event(self, event: QEvent) -> bool:
        if isinstance(event, QHelpEvent) and (branch := self.branch_at(event.x(), event.y())):
            QToolTip.showText(event.globalPos(), tooltip(f"{branch.prefix[:-1]}\n{self.amount(branch)}"), self)
            return True
        return super().event(event)


class Sizes(View):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker, "view")
        self.subject: Subject | None = None
        self.measure, self.canvas, self.place = combo_box("What to measure"), Canvas(), ElidedLabel("muted")
        self.measure.addItems(["Parameters", "Bytes"])
        self.measure.setMinimumWidth(120)
        self.everything = button(
            "Show all", lambda: self.branch_chosen.emit(self.subject and self.subject.document.tree), "link"
        )
        self.measure.currentIndexChanged.connect(self._lay_out)
        self.canvas.resized.connect(self._lay_out)
        self.canvas.clicked.connect(self.branch_chosen)
        save = saving.save_button(self.canvas, self.canvas.paint, worker)
        tools = row(self.measure, self.place, self.everything, save, margins=(12, 8, 10, 0), grow=self.place)
        self.setLayout(column(tools, self.canvas, grow=self.canvas))

    def present(self, subject: Subject) -> None:
        self.subject = subject
        self.canvas.show_tiles([])
        self._lay_out()

    def _lay_out(self) -> None:
        if not (self.subject and (branch := self.subject.branch or self.subject.document.tree)):
            return
        canvas, is_whole = self.canvas, branch is self.subject.document.tree
        canvas.measure = measure = self.measure.currentText().lower()
        amount = canvas.amount(branch)
        if measure == "parameters" and branch.bytes and not branch.parameters:
            amount = "no parameters. Choose Bytes to see buffers and training state."
        self.place.setText(f"{'All' if is_whole else branch.prefix[:-1]}: {amount}")
        self.everything.setVisible(not is_whole)
        box, heading = (10, 8, canvas.width() - 20, canvas.height() - 18), canvas.heading
        self.channel.submit(
            lambda: list(tiles(branch, measure, box, heading)) or [Tile(branch, box, 0, False)], canvas.show_tiles
        )
