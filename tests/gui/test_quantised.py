import quantisers
import torch
from helpers import load, write_files
from PySide6.QtCore import QPoint, Qt
from torch.testing import assert_close


def test_a_weight_is_one_row_that_opens_into_its_parts(user, qtbot):
    parts, values, _ = quantisers.fp8(grid=(32, 1))
    write_files(".", {"m.safetensors": quantisers.layer(parts) | {"z.weight": torch.ones(3)}})
    user.open("m.safetensors")
    table = user.browser.tensors.table
    assert (user.cells(), user.cells(column=2)) == (["fc.weight", "z.weight"], ["FP8 by channel", "float32"])
    qtbot.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=QPoint(12, 10))
    assert user.cells() == ["fc.weight", "fc.weight (codes)", "fc.weight_scale", "fc.input_scale", "z.weight"]
    qtbot.keyClick(table, Qt.Key.Key_Down)
    user.wait()
    stats = user.browser.document.stats
    assert stats["fc.weight"].max == values.max() and stats["fc.weight (codes)"].max == parts["weight"].float().max()
    qtbot.keyClick(table, Qt.Key.Key_Left)
    assert user.cells() == ["fc.weight", "z.weight"] and table.current().name == "fc.weight"


def test_export_dequantises_once_a_guess_is_settled(user):
    parts, values, _ = quantisers.gptq(4, "gptq_v2")
    write_files(".", {"m.safetensors": quantisers.layer(parts)})
    user.open("m.safetensors")
    export = user.workspace(user.window.export)
    export.foot.target.setText("out.safetensors")
    export.form.dequantise.click()
    user.wait()
    export.remedies.offer(export.preview.error.options)["Take checkpoint_format=gptq_v2"]()
    export.foot.ask()
    user.wait()
    assert_close(load("out.safetensors"), {"fc.weight": values})


def test_the_cost_tab_spares_the_worst_tensor(user):
    write_files(".", {"m.safetensors": {"a.weight": torch.randn(8, 8), "b.weight": torch.randn(8, 8) * 1e-5}})
    user.open("m.safetensors")
    export = user.workspace(user.window.export)
    export.form.dtype.setCurrentText("float8_e4m3fn")
    export.show_tab("Cost")
    assert user.cells(export.costs.table) == ["b.weight", "a.weight"]
    export.costs.table.selectRow(0)
    export.costs.keep.click()
    assert user.cells(export.costs.table) == ["a.weight"]
