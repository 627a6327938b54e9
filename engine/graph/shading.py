"""A colouring applied to one drawing: a colour and a badge for each box, and the legend that explains them."""

import textwrap
from collections.abc import Iterable
from functools import lru_cache
from math import isfinite, log
from typing import NamedTuple

from tensorloupe.engine.graph.captions import DETAIL_SIZE, LABEL_SIZE, safe, text_width
from tensorloupe.engine.graph.colourings import Colouring, Flag, Reading
from tensorloupe.engine.graph.drawing import Box, Drawing
from tensorloupe.engine.graph.layout.cells import Point
from tensorloupe.engine.graph.layout.frames import HEADING_HEIGHT
from tensorloupe.engine.graph.painting import Canvas, Palette, Rectangle, Tint, paint
from tensorloupe.engine.support import jobs

LEGEND_WIDTH = 250
_PADDING, _LINE = 12, 15
_LETTERS_IN_A_NOTE = 41
_SHADES = 24
_WIDEST_LINEAR_SCALE = 20  # Amounts that differ by more than this factor get a logarithmic scale.
_WIDEST_SCALE = 1000  # One tiny amount must not leave all the others with the same colour.
_RAMP = ("#45bcdc", "#4a7cf0", "#9a45e8")


class Shade(NamedTuple):
    """A colour for either theme, and how much of it a box's fill has."""

    colour: str
    strength: float
    outline: str | None = None

    def tint(self, palette: Palette) -> Tint:
        return Tint(_mixed(palette.background, self.colour, self.strength), self.outline or self.colour)


_PLAIN = Shade("#9299a8", 0.06)
_FLAGS: dict[Flag, Shade] = {
    "error": Shade("#e5383b", 0.45),
    "warning": Shade("#ee9b16", 0.4),
    "note": Shade("#3f86f0", 0.3),
    "added": Shade("#1fab54", 0.42),
    "removed": Shade("#e5489b", 0.36),
    "changed": Shade("#ee9b16", 0.4),
    "unknown": Shade("#7c8394", 0.38),
    "fine": Shade("#6fae8c", 0.12),
}


@lru_cache(maxsize=1024)
def _mixed(first: str, second: str, share: float) -> str:
    """Return the colour that lies a share of the way from one to another."""
    channels = zip(bytes.fromhex(first[1:]), bytes.fromhex(second[1:]), strict=True)
    return "#" + bytes(round(a + (b - a) * share) for a, b in channels).hex()


def _on_ramp(step: int) -> Shade:
    level = step / (_SHADES - 1)
    half = int(level >= 0.5)
    return Shade(_mixed(_RAMP[half], _RAMP[half + 1], 2 * level - half), 0.16 + 0.38 * level)


class Shading:
    """The readings of a drawing's boxes, on a scale from the least of them to the most.

    Attributes:
        copies: The reading of each copy in an open repeat, so that what is wrong in a hidden one still shows.
    """

    def __init__(self, drawing: Drawing, colouring: Colouring) -> None:
        self.colouring, self._has_edges = colouring, bool(drawing.edges)
        self.readings = {box: colouring.read(box.block) for box in jobs.paced(drawing.boxes) if box.block}
        self.copies = {
            frame: [colouring.read(copy) for copy in jobs.paced(frame.block.children)]
            for frame in drawing.frames
            if frame.block and frame.repeats > 1 and colouring.copies_differ
        }
        readings = [*self.readings.values(), *(reading for own in self.copies.values() for reading in own)]
        amounts = [reading.amount for reading in readings if reading.amount > 0 and isfinite(reading.amount)]
        self._least, self.high = min(amounts, default=0), max(amounts, default=0)
        self.low = max(self._least, self.high / _WIDEST_SCALE)
        self._is_logarithmic = self.high > self.low * _WIDEST_LINEAR_SCALE
        used = {reading.flag for reading in readings}
        self._flags = [flag for flag in colouring.flags if flag in used]
        self._notes = [line for note in colouring.notes for line in textwrap.wrap(safe(note, 200), _LETTERS_IN_A_NOTE)]

    def shade(self, reading: Reading) -> Shade:
        if not reading.amount > 0:
            return _FLAGS[reading.flag] if reading.flag else _PLAIN
        shade = _on_ramp(round(self._level(reading.amount) * (_SHADES - 1)))
        return shade._replace(outline=_FLAGS[reading.flag].colour) if reading.flag else shade

    def _level(self, amount: float) -> float:
        """Return where an amount lies on the scale, from 0 to 1."""
        if amount >= self.high:
            return 1
        scale = log if self._is_logarithmic else float
        return (scale(max(amount, self.low)) - scale(self.low)) / (scale(self.high) - scale(self.low))

    def tints(self, boxes: Iterable[Box], palette: Palette) -> dict[Box, Tint]:
        return {box: self.shade(self.readings.get(box, Reading())).tint(palette) for box in jobs.paced(boxes)}

    def paint_marks(self, canvas: Canvas, boxes: Iterable[Box], palette: Palette) -> None:
        """Paint the badges of some boxes, and the strips of some frames, which have a cell for each copy."""
        for box in boxes:
            if (reading := self.readings.get(box)) and reading.text:
                width = text_width(reading.text, DETAIL_SIZE) + 13
                x = max(box.x + box.width + 8 - width, box.x + box.width / 2 + 7)
                outline = self.shade(reading).tint(palette).stroke
                y = box.y - 3 if self._has_edges else box.y + box.height + 2  # Modules lie close under their headings.
                canvas.rectangle((x, y - 7, width, 14), 7, palette.background, outline)
                canvas.text(reading.text, (x + width / 2, y), DETAIL_SIZE, palette.text, "middle")
            # Among hundreds of copies the cells overlap, so those that are flagged are painted last.
            for copy, area in sorted(enumerate(self.strip(box)), key=lambda cell: self._urgency(box, cell[0])):
                tint = self.shade(self.copies[box][copy]).tint(palette)
                canvas.rectangle(area, 2, tint.fill, palette.text if copy == box.copy else tint.stroke)

    def _urgency(self, frame: Box, copy: int) -> tuple[bool, bool]:
        flag = self.copies[frame][copy].flag
        return flag == "error", flag not in (None, "fine")

    def strip(self, frame: Box) -> list[Rectangle]:
        """Return the cell of each copy, down the right side of an open repeat."""
        count = len(self.copies.get(frame, ()))
        pitch = min(18, (frame.height - HEADING_HEIGHT - 12) / (count or 1))
        x, y = frame.x + frame.width - 4, frame.y + HEADING_HEIGHT + 4
        return [(x, y + copy * pitch, 13, pitch * 0.84) for copy in range(count)]

    @property
    def legend_height(self) -> int:
        rows = 1.3 + (2.2 if self.high else 0) + 1.2 * len(self._flags) + len(self._notes)
        return round(rows * _LINE + 2 * _PADDING - 4)

    def paint_legend(self, canvas: Canvas, at: Point, palette: Palette) -> None:
        """Paint the legend, whose top left is `at`."""
        border = palette.families["movement"].stroke
        canvas.rectangle((*at, LEGEND_WIDTH, self.legend_height), 8, palette.background, border)
        x, y, width = at[0] + _PADDING, at[1] + _PADDING + 5.0, LEGEND_WIDTH - 2 * _PADDING
        canvas.text(safe(self.colouring.title, 31), (x, y), LABEL_SIZE, palette.text, "start", is_bold=True)
        y += 1.3 * _LINE
        if self.high:
            self._paint_scale(canvas, (x, y - 5, width, 11), palette)
            y += 2.2 * _LINE
        for flag in self._flags:
            canvas.rectangle((x, y - 6, 18, 12), 3, *_FLAGS[flag].tint(palette))
            canvas.text(self.colouring.flags[flag], (x + 25, y), DETAIL_SIZE, palette.text, "start")
            y += 1.2 * _LINE
        for number, line in enumerate(self._notes):
            canvas.text(line, (x, y + number * _LINE), DETAIL_SIZE, palette.muted, "start")

    def _paint_scale(self, canvas: Canvas, area: Rectangle, palette: Palette) -> None:
        x, y, width, height = area
        for step in range(_SHADES):
            left = width * step / _SHADES
            canvas.rectangle((x + left, y, width - left, height), 0, _on_ramp(step).tint(palette).fill, None)
        low, high = map(self.colouring.amount_text, (self.low, self.high))
        y += height + 9
        canvas.text("≤ " * (self._least < self.low) + low, (x, y), DETAIL_SIZE, palette.text, "start")
        canvas.text(high, (x + width - text_width(high, DETAIL_SIZE) / 2, y), DETAIL_SIZE, palette.text, "middle")
        if self._is_logarithmic:
            canvas.text("logarithmic", (x + width / 2, y), DETAIL_SIZE, palette.muted, "middle")


def page_size(drawing: Drawing, shading: Shading | None) -> tuple[float, float]:
    """Return the size of a saved picture, which has its legend on the right."""
    if shading is None:
        return drawing.width, drawing.height
    return drawing.width + LEGEND_WIDTH + _PADDING, max(drawing.height, shading.legend_height + 2 * _PADDING)


def paint_page(canvas: Canvas, drawing: Drawing, palette: Palette, shading: Shading | None) -> None:
    """Paint a picture to be saved: its background, the drawing and any legend."""
    width, height = page_size(drawing, shading)
    canvas.rectangle((0, 0, width + 1, height + 1), 0, palette.background, None)
    paint(canvas, drawing, palette, shading.tints(drawing.boxes, palette) if shading else None)
    if shading:
        shading.paint_marks(canvas, jobs.paced((*drawing.frames, *drawing.boxes)), palette)
        shading.paint_legend(canvas, (drawing.width, _PADDING), palette)
