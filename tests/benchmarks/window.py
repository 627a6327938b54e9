"""Start the real window, do one job in it as a user would, and leave: python window.py JOB PATH...

A job is a generator, resumed on each tick of a timer, so the longest gap between ticks is the longest stall.
"""

import os
import sys
import time
from pathlib import Path

from PySide6.QtCore import QPointF, Qt, QTimer
from PySide6.QtWidgets import QApplication, QFileDialog

from tensorloupe.gui import app
from tensorloupe.gui.shell.window import Window

JOB, *PATHS = sys.argv[1:]
stalls = {"open": 0.0}


def until(condition):
    while not condition():
        yield


def idle():
    yield
    yield from until(lambda: not window.worker.busy)


def listing():
    yield from until(browser.tensors.table.model().rowCount)


def scan():
    if Path(PATHS[0]).is_dir():
        yield from idle()
    else:
        yield from until(lambda: browser.document and browser.document.entry)


def health():
    yield from listing()
    window.show_model_tab("Health")
    yield from until(lambda: browser.document.health)


def histogram():
    yield from listing()
    browser.reveal(browser.document.tensors[0].name)
    yield from until(lambda: hasattr(browser.detail.stack.currentWidget(), "plot"))
    yield from until(lambda: any(browser.detail.stack.currentWidget().plot.histograms))


def workspace(command):
    command()
    yield from until(lambda: window.pages.currentWidget() is not browser)
    return window.pages.currentWidget()


def compare():
    yield from listing()
    page = yield from workspace(window.compare)
    page.take([Path(PATHS[1])])
    yield from until(page.table.model().rowCount)
    return page


def learn():
    (yield from compare()).learn.click()
    yield from until(QApplication.activeModalWidget)


def export(change):
    yield from listing()
    page = yield from workspace(window.export)
    yield from until(page.isEnabled)
    page.foot.target.setText("out.safetensors")
    change(page)
    yield from until(page.foot.save.isEnabled)
    page.foot.save.click()
    yield from until(page.foot.show_result.isVisible)


def rename():
    from tensorloupe.engine.recipes import edits

    yield from export(lambda page: page.steps.add([edits.change_prefix("model.", "")]))


def cast():
    yield from export(lambda page: page.form.dtype.setCurrentText("float16"))


def recipe():
    yield from export(lambda page: page.steps.editor.setPlainText(Path("fuse.toml").read_text()))


def duplicates():
    yield from idle()
    browser.library.refresh()
    browser.library.duplicates.click()
    yield from until(lambda: browser.library.duplicate_sets)


def copy():
    yield from listing()
    QFileDialog.getExistingDirectory = lambda *_: "out"
    window.copy_model()
    yield from until(lambda: window.status.line.text().startswith("Copied"))


def hashes():
    yield from until(lambda: hasattr(browser.detail.stack.currentWidget(), "compute_hashes") and browser.document.tree)
    browser.detail.stack.currentWidget().compute_hashes(browser.document)
    yield from until(lambda: browser.document.hashes)


def picture():
    yield from until(lambda: browser.document and browser.document.checkpoint)
    page = yield from workspace(window.graph)
    yield from until(lambda: page.view.sheet)
    return page


def pan():
    """Drag the flat view at several zooms, and write the frames' times and the longest stalls to frames.json."""
    import json

    page = yield from picture()
    yield from idle()
    stalls["flat"] = 0.0
    page.flat.setChecked(True)
    yield from idle()
    stalls["pan"] = 0.0
    view, frames = page.view, {}
    for zoom in (1, 0.4, 0.1, "all"):
        view.fit()
        if zoom != "all":
            middle = view.sheet.drawing.boxes[len(view.sheet.drawing.boxes) // 2]
            view.place(QPointF(middle.x, middle.y), view.middle, zoom)
        view.repaint()
        frames[zoom] = []
        for frame in range(120):
            start = time.perf_counter()
            view.pan(15 if frame % 20 < 10 else -15, -30 if zoom != "all" or frame % 20 < 10 else 30)
            view.repaint()
            frames[zoom].append(time.perf_counter() - start)
            yield
    Path("frames.json").write_text(json.dumps({"frames": frames, "stalls": stalls}))


def name_the_export():
    foot = window.workspace().foot
    foot.target.setText("out.safetensors")
    foot.changed.emit()


def browse():
    """Go through the usual steps, and write the longest stall of each to stalls.json."""
    import json

    yield from idle()
    table, first = window.in_view.table(), browser.item
    steps = {
        "filter": lambda: browser.filter_box().setText("1"),
        "clear": browser.filter_box().clear,
        "sort": lambda: table.horizontalHeader().setSortIndicator(1, Qt.SortOrder.DescendingOrder),
        "select all": table.selectAll,
        "copy": table.copy,
        "switch file": lambda: window.open([Path(PATHS[1])]),
        "switch back": lambda: browser.files.choose(first),
    }
    if first.model:
        steps |= {
            "plot": lambda: table.selectRow(0),
            "health": lambda: window.show_model_tab("Health"),
            "columns": lambda: browser.tensors.choose_columns(["Histogram", "Std"]),
            "export": window.export,
            "edit": lambda: window.workspace().form.drop.setText("w1"),
            "name": name_the_export,
            "save": lambda: window.workspace().foot.ask(),
            "leave": window.back,
            "compare": window.compare,
            "pair": lambda: window.workspace().take([Path(PATHS[0])]),
            "close": window.close_current,
        }
    for name, act in steps.items():
        stalls[name] = 0.0
        act()
        yield from idle()
    Path("stalls.json").write_text(json.dumps(stalls))


def tick():
    """Record the time since the last tick against the current step, and resume the job."""
    global last_tick
    now, step = time.monotonic(), next(reversed(stalls))
    if last_tick is not None:
        stalls[step] = max(stalls[step], now - last_tick)
    last_tick = now
    try:
        next(job)
    except StopIteration:
        window.repaint()
        os._exit(0)


def exit_on_error(*error):
    sys.__excepthook__(*error)
    os._exit(2)


def drive():
    """Stand in for `QApplication.exec`: start the job's timer, and then run the real event loop."""
    global window, browser
    window = next(widget for widget in QApplication.topLevelWidgets() if isinstance(widget, Window))
    browser = window.browser
    sys.excepthook = exit_on_error
    timer = QTimer(interval=2, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(tick)
    timer.start()
    run_event_loop()


jobs = globals() | {"list": listing, "hash": hashes}
job = jobs[JOB]()
last_tick = None
run_event_loop = QApplication.exec
QApplication.exec = staticmethod(drive)
sys.argv[1:] = PATHS[:1]
app.main()
