"""The heartbeat, by which the worker's threads notice that the window needs the interpreter."""

import threading
import time

from PySide6.QtCore import QObject, Qt, QTimer

INTERVAL = 0.004  # All of these are in seconds.
LATE_AFTER = 1.5 * INTERVAL
LONGEST_WAIT = 0.05
PAINTING_TIME = 0.015  # Work that cannot give way, such as an import, leaves this long for a new table to be painted.


class Heartbeat(QTimer):
    """A fast timer on the window's thread.

    A late beat means that the window is at work, and it works far faster with the interpreter to itself.
    """

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent, interval=round(INTERVAL * 1000), timerType=Qt.TimerType.PreciseTimer)
        self.last_beat = 0.0
        self._has_beaten = threading.Event()
        self.timeout.connect(self._on_beat)

    def resume(self) -> None:
        """Start beating. The pause since the last beat does not count as lateness."""
        self.last_beat = time.monotonic()
        self.start()

    def give_way(self) -> None:
        """If the beat is late, block the calling thread until the next one. `jobs.breathe` calls this."""
        if time.monotonic() - self.last_beat > LATE_AFTER:
            self._has_beaten.clear()
            if not self._has_beaten.wait(LONGEST_WAIT):
                self.last_beat = time.monotonic()  # The window is held up, so the work gets a turn.

    def _on_beat(self) -> None:
        self.last_beat = time.monotonic()
        self._has_beaten.set()
