import gc
import re
import threading
from pathlib import Path
from typing import get_args

import pytest

from tensorloupe.gui.services.worker import Lane
from tensorloupe.gui.shell.window import Window
from tensorloupe.gui.widgets import dialogs, theme


class User:
    """Acts in the window, and waits for it to settle."""

    def __init__(self, window, qtbot):
        self.window, self.browser, self.qtbot = window, window.browser, qtbot

    def wait(self):
        self.qtbot.wait(1)
        self.qtbot.waitUntil(lambda: not self.window.worker.busy, timeout=120_000)  # A first use compiles kernels.

    def open(self, *paths):
        self.window.open([Path(path) for path in paths])
        self.wait()

    def pick(self, name):
        self.browser.reveal(name)
        self.wait()

    def tab(self, title, pane=None):
        pane = pane or self.browser.detail
        pane.bar.setCurrentIndex([tab.title for tab in pane.tabs].index(title))
        self.wait()
        return pane.stack.currentWidget()

    def cells(self, table=None, column=0):
        self.wait()
        model = (table or self.browser.tensors.table).model()
        return [model.index(row, column).data() for row in range(model.rowCount())]

    def command(self, title):
        commands = self.window.menu_bar.commands
        action = next(action for action, command in commands.items() if command.title.replace("&", "") == title)
        assert action.isEnabled()
        return self.workspace(action.trigger)

    def follow(self, text):
        page = self.tab("Overview").page
        number = re.search(rf'href="#(\d+)">{re.escape(text)}', "".join(page.blocks))[1]
        return self.workspace(page.links[int(number)])

    def visit(self, title):
        return self.workspace(self.window.navigation.tabs[title].click)

    def workspace(self, command):
        command()
        self.wait()
        return self.window.pages.currentWidget()


@pytest.fixture(scope="session")
def qapp_args():
    return ["tensorloupe", *theme.QT_ARGUMENTS]


@pytest.fixture
def user(qtbot):
    gc.disable()  # as in the application, where it never runs on a worker
    faults = []
    theme.apply()
    window = Window()
    window.worker.unexpected.connect(faults.append)
    window.resize(1400, 860)
    window.open([])
    window.show()
    user = User(window, qtbot)
    user.wait()  # The welcome page looks for stores.
    yield user
    window.close()
    window.deleteLater()
    qtbot.wait(1)
    gc.enable()
    gc.collect(1)
    assert not faults and not {thread.name for thread in threading.enumerate()} & set(get_args(Lane))


@pytest.fixture
def saved_as(monkeypatch):
    return lambda name: monkeypatch.setattr(dialogs, "save_path", lambda *_: Path(name))
