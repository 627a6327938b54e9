from pathlib import Path

import pytest

from tensorloupe.engine.cli import arguments


def test_on_windows_a_wildcard_for_a_recipe_has_to_match_one_file(monkeypatch, capsys):
    monkeypatch.setattr(arguments, "sys", type("Windows", (), {"platform": "win32"}))
    command = ["convert", "in.pt", "out.safetensors", "--recipe", "*.toml"]
    Path("a.toml").touch()
    assert arguments.parse(command).steps == ["a.toml"]
    Path("b.toml").touch()
    with pytest.raises(SystemExit):
        arguments.parse(command)
    assert "matches 2 files" in capsys.readouterr().err
