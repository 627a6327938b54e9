"""Both programs with streams that cannot be written, a deleted working folder, or no display."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import assert_same, load, weights

from tensorloupe.engine import cli

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs sh, /dev/full and a folder deleted in use")

COMMANDS = [
    "info {}m.pt",
    "scan {}m.pt",
    "scan {}. --json",
    "stats {}m.pt",
    "diff {0}m.pt {0}m.pt --write-recipe {0}r.toml",
    "convert {0}m.pt {0}out --recipe strip-wrappers",
    "copy {0}m.pt {0}copied",
    "recipes {}m.pt",
]


@pytest.fixture(autouse=True)
def model():
    torch.save({f"module.{name}": tensor for name, tensor in weights().items()}, "m.pt")


def shell(line, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path} | variables
    return subprocess.run(line, shell=True, capture_output=True, text=True, env=environment, timeout=60)


def assert_not_done(done, words):
    assert done.returncode == 2 and words in done.stderr and done.stderr.count("\n") == 1, done.stderr


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("command", [*COMMANDS, "--help", "scan --help", "--version"])
def test_a_full_standard_output_is_not_a_verdict(command, unbuffered):
    done = shell(f"tensorloupe-cli {command.format('')} > /dev/full", PYTHONUNBUFFERED=unbuffered)
    assert_not_done(done, "Standard output cannot be written")


@pytest.mark.parametrize("line", ["tensorloupe-cli convert m.pt out >&-", "tensorloupe --version > /dev/full"])
def test_nothing_is_done_without_standard_output(line):
    assert_not_done(shell(line), "Standard output")
    assert os.listdir() == ["m.pt"]


@pytest.mark.parametrize("redirection", ["2>&-", "2> /dev/full"])
def test_the_status_does_not_depend_on_standard_error(redirection):
    for command, status in (("scan m.pt", 0), ("scan gone", 2), ("--wrong", 2), ("scan m.pt > /dev/full", 2)):
        done = shell(f"tensorloupe-cli {command} {redirection}")
        assert done.returncode == status and bool(done.stdout) == (status == 0)


def test_a_reader_that_has_gone_is_not_told():
    reader, writer = os.pipe()
    os.close(reader)
    program = Path(sys.executable).with_name("tensorloupe-cli")
    done = subprocess.run([program, "scan", "m.pt"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (2, b"")


@pytest.mark.parametrize("command", COMMANDS)
def test_absolute_paths_work_in_a_deleted_folder(command, tmp_path):
    done = shell(f"mkdir gone; cd gone; rmdir ../gone; tensorloupe-cli {command.format(f'{tmp_path}/')}")
    assert (done.returncode, done.stderr) == (0, "")
    if "convert" in command:
        assert_same(load("out"), weights())


@pytest.mark.parametrize("command", [*COMMANDS, "convert HOME/m.pt out", "copy HOME/m.pt out", "scan ../m.pt"])
def test_relative_paths_in_a_deleted_folder_are_explained(command, tmp_path, capsys):
    os.mkdir("gone")
    os.chdir("gone")
    os.rmdir(tmp_path / "gone")
    status = cli.run(command.format("").replace("HOME", str(tmp_path)).split())
    assert status == 2 and "working folder has been deleted" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ("", "There is no display"),
        ("DISPLAY=nonsense", "cannot be opened"),
        ("WAYLAND_DISPLAY=$PWD/absent", "cannot be opened"),
    ],
)
def test_without_a_display_the_window_points_to_the_command_line(variables, words):
    done = shell(f"unset DISPLAY WAYLAND_DISPLAY QT_QPA_PLATFORM XDG_SESSION_TYPE; {variables} tensorloupe m.pt")
    assert_not_done(done, words)
    assert "tensorloupe-cli" in done.stderr
