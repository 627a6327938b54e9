"""Paths beyond Windows' limit of 260 characters, which the Hub's cache and a run's folders easily reach."""

import json
import os
import sys
from pathlib import Path

import pytest
from helpers import assert_same, read, symlink, weights, write_model, write_shards

from tensorloupe.engine import copy_checkpoint, export_checkpoint, open_checkpoint
from tensorloupe.engine.cli import run
from tensorloupe.engine.export import staging
from tensorloupe.engine.places.disk import DiskPath
from tensorloupe.engine.places.long_paths import extended, ordinary

DEEP = "\\".join(["folder"] * 40)
FILE_EVENTS = {"open", "os.listdir", "os.scandir", "os.mkdir", "os.rmdir", "os.remove", "os.rename"}


@pytest.mark.parametrize(
    ("path", "form"),
    [
        (r"C:\short", r"C:\short"),
        (rf"C:\{DEEP}", rf"\\?\C:\{DEEP}"),
        (rf"\\server\share\{DEEP}", rf"\\?\UNC\server\share\{DEEP}"),
        (rf"\\?\Volume{{1}}\{DEEP}", rf"\\?\Volume{{1}}\{DEEP}"),
    ],
    ids=["short", "drive", "server", "volume"],
)
def test_the_form_without_a_limit(path, form):
    assert extended(path) == extended(form) == form and ordinary(form) == path


def test_that_form_has_no_dots_or_forward_slashes():
    assert extended(f"C:/a/../{DEEP}/./m.pt") == rf"\\?\C:\{DEEP}\m.pt"


def test_links_are_followed_on_a_drive_that_cannot_resolve_a_path(monkeypatch):
    def refuse(path):
        raise OSError(22, "The volume does not contain a recognized file system")

    write_model("real")
    expected = DiskPath("real/config.json").resolved()
    monkeypatch.setattr(os.path, "realpath", refuse)
    assert DiskPath("real/config.json").resolved() == expected
    symlink("real", "alias")
    symlink("alias/config.json", "link")
    assert DiskPath("link").resolved() == expected


def refuse_if_long(*paths):
    for path in paths:
        if isinstance(path, str | os.PathLike):
            absolute = os.path.abspath(path)
            if len(absolute) >= 248 and not absolute.startswith("\\\\?\\"):  # A new folder's limit is the lowest.
                raise FileNotFoundError(2, "The system cannot find the path specified", path)


def limited(function):
    def call(path, **options):
        refuse_if_long(path)
        return function(path, **options)

    return call


@pytest.fixture
def deep(monkeypatch):
    """Return a deep folder with two models. On Windows the limit holds, even where the system or Wine has lifted it."""
    write_model("made/whole")
    write_shards("made/sharded", weights())
    folder = Path(*["a-rather-long-name-for-a-folder"] * 9)
    DiskPath(folder).parent.mkdir(parents=True)
    os.rename("made", DiskPath(folder))
    events = set(FILE_EVENTS)
    if sys.platform == "win32":
        sys.addaudithook(lambda event, arguments: event in events and refuse_if_long(*arguments[:2]))
        monkeypatch.setattr(os, "stat", limited(os.stat))
        monkeypatch.setattr(os, "lstat", limited(os.lstat))
    yield folder
    events.clear()  # A hook cannot be removed.


def test_models_are_found_and_read(deep, capfd):
    assert_same(read(deep / "sharded"), weights())
    for _ in ("read", "remembered"):
        assert run(["scan", deep.parts[0], "--json"]) == 0
        rows = json.loads(capfd.readouterr().out)
        assert [row["verdict"] for row in rows] == ["safe", "safe"]
        assert all(row["path"].startswith(str(deep)) for row in rows)
    assert run(["stats", str(deep / "whole")]) == run(["diff", str(deep / "whole"), str(deep / "sharded")]) == 0


def test_an_export_replaces_the_older_shards(deep):
    export_checkpoint(deep / "whole", deep / "sharded", force=True, verify=True)
    assert sorted(os.listdir(DiskPath(deep / "sharded"))) == ["config.json", "model.safetensors"]
    assert_same(read(deep / "sharded"), weights())


def test_nothing_is_replaced_unasked(deep, capfd):
    for command in (["convert", "whole", "new/m.safetensors"], ["copy", "sharded", "copy"]):
        arguments = [command[0], *(str(deep / name) for name in command[1:])]
        assert (run(arguments), run(arguments)) == (0, 2)
        message = capfd.readouterr().err
        assert "already exist" in message and "?" not in message
    assert len(copy_checkpoint(open_checkpoint(deep / "sharded"), deep / "copy", force=True)) == 3


def test_what_a_killed_run_left_is_cleared(deep):
    (left := DiskPath(deep, f"{staging.PREFIX}x")).mkdir()
    (left / "0.part").touch()
    staging.save(deep / "notes.txt", [b"text"], force=False)
    assert sorted(os.listdir(DiskPath(deep))) == ["notes.txt", "sharded", "whole"]
