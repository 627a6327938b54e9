import os
import sys

import pytest
import torch
from helpers import assert_same, load, weights
from PySide6.QtWidgets import QMessageBox


@pytest.mark.skipif(sys.platform == "win32", reason="Windows does not delete a working folder")
def test_the_window_works_on_in_a_deleted_folder(user, tmp_path):
    torch.save(weights(), "m.pt")
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir(tmp_path / "gone")
    user.open("relative.pt", tmp_path / "m.pt")
    warning = user.window.findChild(QMessageBox)
    assert "working folder has been deleted" in warning.text()
    warning.close()
    export = user.workspace(user.window.export)
    for place in ("out.safetensors", tmp_path / "out.safetensors"):
        export.foot.target.setText(str(place))
        user.workspace(export.replan)
        user.workspace(export.foot.ask)
        assert ("working folder" in export.result.notes.text()) == (place == "out.safetensors")
    assert_same(load(tmp_path / "out.safetensors"), weights())
