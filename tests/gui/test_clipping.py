"""Every view, at the sizes of two common screens, with nothing cut off."""

from pathlib import Path

import pytest
import quantisers
import samples
import torch
from clipping import clipped
from PySide6.QtWidgets import QLabel
from safetensors.torch import load_file, save_file

from tensorloupe.engine.api.sample import write_sample
from tensorloupe.gui.export.workspace import TABS

QUERY = "vit.encoder.layer.1.attention.attention.query"


class Tour:
    """Looks at views, and notes what is wrong with each."""

    def __init__(self, user, size):
        self.user, self.size, self.faults = user, size, {}

    def look(self, name):
        self.user.wait()
        self.user.qtbot.wait(20)
        self.user.wait()
        window = self.user.window
        assert window.size().toTuple() == self.size, f"{name} has stretched the window"
        for fault in clipped(window):
            self.faults.setdefault(fault, name)

    def each_tab(self, name, pane):
        assert pane.tabs
        for tab in pane.tabs:
            self.user.tab(tab.title, pane)
            self.look(f"{name}, {tab.title}")

    def each_pane(self, name, workspace):
        self.each_tab(name, workspace.detail)
        workspace.table.selectRow(0)
        self.user.wait()
        self.each_tab(f"{name}, a row", workspace.detail)


@pytest.fixture(params=[(1280, 720), (1440, 900)], ids=["1280", "1440"])
def tour(request, user):
    user.window.resize(*request.param)
    tour = Tour(user, request.param)
    yield tour
    if tour.faults:
        pytest.fail("\n".join(f"{name}: {fault}" for fault, name in tour.faults.items()), pytrace=False)


@pytest.fixture
def vit():
    return load_file(Path(write_sample(Path("vit").absolute())) / "model.safetensors")


def nudged(state, by):
    torch.manual_seed(0)
    return {name: value + by * torch.randn_like(value) for name, value in state.items()}


def test_the_check_sees_a_text_that_is_cut_off(user):
    label = QLabel("Too long for its place", user.window.pages.currentWidget())
    label.setFixedWidth(label.fontMetrics().horizontalAdvance(label.text()) - 1)
    label.show()
    assert list(clipped(user.window)) == ["QLabel : 'Too long for its place' is cut off"]


def test_browsing(tour, user, vit):
    tour.look("Welcome")
    user.open("vit")
    tour.each_tab("Model", user.browser.detail)
    for name in (f"{QUERY}.weight", "vit.embeddings.patch_embeddings.projection.weight"):
        user.pick(name)
        tour.each_tab(name, user.browser.detail)
    user.command("Statistics in the Table")
    tour.each_tab("Statistics", user.browser.detail)


def test_each_format_and_its_graph(tour, user):
    Path("models").mkdir()
    for name, write in samples.WRITERS.items():
        write(Path("models", name))
    save_file(quantisers.layer(quantisers.gptq()[0]), "models/gptq.safetensors")
    Path("models/page.ckpt").write_text("<html></html>")
    user.open("models")
    user.browser.library.refresh()  # It would otherwise follow the last verdicts after a pause.
    user.wait()
    for number, title in enumerate(user.browser.library.bar.titles):
        user.browser.library.bar.setCurrentIndex(number)
        user.browser.library.table.selectRow(0)
        tour.look(title)
    seen = set()
    for item in [item for item in user.browser.files.items_by_path.values() if item.model]:
        user.workspace(lambda item=item: user.browser.files.choose(item))
        tour.look(item.path.name)
        for title in {tab.title for tab in user.browser.detail.tabs} - seen:
            seen.add(title)
            user.tab(title)
            tour.look(f"{item.path.name}, {title}")
        if item.path.suffix == ".onnx":
            graph = user.visit("Graph")
            for number in range(graph.colours.choice.count()):
                graph.colours.choice.setCurrentIndex(number)
                tour.look(graph.colours.choice.currentText())
            graph.search.setText("a")
            graph.results.selectRow(0)
            tour.each_tab("Graph", graph.detail)
            user.visit("Browse")
    assert {"Nodes", "Health"} <= seen


def test_comparing_and_extracting(tour, user, vit):
    save_file(nudged(vit, 1e-5), "tuned.safetensors")
    user.open("vit", "tuned.safetensors")
    tour.each_pane("Compare", user.visit("Compare"))
    tour.each_pane("Extract", user.workspace(user.window.extract))


def test_baking(tour, user, vit):
    width = len(vit[f"{QUERY}.weight"])
    factors = {"lora_A.weight": torch.randn(2, width), "lora_B.weight": torch.randn(width, 2), "alpha": torch.tensor(2)}
    save_file({f"{QUERY}.{name}": value for name, value in factors.items()}, "lora.safetensors")
    user.open("lora.safetensors", "vit")
    tour.each_tab("Adapter", user.browser.detail)
    tour.each_pane("Bake", user.workspace(user.window.bake))


def test_a_run(tour, user, vit):
    Path("run").mkdir()
    for step in (1, 2, 3):
        save_file(nudged(vit, step * 1e-6), f"run/step-{step}000.safetensors")
    user.open("run")
    for number in (0, 1):
        user.visit("Run").measures.setCurrentIndex(number)
        tour.look("Run")


def test_exporting(tour, user, vit):
    user.open("vit")
    export = user.visit("Export")
    for number in range(export.form.dtype.count()):
        export.form.dtype.setCurrentIndex(number)
        tour.look(export.form.dtype.currentText())
    export.form.dtype.setCurrentText("float8_e4m3fn")
    export.form.recipe.setCurrentIndex(export.form.recipe.findData("vit-hf-to-libai"))
    for title in TABS:
        export.show_tab(title)
        tour.look(title)
    export.form.recipe.setCurrentIndex(0)
    export.show_tab("Config")
    export.config.choose("transformers/vit")
    tour.look("A recovered config")
    export.show_tab("Options")
    export.table.selectRow(1)
    user.wait()
    tour.each_tab("A row", export.detail)
