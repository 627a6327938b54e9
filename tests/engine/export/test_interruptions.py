"""Whatever stops an export, the old model is not lost and nothing partial can be loaded."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from helpers import assert_same, load, read, refusal, weights
from safetensors.torch import save_file

from tensorloupe.engine import TensorloupeError, export_checkpoint, open_checkpoint
from tensorloupe.engine.cli import run
from tensorloupe.engine.export import staging, writer

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
# The command line, which signals itself just before its nth call of a function of os.
STOPPED = """
import os, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background ignores it.
name, nth, number = sys.argv.pop(1), int(sys.argv.pop(1)), int(sys.argv.pop(1))
real, calls = getattr(os, name), []
def counted(*arguments):
    calls.append(0)
    if len(calls) == nth:
        os.kill(os.getpid(), number)
    return real(*arguments)
setattr(os, name, counted)
from tensorloupe.engine.cli import main
main()
"""
RESHARD = ["convert", "new", "out", "--max-shard-size", "700", "--force"]


def stopped(name, nth, number, arguments):
    command = [sys.executable, "-c", STOPPED, name, str(nth), str(int(number)), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


def kill(name, nth, arguments):
    """On Windows, `os.kill` ends a process on the spot, and the number becomes its status."""
    assert abs(stopped(name, nth, 9, arguments).returncode) == 9


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def models(scratch):
    save_file(weights(1), "old")
    save_file(weights(2), "new")
    export_checkpoint(open_checkpoint("old"), "out", max_shard_size=700)


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
@pytest.mark.parametrize("moment", [("fsync", 2), ("replace", 3), ("replace", 7)])
def test_a_signal_leaves_everything_as_it_was(name, moment):
    if signal.getsignal(number := getattr(signal, name)) == signal.SIG_IGN and name == "SIGHUP":
        pytest.skip("the tests run under nohup")
    before = snapshot()
    done = stopped(*moment, number, RESHARD)
    assert (done.returncode, done.stderr.strip()) == (2, "tensorloupe-cli: Interrupted.")
    assert snapshot() == before and len(os.listdir("out")) == 3


def test_a_kill_while_writing_is_cleared_by_the_next_run():
    before = snapshot()
    kill("fsync", 1, ["convert", "new", "out.safetensors"])
    assert {path.name for path in snapshot().keys() - before.keys()} == {"0.part", "lock"}
    export_checkpoint(open_checkpoint("new"), "out.safetensors")
    assert sorted(os.listdir()) == ["new", "old", "out", "out.safetensors"]


@pytest.mark.parametrize("nth", range(1, 8))
def test_a_kill_during_the_swap_never_mixes_shards_and_is_undone(nth):
    before = snapshot()
    kill("replace", nth, RESHARD)
    left = load("out")
    assert any(all(tensor.equal(weights(seed)[name]) for name, tensor in left.items()) for seed in (1, 2))
    assert Path("out/model.safetensors.index.json").exists() == (nth <= 2)
    assert "--force" in refusal(export_checkpoint, open_checkpoint("new"), "out")
    assert snapshot() == before


def test_a_kill_while_replacing_the_source_is_undone_before_it_is_opened():
    arguments = ["convert", "out", "out", "--max-shard-size", "700", "--rename", "^", "net.", "--force"]
    kill("replace", 5, arguments)
    assert run(arguments) == 0
    assert_same(read("out"), {f"net.{name}": tensor for name, tensor in weights(1).items()})


@posix
def test_a_write_that_fails_changes_nothing():
    import resource

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600, 600))

    before = snapshot()
    command = [sys.executable, "-B", "-c", "from tensorloupe.engine.cli import main; main()", *RESHARD]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=small_disk)
    assert done.returncode == 2 and "free space" in done.stderr and snapshot() == before


def test_free_space_is_checked_first(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "only 1 kB is free" in refusal(export_checkpoint, open_checkpoint("new"), "other")
    assert not Path("other").exists()


def test_old_files_that_cannot_be_put_back_yet_are_kept(monkeypatch):
    before, real, calls = snapshot(), os.replace, []

    def failing(source, target):
        calls.append(source)
        if len(calls) > 3:
            raise OSError(errno.EIO, "Input/output error")
        real(source, target)

    with monkeypatch.context() as patch, pytest.raises(TensorloupeError):
        patch.setattr(os, "replace", failing)
        export_checkpoint(open_checkpoint("new"), "out", force=True)
    staging.recover(Path("out"))
    assert snapshot() == before


def test_the_stage_of_a_running_export_is_left_alone():
    with staging.staged(Path("a"), Path(), 0) as stage:
        stage.write(Path("a"), [b"mine"])
        export_checkpoint(open_checkpoint("new"), "b.safetensors")
        stage.commit(False)
    assert Path("a").read_bytes() == b"mine"


def test_a_stage_that_came_with_a_download_moves_nothing_outside_its_folder():
    (stage := Path("out", f"{staging.PREFIX}x")).mkdir()
    (stage / "0.part").touch()
    modified = (stage / "0.part").stat().st_mtime_ns
    move = (b"../escaped", os.fsencode(f"{stage.name}/0.part"), modified)
    (stage / staging.JOURNAL).write_bytes(msgspec.msgpack.encode([move, (move[1], b"last", 0)]))
    staging.recover(Path("out"))
    assert not Path("escaped").exists()


def test_verify_catches_a_bad_write(monkeypatch):
    real = writer.write_shard

    def damaging(shard, path):
        real(shard, path)
        path.write_bytes(path.read_bytes()[:-1] + b"\x7f")

    monkeypatch.setattr(writer, "write_shard", damaging)
    assert "read back" in refusal(export_checkpoint, open_checkpoint("new"), "b.safetensors", verify=True)
    assert not Path("b.safetensors").exists()
