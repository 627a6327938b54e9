from pathlib import Path

import onnx_models
import pytest
import samples
from PySide6.QtWidgets import QFileDialog


@pytest.mark.parametrize("format", samples.WRITERS)
def test_every_tab_of_every_format(user, format):
    samples.WRITERS[format](Path("m"))
    user.open("m")
    assert format in user.browser.banner.facts.text()
    for name in [None, *user.browser.document.checkpoint.tensors][:4]:
        if name is not None:
            user.pick(name)
        for tab in user.browser.detail.tabs:
            user.tab(tab.title).repaint()
            assert "went wrong" not in user.browser.detail.message.text()


def test_bytecode_and_code(user):
    samples.mobile("m", _save_mobile_debug_info=True)
    Path("list.yaml").write_text("- aten::linear")
    user.open("m")
    view = user.tab("Bytecode")
    view.check("list.yaml")
    user.wait()
    assert "aten::relu (missing)" in " ".join(view.page.toPlainText().split())
    view.part.setCurrentIndex(1)
    assert "aten::linear" in user.cells(view.table, 2)
    assert "__parameters__" in user.tab("Code").text.toPlainText()


def test_an_onnx_weight_shows_its_nodes_and_the_model_is_copied(user, monkeypatch):
    samples.WRITERS["onnx"](Path("m.onnx"))
    user.open("m.onnx")
    assert "float32[batch, 17]" in user.tab("Interface").page.toPlainText()
    user.pick("w")
    assert user.cells(user.tab("Used By").table) == ["Add"]
    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: "moved")
    user.workspace(user.window.copy_model)
    assert Path("moved/m.onnx").read_bytes() == Path("m.onnx").read_bytes()


def test_another_packages_format_shows_its_section(user, toy_model):
    user.open(toy_model)
    assert user.browser.banner.verdict.text().strip() == "Unverified"
    assert "Toy Works" in user.tab("Toy").page.toPlainText()


def test_an_anonymous_weight_is_shown_and_found_by_its_recovered_name(user):
    nodes, weights = onnx_models.stack(2)
    for node in nodes:
        node.input[:] = [name.replace("w", "onnx::MatMul_") for name in node.input]
    onnx_models.saved(nodes, {name.replace("w", "onnx::MatMul_"): values for name, values in weights.items()})
    user.open("m.onnx")
    assert user.cells()[:2] == [f"onnx::MatMul_{n}  →  layers.{n}.fc.weight" for n in range(2)]
    overview = user.tab("Overview").page.toPlainText()
    assert overview.index("float32[batch, 4]") < overview.index("Opset ai.onnx") < overview.index("Format")
    user.browser.tensors.filter.setText("layers.1")
    assert user.cells() == ["onnx::MatMul_1  →  layers.1.fc.weight"]
