"""The user's folders are where the docs say, on every platform."""

import sys

import platformdirs
import pytest
from platformdirs import windows
from platformdirs.macos import MacOS
from platformdirs.unix import Unix

from tensorloupe.engine.support import user_folders

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="The other platforms' rules need POSIX paths.")


@pytest.mark.parametrize(
    ("platform", "variables", "config", "cache"),
    [
        (Unix, {}, ".config", ".cache"),
        (Unix, {"XDG_CONFIG_HOME": "a", "XDG_CACHE_HOME": "b"}, "a", "b"),
        (MacOS, {}, "Library/Application Support", "Library/Caches"),
        (MacOS, {"XDG_CONFIG_HOME": "a", "XDG_CACHE_HOME": "b"}, "a", "b"),
        (windows.Windows, {"LOCALAPPDATA": "Local", "APPDATA": "Roaming"}, "Local", "Local"),
    ],
)
def test_the_folders_are_the_documented_ones(monkeypatch, tmp_path, platform, variables, config, cache):
    monkeypatch.setattr(sys, "platform", {Unix: "linux", MacOS: "darwin", windows.Windows: "win32"}[platform])
    monkeypatch.setattr(platformdirs, "PlatformDirs", platform)
    monkeypatch.setattr(windows, "get_win_folder", windows.get_win_folder_from_env_vars)  # There is no Windows to ask.
    for variable in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"):
        monkeypatch.delenv(variable)
    for variable, folder in (variables | {"HOME": ""}).items():
        monkeypatch.setenv(variable, str(tmp_path / folder))
    assert user_folders.user_folder("recipes") == tmp_path / config / "tensorloupe/recipes"
    assert user_folders.cache_folder() == tmp_path / cache / "tensorloupe"
    assert list(tmp_path.iterdir()) == []
