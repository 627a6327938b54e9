import sys
from pathlib import Path

import pytest

from tensorloupe.engine.cli.arguments import parse
from tensorloupe.engine.support.wildcards import expand


def test_paths_expand_as_in_a_posix_shell(monkeypatch, tmp_path):
    for name in ("b [v2].pt", "a [v2].pt", "v.pt", "~old.pt"):
        Path(name).touch()
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    assert expand(["* [v2].pt", "*.onnx", "~old.pt"]) == ["a [v2].pt", "b [v2].pt", "*.onnx", "~old.pt"]
    assert list(map(Path, expand(["~/v.pt"]))) == [tmp_path / "v.pt"]


def test_on_windows_only_paths_expand(monkeypatch, capsys):
    for name in ("a.pt", "b.pt"):
        Path(name).touch()
    monkeypatch.setattr(sys, "platform", "win32")
    options = parse(["convert", "*.pt", "out", "--select", "a*", "--rename", "a*", "b*"])
    assert (options.sources, options.select, options.steps) == (["a.pt", "b.pt"], ["a*"], [["a*", "b*"]])
    assert parse(["info", "a*"]).path == "a.pt"
    with pytest.raises(SystemExit):
        parse(["info", "*.pt"])
    assert "matches 2 files" in capsys.readouterr().err
